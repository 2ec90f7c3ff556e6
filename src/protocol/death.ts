import { TaskFailedError } from "../soam/exceptions.js";

/** Where and how a call died, if the runner lived to say. The grid passes on only its words. */
export function deathOf(error: unknown): { host: string; how: string } | undefined {
  const said = error instanceof TaskFailedError ? error.serviceMessage : undefined;
  const [, host, how] = /\bOn (\S+), .*? (was killed by \w+|exited with status \d+)\./.exec(said ?? "") ?? [];
  return host && how ? { host, how } : undefined;
}
