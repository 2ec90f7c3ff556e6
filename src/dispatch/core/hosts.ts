import { LRUCache } from "lru-cache";
import type { Needs } from "../../protocol/envelope.js";
import { namesHost } from "../../protocol/host-names.js";
import { upTo } from "../../support/lru.js";
import type { Host } from "../../symphony/inventory.js";
import type { Step, Survey } from "./stimuli.js";

export interface SeenHost {
  /** When it last answered. */
  at: number;
  /** When a task last succeeded there. */
  succeededAt: number;
  /** Known once it has been sent a task that is not ordinary. */
  offers: Needs | undefined;
}

const SURVEY_MS = 60_000;
const MAX_HOSTS = 20_000;
/** A host that has not answered for this long may have left the grid. */
const FORGET_MS = 600_000;

/** What the dispatcher knows of the grid's hosts, from their replies and from a survey that is made only when needed. */
export class Hosts<Job> {
  readonly seen = new LRUCache<string, SeenHost>(upTo(MAX_HOSTS));
  /** Undefined until the first has come. */
  survey: Survey | undefined;
  /** When a host last said for the first time what it offers. */
  offeredAt = 0;
  readonly #step: Step<Job>;
  readonly #reruns: boolean;
  #retryLimit: number | undefined;
  /** When the latest came. It is infinite while one is on its way. */
  #surveyedAt = Number.NEGATIVE_INFINITY;

  constructor(step: Step<Job>, reruns: boolean) {
    this.#reruns = reruns;
    this.#step = step;
  }

  /** Undefined if the profile has not been read, or cannot be. */
  get retryLimit(): number | undefined {
    return this.#reruns ? this.#retryLimit : 0;
  }

  /** A new connection may follow a deploy, so what was known of the profile no longer holds. */
  onConnected(retryLimit: number | undefined): void {
    this.#retryLimit = retryLimit;
    this.survey = undefined;
    if (this.#surveyedAt !== Number.POSITIVE_INFINITY) this.#surveyedAt = Number.NEGATIVE_INFINITY;
  }

  /** Asks for a survey, unless there is a recent one or one is on its way. */
  wantSurvey(maxAgeMs = SURVEY_MS): void {
    if (this.#step.now < this.#surveyedAt + maxAgeMs) return;
    this.#surveyedAt = Number.POSITIVE_INFINITY;
    this.#step.emit({ type: "survey" });
  }

  onSurvey(survey: Survey): void {
    this.survey = survey;
    this.#retryLimit = survey.retryLimit ?? this.#retryLimit;
    this.#surveyedAt = this.#step.now;
  }

  onHeard(host: string, offers?: Needs): void {
    const { now } = this.#step;
    const known = this.seen.get(host);
    if (offers && !known?.offers) this.offeredAt = now;
    if (!known) this.seen.set(host, { at: now, succeededAt: Number.NEGATIVE_INFINITY, offers });
    else {
      known.at = now;
      known.offers = offers ?? known.offers;
    }
  }

  /** The hosts that the survey lists for such tasks. */
  listedFor({ gpus }: Needs): Host[] | undefined {
    return gpus > 0 ? (this.survey?.gpuHosts ?? this.survey?.hosts) : this.survey?.hosts;
  }

  /** The same, less those that have said that they have too few GPUs. */
  candidatesFor(needs: Needs): Host[] | undefined {
    const listed = this.listedFor(needs);
    if (needs.gpus === 0) return listed;
    const unfit = [...this.offers()].flatMap(([host, { gpus }]) => (gpus < needs.gpus ? host : []));
    const exact = new Set(unfit);
    return listed?.filter(({ name }) => !exact.has(name) && (this.seen.has(name) || !namesHost(unfit, name)));
  }

  /** How many hosts such a task might land on. It is infinite where the survey does not say. */
  countFor(needs: Needs): number {
    return this.listedFor(needs)?.length ?? Number.POSITIVE_INFINITY;
  }

  /** What each host that is still about has said that it offers. */
  offers(): Map<string, Needs> {
    const found = new Map<string, Needs>();
    for (const [host, { at, offers }] of this.seen)
      if (offers && this.#step.now - at < FORGET_MS) found.set(host, offers);
    return found;
  }
}
