// Reads a Job's manifest, and fills its placeholders. It is parsed first, so no value can change its structure.
import { resolve } from "node:path";
import { invalid } from "../../errors.js";
import { shipped } from "../../support/files.js";
import { quoteForShell } from "../../support/programs.js";
import { didYouMean } from "../../support/suggest.js";
import { readTextFile } from "../../support/text-file.js";
import { excerpt } from "../batch/commands.js";
import { BRACES, DIRECTIVES, whyUnknown } from "../batch/script/fill.js";
import { SHIPPED } from "../batch/script/job-script.js";
import type { Kubectl } from "./kubectl.js";

export interface ManifestTemplate {
  manifest: unknown;
  /** Names it in errors. */
  file: string;
}

type Values = ReadonlyMap<string, string>;

/** Where Kubernetes replaces $(NAME) with a variable, and $$ with $. */
const EXPANDED = /[cC]ontainers\[\d+\]\.(((\w+Probe\.exec\.)?command|args)\[\d+\]|env\[\d+\]\.value)$/;
/** As in `sh -c`, `bash -Eeuc`, `bash -ceux` and `python -Ic`, but not `-config`. */
const SCRIPT_OPTION = /^-[A-Za-z]*c([a-z]|[Eeiloumvx]*)$/;
/** The one value that is code, and is ours. */
const WORKER_PROGRAM = "{scalerWorkerProgram}";

/** kubectl reads the file, so that it means just what it would to `kubectl create`. */
export async function readManifestTemplate(
  template: string,
  folder: string,
  kubectl: Kubectl,
): Promise<ManifestTemplate> {
  const file = SHIPPED.includes(template)
    ? shipped(`job-templates/${template}.yaml`)
    : resolve(folder, template);
  const text = await readTextFile(file, "job template", 1).catch((error: Error) => {
    throw invalid(error.message + didYouMean(template, SHIPPED));
  });
  if (text.startsWith("#!"))
    throw invalid(
      `${file} is a script. For Kubernetes, a template is the manifest of a Job, in YAML or JSON.`,
    );
  // kubectl takes a list of files, as comma-separated values.
  const filename = `--filename="${file.replaceAll('"', '""')}"`;
  const unchanged = ["patch", "--local", filename, "--type=merge", "--patch={}", "-o=json"];
  const { status, stdout, stderr } = await kubectl.local(unchanged);
  if (status !== 0) {
    const advice =
      'It must be the manifest of a Job, with each placeholder in quotes, as in image: "{image}".';
    throw invalid(`kubectl cannot read the job template ${file}: ${excerpt(stderr)}. ${advice}`);
  }
  try {
    return { manifest: JSON.parse(stdout), file };
  } catch {
    throw invalid(`${file} holds more than one object. Keep only the Job, and create the others yourself.`);
  }
}

/** The word of a command line that an interpreter would run as code. */
function scriptIn({ command, args }: Record<string, unknown>): unknown {
  const line = [command, args].flat().filter((word) => typeof word === "string");
  const option = line.findIndex((word) => SCRIPT_OPTION.test(word));
  return option < 0 ? undefined : line.slice(option).find((word) => !/^(-|pipefail$)/.test(word));
}

export function fillManifest({ manifest, file }: ManifestTemplate, values: Values): unknown {
  const faults: string[] = [];
  const fault = (path: string, message: string): string => {
    faults.push(`${file}: ${path.slice(1)}: ${message}`);
    return "";
  };

  const fillText = (text: string, path: string, isScript: boolean): string =>
    text.replace(BRACES, (whole, literal: string | undefined, name: string) => {
      if (literal !== undefined) return `{${literal}}`;
      if (name === DIRECTIVES) return fault(path, `${whole} is only for scripts. Remove it.`);
      const value = values.get(name);
      if (value === undefined) return fault(path, whyUnknown(name, values));
      if (isScript && quoteForShell(value) !== value) {
        const next = "Give it to the script as a variable, under env.";
        return fault(
          path,
          `${whole} is ${JSON.stringify(excerpt(value))}, which would not stay text in a script. ${next}`,
        );
      }
      return EXPANDED.test(path) ? value.split("$").join("$$") : value;
    });

  const fill = (part: unknown, path: string, script?: unknown): unknown => {
    if (typeof part === "string") return fillText(part, path, part === script && part !== WORKER_PROGRAM);
    if (Array.isArray(part)) return part.map((item, index) => fill(item, `${path}[${index}]`, script));
    if (typeof part !== "object" || part === null) return part;
    const entries = Object.entries(part);
    const [name = "", inner] = entries[0] ?? [];
    // YAML reads a bare {image} as a map.
    if (entries.length === 1 && inner === null && values.has(name))
      return fault(path, `Put "{${name}}" in quotes.`);
    const own = scriptIn(part as Record<string, unknown>);
    return Object.fromEntries(
      entries.map(([key, value]) => [fillText(key, path, false), fill(value, `${path}.${key}`, own)]),
    );
  };

  const filled = fill(manifest, "");
  if (faults.length > 0) throw invalid(faults.slice(0, 10).join("\n"));
  return filled;
}
