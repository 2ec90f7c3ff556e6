// Keeps the worker a member of the Scaler cluster for as long as the grid can run its tasks.
import { hasCode, messageOf } from "../errors.js";
import { type Address, formatAddress } from "../scaler/address.js";
import { FAULTY_CLIENT_WARNING, mayHaveFaultyClient } from "../scaler/client-fault.js";
import { type Endpoint, SchedulerAbsent } from "../scaler/connect.js";
import { TRANSPORTS } from "../scaler/link.js";
import { storedInScheduler, storedInServer } from "../scaler/object-store.js";
import { newWorkerIdentity, QUEUE_SIZE, SchedulerLink, type Terms } from "../scaler/scheduler.js";
import { Storage } from "../scaler/storage.js";
import { chooseStorage, type StorageAddresses } from "../scaler/storage-address.js";
import { BackOff, pause } from "../support/back-off.js";
import { count, type Log, oncePerMinute } from "../support/log.js";
import { ignore, type WaitOptions, waitFor } from "../support/waits.js";
import type { Health, Troubles } from "./health.js";
import { TaskInputs } from "./inputs.js";
import type { Manager } from "./manager.js";
import type { ScalerSide, Worker } from "./worker.js";

export interface ScalerSettings {
  scheduler: Endpoint;
  /** The default is the address that the scheduler announces. */
  storage: Address | undefined;
  /** As the compute hosts reach them. The defaults are the bridge's own. */
  workerScheduler: Address | undefined;
  workerStorage: Address | undefined;
  workerName: string | undefined;
  terms: Terms;
  /** For the first connection, and for any. Without them, the bridge waits for ever. */
  schedulerTimeoutMs: number | undefined;
  deathTimeoutMs: number | undefined;
  objectTimeoutMs: number;
  log: Log;
}

const LONGEST_BACK_OFF_MS = 2000;
const CONNECT_TIMEOUT_MS = 5000;
const PARTING_TIMEOUT_MS = 1000;
const MAX_UNRETIRED = 16;
const FOR_EVER = Number.POSITIVE_INFINITY;

const mustStayOut = ({ grid, unwanted }: Troubles): boolean => Boolean(grid || unwanted);

export class Membership {
  joins = 0;
  readonly #settings: ScalerSettings;
  readonly #worker: Worker;
  readonly #health: Health;
  readonly #manager: Manager | undefined;
  /** Identities under which the scheduler may still think that it has tasks here. */
  #unretired: string[] = [];
  #hasWarnedOfClient = false;
  /** What the last membership learnt, which holds until the scheduler restarts. */
  #known: { scheduler: string; retiresAnonymously: boolean; storage?: Address | undefined } | undefined;

  constructor(settings: ScalerSettings, worker: Worker, health: Health, manager: Manager | undefined) {
    this.#settings = settings;
    this.#worker = worker;
    this.#health = health;
    this.#manager = manager;
  }

  /** Leaves when the signal fires. Throws after a timeout, or if the first join fails in a way that waiting cannot mend. */
  async keep(signal: AbortSignal): Promise<void> {
    const { schedulerTimeoutMs = FOR_EVER, deathTimeoutMs = FOR_EVER, log } = this.#settings;
    let deadline = performance.now() + Math.min(schedulerTimeoutMs, deathTimeoutMs);
    const [backOff, isNews] = [new BackOff(LONGEST_BACK_OFF_MS), oncePerMinute()];
    try {
      while (!signal.aborted) {
        await this.#health.until(({ unwanted }) => !unwanted, signal).catch(ignore);
        const [since, joins] = [performance.now(), this.joins];
        try {
          await this.#serveOnce(signal);
          deadline = FOR_EVER;
        } catch (error) {
          if (signal.aborted) return;
          if (joins < this.joins || deadline === FOR_EVER) deadline = performance.now() + deathTimeoutMs;
          if (performance.now() >= deadline || (this.joins === 0 && !(error instanceof SchedulerAbsent)))
            throw error;
          this.#health.report({ scaler: "waiting for Scaler" });
          const level = this.joins === 0 ? "info" : "warn";
          if (joins < this.joins || isNews(messageOf(error)))
            log[level](`${messageOf(error)} Waiting for it, and trying again.`);
        }
        await pause(backOff.next(joins < this.joins ? performance.now() - since : 0), signal);
      }
    } finally {
      this.#manager?.close();
      await this.#retireOldIdentities({ timeoutMs: PARTING_TIMEOUT_MS }).catch(ignore);
    }
  }

  /** Returns after leaving because it is unwanted or the grid is unusable. Throws if a link to Scaler fails. */
  async #serveOnce(signal: AbortSignal): Promise<void> {
    const { scheduler: endpoint, workerName, schedulerTimeoutMs = CONNECT_TIMEOUT_MS, log } = this.#settings;
    const wait = { signal, timeoutMs: Math.min(CONNECT_TIMEOUT_MS, Math.max(schedulerTimeoutMs, 2000)) };
    await this.#retireOldIdentities(wait);
    await this.#health.until((troubles) => !mustStayOut(troubles), signal);
    const scheduler = await SchedulerLink.open(endpoint, newWorkerIdentity(workerName), wait);
    const openStorage = (announced: Address | undefined): Promise<Storage> | undefined =>
      announced && Storage.open(this.#storageAddresses(announced).bridge, endpoint.tls, wait);
    let storage: Storage | undefined;
    let hasJoined = false;
    const over = new AbortController();
    try {
      const { peer, dialect } = scheduler;
      // ZeroMQ ignores a connection under an identity that it thinks is still connected.
      if (this.#known?.scheduler !== peer.identity)
        this.#known = {
          scheduler: peer.identity,
          retiresAnonymously: peer.transport === "zmq" && dialect.leavesByName,
        };
      // Where it is known, storage comes first, so that tasks are not drawn here only to be handed back.
      storage = await openStorage(this.#known.storage);
      hasJoined = true;
      const announced = await this.#join(scheduler, signal);
      this.#known.storage = announced;
      storage ??= await openStorage(announced);
      const managing = await this.#manager?.attach(scheduler, storage, wait);
      const objects = storage ? storedInServer(storage, scheduler) : storedInScheduler(scheduler);
      if (!this.#hasWarnedOfClient && mayHaveFaultyClient(scheduler, storage)) {
        this.#hasWarnedOfClient = true;
        log.warn(FAULTY_CLIENT_WARNING);
      }
      this.#begin(scheduler, objects, announced);
      const ends = [scheduler, objects, managing].flatMap((link) => link?.ended ?? []);
      const fault = await waitFor(
        Promise.race([...ends, this.#health.until(mustStayOut, over.signal)]),
        "work",
        { signal },
      );
      if (fault) throw fault;
      const [{ queued, started }, { grid }] = [this.#worker.ledger, this.#health.troubles];
      if (grid) log.warn(`Handing ${count(queued + started, "task")} back to the scheduler: ${grid}`);
      else log.info("Standing by until the scheduler wants a worker");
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

  /** A scheduler with a backlog is slow to answer, so the bridge says what may be wrong long before it gives up. */
  async #join(scheduler: SchedulerLink, signal: AbortSignal): Promise<Address | undefined> {
    const { terms, log } = this.#settings;
    const doubt = setTimeout(() => log.info(`So far, ${scheduler.noEcho}`), CONNECT_TIMEOUT_MS);
    return scheduler.join(this.#worker, terms, signal).finally(() => clearTimeout(doubt));
  }

  #storageAddresses(announced: Address): StorageAddresses {
    return chooseStorage(announced, { ...this.#settings, scheduler: this.#settings.scheduler.address });
  }

  #begin(scheduler: SchedulerLink, objects: ScalerSide["objects"], announced: Address | undefined): void {
    const { workerScheduler, objectTimeoutMs, terms, log } = this.#settings;
    const {
      endpoint: { address },
      peer: { transport },
      dialect,
      identity,
    } = scheduler;
    const storage = announced && this.#storageAddresses(announced).hosts;
    const addresses = {
      scheduler: formatAddress(workerScheduler ?? address),
      storage: storage && formatAddress(storage),
    };
    if (this.joins === 0 && announced && !storage)
      log.warn(
        "Nested tasks get no storage address: this one is on loopback and not encrypted, and a compute host's loopback is its own. If tasks nest, give --worker-object-storage-address.",
      );
    const hasTerms = terms.capabilities.length > 0 || terms.queueSize !== QUEUE_SIZE;
    if (this.joins++ === 0 && hasTerms && !dialect.statesTerms)
      log.warn(`Capabilities and the queue size are without effect with Scaler ${dialect.releases}`);
    this.#health.report({ scaler: undefined });
    this.#worker.join({ scheduler, objects, inputs: new TaskInputs(objects, objectTimeoutMs), addresses });
    const { limit } = this.#worker;
    const found = `Scaler ${dialect.releases}, over ${TRANSPORTS[transport]}`;
    log.info(
      { concurrency: limit, identity, transport, dialect: dialect.name },
      `Joined ${formatAddress(address)} (${found}), running up to ${count(limit, "task")} at once`,
    );
  }

  /** The scheduler ignores a closed socket, so would keep an old identity's tasks until its worker timeout. */
  async #retireOldIdentities(wait: WaitOptions): Promise<void> {
    for (const identity of this.#unretired) {
      const via = this.#known?.retiresAnonymously ? newWorkerIdentity() : identity;
      const link = await SchedulerLink.open(this.#settings.scheduler, via, wait).catch((error: unknown) => {
        // An identity that ZeroMQ ignores must not keep the bridge from joining under another.
        if (!(error instanceof SchedulerAbsent && hasCode(error.cause, "TIMEOUT"))) throw error;
      });
      if (!link) continue;
      const hasRestarted = link.peer.identity !== this.#known?.scheduler;
      if (hasRestarted) link.destroy();
      if (hasRestarted || (await link.leave(identity)))
        this.#unretired = this.#unretired.filter((each) => each !== identity);
    }
  }
}
