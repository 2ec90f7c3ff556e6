// Starts the benchmark's processes, and sees to it that they end.
import { type ChildProcess, spawn } from "node:child_process";
import { once } from "node:events";
import { type AddressInfo, createServer } from "node:net";
import { createInterface } from "node:readline";
import { killGroup } from "../../dist/support/programs.js";
import { waitFor } from "../../dist/support/waits.js";

const ANSWER_TIMEOUT_MS = 600_000;
const OUTPUT_TAIL_LENGTH = 4000;

const interrupted = new AbortController();
for (const name of ["SIGINT", "SIGTERM", "SIGHUP"]) process.on(name, () => interrupted.abort());
export const signal: AbortSignal = interrupted.signal;

/** Runs one process of a benchmark, and exchanges lines with it. */
export class Program {
  readonly #child: ChildProcess;
  readonly #name: string;
  readonly #lines: AsyncIterator<string>;
  readonly #ended: Promise<unknown>;
  #outputTail = "";

  constructor([file, ...args]: [string, ...string[]], env: NodeJS.ProcessEnv) {
    signal.throwIfAborted();
    const child = spawn(file, args, { env, detached: true });
    this.#child = child;
    this.#name = [file, ...args].join(" ");
    this.#ended = new Promise((resolve) => child.on("close", resolve).on("error", resolve));
    this.#lines = createInterface(child.stdout)[Symbol.asyncIterator]();
    for (const stream of [child.stdout, child.stderr])
      stream.on("data", (chunk) => {
        this.#outputTail = (this.#outputTail + chunk).slice(-OUTPUT_TAIL_LENGTH);
      });
    child.stdin.on("error", () => killGroup(child));
  }

  get pid(): number {
    return this.#child.pid as number;
  }

  say(line: string): void {
    this.#child.stdin?.write(`${line}\n`);
  }

  /** The next line that starts with "=> ", as JSON. Scaler's programs log to the same stream. */
  async answer<T>(): Promise<T> {
    for (;;) {
      const wait = { signal, timeoutMs: ANSWER_TIMEOUT_MS };
      const { done, value } = await waitFor(this.#lines.next(), this.#name, wait);
      if (done) {
        await this.stop();
        throw new Error(`${this.#name} ended before its time:\n${this.#outputTail}`);
      }
      if (value.startsWith("=> ")) return JSON.parse(value.slice(3)) as T;
    }
  }

  async stop(): Promise<void> {
    killGroup(this.#child);
    await this.#ended;
  }
}

export type Start = (...argv: [string, ...string[]]) => Program;

export async function withPrograms<T>(env: NodeJS.ProcessEnv, use: (start: Start) => Promise<T>): Promise<T> {
  const started: Program[] = [];
  try {
    return await use((...argv) => started[started.push(new Program(argv, env)) - 1] as Program);
  } finally {
    await Promise.all(started.map((program) => program.stop()));
  }
}

export async function freeAddress(): Promise<string> {
  const server = createServer();
  await once(server.listen(0, "127.0.0.1"), "listening");
  const { port } = server.address() as AddressInfo;
  await once(server.close(), "close");
  return `tcp://127.0.0.1:${port}`;
}
