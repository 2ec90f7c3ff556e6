// A port that the user has chosen keeps its token, so that a bookmark or an open page outlasts a restart.
import { mkdirSync, readFileSync, statSync } from "node:fs";
import { hostname } from "node:os";
import { dirname, join } from "node:path";
import { replaceFile, stateFolder } from "../../support/files.js";
import { newSecret } from "./access.js";

/** A home folder may be shared by many machines. */
export const tokenFileOf = (port: number): string =>
  join(stateFolder(), "dashboard", `${hostname()}-${port}.v1.token`);

/** A token that another account could have read or written is replaced, as is a damaged one. */
export function keptToken(file: string): string {
  const stats = statSync(file, { throwIfNoEntry: false });
  const isPrivate = stats?.isFile() && stats.uid === process.getuid?.() && (stats.mode & 0o077) === 0;
  const kept = isPrivate ? readFileSync(file, "utf8").trim() : "";
  if (/^[\da-f]{32}$/.test(kept)) return kept;
  const token = newSecret();
  mkdirSync(dirname(file), { recursive: true, mode: 0o700 });
  replaceFile(file, `${token}\n`);
  return token;
}
