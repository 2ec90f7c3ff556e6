// Tells elastic capacity what the bridge's tasks need, and learns from it which hosts can be borrowed for them.
import { isDeepStrictEqual } from "node:util";
import { advertised } from "../scaler/capabilities.js";
import { bridgeOf } from "../scaler/identity.js";
import { MAX_NOTED, type Note, type Notes } from "../scaler/notes.js";
import type { Terms } from "../scaler/scheduler.js";
import type { WorkerGroup } from "../scaler/worker-group.js";
import { pause } from "../support/back-off.js";
import { ignore } from "../support/waits.js";
import type { Worker } from "./worker.js";

export interface CapacitySettings {
  application: string;
  terms: Terms;
  /** Whether the service gives out GPUs, on a host that has any. */
  assignsGpus: boolean;
}

const EXCHANGE_MS = 1000;

/** Exchanges notes with elastic capacity for as long as the bridge is joined under one identity. */
export class CapacityLink {
  readonly #notes: Notes;
  readonly #subject: string;
  readonly #workers: WorkerGroup;
  readonly #worker: Worker;
  readonly #settings: CapacitySettings;
  #written: Note<"tasks"> | undefined;

  constructor(
    notes: Notes,
    identity: string,
    workers: WorkerGroup,
    worker: Worker,
    settings: CapacitySettings,
  ) {
    this.#notes = notes;
    this.#subject = bridgeOf(identity) as string;
    this.#workers = workers;
    this.#worker = worker;
    this.#settings = settings;
  }

  /** Resolves after the first exchange. A failure ends the link to storage, which the caller sees for itself. */
  async start(signal: AbortSignal): Promise<void> {
    signal.addEventListener("abort", () => this.#notes.remove("tasks", this.#subject).catch(ignore));
    await this.#exchange(signal);
    this.#keepExchanging(signal).catch(ignore);
  }

  async #keepExchanging(signal: AbortSignal): Promise<void> {
    for (await pause(EXCHANGE_MS, signal); !signal.aborted; await pause(EXCHANGE_MS, signal))
      await this.#exchange(signal);
  }

  async #exchange(signal: AbortSignal): Promise<void> {
    const { application, terms, assignsGpus } = this.#settings;
    const offered = (await this.#notes.read("obtainable", application)) ?? [];
    if (signal.aborted) return;
    const hosts = offered.filter(({ until }) => until > Date.now() / 1000);
    const offersGpus = Boolean(terms.offersGpus) || (assignsGpus && hosts.some(({ gpus }) => gpus > 0));
    this.#worker.setObtainable(hosts.map(({ cores, gpus }) => ({ cores, gpus })));
    this.#workers.setOffersGpus(offersGpus);
    const classes = this.#worker.countByNeeds();
    const note = {
      classes: classes.slice(0, MAX_NOTED),
      hasRoom: classes.reduce((sum, { waiting, sent }) => sum + waiting + sent, 0) < terms.queueSize / 2,
      capabilities: advertised({ ...terms, offersGpus }).map(({ name }) => name),
    };
    if (isDeepStrictEqual(note, this.#written)) return;
    this.#written = note;
    await this.#notes.write("tasks", this.#subject, note);
  }
}
