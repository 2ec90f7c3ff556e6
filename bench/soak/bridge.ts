import type { ChildProcess } from "node:child_process";
import { once } from "node:events";
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { describeExit } from "../../dist/support/programs.js";
import { ignore } from "../../dist/support/waits.js";
import type { RunProcesses } from "./processes.js";
import type { Sample } from "./trend.js";

const PROBE = fileURLToPath(new URL("probe.js", import.meta.url));
const RESTART_MS = 500;
const MIB = 2 ** 20;

/** Runs the bridge under test, and starts it again after each kill as a service manager would. */
export class Bridge {
  /** The samples of the present process. */
  samples: Sample[] = [];
  readonly #processes: RunProcesses;
  readonly #argv: string[];
  readonly #signal: AbortSignal;
  readonly #fail: (error: unknown) => void;
  #child: ChildProcess | undefined;
  #starts = 0;
  #tasksAtStart: number | undefined;

  constructor(processes: RunProcesses, args: string[], signal: AbortSignal, fail: (error: unknown) => void) {
    this.#processes = processes;
    this.#argv = [process.execPath, "--expose-gc", "--import", PROBE, ...args];
    this.#signal = signal;
    this.#fail = fail;
  }

  get hasJoined(): boolean {
    const log = join(this.#processes.folder, `bridge-${this.#starts}.log`);
    return this.#child !== undefined && readFileSync(log, "utf8").includes("Joined ");
  }

  start(): void {
    const name = `bridge-${++this.#starts}`;
    const child = this.#processes.start(name, this.#argv, "ipc");
    this.#child = child;
    this.samples = [];
    this.#tasksAtStart = undefined;
    child.on("exit", (status, signal) => {
      if (this.#child !== child) return;
      // A fault that comes before it has joined rightly ends it. Nothing does after that.
      if (status === 1 && this.#starts > 1 && !this.hasJoined) this.#restart(RESTART_MS).catch(this.#fail);
      else this.#fail(new Error(`The bridge ${describeExit(status, signal)} by itself. See ${name}.log.`));
    });
  }

  /** Resolves once the next has been started. */
  kill(downMs: number): Promise<void> {
    this.#child?.kill("SIGKILL");
    return this.#restart(downMs);
  }

  async stop(): Promise<void> {
    const child = this.#child;
    this.#child = undefined;
    if (!child?.kill("SIGTERM")) throw new Error("No bridge was running at the end.");
    const [status, signal] = await once(child, "exit", { signal: this.#signal });
    if (status !== 0) throw new Error(`On SIGTERM, the bridge ${describeExit(status, signal)}.`);
  }

  /** Asks for a sample, which is added when it comes. */
  sample(endedTasks: number): void {
    const child = this.#child;
    if (!child?.connected || child.listenerCount("message") > 0) return;
    this.#tasksAtStart ??= endedTasks;
    const tasks = endedTasks - this.#tasksAtStart;
    child.once("message", ({ heapUsed, external, rss }: NodeJS.MemoryUsage) => {
      if (this.#child !== child || child.exitCode !== null || child.signalCode !== null) return;
      const count = (folder: string): number => readdirSync(`/proc/${child.pid}/${folder}`).length;
      const memory = { liveMiB: (heapUsed + external) / MIB, residentMiB: rss / MIB };
      this.samples.push({ tasks, ...memory, descriptors: count("fd"), threads: count("task") });
    });
    child.send("sample", ignore);
  }

  async #restart(afterMs: number): Promise<void> {
    this.#child = undefined;
    await sleep(afterMs, undefined, { signal: this.#signal });
    this.start();
  }
}
