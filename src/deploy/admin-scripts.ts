// The scripts with which an administrator installs a release, or backs it out, with Symphony's commands alone.
import { readFile } from "node:fs/promises";
import { shipped } from "../support/files.js";
import { quoteForShell } from "../support/programs.js";

/**
 * Empty where there is none. `BASE` is a file with the profile that must be the registered one. With `STEM`, only services
 * whose packages soam-bridge named so may be replaced. `LOCK` starts the name of a claim on the application.
 */
export type ScriptValues = Record<
  "APP" | "CONSUMER" | "PACKAGE" | "ARCHIVE" | "PROFILE" | "BASE" | "LOCK" | "STEM",
  string
>;

const PURPOSES = {
  "install.sh": "Adds the package and registers the profile, and keeps what it replaces.",
  "back-out.sh": "Puts back what install.sh replaced, and removes the package that it added.",
};

export async function adminScripts(values: ScriptValues): Promise<[name: string, text: string][]> {
  const part = (name: string): Promise<string> => readFile(shipped(`service-package/admin/${name}`), "utf8");
  const assignments = Object.entries(values).map(([name, value]) => `${name}=${quoteForShell(value)}\n`);
  return Promise.all(
    Object.entries(PURPOSES).map(async ([name, purpose]): Promise<[string, string]> => {
      const head = `#!/bin/sh\n# ${purpose}\n# It needs Symphony's commands and a logon. --force goes ahead even if that ends open sessions or drops a service.\n# --reset lets install.sh drop the settings and files of an earlier deploy.\n`;
      return [name, [head + assignments.join(""), await part("common.sh"), await part(name)].join("\n")];
    }),
  );
}
