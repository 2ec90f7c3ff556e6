import { join } from "node:path";
import type { Observer } from "../dispatch/events.js";
import type { ListenAt } from "../dispatch/live-server.js";
import { QuarantineStore } from "../dispatch/quarantine-store.js";
import { SessionView } from "../dispatch/session-view.js";
import { CLOSE_TIMEOUT_MS, HURRIED_CLOSE_MS, type RunnerSession } from "../dispatch/sessions.js";
import { messageOf } from "../errors.js";
import { Activity } from "../observe/activity/activity.js";
import { ActivityServer } from "../observe/activity/serve.js";
import type { BridgeStatus } from "../observe/status.js";
import { Tally } from "../observe/tally.js";
import type { TaskLog } from "../observe/task-log.js";
import { type Profile, retryLimitOf, type Service } from "../profile/model.js";
import { ASSIGNS_GPUS, NO_USAGE, type Ready } from "../protocol/envelope.js";
import { startLogPrefix } from "../protocol/start-logs.js";
import { GPU } from "../scaler/capabilities.js";
import { type Shipment, type Snapshot, takeSnapshot } from "../ship/snapshot.js";
import { SnapshotStore } from "../ship/store.js";
import type { Connection } from "../soam/connection.js";
import { stateFolder } from "../support/files.js";
import { count, QUIET } from "../support/log.js";
import { ignore, type WaitOptions, waitFor } from "../support/waits.js";
import { Commands } from "../symphony/commands.js";
import type { Credentials } from "../symphony/credentials.js";
import { checkGpuGroup, lookUpApplication } from "./application.js";
import { ClientCode, type CodeSource, sameForAll } from "./client-code.js";
import { logEvents } from "./event-log.js";
import { Health, troubleOf } from "./health.js";
import { watchHosts } from "./host-watch.js";
import { Instances } from "./instances.js";
import { findLimits, type LimitSettings, type Limits } from "./limits.js";
import { Manager } from "./manager.js";
import { Membership, type ScalerSettings } from "./membership.js";
import { needsOf } from "./needs.js";
import { ServiceTest, type ServiceTestSettings } from "./service-test.js";
import { Worker } from "./worker.js";

export interface BridgeOptions extends ServiceTestSettings, ScalerSettings, LimitSettings {
  /** Called for each connection, so that a changed password is seen. */
  readCredentials(): Promise<Credentials>;
  shareInputs: boolean;
  /** What to take a snapshot of for each new client, how to get that, or one snapshot for them all. */
  ship?: Shipment | (() => Promise<Snapshot>) | Snapshot | undefined;
  /** Where each client's snapshot is saved. The default outlasts the bridge. */
  snapshotFolder?: string;
  budgetBytes: number;
  live: ListenAt | false | undefined;
  gpuGroup: string | undefined;
  /** Only for a manager: how long its target must stay at 0 before it stands by. */
  cooldownMs?: number | undefined;
  taskLog: TaskLog | undefined;
  objectTimeoutMs: number;
  stallTimeoutMs: number;
  graceMs: number;
  /** Lets running tasks finish, then leaves. */
  stop: AbortSignal;
  /** Leaves without waiting for them. */
  stopNow: AbortSignal;
}

/** The life of `cluster` and `manager`: it checks and sizes the grid, then serves a scheduler until told to stop. */
export class Bridge {
  readonly monitor: Activity;
  readonly #commands: Commands;
  readonly #options: BridgeOptions;
  readonly #health = new Health();
  readonly #tally = new Tally();
  readonly #instances = new Instances();
  readonly #test: ServiceTest;
  /** As the profile had it when the last session was made, if that could be read. */
  #found: { profile: Profile; service: Service | undefined } | undefined;
  /** What the service said to the last test task. */
  #tested: Ready | undefined;
  #membership: Membership | undefined;

  constructor(commands: Commands, options: BridgeOptions) {
    this.#commands = commands;
    this.#options = options;
    this.#test = new ServiceTest(options);
    this.monitor = new Activity({
      kind: "bridge",
      application: options.application,
      grid: commands.install.home,
      name: `bridge[${process.pid}]`,
      trouble: () => troubleOf(this.#health.state),
    });
  }

  get status(): BridgeStatus {
    const { state } = this.#health;
    return {
      trouble: troubleOf(state),
      hasSession: state.grid.state === "ready" || (state.grid.state === "stalled" && state.grid.hasSession),
      isMember: state.scheduler === "joined",
      tally: this.#tally,
      joins: this.#membership?.joins ?? 0,
      taskLogDropped: this.#options.taskLog?.dropped ?? 0,
    };
  }

  /** Resolves after an orderly stop. However it ends, the scheduler gets back every unanswered task. */
  async run(): Promise<void> {
    const { terms, stop, log } = this.#options;
    const code = await this.#openCode();
    const found = await lookUpApplication(this.#commands, this.#options);
    this.#found = found;
    await checkGpuGroup(this.#commands, found?.profile, this.#options);
    const end = new AbortController();
    const startLogs = (): string | undefined =>
      startLogPrefix(this.#commands.install, this.#found?.service ?? found?.service);
    const onStartFailure: Observer = (event) => {
      this.#tally.observe(event);
      this.monitor.observe(event);
    };
    void watchHosts(startLogs, onStartFailure, log, end.signal);
    const activity = new ActivityServer(this.monitor, (message) => log.warn(message));
    try {
      await activity.start();
      const limits = await findLimits(this.#commands, found?.profile.resourceGroups ?? [], this.#options);
      if (terms.queueSize < limits.first)
        log.warn(
          `The scheduler sends no more than the queue size of ${terms.queueSize}, so fewer than ${limits.first} tasks run at once.`,
        );
      const worker = this.#newWorker(limits, code);
      await worker.start(stop);
      await this.#serve(worker, end);
    } finally {
      end.abort();
      await activity.close();
    }
  }

  /** It takes a first snapshot, so that a wrong path shows at once. */
  async #openCode(): Promise<CodeSource | undefined> {
    const { ship, snapshotFolder: folder = join(stateFolder(), "snapshots"), stopNow, log } = this.#options;
    if (!ship) return undefined;
    if ("version" in ship) {
      this.#test.code = ship.input;
      return sameForAll(ship);
    }
    const take = (): Promise<Snapshot> =>
      typeof ship === "function"
        ? ship()
        : takeSnapshot({
            ...ship,
            exclude: [...(ship.exclude ?? []), stateFolder(), folder],
            signal: stopNow,
          });
    const code = new ClientCode({ take, store: new SnapshotStore(folder), log });
    this.#test.code = (await code.fresh()).input;
    return code;
  }

  #newWorker({ first: limit, steers, ceiling, reservesCores }: Limits, code: CodeSource | undefined): Worker {
    const { application, nestedDepth, coresPerTask, shareInputs, budgetBytes, log } = this.#options;
    const { objectTimeoutMs, stallTimeoutMs, readCredentials, taskLog, live, gpuGroup, session, terms } =
      this.#options;
    const defaults = { cores: reservesCores ? coresPerTask : 1, gpus: 0 };
    // A site that routes tasks to its own service by this name has its own way to share GPUs.
    const otherwise = terms.capabilities.some(({ name }) => name === GPU) ? "named" : "refused";
    const observe: Observer = (event) => {
      if (event.type === "health") this.#health.report({ grid: event.health });
      else taskLog?.observe(event);
    };
    return new Worker({
      application,
      limit,
      steers,
      ceiling,
      nestedDepth,
      needsOf: (capabilities) => needsOf(capabilities, defaults, this.#assignsGpus ? "assigned" : otherwise),
      leastThreads: reservesCores ? 1 : coresPerTask,
      gpuGroup,
      gpuGroupAdvice: "start the bridge with the --gpu-group whose hosts have more",
      live,
      needsLive: Boolean(live),
      quarantine: new QuarantineStore(this.#commands.install, application),
      warn: (message) => log.warn(message),
      shareInputs,
      preloads: this.#options.preloads,
      code,
      budgetBytes,
      inputTimeoutMs: objectTimeoutMs,
      stallTimeoutMs,
      readCredentials,
      createSession: (connection, wait) => this.#createSession(connection, wait),
      onCloseFailure: (error) => log.warn(messageOf(error)),
      view: new SessionView(
        () => this.#freshCommands(),
        { application, sessionType: session.type, gpuGroup },
        log,
      ),
      tally: this.#tally,
      activity: this.monitor,
      instances: this.#instances,
      observers: [logEvents(log, nestedDepth), observe],
      log,
    });
  }

  async #createSession(connection: Connection, { signal }: WaitOptions): Promise<RunnerSession> {
    // A deploy is one reason for a session to end.
    if (this.#health.state.grid.state !== "starting")
      this.#found = await lookUpApplication(await this.#freshCommands(), { ...this.#options, log: QUIET });
    const { testedOn, ...session } = await this.#test.run(connection, this.#found?.service, signal);
    this.#tested = testedOn;
    this.#instances.note(testedOn.host, testedOn.instance, NO_USAGE);
    return { ...session, retryLimit: retryLimitOf(this.#found?.profile, session.options.type) };
  }

  get #assignsGpus(): boolean {
    return this.#tested?.abilities?.includes(ASSIGNS_GPUS) ?? false;
  }

  async #serve(worker: Worker, end: AbortController): Promise<void> {
    const { gpuGroup, cooldownMs = 0, stop, stopNow, log } = this.#options;
    // Otherwise it would take, and fail, tasks that the scheduler keeps for other workers.
    const offersGpus = this.#assignsGpus && (gpuGroup !== undefined || Boolean(this.#tested?.offers?.gpus));
    const terms = { ...this.#options.terms, offersGpus };
    const { managerId: id } = terms;
    const manager = id ? new Manager({ ...terms, id, cooldownMs, log }, worker, this.#health) : undefined;
    const membership = new Membership(
      { ...this.#options, terms, assignsGpus: this.#assignsGpus },
      worker,
      this.#health,
      manager,
    );
    this.#membership = membership;
    const left = membership.keep(end.signal);
    try {
      const ended = Promise.race([worker.stopped, left]);
      const fault = await waitFor(ended, "work", { signal: stop }).catch((error: unknown) =>
        stop.aborted ? this.#drain(worker, ended) : error,
      );
      if (fault) throw fault;
      if (!stop.aborted) log.info("A client shut the cluster down");
    } finally {
      void worker.drain();
      end.abort();
      // Before the session closes, which may be slow: until then nobody else could have these tasks.
      await left.catch(ignore);
      const { succeeded, failed } = this.#tally.totals;
      if (membership.joins > 0)
        log.info({ succeeded, failed }, `Left the scheduler after ${count(succeeded + failed, "task")}`);
      const wait = stopNow.aborted
        ? { timeoutMs: HURRIED_CLOSE_MS }
        : { timeoutMs: CLOSE_TIMEOUT_MS, signal: stopNow };
      await worker.close(wait).catch((error: unknown) => log.warn(messageOf(error)));
    }
  }

  async #drain(worker: Worker, ended: Promise<unknown>): Promise<void> {
    const { graceMs, stop, stopNow, log } = this.#options;
    const { started } = this.#tally;
    this.#health.report({ isStopping: true });
    const waiting = `: ${count(started, "started task")} may take ${graceMs / 1000} s more. Signal again to stop now.`;
    log.info({ signal: stop.reason }, `Stopping${started > 0 ? waiting : `, on ${stop.reason}`}`);
    await waitFor(Promise.race([worker.drain(), ended]), "running tasks", {
      signal: stopNow,
      timeoutMs: graceMs,
    }).catch(ignore);
  }

  async #freshCommands(): Promise<Commands> {
    const { install, settings } = this.#commands;
    const password = settings.logon && (await this.#options.readCredentials().catch(ignore))?.password;
    const logon = settings.logon && { ...settings.logon, ...(password && { password }) };
    return new Commands(install, { ...settings, logon });
  }
}
