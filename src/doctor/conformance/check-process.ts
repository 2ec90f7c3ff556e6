import { type ChildProcess, fork } from "node:child_process";
import { hasCode } from "../../errors.js";
import { shipped } from "../../support/files.js";
import { describeExit } from "../../support/programs.js";
import { ignore, type WaitOptions, waitFor } from "../../support/waits.js";
import type { CheckSettings } from "./check.js";
import type { CommandOutput } from "./transcript.js";

export interface Verdict {
  status: "holds" | "fails" | "skipped";
  detail: string;
}

/** `printed` is absent if the check's process died. */
export type CheckReply = Verdict & { printed?: CommandOutput[] };

const EXIT_MS = 3000;

/** Runs checks in check-main.ts, which it starts again after one has ended it. */
export class CheckProcess {
  readonly #settings: CheckSettings;
  #running: { child: ChildProcess; ended: Promise<string> } | undefined;

  constructor(settings: CheckSettings) {
    this.#settings = settings;
  }

  async run(id: string, wait: WaitOptions): Promise<CheckReply> {
    this.#running ??= start();
    const { child, ended } = this.#running;
    const answered = new Promise<CheckReply>((resolve) => child.once("message", resolve));
    // The settings hold the password, so they go by IPC and not on the command line.
    child.send({ id, settings: this.#settings }, ignore);
    const reply = await waitFor(Promise.race([answered, ended]), "the check to end", wait).catch(
      (error: unknown) => {
        if (!hasCode(error, "TIMEOUT")) throw error;
        return `${error.message} If the grid is only busy, raise --check-timeout and --test-timeout.`;
      },
    );
    if (typeof reply !== "string") return reply;
    await this.stop();
    return { status: "fails", detail: reply };
  }

  async stop(): Promise<void> {
    if (!this.#running) return;
    const { child, ended } = this.#running;
    this.#running = undefined;
    if (child.connected) child.disconnect();
    await waitFor(ended, "it", { timeoutMs: EXIT_MS }).catch(() => child.kill("SIGKILL"));
    await ended;
  }
}

function start(): { child: ChildProcess; ended: Promise<string> } {
  // In a group of its own, so that Ctrl-C reaches only the process that cleans up.
  const child = fork(shipped("dist/doctor/conformance/check-main.js"), {
    execArgv: [],
    detached: true,
    stdio: ["ignore", "ignore", "pipe", "ipc"],
  });
  let stderrTail = "";
  child.stderr?.on("data", (chunk: Buffer) => {
    stderrTail = (stderrTail + chunk).slice(-1000);
  });
  const ended = new Promise<string>((resolve) => {
    child.on("error", (error) => resolve(`The client could not be started: ${error.message}.`));
    child.on("exit", (status, signal) =>
      resolve(`The client ${describeExit(status, signal)}. ${stderrTail}`.trim()),
    );
  });
  return { child, ended };
}
