import type { ChildProcess } from "node:child_process";
import { connect } from "node:net";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import type { GridStatus } from "../../dist/local/commands/status.js";
import { gridEnvironment } from "../../dist/local/home.js";
import { askGrid } from "../../dist/local/remote.js";
import { describeExit } from "../../dist/support/programs.js";
import { Bridge } from "./bridge.js";
import type { Ledger } from "./ledger.js";
import { RunProcesses } from "./processes.js";
import { addressOf, freePort, LoopbackProxy } from "./proxy.js";
import { tapOf } from "./wire.js";

export const HOSTS = 2;
const SLOTS = 2;
const APPLICATION = "Soak";
const CLI = "bin/soam-bridge.js";
/** So many that no run of kills rightly fails a task. */
const RETRY_LIMIT = 100;
/** A killed bridge's tasks wait this long. */
const WORKER_TIMEOUT_SECONDS = 6;
const POLL_MS = 50;

export const scalerProgram = (name: string): string => join(process.cwd(), ".venv/scaler-newest/bin", name);

function isListening(port: number): Promise<boolean> {
  return new Promise((resolve) => {
    const socket = connect(port, "127.0.0.1");
    socket.on("error", () => resolve(false)).on("connect", () => resolve(Boolean(socket.destroy())));
  });
}

/** Sets up and stops a local grid, Scaler's servers, the proxies and the bridge. */
export class Testbed {
  readonly processes: RunProcesses;
  /** Fires when the run is over, for whatever reason. */
  readonly signal: AbortSignal;
  readonly fail: (error: unknown) => void;
  // These two are there once `start` has resolved.
  bridge!: Bridge;
  links!: Record<"scheduler" | "storage" | "clients", LoopbackProxy>;
  /** Missing while the grid is down. */
  gridPid: number | undefined;
  readonly #home: string;

  constructor(folder: string, over: AbortController) {
    this.#home = join(folder, "grid");
    // The user's own settings must not turn the run towards another grid or scheduler.
    const inherited = Object.entries(process.env).filter(
      ([name]) => name === "SOAM_BRIDGE_CACHE" || !/^(SOAM|SCALER)_/.test(name),
    );
    const env = { ...Object.fromEntries(inherited), SOAM_BRIDGE_STATE: join(folder, "state") };
    this.processes = new RunProcesses(folder, gridEnvironment(this.#home, env));
    this.signal = over.signal;
    this.fail = (error) => over.abort(error);
  }

  async start(ledger: Ledger): Promise<void> {
    const [[scheduler, storage, monitor]] = await Promise.all([this.#startScaler(), this.#deploy()]);
    this.links = {
      scheduler: await LoopbackProxy.open(scheduler, (connection) =>
        tapOf((event, id) => ledger.onBridgeLink(connection, event, id), this.fail),
      ),
      storage: await LoopbackProxy.open(storage),
      clients: await LoopbackProxy.open(scheduler, () =>
        tapOf((event, id) => ledger.onClientLink(event, id), this.fail),
      ),
    };
    const args = [CLI, "cluster", this.links.scheduler.address, APPLICATION, "--heartbeat-interval", "1"];
    args.push("--object-storage-address", this.links.storage.address);
    args.push("--monitor-address", addressOf(monitor));
    args.push("--task-log", join(this.processes.folder, "tasks.jsonl"));
    this.bridge = new Bridge(this.processes, args, this.signal, this.fail);
    this.bridge.start();
  }

  /** Starts a program that must last the whole run. */
  keep(name: string, argv: string[], talk?: "pipes"): ChildProcess {
    return this.processes
      .start(name, argv, talk)
      .on("exit", (status, signal) =>
        this.fail(new Error(`The ${name} ${describeExit(status, signal)}. See ${name}.log.`)),
      );
  }

  async startGrid(): Promise<void> {
    await this.#cli("local", "start", "--dir", this.#home, "--hosts", `${HOSTS}`, "--slots", `${SLOTS}`);
    this.gridPid = (JSON.parse((await this.#ask("status")) ?? "") as GridStatus).pid;
  }

  /** It does nothing while the grid is down, which then comes back at its full size. */
  async resize(hosts: number): Promise<void> {
    await this.#ask("resize", String(hosts), "0");
  }

  /** Stops the product in order. Nothing of it may stay, however its parents were killed. */
  async stop(): Promise<void> {
    await this.bridge.stop();
    await this.#cli("local", "stop", "--dir", this.#home);
    const left = await this.processes.leftovers((all) => all.filter(({ parent }) => parent !== process.pid));
    if (left.length > 0)
      throw new Error(`Processes were left behind: ${left.map(({ command }) => command).join("; ")}`);
  }

  async end(): Promise<void> {
    await this.processes.end();
    for (const link of Object.values(this.links ?? {})) link.close();
  }

  async until(condition: () => boolean | Promise<boolean>): Promise<void> {
    while (!(await condition())) await sleep(POLL_MS, undefined, { signal: this.signal });
  }

  async #deploy(): Promise<void> {
    await this.startGrid();
    const retries = `sessionTypes.*.taskRetryLimit=${RETRY_LIMIT}`;
    await this.#cli("deploy", APPLICATION, "--python", scalerProgram("python"), "--set", retries);
  }

  async #startScaler(): Promise<[scheduler: number, storage: number, monitor: number]> {
    const storage = await freePort();
    this.keep("storage", [scalerProgram("scaler_object_storage_server"), addressOf(storage)]);
    await this.until(() => isListening(storage));
    const [scheduler, monitor] = await Promise.all([freePort(), freePort()]);
    this.keep("scheduler", [
      ...[scalerProgram("scaler_scheduler"), addressOf(scheduler), "-osa", addressOf(storage)],
      ...["-ma", addressOf(monitor), "--worker-timeout-seconds", String(WORKER_TIMEOUT_SECONDS)],
    ]);
    await this.until(() => isListening(scheduler));
    return [scheduler, storage, monitor];
  }

  #cli(...args: string[]): Promise<void> {
    return this.processes.run("commands", [process.execPath, CLI, ...args], this.signal);
  }

  async #ask(name: string, ...args: string[]): Promise<string | undefined> {
    const request = { name, args, cwd: this.#home, confirmed: false };
    return (await askGrid(this.#home, request, { signal: this.signal }))?.text;
  }
}
