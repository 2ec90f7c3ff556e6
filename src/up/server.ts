import { type ChildProcessWithoutNullStreams, spawn } from "node:child_process";
import { once } from "node:events";
import { connect } from "node:net";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import { hasCode, SoamError } from "../errors.js";
import type { Log } from "../support/log.js";
import { describeExit, killGroup } from "../support/programs.js";
import { checkWait, deferred, ignore, waitFor } from "../support/waits.js";
import { OR_ALLOW_OTHERS, readVerdict, type Verdict, withAccountFilter } from "./account-filter.js";
import type { Leftovers } from "./leftovers.js";
import { loopback } from "./ports.js";
import { WITHOUT_CURRENT_FOLDER } from "./python.js";

export interface ServerSettings {
  python: string;
  /** The folder of the account filter. Without it, any account is admitted. */
  filter: string | undefined;
  onStranger(verdict: Verdict): void;
  leftovers: Leftovers;
  log: Log;
}

const START_TIMEOUT_MS = 120_000;
const VERDICT_TIMEOUT_MS = 30_000;
const RETRY_MS = 20;
const LINES_KEPT = 20;
const MAX_LINE_LENGTH = 500;

// What Scaler's own script does, wherever pip has put that. It loads, which is most of its time, and waits for a line.
const LAUNCH = `${WITHOUT_CURRENT_FOLDER}
from importlib import import_module
main = import_module("scaler.entry_points." + sys.argv.pop(1)).main
sys.exit(sys.stdin.readline() and main())
`;

/** One of Scaler's servers, in a process group of its own, so that Ctrl-C does not reach it. */
export class Server {
  /** Resolves with why it ended. */
  readonly ended: Promise<SoamError>;
  readonly #name: string;
  readonly #settings: ServerSettings;
  readonly #child: ChildProcessWithoutNullStreams;
  readonly #lastLines: string[] = [];
  /** By port. Each is told when the filter admits a connection there. */
  readonly #awaitedVerdicts = new Map<number, (verdict: Verdict) => void>();

  constructor(entryPoint: string, args: string[], settings: ServerSettings) {
    const { python, filter, leftovers } = settings;
    this.#name = `Scaler's ${entryPoint.replaceAll("_", " ")}`;
    this.#settings = settings;
    const env = filter ? withAccountFilter(filter, process.env) : process.env;
    const child = spawn(python, ["-u", "-c", LAUNCH, entryPoint, ...args], { env, detached: true });
    this.#child = child;
    leftovers.add(child, "group");
    child.stdin.on("error", ignore);
    for (const input of [child.stdout, child.stderr])
      createInterface({ input }).on("line", (line) => this.#onLine(line));
    child.on("error", ({ message }) => this.#onLine(message)).on("exit", () => killGroup(child));
    this.ended = new Promise((resolve) =>
      child.on("close", (status, signal) => resolve(this.#failure(`${describeExit(status, signal)}.`))),
    );
  }

  /** Lets it listen, and resolves once it does on each of these ports. */
  async listen(ports: number[], signal: AbortSignal): Promise<void> {
    this.#child.stdin.end("\n");
    const over = new AbortController();
    const listening = Promise.all(ports.map((port) => this.#untilListening(port, over.signal))).then(ignore);
    try {
      const wait = { signal, timeoutMs: START_TIMEOUT_MS };
      const ended = await waitFor(Promise.race([listening, this.ended]), this.#name, wait);
      if (ended) throw ended;
    } catch (error) {
      throw hasCode(error, "TIMEOUT")
        ? this.#failure(`did not listen in ${START_TIMEOUT_MS / 1000} s.`)
        : error;
    } finally {
      over.abort();
    }
  }

  /** It keeps nothing that an orderly stop would save. */
  async kill(): Promise<void> {
    if (this.#child.exitCode === null && this.#child.signalCode === null) killGroup(this.#child);
    await this.ended;
  }

  /** A verdict on this connection proves that the filter is in place, and that no other program has the port. */
  async #untilListening(port: number, signal: AbortSignal): Promise<void> {
    const verdict = deferred<Verdict>();
    this.#awaitedVerdicts.set(port, verdict.resolve);
    for (;;) {
      checkWait(this.#name, { signal });
      const socket = connect(loopback(port)).on("error", ignore);
      try {
        if (await once(socket, "connect", { signal }).catch(ignore)) {
          if (!this.#settings.filter) return;
          const wait = { signal, timeoutMs: VERDICT_TIMEOUT_MS };
          if (await waitFor(verdict.promise, "the filter", wait).catch(ignore)) return;
          const why =
            "Another program may have taken the port, or this host may not allow LD_PRELOAD or /proc/net/tcp.";
          throw this.#failure(`cannot keep other accounts off port ${port}. ${why} ${OR_ALLOW_OTHERS}`);
        }
      } finally {
        socket.destroy();
      }
      await sleep(RETRY_MS);
    }
  }

  #onLine(line: string): void {
    const verdict = readVerdict(line);
    if (verdict?.isAdmitted) this.#awaitedVerdicts.get(verdict.port)?.(verdict);
    else if (verdict) this.#settings.onStranger(verdict);
    else if (line.trim()) {
      this.#settings.log.debug(`${this.#name}: ${line}`);
      if (this.#lastLines.push(line.slice(0, MAX_LINE_LENGTH)) > LINES_KEPT) this.#lastLines.shift();
    }
  }

  #failure(what: string): SoamError {
    const said = this.#lastLines.length > 0 ? ` Its last lines were:\n${this.#lastLines.join("\n")}` : "";
    return new SoamError("COMMAND_FAILED", `${this.#name} ${what}${said}`);
  }
}
