import { mkdirSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { scratch } from "./processes.js";

/** A new folder that holds these files. One that starts with #! gets its run bit. */
export function folderOf(files) {
  const folder = scratch();
  for (const [name, content] of Object.entries(files)) {
    mkdirSync(dirname(join(folder, name)), { recursive: true });
    writeFileSync(join(folder, name), content, { mode: String(content).startsWith("#!") ? 0o755 : 0o644 });
  }
  return folder;
}

export const fileOf = (name, content) => join(folderOf({ [name]: content }), name);
