// The bridge as a worker manager. The scheduler's targets count workers, and the bridge is one or none.
import type { SoamError } from "../errors.js";
import { type ManagerLink, openManagerLink, targetFor, tooOldForManagers } from "../scaler/manager.js";
import type { Incoming } from "../scaler/messages.js";
import { type SchedulerLink, SILENCE_LIMIT_MS, type Terms } from "../scaler/scheduler.js";
import type { Storage } from "../scaler/storage.js";
import { type Log, oncePerMinute } from "../support/log.js";
import { deferred, ignore, type WaitOptions, waitFor } from "../support/waits.js";
import type { Health } from "./health.js";
import type { Worker } from "./worker.js";

export interface ManagerSettings extends Pick<Terms, "capabilities" | "heartbeatMs"> {
  id: string;
  /** How long the target must stay at 0 before the bridge leaves. */
  cooldownMs: number;
  log: Log;
}

const FIRST_ANSWER_MS = 3000;
/** The scheduler forgets a manager after 10 s of silence, and until then ignores another with its id. */
const FORGET_MS = 10_000;

export class Manager {
  readonly #settings: ManagerSettings;
  readonly #worker: Worker;
  readonly #health: Health;
  readonly #isNews = oncePerMinute();
  #link: ManagerLink | undefined;
  #unwantedSince: number | undefined;
  /** Set from when the bridge starts to drain. It fires when the bridge is wanted again. */
  #standingDown: AbortController | undefined;

  constructor(settings: ManagerSettings, worker: Worker, health: Health) {
    this.#settings = settings;
    this.#worker = worker;
    this.#health = health;
  }

  /** Call on each join. The link stays when the worker leaves, so that the bridge hears when to come back. */
  async attach(
    scheduler: SchedulerLink,
    storage: Storage | undefined,
    wait: WaitOptions,
  ): Promise<{ ended: Promise<SoamError> }> {
    if (this.#link) return this.#link;
    const { id, capabilities, heartbeatMs, log } = this.#settings;
    const [opened, answered] = [performance.now(), deferred<Error | undefined>()];
    let [echoes, echoedAt] = [0, opened];
    const onMessage = (message: Incoming): void => {
      if (message.type === "targets") this.#follow(targetFor(message.targets, capabilities));
      else if (message.type === "managerOrder") {
        answered.resolve(tooOldForManagers(scheduler.endpoint));
        if (echoes > 1 && this.#isNews("old")) log.warn(tooOldForManagers(scheduler.endpoint).message);
      } else if (message.type === "managerEcho") {
        echoedAt = performance.now();
        if (++echoes === 2) answered.resolve(undefined);
      }
    };
    const link = await openManagerLink(scheduler, storage, onMessage, wait);
    const beat = (): void => {
      const silentMs = performance.now() - echoedAt - heartbeatMs;
      if (echoes === 0 && silentMs > FORGET_MS && this.#isNews("taken"))
        log.warn(
          `The scheduler ignores this manager, most likely because another has the id ${id}. It runs tasks all the same. Change --worker-manager-id.`,
        );
      if (echoes > 0 && silentMs > SILENCE_LIMIT_MS) link.destroy(new Error("it has fallen silent"));
      // With none on offer, a waterfall policy turns to its next manager.
      link.beat({ id, capabilities, maxWorkers: this.#health.troubles.grid ? 0 : 1 });
    };
    const timer = setInterval(beat, heartbeatMs);
    this.#link = link;
    void link.ended.then(() => {
      clearInterval(timer);
      this.#link = undefined;
      this.#resume();
    });
    // Any command comes between the two echoes, and its form tells the scheduler's age.
    beat();
    beat();
    const refusal = await waitFor(answered.promise, "an echo", { ...wait, timeoutMs: FIRST_ANSWER_MS }).catch(
      ignore,
    );
    if (!refusal) return link;
    link.destroy();
    throw refusal;
  }

  close(): void {
    this.#link?.destroy();
  }

  #follow(target: number): void {
    const { cooldownMs, log } = this.#settings;
    if (target > 0) {
      if (this.#standingDown) log.info("The scheduler wants a worker again");
      this.#resume();
      return;
    }
    this.#unwantedSince ??= performance.now();
    if (this.#standingDown || performance.now() - this.#unwantedSince < cooldownMs) return;
    log.info(
      `The scheduler has wanted no worker for ${cooldownMs / 1000} s, so the bridge finishes its tasks and stands by`,
    );
    this.#standingDown = new AbortController();
    const { signal } = this.#standingDown;
    void this.#worker.drain(signal).then(() => signal.aborted || this.#health.report({ unwanted: true }));
  }

  #resume(): void {
    this.#unwantedSince = undefined;
    if (!this.#standingDown) return;
    this.#standingDown.abort();
    this.#standingDown = undefined;
    this.#health.report({ unwanted: false });
  }
}
