// Finds the user's running bridges, Pools and Executors on this machine.
import { text } from "node:stream/consumers";
import { errnoOf, hasCode, messageOf, SoamError } from "../../errors.js";
import { type WaitOptions, waitFor } from "../../support/waits.js";
import type { Monitor, ProcessInfo } from "./queries.js";
import {
  type Answer,
  checkFolder,
  connectTo,
  listSockets,
  type Method,
  type Request,
  SOCKET_VERSION,
  type SocketFile,
  socketFolder,
} from "./sockets.js";

const TIMEOUT_MS = 20_000;
const GONE = ["ENOENT", "ECONNREFUSED", "ECONNRESET", "EPIPE"];

/** Rejects with CLOSED if the process has ended. */
async function ask<T>(
  { path, pid }: SocketFile,
  request: Omit<Request, "version">,
  { signal, timeoutMs = TIMEOUT_MS }: WaitOptions,
): Promise<T> {
  const socket = connectTo(path);
  const json = JSON.stringify({ version: SOCKET_VERSION, ...request });
  if (request.method === "last") socket.write(`${json}\n`);
  else socket.end(json);
  try {
    const answer = JSON.parse(await waitFor(text(socket), "it", { signal, timeoutMs })) as Answer;
    if ("error" in answer) throw new Error(answer.error);
    return answer.value as T;
  } catch (cause) {
    if (hasCode(cause, "ABORTED")) throw cause;
    if (cause instanceof SyntaxError || GONE.includes(errnoOf(cause) ?? ""))
      throw new SoamError("CLOSED", `Process ${pid} has ended.`, { cause });
    const why = hasCode(cause, "TIMEOUT")
      ? "It may be stopped, or busy in code of its own."
      : messageOf(cause);
    throw new SoamError("CONNECT_FAILED", `Process ${pid} does not answer. ${why}`, { cause });
  } finally {
    socket.destroy();
  }
}

/** `timeoutMs` is for this first request, and `signal` for all. */
export async function reachMonitor(file: SocketFile, wait: WaitOptions): Promise<Monitor> {
  const { signal } = wait;
  const process = await ask<ProcessInfo>(file, { method: "describe" }, wait);
  const asking =
    <T>(method: Method) =>
    (query?: unknown): Promise<T> =>
      ask(file, { method, query }, { signal });
  return {
    id: file.id,
    process,
    overview: asking("overview"),
    last: () => ask(file, { method: "last" }, { signal, timeoutMs: Number.POSITIVE_INFINITY }),
    tasks: asking("tasks"),
    find: asking("find"),
    output: asking("output"),
    failuresByHost: asking("failuresByHost"),
    kill: asking("kill"),
  };
}

export interface Answers<T> {
  answers: T[];
  /** A sentence for each process that is there and gives no answer. */
  problems: string[];
}

/** Waits for them all. A process that has ended is left out. */
export async function gather<T>(asked: Promise<T>[]): Promise<Answers<T>> {
  const gathered: Answers<T> = { answers: [], problems: [] };
  for (const each of await Promise.allSettled(asked)) {
    if (each.status === "fulfilled") gathered.answers.push(each.value);
    else if (hasCode(each.reason, "CONNECT_FAILED")) gathered.problems.push(each.reason.message);
    else if (!hasCode(each.reason, "CLOSED")) throw each.reason;
  }
  return gathered;
}

/** `timeoutMs` is for this search. It throws if the folder of sockets is not the user's own. */
export async function findMonitors(
  wait: WaitOptions = {},
): Promise<{ monitors: Monitor[]; problems: string[] }> {
  const folder = socketFolder();
  const files = await checkFolder(folder).then(
    () => listSockets(folder),
    (error: unknown) => (errnoOf(error) === "ENOENT" ? [] : Promise.reject(error)),
  );
  const { answers, problems } = await gather(files.map((file) => reachMonitor(file, wait)));
  return { monitors: answers.sort((a, b) => a.process.startedAt - b.process.startedAt), problems };
}
