import type { Call } from "./call-queue.js";

/** A batch shows within a second which of its calls is running, unless its host is still starting or out of touch. */
const PATIENCE_SECONDS = 2;

/** One request to cancel calls. A call that has started is left to end, unless the request `kills`. */
export class Cancellation {
  readonly question: number | undefined;
  /** The ids of the calls that it has given out. */
  readonly cancelled: number[] = [];
  readonly #kills: boolean;
  #undecided: Call[];
  #seconds = 0;

  constructor(calls: Call[], kills: boolean, question: number | undefined) {
    this.#undecided = calls;
    this.#kills = kills;
    this.question = question;
  }

  get isSettled(): boolean {
    return this.#undecided.length === 0;
  }

  onSecond(): void {
    this.#seconds++;
  }

  /** The calls to cancel now. One of several in a batch that has started waits, since it may or may not have begun. */
  take(): Call[] {
    const isUnknown = ({ batch }: Call): boolean =>
      batch?.hasStarted === true && batch.wanted > 1 && this.#seconds < PATIENCE_SECONDS;
    const calls = this.#undecided.filter(({ isEnded }) => !isEnded);
    const taken = calls.filter((call) => !isUnknown(call) && (this.#kills || !call.batch?.hasStarted));
    this.#undecided = calls.filter(isUnknown);
    for (const { id } of taken) this.cancelled.push(id);
    return taken;
  }
}
