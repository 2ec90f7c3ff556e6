// pip installs an editable requirement as a pointer to its folder, which compute hosts do not have.
import { existsSync } from "node:fs";
import { writeFile } from "node:fs/promises";
import { dirname, join, resolve } from "node:path";
import { pathToFileURL } from "node:url";
import { invalid } from "../errors.js";
import { quoteForShell } from "../support/programs.js";
import { readTextFile } from "../support/text-file.js";

/** pip takes any unambiguous start of a long option. */
const OPTION =
  /^\s*(?:-([ercf])|--(e)(?:d[a-z]*)?\b|--(r)equirem[a-z]*|--(c)ons[a-z]*|--(f)i[a-z-]*)[=\s]*(.+)$/s;
const URL_START = /^[a-z][a-z\d+.-]*:/i;
const MAX_FILES = 100;

/** The file to give pip: `file` itself, or a copy in `scratch` in which no requirement is editable, at any depth. */
export async function withoutEditables(file: string, scratch: string): Promise<string> {
  let copies = 0;
  let hasEditable = false;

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
      hasEditable ||= option === "e";
      if (option === "e") lines.push(plainRequirement(value));
      else if (!option || URL_START.test(value)) lines.push(line);
      // pip looks for these beside the file that names them, which the copy is not.
      else if (option === "f") lines.push(existsSync(beside) ? `-f ${quoteForShell(beside)}` : line);
      else lines.push(`-${option} ${quoteForShell(await copy(beside, [...within, source]))}`);
    }
    await writeFile(target, `${lines.join("\n")}\n`);
    return target;
  };
  const copied = await copy(file, []);
  return hasEditable ? copied : file;
}

/** With continuations joined and comments removed. */
function logicalLines(text: string): string[] {
  return text
    .replace(/^[ \t]*#.*/gm, "")
    .replaceAll("\\\n", "")
    .split("\n")
    .map((line) => line.replace(/\s#.*/, "").trimEnd());
}

/** pip fills in ${NAME}, and then reads an option's value as a shell would. */
function unquoted(value: string): string {
  return value
    .replace(/\$\{([A-Z\d_]+)\}/g, (all, name: string) => process.env[name] || all)
    .replace(/"([^"]*)"|'([^']*)'|\\(.)/g, "$1$2$3");
}

/** A folder becomes a URL, since pip would look for a bare name, such as lib, on its index. */
function plainRequirement(value: string): string {
  const [, path = "", extras = ""] = /^(?:file:(?!\/))?(.*?)(\[[^\]]*\])?$/s.exec(value) ?? [];
  if (URL_START.test(path) || /^\S+\s*@\s*[a-z+]+:/i.test(path)) return value;
  const folder = resolve(path.replace(/#egg=.*/, ""));
  if (!existsSync(folder))
    throw invalid(
      `There is no ${folder}, which the requirements name with -e. pip starts from the current folder.`,
    );
  // Extras can follow only a path.
  return extras ? folder + extras : pathToFileURL(folder).href;
}

/** Whether a file of an installed environment only points to code elsewhere. */
export function isEditablePointer(path: string): boolean {
  return /(^|\/)site-packages\/(__editable__[^/]*\.pth|_editable_impl_[^/]*\.pth|[^/]+\.egg-link)$/.test(
    path,
  );
}
