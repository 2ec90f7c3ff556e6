// A reopened session takes results from the grid only as they are asked for. The grid sends none twice, so
// one that came unasked would be lost if this process then gave up.
import type { SoamError } from "../errors.js";
import { SessionError } from "./exceptions.js";
import type { Hub } from "./hub.js";

export interface FetcherSettings {
  session: number;
  /** How many results somebody is waiting for. */
  demand(): number;
  onFailure(error: SoamError): void;
}

const MAX_BATCH = 256;

export class Fetcher {
  readonly #hub: Hub;
  readonly #settings: FetcherSettings;
  /** A fetch waits for all that it asks for, so it asks for more only while they keep coming. */
  #batch = 1;
  #fetching = false;

  constructor(hub: Hub, settings: FetcherSettings) {
    this.#hub = hub;
    this.#settings = settings;
  }

  /** Call when the demand may have risen. */
  nudge(): void {
    const { session, demand, onFailure } = this.#settings;
    const count = Math.min(demand(), this.#batch);
    if (this.#fetching || count === 0) return;
    this.#fetching = true;
    this.#hub
      .request(SessionError, "Cannot fetch results", (request) =>
        this.#hub.native.sessionFetch(session, request, count),
      )
      .then(({ code: fetched }) => {
        this.#batch = fetched < count ? 1 : Math.min(2 * this.#batch, MAX_BATCH);
        this.#fetching = false;
        this.nudge();
      }, onFailure);
  }
}
