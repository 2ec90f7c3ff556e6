// Stand-ins for what only IBM's software could make: the local grid's files, with what they say of themselves changed.
import { readFileSync, renameSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { fileOf } from "./files.js";
import { withCommands } from "./grid.js";

/** A copy of a shim, with some fields of its stamp replaced. */
export function restamped(shim, changes) {
  const stamped = readFileSync(shim, "latin1").replace(/(?<=soam-bridge-shim:)\{.*?\}/, (text) =>
    JSON.stringify({ ...JSON.parse(text), library: "", ...changes }).padEnd(text.length),
  );
  return fileOf("libsoambridge.so", Buffer.from(stamped, "latin1"));
}

/** The settings for an install on this grid that, like IBM's, has a libsoambase that does not name itself. */
export function unnamedInstall(grid, version = "7.3.2") {
  const { SOAM_HOME } = withCommands(grid, {});
  const library = join(SOAM_HOME, "7.3.2/linux-x86_64/lib64/libsoambase.so");
  const unnamed = readFileSync(library, "latin1").replace("soam-bridge-sdk:", (text) => text.toUpperCase());
  writeFileSync(library, unnamed, "latin1");
  renameSync(join(SOAM_HOME, "7.3.2"), join(SOAM_HOME, version));
  return { SOAM_HOME };
}
