import type { SoamError } from "../errors.js";
import { ignore, waitFor } from "../support/waits.js";
import { SessionError } from "./exceptions.js";
import type { Hub } from "./hub.js";

export interface FetcherSettings {
  session: number;
  /** Whether somebody is waiting for a result. */
  isWanted(): boolean;
  onFailure(error: SoamError): void;
}

/** A fetch ends within a second, unless the grid has stalled. */
const FETCH_TIMEOUT_MS = 5000;

/**
 * Takes a reopened session's results from the grid, one at a time and only while somebody waits. The grid
 * sends none twice, so one that was fetched ahead would be lost if this process stopped reading.
 */
export class Fetcher {
  readonly #hub: Hub;
  readonly #settings: FetcherSettings;
  #fetching: Promise<void> | undefined;
  /** Counts results that were fetched, and that the shim holds until it knows the ids of this process's own sends. */
  #undelivered = 0;

  constructor(hub: Hub, settings: FetcherSettings) {
    this.#hub = hub;
    this.#settings = settings;
  }

  /** Call when somebody may have begun to wait. */
  fetchIfWanted(): void {
    const { session, isWanted, onFailure } = this.#settings;
    if (this.#fetching || this.#undelivered > 0 || !isWanted()) return;
    this.#fetching = this.#hub
      .request(SessionError, "Cannot fetch results", (request) =>
        this.#hub.native.sessionFetch(session, request, 1),
      )
      .then(({ code: fetched }) => {
        this.#undelivered += fetched;
        this.#fetching = undefined;
        this.fetchIfWanted();
      }, onFailure);
  }

  /** Call once a result has reached whoever takes it. */
  onDelivered(): void {
    this.#undelivered--;
    this.fetchIfWanted();
  }

  /** Waits for the fetch that is under way, since nothing can interrupt one. */
  async idle(): Promise<void> {
    if (this.#fetching)
      await waitFor(this.#fetching, "a fetch", { timeoutMs: FETCH_TIMEOUT_MS }).catch(ignore);
  }
}
