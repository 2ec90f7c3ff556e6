import { type ChildProcess, spawn } from "node:child_process";
import { closeSync, openSync } from "node:fs";
import type { ControlEvent } from "../profile/model.js";
import { describeExit, killGroup } from "../support/programs.js";
import { deferred, LONGEST_TIMER_MS } from "../support/waits.js";
import type { GridFault } from "./session.js";
import type { Peer } from "./wire.js";

export interface Launch {
  argv: string[];
  env: NodeJS.ProcessEnv;
  cwd: string;
  logFile: string;
}

/** How a call of one of the service's methods ended. */
export interface CallEnd {
  event: ControlEvent;
  /** Completes "the service ...". */
  what: string;
  controlCode?: number;
  /** For the event "exit", unless a signal ended the process. */
  exitStatus?: number | undefined;
  thrown?: GridFault["thrown"];
  output?: Buffer;
}

/** Starts a service's process, and calls its methods over the link that it opens. */
export class ServiceProcess {
  readonly #child: ChildProcess;
  readonly #exited = deferred();
  #exit: CallEnd | undefined;
  #peer: Peer | undefined;
  #onEnd: ((end: CallEnd) => void) | undefined;

  constructor({ argv: [file = "", ...args], env, cwd, logFile }: Launch) {
    const log = openSync(logFile, "a");
    try {
      this.#child = spawn(file, args, { env, cwd, detached: true, stdio: ["ignore", log, log] });
    } finally {
      closeSync(log);
    }
    this.#child.on("error", (error) => this.#onExit(`could not be started in ${cwd} (${error.message})`));
    this.#child.on("exit", (status, signal) =>
      this.#onExit(describeExit(status, signal), status ?? undefined),
    );
  }

  get exited(): Promise<void> {
    return this.#exited.promise;
  }

  get alive(): boolean {
    return !this.#exit;
  }

  /** The process has called `run`, which ends the Register call. */
  attach(peer: Peer): void {
    if (this.#peer || this.#exit) {
      peer.destroy();
      return;
    }
    this.#peer = peer;
    peer.onFrame = ([event, control, text = "", code], output) => {
      const controlCode = Number(control);
      if (event === "failure" || event === "fatal") {
        const type = event === "fatal" ? "FatalException" : "FailureException";
        this.#onEnd?.({
          event,
          controlCode,
          what: `threw a ${type}`,
          thrown: { type, text, code: Number(code) },
        });
      } else
        this.#onEnd?.({ event: "return", controlCode, what: `returned control code ${controlCode}`, output });
    };
    this.#onEnd?.({ event: "return", what: "registered" });
  }

  /** With no fields, only waits: that is the Register call. A timeout of 0 means no limit. */
  call(fields: string[], payload: Buffer | undefined, timeoutSeconds: number): Promise<CallEnd> {
    if (this.#exit) return Promise.resolve(this.#exit);
    if (fields.length > 0) this.#peer?.send(fields, payload);
    return new Promise((resolve) => {
      const expire = (): void => this.#onEnd?.({ event: "timeout", what: `took over ${timeoutSeconds} s` });
      const timer =
        timeoutSeconds > 0
          ? setTimeout(expire, Math.min(timeoutSeconds * 1000, LONGEST_TIMER_MS))
          : undefined;
      this.#onEnd = (end) => {
        clearTimeout(timer);
        this.#onEnd = undefined;
        resolve(end);
      };
    });
  }

  interrupt(type: "killed" | "suspended", graceMs: number): void {
    this.#peer?.send(["interrupt", type, graceMs]);
  }

  kill(): void {
    if (!this.#exit) killGroup(this.#child);
  }

  #onExit(what: string, exitStatus?: number): void {
    // What the service started goes with it.
    this.kill();
    this.#exit ??= { event: "exit", what, exitStatus };
    this.#peer?.destroy();
    this.#onEnd?.(this.#exit);
    this.#exited.resolve();
  }
}
