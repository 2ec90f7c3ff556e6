import type { Duplex } from "node:stream";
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

const START_TIMEOUT_MS = 120_000;
const LAST_WORDS_TIMEOUT_MS = 500;
const LAST_WORDS_LENGTH = 2000;

/** A long-lived child that runs users' code, since only a kill reliably ends a busy loop or native code. */
export class Interpreter<Greeting> {
  /** Rejects with a StartFailure. */
  readonly greeting: Promise<Greeting>;
  readonly #tree: ProcessTree;
  readonly #frames: Frame[] = [];
  readonly #gone = deferred();
  readonly #changed = new Condition("the call");
  #lastWords = "";
  #alive = true;
  #ending: string | undefined;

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
      this.#lastWords = (this.#lastWords + chunk.subarray(-LAST_WORDS_LENGTH)).slice(-LAST_WORDS_LENGTH);
    });
    const closed = new Promise((resolve) => child.on("close", resolve));
    child.on("error", (error) => this.#end(`${name} could not be started (${error.message})`));
    child.on("exit", (status, signal) => {
      // It crashed, and may have left children in other sessions.
      if (this.#alive) this.#tree.kill();
      this.#alive = false;
      void waitFor(closed, "its output", { timeoutMs: LAST_WORDS_TIMEOUT_MS })
        .catch(ignore)
        .then(() => this.#end(`${name} ${describeExit(status, signal)}`));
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
    this.#lastWords = "";
    writeBatched(this.#tree.child.stdio[REQUESTS_FD] as Duplex, frameParts(header, blobs));
  }

  /** Rejects with how the interpreter ended if it has, or with TIMEOUT. */
  async next<Header = Record<string, unknown>>(timeoutMs?: number): Promise<Frame<Header>> {
    while (this.#frames.length === 0) {
      if (this.#ending) throw new Error(this.#ending);
      await this.#changed.wait({ timeoutMs });
    }
    return this.#frames.shift() as Frame<Header>;
  }

  stop(): Promise<void> {
    if (this.#alive) this.#tree.kill();
    this.#alive = false;
    return this.#gone.promise;
  }

  #end(how: string): void {
    this.#alive = false;
    for (const stream of this.#tree.child.stdio) stream?.destroy();
    const said = this.#lastWords.trim();
    this.#ending ??= `${how}.${said && ` Its last output:\n${said}`}`;
    this.#changed.notify();
    this.#gone.resolve();
  }
}
