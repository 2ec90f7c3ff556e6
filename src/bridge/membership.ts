import { hostname } from "node:os";
import { hasCode, messageOf } from "../errors.js";
import { TROUBLES } from "../observe/status.js";
import { type Address, formatAddress } from "../scaler/address.js";
import { FAULTY_CLIENT_WARNING, mayHaveFaultyClient } from "../scaler/client-fault.js";
import { type Endpoint, SchedulerAbsent } from "../scaler/connect.js";
import { newWorkerIdentity } from "../scaler/identity.js";
import { TRANSPORTS } from "../scaler/link.js";
import { Notes } from "../scaler/notes.js";
import { storedInScheduler, storedInServer } from "../scaler/object-store.js";
import { QUEUE_SIZE, SchedulerLink, type Terms } from "../scaler/scheduler.js";
import { Storage } from "../scaler/storage.js";
import { chooseStorage, type StorageAddresses } from "../scaler/storage-address.js";
import { WorkerGroup } from "../scaler/worker-group.js";
import { pause } from "../support/back-off.js";
import { count, type Log, oncePerMinute } from "../support/log.js";
import { ignore, type WaitOptions, waitFor } from "../support/waits.js";
import { CapacityLink, type CapacitySettings } from "./capacity-link.js";
import { gridOutage, type Health, type HealthState } from "./health.js";
import type { Manager } from "./manager.js";
import { RejoinPolicy, type RejoinSettings } from "./rejoin-policy.js";
import type { ScalerLinks } from "./scaler-store.js";
import type { Worker } from "./worker.js";

/** A scheduler that was started for this bridge alone, on loopback, and whose release has been checked. */
export interface OwnScheduler {
  /** Until then, whatever has its port is not to be trusted. */
  listening: Promise<void>;
  /** `limit` is how many tasks run at once. */
  onJoined(limit: number): void;
}

export interface ScalerSettings extends RejoinSettings {
  scheduler: Endpoint;
  ownScheduler?: OwnScheduler | undefined;
  /** The default is the address that the scheduler announces. */
  storage: Address | undefined;
  /** The default is Scaler's own, two ports above the scheduler. */
  monitor: Address | undefined;
  /** As the compute hosts reach them. The defaults are the bridge's own. */
  workerScheduler: Address | undefined;
  workerStorage: Address | undefined;
  workerName: string | undefined;
  terms: Terms;
  /** Either is the most tasks that the bridge will ever run at once. */
  baseConcurrency: number | undefined;
  maxConcurrency: number | undefined;
  log: Log;
}

const CONNECT_TIMEOUT_MS = 5000;
const EXIT_TIMEOUT_MS = 1000;

const mustStayOut = (state: HealthState): boolean => state.isUnwanted || gridOutage(state) !== undefined;

/** Keeps the bridge a member of the Scaler cluster for as long as the grid can run its tasks. */
export class Membership {
  readonly #settings: ScalerSettings & CapacitySettings;
  readonly #worker: Worker;
  readonly #health: Health;
  readonly #manager: Manager | undefined;
  #policy: RejoinPolicy | undefined;
  #hasWarnedOfClient = false;
  /** The storage that a scheduler announced, which holds until it restarts. */
  #announced: { scheduler: string; storage: Address | undefined } | undefined;

  constructor(
    settings: ScalerSettings & CapacitySettings,
    worker: Worker,
    health: Health,
    manager: Manager | undefined,
  ) {
    this.#settings = settings;
    this.#worker = worker;
    this.#health = health;
    this.#manager = manager;
  }

  get joins(): number {
    return this.#policy?.joins ?? 0;
  }

  /** Leaves when the signal fires. Throws after a timeout, or if the first join fails in a way that waiting cannot mend. */
  async keep(signal: AbortSignal): Promise<void> {
    const { ownScheduler } = this.#settings;
    if (ownScheduler) await waitFor(ownScheduler.listening, "Scaler's servers", { signal });
    const policy = new RejoinPolicy(this.#settings, performance.now());
    this.#policy = policy;
    const isNews = oncePerMinute();
    try {
      while (!signal.aborted) {
        await this.#health.until(({ isUnwanted }) => !isUnwanted, signal).catch(ignore);
        try {
          await this.#serveOnce(policy, signal);
          await pause(policy.onLeft(performance.now()), signal);
        } catch (error) {
          if (signal.aborted) return;
          const next = policy.onFailure(error instanceof SchedulerAbsent, performance.now());
          if (next.type === "giveUp") throw error;
          this.#health.report({ scheduler: "scheduler-absent" });
          const level = policy.joins === 0 ? "info" : "warn";
          if (next.wasMember || isNews(messageOf(error)))
            this.#settings.log[level](`${messageOf(error)} Waiting for it, and trying again.`);
          await pause(next.pauseMs, signal);
        }
      }
    } finally {
      this.#manager?.close();
      await this.#retireOldIdentities(policy, { timeoutMs: EXIT_TIMEOUT_MS }).catch(ignore);
    }
  }

  /** Returns after leaving because it is unwanted or the grid is unusable. Throws if a link to Scaler fails. */
  async #serveOnce(policy: RejoinPolicy, signal: AbortSignal): Promise<void> {
    const { scheduler: endpoint, workerName, schedulerTimeoutMs = CONNECT_TIMEOUT_MS, log } = this.#settings;
    const wait = { signal, timeoutMs: Math.min(CONNECT_TIMEOUT_MS, Math.max(schedulerTimeoutMs, 2000)) };
    await this.#retireOldIdentities(policy, wait);
    await this.#health.until((state) => !mustStayOut(state), signal);
    const scheduler = await SchedulerLink.open(endpoint, newWorkerIdentity(workerName), wait);
    const { terms, monitor, ownScheduler, baseConcurrency, maxConcurrency } = this.#settings;
    const workers = new WorkerGroup(scheduler, this.#worker, {
      terms,
      monitor,
      maxSlots: baseConcurrency ?? maxConcurrency,
      isStopping: () => this.#health.state.isStopping,
      log,
    });
    const openStorage = (announced: Address | undefined): Promise<Storage> | undefined =>
      announced && Storage.open(this.#storageAddresses(announced).bridge, endpoint.tls, wait);
    let storage: Storage | undefined;
    const over = new AbortController();
    try {
      // Where it is known, storage comes first, so that tasks are not drawn here only to be handed back.
      if (this.#announced?.scheduler === scheduler.peer.identity)
        storage = await openStorage(this.#announced.storage);
      // A scheduler with a backlog is slow to answer, so the bridge says what may be wrong long before it gives up.
      const hint = setTimeout(() => log.info(`So far, ${scheduler.noEcho}`), CONNECT_TIMEOUT_MS);
      const announced = await workers.join(signal).finally(() => clearTimeout(hint));
      this.#announced = { scheduler: scheduler.peer.identity, storage: announced };
      storage ??= await openStorage(announced);
      const managing = await this.#manager?.attach(scheduler, storage, wait);
      const objects = storage ? storedInServer(storage, scheduler) : storedInScheduler(scheduler);
      if (!this.#hasWarnedOfClient && !ownScheduler && mayHaveFaultyClient(scheduler, storage)) {
        this.#hasWarnedOfClient = true;
        log.warn(FAULTY_CLIENT_WARNING);
      }
      if (storage) {
        const capacity = new CapacityLink(
          new Notes(storage),
          scheduler.identity,
          workers,
          this.#worker,
          this.#settings,
        );
        await waitFor(capacity.start(over.signal), "the storage", { signal });
      }
      this.#worker.join(this.#linksOf(workers, objects, announced));
      // Where objects go through the scheduler, their link is the first worker's.
      const ends = [workers, storage, managing].flatMap((link) => link?.ended ?? []);
      const ended = Promise.race([...ends, this.#health.until(mustStayOut, over.signal)]);
      await waitFor(Promise.race([workers.followSlots(), ended]), "workers to join", { signal });
      policy.onJoined(performance.now());
      this.#health.report({ scheduler: "joined" });
      this.#logJoin(scheduler, announced);
      ownScheduler?.onJoined(this.#worker.tally.limit);
      const fault = await waitFor(ended, "work", { signal });
      if (fault) throw fault;
      const { states, started } = this.#worker.tally;
      const outage = gridOutage(this.#health.state);
      if (outage)
        log.warn(
          `Handing ${count(states.queued + started, "task")} back to the scheduler: ${TROUBLES[outage]}`,
        );
      else log.info("Standing by until the scheduler wants a worker");
    } finally {
      over.abort();
      this.#health.report({ scheduler: "left" });
      // Results that are on their way are already in the link, ahead of the leave.
      const left = workers.leave();
      this.#worker.leave();
      storage?.close();
      policy.onUnconfirmedLeave(scheduler.peer.identity, await left);
    }
  }

  #storageAddresses(announced: Address): StorageAddresses {
    return chooseStorage(announced, { ...this.#settings, scheduler: this.#settings.scheduler.address });
  }

  #linksOf(
    scheduler: WorkerGroup,
    objects: ScalerLinks["objects"],
    announced: Address | undefined,
  ): ScalerLinks {
    const { scheduler: endpoint, ownScheduler, workerScheduler } = this.#settings;
    const storage = announced && this.#storageAddresses(announced).hosts;
    const addresses = {
      scheduler: formatAddress(workerScheduler ?? endpoint.address),
      storage: storage && formatAddress(storage),
      onlyFrom: ownScheduler && !workerScheduler ? hostname() : undefined,
    };
    return { scheduler, objects, addresses };
  }

  #logJoin({ endpoint, peer, dialect, identity }: SchedulerLink, announced: Address | undefined): void {
    const { terms, log } = this.#settings;
    const { transport } = peer;
    if (this.joins === 1 && announced && !this.#storageAddresses(announced).hosts)
      log.warn(
        "Nested tasks get no storage address: this one is on loopback and not encrypted, and a compute host's loopback is its own. If tasks nest, give --worker-object-storage-address.",
      );
    const hasTerms = terms.capabilities.length > 0 || terms.queueSize !== QUEUE_SIZE;
    if (this.joins === 1 && hasTerms && !dialect.statesTerms)
      log.warn(`Capabilities and the queue size are without effect with Scaler ${dialect.releases}`);
    const { limit } = this.#worker.tally;
    const found = `Scaler ${dialect.releases}, over ${TRANSPORTS[transport]}`;
    log.info(
      { concurrency: limit, identity, transport, dialect: dialect.name },
      `Joined ${formatAddress(endpoint.address)} (${found}), running up to ${count(limit, "task")} at once`,
    );
  }

  /** The scheduler ignores a closed socket, so would keep an old identity's tasks until its worker timeout. */
  async #retireOldIdentities(policy: RejoinPolicy, wait: WaitOptions): Promise<void> {
    if (!policy.hasOldIdentities) return;
    const scheduler = await SchedulerLink.open(this.#settings.scheduler, newWorkerIdentity(), wait);
    scheduler.destroy();
    const { peer, dialect } = scheduler;
    // ZeroMQ ignores a connection under an identity that it thinks is still connected.
    const isAnonymous = peer.transport === "zmq" && dialect.leavesByName;
    const retire = async (identity: string): Promise<void> => {
      const link = await scheduler.openSibling(isAnonymous ? newWorkerIdentity() : identity, wait);
      if (await link.leave(identity)) policy.onRetired(identity);
    };
    // All at once, since the scheduler gives the tasks of each to those that are left.
    const outcomes = await Promise.allSettled(policy.identitiesToRetire(peer.identity).map(retire));
    // An identity that ZeroMQ ignores must not keep the bridge from joining under another.
    for (const outcome of outcomes)
      if (outcome.status === "rejected" && !hasCode(outcome.reason.cause, "TIMEOUT")) throw outcome.reason;
  }
}
