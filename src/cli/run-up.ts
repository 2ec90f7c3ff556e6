// Runs `up`: the local grid, Scaler's servers, the bridge and the user's command, each inside the one before.
import { randomUUID } from "node:crypto";
import { resolve } from "node:path";
import type { BridgeOptions } from "../bridge/bridge.js";
import { formatLiveAddress } from "../dispatch/live/address.js";
import { hasCode, invalid, messageOf, SoamError } from "../errors.js";
import { withGrid } from "../local/exec.js";
import { formatAddress } from "../scaler/address.js";
import { type Snapshot, takeSnapshot } from "../ship/snapshot.js";
import { withScratch } from "../support/files.js";
import { count, type Log } from "../support/log.js";
import { createLog } from "../support/log-output.js";
import { checkWait, deferred, ignore } from "../support/waits.js";
import type { BuildOptions } from "../symphony/compiler.js";
import { findInstall } from "../symphony/install.js";
import { shimFor } from "../symphony/shim.js";
import { buildAccountFilter } from "../up/account-filter.js";
import { examineCommand, isInteractive, type PythonCommand } from "../up/command-line.js";
import { jobEnvironment, runJob } from "../up/job.js";
import { codeOfClients } from "../up/job-code.js";
import { Leftovers } from "../up/leftovers.js";
import { choosePorts, loopback, type Ports } from "../up/ports.js";
import { askPython, checkScaler, type Python, pipInstall } from "../up/python.js";
import { ScalerServers } from "../up/servers.js";
import { keepTaskFiles } from "../up/task-files.js";
import { deployRunner, selectLocalGrid } from "./local-application.js";
import type { BridgeFlags } from "./options/bridge.js";
import { type ReachedGrid, reachGrid } from "./options/grid.js";
import type { HostCounts } from "./options/local.js";
import { logSettingsOf } from "./options/scaler-flags.js";
import { serve } from "./run-bridge.js";
import { FREE_PORT, isJournal, type OpenDashboard, openDashboard } from "./run-dashboard.js";
import { print, printError } from "./shared.js";
import { watchSignals } from "./signals.js";

export interface UpFlags extends BridgeFlags, HostCounts {
  local?: boolean;
  python?: string;
  port?: number;
  allowOtherAccounts?: boolean;
  noShip?: boolean;
}

/** What is settled about Scaler before anything starts. */
interface ScalerPlan {
  release: string;
  ports: Ports;
  ship: BridgeOptions["ship"];
}

function say(text: string): void {
  if (process.env.SOAM_BRIDGE_LOG_LEVEL !== "silent") printError(text);
}

const fail = (error: unknown): Promise<never> => Promise.reject(error);

/** One run of `up`. */
class Up {
  readonly #flags: UpFlags;
  readonly #argv: string[];
  readonly #variables: NodeJS.ProcessEnv;
  readonly #log: Log;
  readonly #stop = new AbortController();
  readonly #stopNow = new AbortController();
  readonly #build: BuildOptions = {
    signal: this.#stop.signal,
    onCompile: (what) => say(`Compiling ${what}, which is needed only once`),
  };
  /** Rejects once a part has ended that the command cannot do without. */
  readonly #failure = deferred<never>();
  readonly #leftovers = new Leftovers();
  /** Marks the Executors and Pools that its command starts. */
  readonly #id = randomUUID();
  #dashboard: OpenDashboard | undefined;
  #hasJob = false;

  constructor(flags: UpFlags, argv: string[], variables: NodeJS.ProcessEnv, log: Log) {
    this.#flags = flags;
    this.#argv = argv;
    this.#variables = variables;
    this.#log = log;
    this.#failure.promise.catch(ignore);
    // Once the command runs, signals are its to answer: an interactive Python outlives Ctrl-C.
    const { stop, stopNow } = watchSignals();
    stop.addEventListener("abort", () => this.#hasJob || this.#stop.abort(stop.reason));
    stopNow.addEventListener("abort", () => this.#stopNow.abort());
  }

  async run(): Promise<number> {
    const { local, hosts, slots, gpus } = this.#flags;
    try {
      const command = this.#argv.length > 0 ? examineCommand(this.#argv) : undefined;
      if (!local) findInstall();
      const python = await askPython(this.#flags.python ?? command?.python ?? "python3", this.#stop.signal);
      this.#checkPython(python);
      const plan = python.scaler ? await this.#plan(python.scaler, command) : undefined;
      this.#dashboard = await this.#openDashboard();
      if (!local) return await this.#onGrid(python, plan);
      const size = { hosts, slots, gpus, latencyMs: 0 };
      return await withGrid(size, { ...this.#build, log: this.#log }, (home, stopRequested) => {
        this.#leftovers.addFolder(home);
        void stopRequested.then(() =>
          this.#failure.reject(new SoamError("CLOSED", "The local grid was stopped.")),
        );
        selectLocalGrid(home);
        return this.#onGrid(python, plan).finally(async () => {
          const kept = await keepTaskFiles(home, this.#flags.application);
          if (kept) this.#log.warn(kept);
        });
      });
    } finally {
      await this.#dashboard?.close();
      await this.#leftovers.dismiss();
    }
  }

  async #openDashboard(): Promise<OpenDashboard | undefined> {
    const { dashboard = true } = this.#flags;
    if (!dashboard) return undefined;
    return openDashboard(dashboard === true ? FREE_PORT : dashboard, this.#log, {
      shows: ({ process }) => process.up === this.#id,
      onFailure: (error) =>
        this.#log.warn(`The dashboard will show no Executor or Pool. ${messageOf(error)}`),
    });
  }

  #sayDashboard(): void {
    const dashboard = this.#dashboard;
    if (dashboard) say(isJournal(process.stderr) ? dashboard.notice : `The dashboard is at ${dashboard.url}`);
  }

  #checkPython(python: Python): void {
    const { executable, hasCloudpickle, scaler } = python;
    if (this.#flags.local && !hasCloudpickle)
      throw invalid(
        `${executable} needs cloudpickle to run tasks. Install it: ${pipInstall(python, "cloudpickle")}`,
      );
    const missing = `Scaler is not installed in ${executable}`;
    if (scaler) checkScaler(python, scaler);
    else if (this.#argv.length > 0)
      say(`${missing}, so there is no scheduler. soam_bridge.Executor needs none.`);
    else {
      const next = `Name another Python with --python, or install it: ${pipInstall(python, "opengris-scaler")}`;
      throw invalid(`${missing}, and no command is given, so there is nothing to start. ${next}`);
    }
  }

  /** A command is one run, so all its clients get the code as it is now. An Executor takes a snapshot of its own. */
  async #plan(release: string, command: PythonCommand | undefined): Promise<ScalerPlan> {
    const { port, ship: paths, noShip, taskLog } = this.#flags;
    const ports = await choosePorts(port);
    if (noShip) return { release, ports, ship: undefined };
    const shipment = { beside: process.cwd(), paths, exclude: taskLog ? [taskLog] : [] };
    if (!command || isInteractive(this.#argv)) return { release, ports, ship: shipment };
    const take = (beside = shipment.beside): Promise<Snapshot> =>
      takeSnapshot({ ...shipment, beside, signal: this.#stop.signal });
    if (!command.python && !command.scriptFolder)
      return { release, ports, ship: codeOfClients(ports.scheduler, take) };
    const snapshot = await take(command.scriptFolder);
    if (snapshot.warning) this.#log.warn(snapshot.warning);
    return { release, ports, ship: snapshot };
  }

  async #onGrid(python: Python, plan: ScalerPlan | undefined): Promise<number> {
    const signals = { stop: this.#stop.signal, stopNow: this.#stopNow.signal };
    const access = await reachGrid(this.#flags, this.#log, signals);
    if (plan)
      return withScratch("soam-bridge-up-", (scratch) => {
        this.#leftovers.addFolder(scratch);
        return this.#withScaler(plan, python, access, scratch);
      });
    await this.#prepare(python, access);
    this.#sayDashboard();
    return this.#runJob(undefined);
  }

  async #prepare({ executable }: Python, access: ReachedGrid): Promise<void> {
    await shimFor(access.commands.install, this.#build);
    if (this.#flags.local) await deployRunner(this.#flags, executable, access);
  }

  /** The servers load while the grid is made ready. */
  async #withScaler(
    { release, ports, ship }: ScalerPlan,
    python: Python,
    access: ReachedGrid,
    snapshotFolder: string,
  ): Promise<number> {
    const { application, allowOtherAccounts } = this.#flags;
    const filter = allowOtherAccounts ? undefined : await buildAccountFilter(this.#build);
    const settings = { python: python.executable, filter, leftovers: this.#leftovers, log: this.#log };
    const servers = new ScalerServers(release, ports, settings);
    const listening = servers.listen(this.#stop.signal);
    void listening
      .then(() => servers.ended)
      .then(fail)
      .catch(this.#failure.reject);
    const joined = deferred<number>();
    const ownScheduler = { listening, onJoined: joined.resolve };
    const bridge = this.#prepare(python, access).then(() =>
      serve(this.#bridgeFlags(ports), access, {
        ownScheduler,
        ship,
        snapshotFolder,
        dashboard: this.#dashboard,
        hasStatusLine: this.#argv.length === 0,
      }),
    );
    // The bridge ends in order only after a signal.
    const stopped = bridge.then(() => fail(new SoamError("ABORTED", "Stopped.")));
    stopped.catch(this.#failure.reject);
    try {
      const limit = await Promise.race([joined.promise, this.#failure.promise]);
      const address = formatAddress(loopback(ports.scheduler));
      const where = this.#flags.local ? "a throwaway local grid" : "the grid";
      say(
        `Scaler ${release} is at ${address}. ${application} runs up to ${count(limit, "task")} at once on ${where}.`,
      );
      this.#sayDashboard();
      if (this.#argv.length > 0) return await this.#runJob(address);
      print(`SCALER_ADDRESS=${address}`);
      say("Ctrl-C stops it.");
      return await this.#failure.promise;
    } catch (error) {
      // With no scheduler to take their results, running tasks are not worth waiting for.
      if (!this.#stop.signal.aborted) this.#stopNow.abort();
      throw error;
    } finally {
      this.#stop.abort("the end of up");
      await bridge.catch(ignore);
      await servers.kill();
    }
  }

  #bridgeFlags(ports: Ports): BridgeFlags {
    const { local, baseConcurrency, sizeFrom, gracePeriod } = this.#flags;
    return {
      ...this.#flags,
      schedulerAddress: loopback(ports.scheduler),
      // symping takes a second, and could find nothing else.
      ...(local && !baseConcurrency && { sizeFrom: sizeFrom ?? "egosh" }),
      // Once the command has ended, nobody wants its tasks.
      gracePeriod: this.#argv.length > 0 ? 0 : gracePeriod,
    };
  }

  #runJob(scheduler: string | undefined): Promise<number> {
    checkWait("the start", { signal: this.#stop.signal });
    this.#hasJob = true;
    const { application, ship = [], liveAddress: { host = "", port = 0 } = {} } = this.#flags;
    // Where there is a bridge, the port is its own.
    const liveAddress = formatLiveAddress({ host, port: scheduler ? 0 : port }) || undefined;
    const env = jobEnvironment(process.env, {
      application,
      scheduler,
      shippedPaths: ship.map((path) => resolve(path)),
      options: { ...this.#variables, SOAM_BRIDGE_LIVE_ADDRESS: liveAddress, SOAM_BRIDGE_UP: this.#id },
    });
    return runJob(this.#argv, env, this.#failure.promise, this.#leftovers);
  }
}

/** Returns the exit status. `variables` pass the options on to the command. */
export async function runUp(flags: UpFlags, argv: string[], variables: NodeJS.ProcessEnv): Promise<number> {
  const log = createLog({ ...logSettingsOf(flags), isBrief: true });
  return new Up(flags, argv, variables, log).run().catch((error: unknown) => {
    if (!hasCode(error, "ABORTED")) throw error;
    // With no command, a signal is how it is meant to end.
    return argv.length === 0 ? 0 : fail(new SoamError("ABORTED", "Stopped before the command was run."));
  });
}
