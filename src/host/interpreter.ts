import type { Duplex } from "node:stream";
import type { DeathRecord } from "../protocol/death.js";
import type { Executed } from "../protocol/envelope.js";
import { type Frame, frameParts, parseFrames, REPLIES_FD, REQUESTS_FD } from "../protocol/frames.js";
import { threadsFor } from "../protocol/host-settings.js";
import { parseStream } from "../support/byte-reader.js";
import { Condition } from "../support/condition.js";
import { describeExit } from "../support/programs.js";
import { deferred, ignore, waitFor } from "../support/waits.js";
import { writeBatched } from "../support/write-batched.js";
import type { StreamName } from "./backlog.js";
import { type Allotment, faulted, type Supervisor, type TaskProcess } from "./engine.js";
import { InstanceLog, NO_TASK } from "./instance-log.js";
import { OutputPipes } from "./output-pipes.js";
import type { ProcessTree, ProcessTrees } from "./process-tree.js";

/** What every kind of call needs from its instance. */
export interface SpawnContext {
  processes: ProcessTrees;
  env: NodeJS.ProcessEnv;
  /** Those of the libraries' thread counts that the site has left to the runner. */
  threadVariables: string[];
}

export function environmentFor(context: SpawnContext, { cores, gpus }: Allotment): NodeJS.ProcessEnv {
  return { ...context.env, ...threadsFor(context.threadVariables, cores), CUDA_VISIBLE_DEVICES: gpus.join() };
}

/** A frame that an interpreter sends while a call runs. It answers nothing. */
export type Notice =
  /** The blob is what the call has written. */
  | { notice: "printed"; stream: StreamName }
  /** The blob was written by work that an ended call left behind. */
  | { notice: "stray"; stream: StreamName }
  /** The function's name, unless the job `isNamed`. */
  | { notice: "label"; label: string }
  | { notice: "submitted"; client: string | null };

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

  /** For a call that was running, whose host may be to blame. */
  asResult(): Executed {
    return { ...faulted("CALL_FAILED", this.message), death: this.exit, mayBeHost: true };
  }
}

const START_TIMEOUT_MS = 120_000;
const LAST_OUTPUT_TIMEOUT_MS = 500;
const LAST_OUTPUT_LENGTH = 2000;

const log = new InstanceLog();

/** A long-lived child that runs users' code, since only a kill reliably ends a busy loop or native code. */
export class Interpreter<Greeting> implements TaskProcess {
  /** Rejects with a StartFailure. */
  readonly greeting: Promise<Greeting>;
  /** What `greeting` has given, once it has. */
  greeted: Greeting | undefined;
  readonly #tree: ProcessTree;
  readonly #pipes = new OutputPipes((stream, bytes) => this.#onOutput(stream, bytes));
  readonly #frames: Frame[] = [];
  readonly #gone = deferred();
  readonly #changed = new Condition("the call");
  #lastOutput = "";
  #alive = true;
  #ending: Error | undefined;
  #supervisor: Supervisor | undefined;

  /** `name` is the subject of sentences about it. */
  constructor(
    name: string,
    [file, ...args]: [string, ...string[]],
    context: SpawnContext,
    allotment: Allotment,
  ) {
    const env = environmentFor(context, allotment);
    this.#tree = this.#pipes.open((writeEnds) =>
      context.processes.spawn(file, args, { env, stdio: ["ignore", ...writeEnds, "pipe", "pipe"] }),
    );
    const { child } = this.#tree;
    for (const stream of child.stdio) stream?.on("error", () => this.#tree.kill());
    parseStream(
      child.stdio[REPLIES_FD] as Duplex,
      parseFrames((frame) => {
        if (frame.header.notice) return this.#onNotice(frame as Frame<Notice>);
        this.#frames.push(frame);
        this.#changed.notify();
      }),
    );
    const closed = new Promise((resolve) => child.on("close", resolve));
    child.on("error", (error) => this.#end(`${name} could not be started (${error.message})`));
    child.on("exit", (status, signal) => {
      // It crashed, and may have left children in other sessions.
      this.kill();
      void waitFor(closed, "its output", { timeoutMs: LAST_OUTPUT_TIMEOUT_MS })
        .catch(ignore)
        .then(() => this.#end(`${name} ${describeExit(status, signal)}`, { status, signal }));
    });
    this.greeting = waitFor(this.next(), `${name} to start`, { timeoutMs: START_TIMEOUT_MS })
      .then(({ header }) => {
        // What it printed as it started is not its first task's.
        this.#pipes.drain();
        this.greeted = header as Greeting;
        return this.greeted;
      })
      .catch(async (cause: Error) => {
        await this.stop();
        throw new StartFailure(cause.message, { cause });
      });
    this.greeting.catch(ignore);
  }

  get alive(): boolean {
    return this.#alive;
  }

  get pid(): number | undefined {
    return this.#tree.child.pid;
  }

  /** Until `detach`, its notices and its output go to the supervisor, which may kill it. Throws if the job has been stopped. */
  attach(supervisor: Supervisor): void {
    supervisor.throwIfStopped();
    supervisor.attach(this);
    this.#supervisor = supervisor;
  }

  detach(): void {
    // The reply has a channel of its own, and may have overtaken the last of the output.
    this.#pipes.drain();
    this.#supervisor?.detach();
    this.#supervisor = undefined;
  }

  slow(isSlowed: boolean): void {
    const replies = this.#tree.child.stdio[REPLIES_FD] as Duplex;
    // What it wrote before it ended must all be read.
    if (isSlowed && this.#alive) replies.pause();
    else replies.resume();
  }

  send(header: object, blobs: Uint8Array[]): void {
    this.#lastOutput = "";
    writeBatched(this.#tree.child.stdio[REQUESTS_FD] as Duplex, frameParts(header, blobs));
  }

  /** The next frame, if it has come. */
  poll(): Frame | undefined {
    return this.#frames.shift();
  }

  /** Rejects with TIMEOUT, or with InterpreterExited once the interpreter has ended. */
  async next<Header = Record<string, unknown>>(timeoutMs?: number): Promise<Frame<Header>> {
    while (this.#frames.length === 0) {
      if (this.#ending) throw this.#ending;
      await this.#changed.wait({ timeoutMs });
    }
    return this.#frames.shift() as Frame<Header>;
  }

  kill(): void {
    if (!this.#alive) return;
    this.#tree.kill();
    this.#alive = false;
    this.slow(false);
  }

  /** Kills it, and resolves once it has gone. */
  stop(): Promise<void> {
    this.kill();
    return this.#gone.promise;
  }

  #onNotice({ header, blobs }: Frame<Notice>): void {
    if (header.notice === "printed") this.#supervisor?.print(header.stream, blobs[0] as Buffer);
    else if (header.notice === "submitted") this.#supervisor?.onSubmitted(header.client ?? undefined);
    else if (header.notice === "stray") log.add(NO_TASK, header.stream, blobs[0] as Buffer);
    else this.#supervisor?.onLabel(header.label);
  }

  #onOutput(stream: StreamName, bytes: Buffer): void {
    log.add(this.#supervisor?.logPrefix ?? NO_TASK, stream, bytes);
    this.#supervisor?.addToTail(stream, bytes);
    if (stream === "stderr")
      this.#lastOutput = (this.#lastOutput + bytes.subarray(-LAST_OUTPUT_LENGTH)).slice(-LAST_OUTPUT_LENGTH);
  }

  #end(how: string, exit?: Exit): void {
    this.#alive = false;
    for (const stream of this.#tree.child.stdio) stream?.destroy();
    this.#pipes.close();
    const said = this.#lastOutput.trim();
    // The output starts a new line, where it cannot be taken for a death record.
    const message = `${how}.${said && ` Its last output:\n${said}`}`;
    this.#ending ??= exit ? new InterpreterExited(message, exit) : new Error(message);
    this.#changed.notify();
    this.#gone.resolve();
  }
}
