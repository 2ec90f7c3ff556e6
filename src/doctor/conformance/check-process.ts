import { type ChildProcess, fork } from "node:child_process";
import { hasCode } from "../../errors.js";
import { shipped } from "../../support/files.js";
import { describeExit } from "../../support/programs.js";
import { ignore, type WaitOptions, waitFor } from "../../support/waits.js";
import type { TrialSettings } from "./check.js";
import type { Printed } from "./transcript.js";

export interface Verdict {
  status: "holds" | "fails" | "skipped";
  detail: string;
}

/** A check that ends its process leaves no record of its commands. */
export type Outcome = Verdict & { printed?: Printed[] };

const EXIT_MS = 3000;

/** Runs checks in trial-main.ts, which it starts again after one has ended it. */
export class TrialProcess {
  readonly #settings: TrialSettings;
  #running: { child: ChildProcess; ended: Promise<string> } | undefined;

  constructor(settings: TrialSettings) {
    this.#settings = settings;
  }

  async run(id: string, wait: WaitOptions): Promise<Outcome> {
    this.#running ??= start();
    const { child, ended } = this.#running;
    const answered = new Promise<Outcome>((resolve) => child.once("message", resolve));
    // By its channel, since the settings hold the password.
    child.send({ id, settings: this.#settings }, ignore);
    const outcome = await waitFor(Promise.race([answered, ended]), "the check to end", wait).catch(
      (error: unknown) => {
        if (!hasCode(error, "TIMEOUT")) throw error;
        return `${error.message} If the grid is only busy, raise --check-timeout and --test-timeout.`;
      },
    );
    if (typeof outcome !== "string") return outcome;
    await this.stop();
    return { status: "fails", detail: outcome };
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
  let lastWords = "";
  child.stderr?.on("data", (chunk: Buffer) => {
    lastWords = (lastWords + chunk).slice(-1000);
  });
  const ended = new Promise<string>((resolve) => {
    child.on("error", (error) => resolve(`The client could not be started: ${error.message}.`));
    child.on("exit", (status, signal) =>
      resolve(`The client ${describeExit(status, signal)}. ${lastWords}`.trim()),
    );
  });
  return { child, ended };
}
