// The runner's half of service-package/python/soam_bridge_executor.py, which describes the frames.
import { type ChildProcess, spawn } from "node:child_process";
import type { Duplex } from "node:stream";
import { type ByteParser, parseStream } from "../support/byte-reader.js";
import { describeExit, killGroup, quoteForShell } from "../support/programs.js";
import { type Deferred, deferred, ignore, waitFor } from "../support/waits.js";
import { writeBatched } from "../support/write-batched.js";
import type { Usage } from "./envelope.js";

export interface ExecutorSettings {
  python: string;
  script: string;
  env: NodeJS.ProcessEnv;
}

export interface PythonVersions {
  python: string;
  cloudpickle: string;
}

export interface Executed {
  ok: boolean;
  usage: Usage;
  output: Buffer;
}

interface Frame {
  header: Record<string, unknown>;
  blobs: Buffer[];
}

const START_TIMEOUT_MS = 120_000;
const LAST_WORDS_TIMEOUT_MS = 500;
const LAST_WORDS_LENGTH = 2000;
const MAX_HEADER_BYTES = 2 ** 20;

/** One Python process, in a process group of its own. It runs one task at a time. */
export class PythonExecutor {
  /** Rejects with advice if Python cannot serve. */
  readonly ready: Promise<PythonVersions>;
  readonly #python: string;
  readonly #child: ChildProcess;
  readonly #channel: Duplex;
  readonly #gone = deferred();
  #awaited: Deferred<Frame> | undefined;
  #lastWords = "";
  #alive = true;

  constructor({ python, script, env }: ExecutorSettings) {
    this.#python = python;
    // The fifth stream is the lifeline: never written, it closes when this process ends.
    this.#child = spawn(python, ["-u", script], {
      env,
      detached: true,
      stdio: ["ignore", "inherit", "pipe", "pipe", "pipe"],
    });
    this.#channel = this.#child.stdio[3] as Duplex;
    for (const stream of this.#child.stdio) stream?.on("error", () => killGroup(this.#child));
    parseStream(this.#channel, this.#frames());
    this.#child.stderr?.on("data", (chunk: Buffer) => {
      process.stderr.write(chunk);
      this.#lastWords = (this.#lastWords + chunk.subarray(-LAST_WORDS_LENGTH)).slice(-LAST_WORDS_LENGTH);
    });
    const closed = new Promise((resolve) => this.#child.on("close", resolve));
    this.#child.on("error", (error) => {
      this.#end(
        `could not be started (${error.message}). Deploy with --python set to a Python that hosts have`,
      );
    });
    this.#child.on("exit", (status, signal) => {
      this.#alive = false;
      killGroup(this.#child);
      void waitFor(closed, "its output", { timeoutMs: LAST_WORDS_TIMEOUT_MS })
        .catch(ignore)
        .then(() => this.#end(describeExit(status, signal)));
    });
    this.ready = this.#greeting();
    this.ready.catch(() => this.stop());
  }

  get alive(): boolean {
    return this.#alive;
  }

  async run(inputs: Buffer[]): Promise<Executed> {
    await this.ready;
    if (!this.#alive) throw new Error(`${this.#python} has been stopped.`);
    this.#lastWords = "";
    const header = Buffer.from(JSON.stringify({ sizes: inputs.map((input) => input.length) }));
    const prefix = Buffer.allocUnsafe(4);
    prefix.writeUInt32LE(header.length);
    writeBatched(this.#channel, prefix, header, ...inputs);
    const reply = await this.#nextFrame();
    return {
      ok: reply.header.ok === true,
      usage: reply.header.usage as Usage,
      output: reply.blobs[0] as Buffer,
    };
  }

  /** Only a kill reliably ends a busy loop or native code. */
  stop(): Promise<void> {
    if (this.#alive) killGroup(this.#child);
    this.#alive = false;
    return this.#gone.promise;
  }

  async #greeting(): Promise<PythonVersions> {
    const { header } = await waitFor(this.#nextFrame(), `${this.#python} to start`, {
      timeoutMs: START_TIMEOUT_MS,
    });
    if (header.noCloudpickle === undefined) {
      return { python: String(header.python), cloudpickle: String(header.cloudpickle) };
    }
    throw new Error(
      `${this.#python} cannot import cloudpickle (${header.noCloudpickle}). ` +
        `Install it on the compute hosts: ${quoteForShell(this.#python)} -m pip install cloudpickle`,
    );
  }

  #nextFrame(): Promise<Frame> {
    this.#awaited = deferred();
    return this.#awaited.promise;
  }

  *#frames(): ByteParser {
    for (;;) {
      const length = (yield 4).readUInt32LE();
      if (length > MAX_HEADER_BYTES) throw new Error("The executor sent something that is not a frame.");
      const header = JSON.parse((yield length).toString()) as Record<string, unknown>;
      const blobs: Buffer[] = [];
      for (const size of header.sizes as number[]) blobs.push(yield size);
      this.#awaited?.resolve({ header, blobs });
      this.#awaited = undefined;
    }
  }

  #end(how: string): void {
    this.#alive = false;
    for (const stream of this.#child.stdio) stream?.destroy();
    const said = this.#lastWords.trim() && ` Its last output:\n${this.#lastWords.trim()}`;
    this.#awaited?.reject(new Error(`${this.#python} ${how}.${said}`));
    this.#gone.resolve();
  }
}
