// Expands paths that did not pass through a shell: those in files, in variables, and after --flag=.
import { homedir } from "node:os";
import { resolve } from "node:path";
import { invalid } from "../errors.js";

export function expandHome(path: string): string {
  if (path === "") throw invalid("Give a path, or leave it out.");
  if (/^~[^/]+\//.test(path)) throw invalid("Only your own ~ is expanded. Write the path in full.");
  return path.replace(/^~(?=\/|$)/, () => homedir());
}

/** Resolves a path that was written in a configuration file in `folder`. */
export function resolveFrom(folder: string, path: string): string {
  if (/\$[{A-Za-z_]/.test(path))
    throw invalid("Variables are not expanded. Write the path in full, or start it with ~/.");
  return resolve(folder, expandHome(path));
}
