// The life of `soam-bridge cluster`: check the grid, size, then keep a session and a membership until told to stop.

import { SessionView } from "../dispatch/session-view.js";
import { hasCode, SoamError } from "../errors.js";
import type { TaskLog } from "../observe/task-log.js";
import { startLogPrefix } from "../protocol/start-logs.js";
import { QUEUE_SIZE } from "../scaler/scheduler.js";
import { count, type Log } from "../support/log.js";
import { ignore, waitFor } from "../support/waits.js";
import { Commands } from "../symphony/commands.js";
import { lookUpApplication } from "./application.js";
import { GridKeeper, type GridSettings, HURRIED_CLOSE_MS } from "./grid-keeper.js";
import { Health } from "./health.js";
import { watchHosts } from "./host-watch.js";
import { Manager } from "./manager.js";
import { Membership, type ScalerSettings } from "./membership.js";
import { Overseer } from "./overseer.js";
import { measureGrid, type SizeSource } from "./sizing.js";
import { Trail } from "./trail.js";
import { Worker } from "./worker.js";

export interface BridgeOptions extends GridSettings, ScalerSettings {
  baseConcurrency: number | undefined;
  maxConcurrency: number | undefined;
  coresPerTask: number;
  shareInputs: boolean;
  sizeFrom: SizeSource | undefined;
  nestedDepth: number;
  /** Only for a manager: how long its target must stay at 0 before it stands by. */
  cooldownMs?: number | undefined;
  taskLog: TaskLog | undefined;
  stallTimeoutMs: number;
  graceMs: number;
  /** Lets running tasks finish, then leaves. */
  stop: AbortSignal;
  /** Leaves without waiting for them. */
  stopNow: AbortSignal;
}

/** What the status line and the metrics show. */
export interface BridgeStatus {
  /** Undefined while tasks can run. */
  trouble: string | undefined;
  hasSession: boolean;
  isMember: boolean;
  queued: number;
  inFlight: number;
  /** Of those, the ones that were cancelled. */
  abandoned: number;
  limit: number;
  totals: Worker["activity"]["totals"];
  gridReconnects: number;
  joins: number;
  hostFailures: Trail["hostFailures"];
  taskLogDropped: number;
}

const QUIET: Log = { debug: ignore, info: ignore, warn: ignore, error: ignore };

export class Bridge {
  readonly #commands: Commands;
  readonly #options: BridgeOptions;
  readonly #health = new Health();
  readonly #trail: Trail;
  readonly #worker: Worker;
  readonly #grid: GridKeeper;
  readonly #membership: Membership;

  constructor(commands: Commands, options: BridgeOptions) {
    const {
      application,
      nestedDepth,
      coresPerTask,
      shareInputs,
      taskLog,
      terms,
      cooldownMs = 0,
      log,
    } = options;
    this.#commands = commands;
    this.#options = options;
    this.#trail = new Trail(application, taskLog && ((record) => taskLog.add(record)));
    this.#worker = new Worker({ limit: 0, nestedDepth, coresPerTask, shareInputs, trail: this.#trail, log });
    const lookUp = async () =>
      (await lookUpApplication(await this.#freshCommands(), { ...options, log: QUIET }))?.service;
    this.#grid = new GridKeeper(options, this.#worker, this.#health, lookUp);
    const { managerId: id } = terms;
    const manager = id
      ? new Manager({ ...terms, id, cooldownMs, log }, this.#worker, this.#health)
      : undefined;
    this.#membership = new Membership(options, this.#worker, this.#health, manager);
  }

  get status(): BridgeStatus {
    const { ledger, activity, limit } = this.#worker;
    const { trouble, troubles } = this.#health;
    return {
      trouble,
      hasSession: !troubles.session,
      isMember: !troubles.scaler,
      queued: ledger.queued,
      inFlight: activity.flights.size,
      limit,
      totals: activity.totals,
      abandoned: [...activity.flights].filter(({ signal }) => signal.aborted).length,
      gridReconnects: this.#grid.reconnects,
      joins: this.#membership.joins,
      hostFailures: this.#trail.hostFailures,
      taskLogDropped: this.#options.taskLog?.dropped ?? 0,
    };
  }

  /** Resolves after an orderly stop. However it ends, the scheduler gets back every unanswered task. */
  async run(): Promise<void> {
    const found = await lookUpApplication(this.#commands, this.#options);
    const end = new AbortController();
    const startLogs = (): string | undefined =>
      startLogPrefix(this.#commands.install, this.#grid.service ?? found?.service);
    void watchHosts(startLogs, this.#trail, this.#options.log, end.signal);
    try {
      const overseer = await this.#size(found?.profile.resourceGroups ?? []);
      await this.#grid.start(found?.service, this.#options.stop);
      await this.#serve(overseer, end);
    } finally {
      end.abort();
    }
  }

  async #serve(overseer: Overseer, end: AbortController): Promise<void> {
    const { stop, stopNow, log } = this.#options;
    const membership = this.#membership.keep(end.signal);
    const grid = this.#grid.keep(end.signal);
    try {
      const ended = Promise.race([this.#worker.stopped, membership, grid, overseer.keep(end.signal)]);
      const fault = await waitFor(ended, "work", { signal: stop }).catch((error: unknown) =>
        stop.aborted ? this.#drain(ended) : error,
      );
      if (fault) throw fault;
      if (!stop.aborted) log.info("A client shut the cluster down");
    } finally {
      void this.#worker.drain();
      end.abort();
      // Before the session closes, which may be slow: until then nobody else could have these tasks.
      await membership.catch(ignore);
      const { succeeded, failed } = this.#worker.activity.totals;
      if (this.#membership.joins > 0)
        log.info({ succeeded, failed }, `Left the scheduler after ${count(succeeded + failed, "task")}`);
      await grid.catch(ignore);
      await this.#grid.close(stopNow.aborted ? { timeoutMs: HURRIED_CLOSE_MS } : { signal: stopNow });
    }
  }

  async #drain(ended: Promise<unknown>): Promise<void> {
    const { graceMs, stop, stopNow, log } = this.#options;
    const { started } = this.#worker.ledger;
    this.#health.report({ stopping: "stopping" });
    const waiting = `: ${count(started, "started task")} may take ${graceMs / 1000} s more. Signal again to stop now.`;
    log.info({ signal: stop.reason }, `Stopping${started > 0 ? waiting : `, on ${stop.reason}`}`);
    await waitFor(Promise.race([this.#worker.drain(), ended]), "running tasks", {
      signal: stopNow,
      timeoutMs: graceMs,
    }).catch(ignore);
  }

  /** Sets the worker's first limit, and returns what looks after it from then on. */
  async #size(resourceGroups: string[]): Promise<Overseer> {
    const {
      baseConcurrency,
      maxConcurrency = QUEUE_SIZE,
      coresPerTask,
      nestedDepth,
      stallTimeoutMs,
      log,
    } = this.#options;
    let measured = baseConcurrency ?? (await this.#measure(resourceGroups));
    this.#worker.limit = Math.min(measured, maxConcurrency);
    this.#worker.slots = this.#worker.limit;
    if (this.#worker.limit <= nestedDepth) {
      const message = `A concurrency of ${this.#worker.limit} leaves no slot for parents with --nested-depth ${nestedDepth}. Lower the depth, or use a larger grid.`;
      throw new SoamError("INVALID_ARGUMENT", message);
    }
    // Symphony would give each task one slot, so only the hosts' own sizes can hold larger tasks back.
    const ceiling = async (): Promise<number> => {
      if (coresPerTask === 1) return maxConcurrency;
      const size = await measureGrid(this.#commands, {
        resourceGroups,
        coresPerTask,
        withoutSymping: true,
        log: QUIET,
      }).catch(ignore);
      measured = size?.concurrency || measured;
      return Math.min(measured, maxConcurrency);
    };
    const { queueSize } = this.#options.terms;
    if (queueSize < this.#worker.limit)
      log.warn(
        `The scheduler sends no more than the queue size of ${queueSize}, so fewer than ${this.#worker.limit} tasks run at once.`,
      );
    const view = new SessionView(() => this.#freshCommands(), this.#options.application, log);
    const steers = baseConcurrency === undefined && nestedDepth === 0;
    return new Overseer(
      { steers, ceiling, nestedDepth, stallTimeoutMs, view, log },
      this.#worker,
      this.#health,
    );
  }

  async #measure(resourceGroups: string[]): Promise<number> {
    const { sizeFrom, coresPerTask, maxConcurrency, log } = this.#options;
    const size = await measureGrid(this.#commands, { resourceGroups, sizeFrom, coresPerTask, log }).catch(
      (error: unknown) => {
        if (!hasCode(error, "COMMAND_FAILED") || maxConcurrency === undefined || sizeFrom) throw error;
        log.warn(`Starting at the most that is allowed, ${count(maxConcurrency, "task")}. ${error.message}`);
      },
    );
    if (!size) return maxConcurrency as number;
    const { nodes, slots, concurrency, source } = size;
    const found = `${source} found ${count(nodes, "node")}`;
    if (slots === null)
      log.warn({ nodes, slots, source }, `${found} with unknown slots, so each gets one task to begin with`);
    else log.info({ nodes, slots, source }, `${found} with ${count(slots, "slot")} in all`);
    if (concurrency !== 0) return concurrency ?? nodes;
    throw new SoamError(
      "INVALID_ARGUMENT",
      `No host has the ${coresPerTask} slots that a task needs. Lower --cores-per-task.`,
    );
  }

  async #freshCommands(): Promise<Commands> {
    const { install, settings } = this.#commands;
    const password = settings.logon && (await this.#options.readCredentials().catch(ignore))?.password;
    const logon = settings.logon && { ...settings.logon, ...(password && { password }) };
    return new Commands(install, { ...settings, logon });
  }
}
