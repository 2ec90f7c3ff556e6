// pip installs an editable requirement as a pointer to its folder, which compute hosts do not have.
import { existsSync, statSync } from "node:fs";
import { writeFile } from "node:fs/promises";
import { dirname, join, resolve } from "node:path";
import { fileURLToPath, pathToFileURL } from "node:url";
import { invalid } from "../errors.js";
import { quoteForShell } from "../support/programs.js";
import { readTextFile } from "../support/text-file.js";

/** pip takes any unambiguous start of a long option. */
const OPTION =
  /^\s*(?:-([ercf])|--(e)(?:d[a-z]*)?\b|--(r)equirem[a-z]*|--(c)ons[a-z]*|--(f)i[a-z-]*)[=\s]*(.+)$/s;
const URL_START = /^[a-z][a-z\d+.-]*:/i;
const LOCATED = /^([\w.-]+(?:\[[^\]]*\])?\s*@\s*(?=[a-z+]+:))?(.*?)((?:\[[^\]]*\])?(?:\s*;.*|\s+--.*)?)$/s;
const MAX_FILES = 100;

/**
 * The file to give pip: `file` itself, or a copy in `scratch` in which no requirement is editable, at any depth.
 * `buildFrom` gives the folder that stands in for a local project's.
 */
export async function withoutEditables(
  file: string,
  scratch: string,
  buildFrom: (project: string) => Promise<string>,
): Promise<string> {
  let copies = 0;
  let isChanged = false;

  const copy = async (source: string, within: string[]): Promise<string> => {
    if (within.includes(source) || copies === MAX_FILES)
      throw invalid(`${source} includes itself, or over ${MAX_FILES} files do. Check the -r and -c lines.`);
    const target = join(scratch, `requirements-${++copies}.txt`);
    const lines: string[] = [];
    for (const line of logicalLines(await readTextFile(source, "requirements file"))) {
      const [, ...parts] = OPTION.exec(line) ?? [];
      const option = parts.slice(0, 5).find(Boolean);
      const value = unquoted(parts[5] ?? "");
      const beside = resolve(dirname(source), value);
      const project =
        option === "e" ? localProject(value, true) : !option && localProject(withVariables(line), false);
      isChanged ||= option === "e" || Boolean(project);
      if (project) {
        const folder = await buildFrom(project.folder);
        // Extras can follow only a path.
        lines.push(
          project.name + (project.rest.startsWith("[") ? folder : pathToFileURL(folder).href) + project.rest,
        );
      } else if (option === "e") lines.push(value);
      else if (!option || URL_START.test(value)) lines.push(line);
      // pip looks for these beside the file that names them, which the copy is not.
      else if (option === "f") lines.push(existsSync(beside) ? `-f ${quoteForShell(beside)}` : line);
      else lines.push(`-${option} ${quoteForShell(await copy(beside, [...within, source]))}`);
    }
    await writeFile(target, `${lines.join("\n")}\n`);
    return target;
  };
  const copied = await copy(file, []);
  return isChanged ? copied : file;
}

/** With continuations joined and comments removed. */
function logicalLines(text: string): string[] {
  return text
    .replace(/^[ \t]*#.*/gm, "")
    .replaceAll("\\\n", "")
    .split("\n")
    .map((line) => line.replace(/\s#.*/, "").trimEnd());
}

function withVariables(text: string): string {
  return text.replace(/\$\{([A-Z\d_]+)\}/g, (all, name: string) => process.env[name] || all);
}

/** pip fills in ${NAME}, and then reads an option's value as a shell would. */
function unquoted(value: string): string {
  return withVariables(value).replace(/"([^"]*)"|'([^']*)'|\\(.)/g, "$1$2$3");
}

/** Undefined unless the requirement is a folder of this machine. `rest` has its extras and markers. */
function localProject(
  requirement: string,
  isEditable: boolean,
): { folder: string; name: string; rest: string } | undefined {
  const [, name = "", location = "", rest = ""] = LOCATED.exec(requirement.trim()) ?? [];
  const [path = "", fragment] = location.split(/#(?=egg=|subdirectory=)/);
  if (URL_START.test(path) && !path.startsWith("file:")) return undefined;
  // Without -e, pip looks for a bare name, such as lib, on its index.
  if (!isEditable && !/^(\.|file:)|^[^-].*\/|^\//.test(path)) return undefined;
  const folder = resolve(
    path.startsWith("file:/") ? fileURLToPath(path) : path.replace(/^file:/, ""),
    new URLSearchParams(fragment).get("subdirectory") ?? "",
  );
  if (statSync(folder, { throwIfNoEntry: false })?.isDirectory())
    return { folder, name, rest: (/egg=[^&[]*(\[.*?\])/.exec(fragment ?? "")?.[1] ?? "") + rest };
  if (!isEditable) return undefined;
  throw invalid(
    `There is no ${folder}, which the requirements name with -e. pip starts from the current folder.`,
  );
}

/** Whether a file of an installed environment only points to code elsewhere. */
export function isEditablePointer(path: string): boolean {
  return /(^|\/)site-packages\/(__editable__[^/]*\.pth|_editable_impl_[^/]*\.pth|[^/]+\.egg-link)$/.test(
    path,
  );
}
