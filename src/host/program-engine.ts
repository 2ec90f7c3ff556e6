import { existsSync } from "node:fs";
import type { Readable } from "node:stream";
import { messageOf } from "../errors.js";
import type { Executed } from "../protocol/envelope.js";
import type { ProgramCall, ProgramExit } from "../protocol/programs.js";
import { decodeValue, encodeValue } from "../protocol/values.js";
import { ignore, waitFor } from "../support/waits.js";
import { carriedInputs, type Engine, faulted, type Job, timedOut } from "./engine.js";
import type { SpawnContext } from "./interpreter.js";
import type { ProcessTree } from "./process-tree.js";

const MAX_OUTPUT_BYTES = 256 * 2 ** 20;
const LAST_OUTPUT_TIMEOUT_MS = 2000;

/** Runs a program or a shell script for each call, and collects its output. */
export class ProgramEngine implements Engine {
  readonly #spawnContext: SpawnContext;
  #running: ProcessTree | undefined;

  constructor(spawnContext: SpawnContext) {
    this.#spawnContext = spawnContext;
  }

  async probe(): Promise<object> {
    return {};
  }

  async run(job: Job): Promise<Executed[]> {
    const { kind, env, timeoutMs } = job;
    const { command, args, cwd, input } = decodeValue(carriedInputs(job)[0]?.[0] as Buffer) as ProgramCall;
    const file = kind === "shell" ? "/bin/sh" : command;
    const argv = kind === "shell" ? ["-c", "--", command, "sh", ...args] : args;
    const cannotRun = (error: unknown): Executed =>
      faulted(
        "CALL_FAILED",
        `Cannot run ${file}${cwd ? ` in ${cwd}` : ""}: ${messageOf(error)}. Check that the hosts have it.`,
      );
    if (cwd && !existsSync(cwd))
      return [faulted("CALL_FAILED", `There is no folder ${cwd}. Name one that the hosts have.`)];
    try {
      const { processes, env: base } = this.#spawnContext;
      this.#running = processes.spawn(file, argv, { env: { ...base, ...env }, cwd, stdio: "pipe" });
      return [await collect(this.#running, input, timeoutMs)];
    } catch (error) {
      return [cannotRun(error)];
    } finally {
      this.#running = undefined;
    }
  }

  async stop(): Promise<void> {
    this.#running?.kill();
  }
}

async function collect(
  tree: ProcessTree,
  input: ProgramCall["input"],
  timeoutMs: number | undefined,
): Promise<Executed> {
  const { child } = tree;
  const closed = new Promise((resolve) => child.on("close", resolve));
  const exited = new Promise<Pick<ProgramExit, "status" | "signal">>((resolve, reject) => {
    child.on("error", reject).on("exit", (status, signal) => resolve({ status, signal }));
  });
  let fault: Executed | undefined;
  const abort = (reason: Executed): void => {
    if (!fault) tree.kill();
    fault ??= reason;
  };
  let size = 0;
  const gather = (stream: Readable | null): Buffer[] => {
    const chunks: Buffer[] = [];
    stream?.on("data", (chunk: Buffer) => {
      size += chunk.length;
      if (size <= MAX_OUTPUT_BYTES) chunks.push(chunk);
      else
        abort(
          faulted(
            "LIMIT_EXCEEDED",
            "The program printed more than 256 MiB, and was killed. Have it write a file.",
          ),
        );
    });
    return chunks;
  };
  const stdout = gather(child.stdout);
  const stderr = gather(child.stderr);
  // A program need not read its input.
  child.stdin?.on("error", ignore).end(input);

  await waitFor(exited.catch(ignore), "the program", { timeoutMs }).catch(() => abort(timedOut(timeoutMs)));
  const exit = await exited;
  if (exit.signal && !fault) tree.kill();
  // Something that left the process group may still hold the pipes.
  await waitFor(closed, "its output", { timeoutMs: LAST_OUTPUT_TIMEOUT_MS }).catch(() => tree.kill());
  for (const stream of child.stdio) stream?.destroy();
  const result: ProgramExit = {
    ...exit,
    stdout: Buffer.concat(stdout),
    stderr: Buffer.concat(stderr),
  };
  return { ...(fault ?? { ok: true }), output: encodeValue(result, "result") };
}
