import type { Duplex } from "node:stream";
import type { DeathRecord } from "../protocol/death.js";
import { type Frame, frameParts, parseFrames, REPLIES_FD, REQUESTS_FD } from "../protocol/frames.js";
import { parseStream } from "../support/byte-reader.js";
import { Condition } from "../support/condition.js";
import { describeExit } from "../support/programs.js";
import { deferred, ignore, waitFor } from "../support/waits.js";
import { writeBatched } from "../support/write-batched.js";
import type { ProcessTree, ProcessTrees } from "./process-tree.js";

/** What every kind of call needs from its instance. */
export interface SpawnContext {
  processes: ProcessTrees;
  env: NodeJS.ProcessEnv;
}

/** The interpreter could not start, so nothing has run. Another host may do better. */
export class StartFailure extends Error {}

type Exit = Omit<DeathRecord, "host">;

/** The interpreter's process has ended. The message says how, and has its last output. */
export class InterpreterExited extends Error {
  readonly exit: Exit;

  constructor(message: string, exit: Exit) {
    super(message);
    this.exit = exit;
  }
}

const START_TIMEOUT_MS = 120_000;
const LAST_OUTPUT_TIMEOUT_MS = 500;
const LAST_OUTPUT_LENGTH = 2000;

/** A long-lived child that runs users' code, since only a kill reliably ends a busy loop or native code. */
export class Interpreter<Greeting> {
  /** Rejects with a StartFailure. */
  readonly greeting: Promise<Greeting>;
  readonly #tree: ProcessTree;
  readonly #frames: Frame[] = [];
  readonly #gone = deferred();
  readonly #changed = new Condition("the call");
  #lastOutput = "";
  #alive = true;
  #ending: Error | undefined;

  /** `name` is the subject of sentences about it. */
  constructor(name: string, [file, ...args]: [string, ...string[]], { processes, env }: SpawnContext) {
    this.#tree = processes.spawn(file, args, { env, stdio: ["ignore", "inherit", "pipe", "pipe", "pipe"] });
    const { child } = this.#tree;
    for (const stream of child.stdio) stream?.on("error", () => this.#tree.kill());
    parseStream(
      child.stdio[REPLIES_FD] as Duplex,
      parseFrames((frame) => {
        this.#frames.push(frame);
        this.#changed.notify();
      }),
    );
    child.stderr?.on("data", (chunk: Buffer) => {
      process.stderr.write(chunk);
      this.#lastOutput = (this.#lastOutput + chunk.subarray(-LAST_OUTPUT_LENGTH)).slice(-LAST_OUTPUT_LENGTH);
    });
    const closed = new Promise((resolve) => child.on("close", resolve));
    child.on("error", (error) => this.#end(`${name} could not be started (${error.message})`));
    child.on("exit", (status, signal) => {
      // It crashed, and may have left children in other sessions.
      if (this.#alive) this.#tree.kill();
      this.#alive = false;
      void waitFor(closed, "its output", { timeoutMs: LAST_OUTPUT_TIMEOUT_MS })
        .catch(ignore)
        .then(() => this.#end(`${name} ${describeExit(status, signal)}`, { status, signal }));
    });
    this.greeting = waitFor(this.next(), `${name} to start`, { timeoutMs: START_TIMEOUT_MS })
      .then(({ header }) => header as Greeting)
      .catch(async (cause: Error) => {
        await this.stop();
        throw new StartFailure(cause.message, { cause });
      });
    this.greeting.catch(ignore);
  }

  get alive(): boolean {
    return this.#alive;
  }

  send(header: object, blobs: Uint8Array[]): void {
    this.#lastOutput = "";
    writeBatched(this.#tree.child.stdio[REQUESTS_FD] as Duplex, frameParts(header, blobs));
  }

  /** Rejects with TIMEOUT, or with InterpreterExited once the interpreter has ended. */
  async next<Header = Record<string, unknown>>(timeoutMs?: number): Promise<Frame<Header>> {
    while (this.#frames.length === 0) {
      if (this.#ending) throw this.#ending;
      await this.#changed.wait({ timeoutMs });
    }
    return this.#frames.shift() as Frame<Header>;
  }

  stop(): Promise<void> {
    if (this.#alive) this.#tree.kill();
    this.#alive = false;
    return this.#gone.promise;
  }

  #end(how: string, exit?: Exit): void {
    this.#alive = false;
    for (const stream of this.#tree.child.stdio) stream?.destroy();
    const said = this.#lastOutput.trim();
    // The output starts a new line, where it cannot be taken for a death record.
    const message = `${how}.${said && ` Its last output:\n${said}`}`;
    this.#ending ??= exit ? new InterpreterExited(message, exit) : new Error(message);
    this.#changed.notify();
    this.#gone.resolve();
  }
}
