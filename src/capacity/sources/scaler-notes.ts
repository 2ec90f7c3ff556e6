// Reaches the notes in Scaler's storage, for a process that knows only the scheduler.
import { randomUUID } from "node:crypto";
import { hasCode, messageOf, SoamError } from "../../errors.js";
import type { Address } from "../../scaler/address.js";
import { askForStorage } from "../../scaler/connect.js";
import { Notes } from "../../scaler/notes.js";
import { Storage } from "../../scaler/storage.js";
import { chooseStorage } from "../../scaler/storage-address.js";
import type { TlsSettings } from "../../scaler/transport.js";
import type { Log } from "../../support/log.js";
import { type WaitOptions, waitFor } from "../../support/waits.js";

export interface NotesSettings {
  scheduler: Address | undefined;
  /** The default is the address that the scheduler announces. */
  storage: Address | undefined;
  tls: TlsSettings;
  timeoutMs: number;
  /** What is lost without them, as a sentence. */
  loss: string;
  log: Log;
}

/** A firewall that drops packets must not hold up every round. */
const CONNECT_MS = 10_000;

/** Connects when it is first used, and again after any failure. */
export class ScalerNotes {
  readonly #settings: NotesSettings;
  #storage: Storage | undefined;
  #isFailing = false;

  constructor(settings: NotesSettings) {
    this.#settings = settings;
  }

  /** Undefined if storage cannot be reached, which is logged, or if this Scaler has none. */
  async use<T>(signal: AbortSignal, work: (notes: Notes) => Promise<T>): Promise<T | undefined> {
    const { timeoutMs, loss, log } = this.#settings;
    try {
      this.#storage ??= await this.#open({ signal, timeoutMs: Math.min(timeoutMs, CONNECT_MS) });
      const done =
        this.#storage &&
        (await waitFor(work(new Notes(this.#storage)), "Scaler's storage", { signal, timeoutMs }));
      this.#isFailing = false;
      return done;
    } catch (error) {
      this.close();
      if (hasCode(error, "ABORTED")) throw error;
      const why = messageOf(error).replace("--object-storage-address", "demand.object_storage");
      log[this.#isFailing ? "debug" : "warn"](`${loss} ${why}`);
      this.#isFailing = true;
      return undefined;
    }
  }

  close(): void {
    this.#storage?.close();
    this.#storage = undefined;
  }

  async #open(wait: WaitOptions): Promise<Storage | undefined> {
    const { scheduler, storage, tls } = this.#settings;
    if (storage) return Storage.open(storage, tls, wait);
    if (!scheduler)
      throw new SoamError(
        "INVALID_ARGUMENT",
        "Give demand.scheduler or demand.object_storage beside demand.monitor.",
      );
    const announced = await askForStorage(
      { address: scheduler, tls },
      `Client|soam-bridge-capacity|${randomUUID()}`,
      wait,
    );
    return announced && Storage.open(chooseStorage(announced, { scheduler }).bridge, tls, wait);
  }
}
