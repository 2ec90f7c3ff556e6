import type { SoamError } from "../errors.js";
import { advertised, targetFor } from "../scaler/capabilities.js";
import { type ManagerLink, openManagerLink, tooOldForManagers } from "../scaler/manager.js";
import type { Incoming } from "../scaler/messages.js";
import type { SchedulerLink, Terms } from "../scaler/scheduler.js";
import type { Storage } from "../scaler/storage.js";
import { type Log, oncePerMinute } from "../support/log.js";
import { deferred, ignore, type WaitOptions, waitFor } from "../support/waits.js";
import { gridOutage, type Health } from "./health.js";
import { judgeEchoes, ManagerPolicy } from "./manager-policy.js";
import type { Worker } from "./worker.js";

export interface ManagerSettings extends Pick<Terms, "capabilities" | "offersGpus" | "heartbeatMs"> {
  id: string;
  /** How long the target must stay at 0 before the bridge leaves. */
  cooldownMs: number;
  log: Log;
}

const FIRST_ANSWER_MS = 3000;

/** The bridge as a worker manager: it offers the scheduler the grid's slots, and stands by while none is wanted. */
export class Manager {
  readonly #settings: ManagerSettings;
  readonly #worker: Worker;
  readonly #health: Health;
  readonly #isNews = oncePerMinute();
  readonly #policy: ManagerPolicy;
  #link: ManagerLink | undefined;
  /** Aborting it ends the drain, so that tasks start again. */
  #drain: AbortController | undefined;

  constructor(settings: ManagerSettings, worker: Worker, health: Health) {
    this.#settings = settings;
    this.#worker = worker;
    this.#health = health;
    this.#policy = new ManagerPolicy(settings.cooldownMs);
  }

  /** Call on each join. The link stays when the worker leaves, so that the bridge hears when to come back. */
  async attach(
    scheduler: SchedulerLink,
    storage: Storage | undefined,
    wait: WaitOptions,
  ): Promise<{ ended: Promise<SoamError> }> {
    if (this.#link) return this.#link;
    const { id, heartbeatMs, log } = this.#settings;
    const capabilities = advertised(this.#settings);
    const answered = deferred<Error | undefined>();
    let echoes = 0;
    let echoedAt = performance.now();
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
      const now = performance.now();
      const verdict = judgeEchoes(echoes, now - echoedAt - heartbeatMs);
      if (verdict === "ignored" && this.#isNews("taken"))
        log.warn(
          `The scheduler ignores this manager, most likely because another has the id ${id}. It runs tasks all the same. Change --worker-manager-id.`,
        );
      if (verdict === "silent") link.destroy(new Error("it has fallen silent"));
      const maxWorkers = this.#policy.offer(this.#worker.slots, !gridOutage(this.#health.state), now);
      link.beat({ id, capabilities, maxWorkers });
    };
    const timer = setInterval(beat, heartbeatMs);
    this.#link = link;
    void link.ended.then(() => {
      clearInterval(timer);
      this.#link = undefined;
      if (this.#policy.onLinkLost()) this.#resume();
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
    const action = this.#policy.onTarget(target, performance.now());
    if (action === "resume") {
      log.info("The scheduler wants a worker again");
      this.#resume();
    } else if (action === "drain") {
      log.info(
        `The scheduler has wanted no worker for ${cooldownMs / 1000} s, so the bridge finishes its tasks and stands by`,
      );
      this.#drain = new AbortController();
      const { signal } = this.#drain;
      void this.#worker.drain(signal).then(() => {
        if (!signal.aborted && this.#policy.onDrained()) this.#health.report({ isUnwanted: true });
      });
    }
  }

  #resume(): void {
    this.#drain?.abort();
    this.#health.report({ isUnwanted: false });
  }
}
