// Keeps the worker a member of the Scaler cluster for as long as the grid can run its tasks.
import { messageOf } from "../errors.js";
import { type Address, formatAddress, reachableVia } from "../scaler/address.js";
import { newWorkerIdentity, SchedulerAbsent, SchedulerLink } from "../scaler/scheduler.js";
import { Storage } from "../scaler/storage.js";
import type { TlsSettings } from "../scaler/transport.js";
import { BackOff, pause } from "../support/back-off.js";
import { count, type Log, seldom } from "../support/log.js";
import { ignore, type WaitOptions, waitFor } from "../support/waits.js";
import type { Health } from "./health.js";
import { TaskInputs } from "./inputs.js";
import type { Worker } from "./worker.js";

export interface ScalerSettings {
  scheduler: Address;
  /** The default is the address that the scheduler announces. */
  storage: Address | undefined;
  /** As the compute hosts reach them. The defaults are the bridge's own. */
  workerScheduler: Address | undefined;
  workerStorage: Address | undefined;
  tls: TlsSettings;
  /** For the first connection. Without it, the bridge waits for ever. */
  schedulerTimeoutMs: number | undefined;
  objectTimeoutMs: number;
  log: Log;
}

const LONGEST_BACK_OFF_MS = 2000;
const CONNECT_TIMEOUT_MS = 10_000;
const PARTING_TIMEOUT_MS = 1000;
const MAX_UNRETIRED = 16;

export class Membership {
  joins = 0;
  readonly #settings: ScalerSettings;
  readonly #worker: Worker;
  readonly #health: Health;
  /** Identities under which the scheduler may still think that it has tasks here. */
  #unretired: string[] = [];
  /** What the last membership learnt, which holds until the scheduler restarts. */
  #known: { scheduler: string; storage?: Address } | undefined;

  constructor(settings: ScalerSettings, worker: Worker, health: Health) {
    this.#settings = settings;
    this.#worker = worker;
    this.#health = health;
  }

  /** Leaves when the signal fires. Throws only if the first join fails for a reason that waiting cannot mend. */
  async keep(signal: AbortSignal): Promise<void> {
    const { schedulerTimeoutMs = Number.POSITIVE_INFINITY, log } = this.#settings;
    const deadline = performance.now() + schedulerTimeoutMs;
    const [backOff, isNews] = [new BackOff(LONGEST_BACK_OFF_MS), seldom()];
    try {
      while (!signal.aborted) {
        const [since, joins] = [performance.now(), this.joins];
        try {
          await this.#serveOnce(signal);
        } catch (error) {
          if (signal.aborted) return;
          if (this.joins === 0 && !(error instanceof SchedulerAbsent && performance.now() < deadline))
            throw error;
          this.#health.report({ scaler: "waiting for Scaler" });
          const level = this.joins === 0 ? "info" : "warn";
          if (joins < this.joins || isNews(messageOf(error)))
            log[level](`${messageOf(error)} Waiting for it, and trying again.`);
        }
        await pause(backOff.next(joins < this.joins ? performance.now() - since : 0), signal);
      }
    } finally {
      await this.#retireOldIdentities({ timeoutMs: PARTING_TIMEOUT_MS }).catch(ignore);
    }
  }

  /** Returns after leaving because the grid is unusable. Throws if a link to Scaler fails. */
  async #serveOnce(signal: AbortSignal): Promise<void> {
    const { scheduler: address, tls, schedulerTimeoutMs = CONNECT_TIMEOUT_MS, log } = this.#settings;
    const wait = { signal, timeoutMs: Math.min(CONNECT_TIMEOUT_MS, Math.max(schedulerTimeoutMs, 2000)) };
    await this.#retireOldIdentities(wait);
    await this.#health.until(({ grid }) => !grid, signal);
    const scheduler = await SchedulerLink.open(address, tls, newWorkerIdentity(), wait);
    let storage: Storage | undefined;
    let hasJoined = false;
    const over = new AbortController();
    try {
      if (this.#known?.scheduler !== scheduler.peer.identity)
        this.#known = { scheduler: scheduler.peer.identity };
      // Where it is known, storage comes first, so that tasks are not drawn here only to be handed back.
      storage =
        this.#known.storage && (await Storage.open(this.#storageAddress(this.#known.storage), tls, wait));
      hasJoined = true;
      const announced = await scheduler.join(this.#worker, signal);
      this.#known.storage = announced;
      storage ??= await Storage.open(this.#storageAddress(announced), tls, wait);
      this.#begin(scheduler, storage, announced);
      const unusable = this.#health.until(({ grid }) => grid, over.signal);
      const fault = await waitFor(Promise.race([scheduler.ended, storage.ended, unusable]), "work", {
        signal,
      });
      if (fault) throw fault;
      const { queued, started } = this.#worker.ledger;
      log.warn(
        `Handing ${count(queued + started, "task")} back to the scheduler: ${this.#health.troubles.grid}`,
      );
    } finally {
      over.abort();
      this.#health.report({ scaler: "not in the cluster" });
      // Results that are on their way are already in the link, ahead of the leave.
      const left = hasJoined ? scheduler.leave() : scheduler.destroy();
      this.#worker.leave();
      storage?.close();
      if ((await left) === false)
        this.#unretired = [...this.#unretired, scheduler.identity].slice(-MAX_UNRETIRED);
    }
  }

  #storageAddress(announced: Address): Address {
    return this.#settings.storage ?? reachableVia(announced, this.#settings.scheduler);
  }

  #begin(scheduler: SchedulerLink, storage: Storage, announced: Address): void {
    const { scheduler: address, workerScheduler, workerStorage, objectTimeoutMs, log } = this.#settings;
    const addresses = {
      scheduler: formatAddress(workerScheduler ?? address),
      storage: formatAddress(
        workerStorage ??
          (workerScheduler ? reachableVia(announced, workerScheduler) : this.#storageAddress(announced)),
      ),
    };
    this.joins++;
    this.#health.report({ scaler: undefined });
    this.#worker.join({ scheduler, storage, inputs: new TaskInputs(storage, objectTimeoutMs), addresses });
    const { limit } = this.#worker;
    log.info(
      { concurrency: limit, identity: scheduler.identity },
      `Joined ${formatAddress(address)} (Scaler ${scheduler.dialect.releases}), running up to ${count(limit, "task")} at once`,
    );
  }

  /** The scheduler ignores a closed socket, so would keep an old identity's tasks until its worker timeout. */
  async #retireOldIdentities(wait: WaitOptions): Promise<void> {
    const { scheduler: address, tls } = this.#settings;
    for (const identity of this.#unretired) {
      const link = await SchedulerLink.open(address, tls, identity, wait);
      const hasRestarted = link.peer.identity !== this.#known?.scheduler;
      if (hasRestarted) link.destroy();
      if (hasRestarted || (await link.leave()))
        this.#unretired = this.#unretired.filter((each) => each !== identity);
    }
  }
}
