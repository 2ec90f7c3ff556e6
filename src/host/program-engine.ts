import type { ChildProcess } from "node:child_process";
import { existsSync } from "node:fs";
import { errnoOf, messageOf } from "../errors.js";
import type { Executed } from "../protocol/envelope.js";
import type { ProgramCall, ProgramExit } from "../protocol/programs.js";
import { decodeValue, encodeValue } from "../protocol/values.js";
import { ignore, waitFor } from "../support/waits.js";
import type { StreamName } from "./backlog.js";
import { carriedInputs, type Engine, faulted, type Job, timedOut } from "./engine.js";
import { environmentFor, type SpawnContext } from "./interpreter.js";
import type { ProcessTree } from "./process-tree.js";

const MAX_OUTPUT_BYTES = 256 * 2 ** 20;
const LAST_OUTPUT_TIMEOUT_MS = 2000;
/** These come of a processor that lacks an instruction, or a mapped file that has gone. */
const HOST_SIGNALS = ["SIGILL", "SIGBUS"];

/** Runs a program or a shell script for each call, and collects its output. */
export class ProgramEngine implements Engine {
  readonly #spawnContext: SpawnContext;

  constructor(spawnContext: SpawnContext) {
    this.#spawnContext = spawnContext;
  }

  async probe(): Promise<object> {
    return {};
  }

  async run(job: Job): Promise<Executed[]> {
    const { kind, env, allotment, supervisor } = job;
    const { command, args, cwd, input } = decodeValue(carriedInputs(job)[0]?.[0] as Buffer) as ProgramCall;
    const file = kind === "shell" ? "/bin/sh" : command;
    const argv = kind === "shell" ? ["-c", "--", command, "sh", ...args] : args;
    if (supervisor.mustWait) await supervisor.wait();
    supervisor.throwIfStopped();
    if (cwd && !existsSync(cwd)) {
      const message = `There is no folder ${cwd}. Name one that the hosts have.`;
      return [{ ...faulted("CALL_FAILED", message), mayBeHost: true }];
    }
    try {
      const tree = this.#spawnContext.processes.spawn(file, argv, {
        env: { ...environmentFor(this.#spawnContext, allotment), ...env },
        cwd,
        stdio: "pipe",
      });
      supervisor.attach({
        pid: tree.child.pid,
        kill: tree.kill,
        slow: (isSlowed) => slow(tree.child, isSlowed),
      });
      return [await collect(tree, input, job)];
    } catch (error) {
      const message = `Cannot run ${file}${cwd ? ` in ${cwd}` : ""}: ${messageOf(error)}. Check that the hosts have it.`;
      // Node's own codes are for arguments that no host would take.
      return [{ ...faulted("CALL_FAILED", message), mayBeHost: !errnoOf(error)?.startsWith("ERR_") }];
    } finally {
      supervisor.detach();
    }
  }

  // It keeps no process between calls.
  async leaveGpus(): Promise<void> {}

  async stop(): Promise<void> {}
}

function slow({ stdout, stderr, exitCode, signalCode }: ChildProcess, isSlowed: boolean): void {
  // What it wrote before it ended must all be read.
  const pauses = isSlowed && exitCode === null && signalCode === null;
  for (const stream of [stdout, stderr]) stream?.[pauses ? "pause" : "resume"]();
}

async function collect(
  tree: ProcessTree,
  input: ProgramCall["input"],
  { timeoutMs, streamOutput, supervisor }: Job,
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
  const gather = (name: StreamName): Buffer[] => {
    const chunks: Buffer[] = [];
    child[name]?.on("data", (chunk: Buffer) => {
      if (streamOutput) supervisor.print(name, chunk);
      else supervisor.addToTail(name, chunk);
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
  const stdout = gather("stdout");
  const stderr = gather("stderr");
  // A program need not read its input.
  child.stdin?.on("error", ignore).end(input);

  await waitFor(exited.catch(ignore), "the program", { timeoutMs }).catch(() => abort(timedOut(timeoutMs)));
  const exit = await exited;
  slow(child, false);
  if (exit.signal && !fault) tree.kill();
  // Something that left the process group may still hold the pipes.
  await waitFor(closed, "its output", { timeoutMs: LAST_OUTPUT_TIMEOUT_MS }).catch(() => tree.kill());
  for (const stream of child.stdio) stream?.destroy();
  const result: ProgramExit = {
    ...exit,
    stdout: Buffer.concat(stdout),
    stderr: Buffer.concat(stderr),
  };
  const mayBeHost = HOST_SIGNALS.includes(exit.signal ?? "");
  return {
    ...(fault ?? { ok: true }),
    ...(mayBeHost && { mayBeHost }),
    output: encodeValue(result, "result"),
  };
}
