import { StringDecoder } from "node:string_decoder";
import type { Printed } from "../protocol/envelope.js";
import { MAX_OUTPUT_LENGTH } from "../protocol/live.js";
import { Condition } from "../support/condition.js";
import { ignore } from "../support/waits.js";
import { Backlog, type StreamName } from "./backlog.js";

const COALESCE_MS = 50;
const RETRY_MS = 250;
/** A task waits this long for its dispatcher to hear more. Then it goes on, and its output is cut. */
const STALL_MS = 5000;
const FLUSH_MS = 1000;

/** What a run's output needs of its link and its process. */
export interface OutputChannel {
  isUp(): boolean;
  send(from: number, printed: Printed): void;
  /** Stops reading from the task's process, or starts again. */
  slow(isSlowed: boolean): void;
}

/** Sends what a run prints, one message at a time, and keeps it until the dispatcher has heard it. */
export class RunOutput {
  readonly #channel: OutputChannel;
  readonly #backlog = new Backlog();
  readonly #decoders = { stdout: new StringDecoder(), stderr: new StringDecoder() };
  readonly #changed = new Condition("the output to be heard");
  #awaitsAnswer = false;
  #sentAt = Number.NEGATIVE_INFINITY;
  #nextSend: NodeJS.Timeout | undefined;
  /** It runs for as long as the task is slowed. */
  #stall: NodeJS.Timeout | undefined;
  #hasStalled = false;

  constructor(channel: OutputChannel) {
    this.#channel = channel;
  }

  write(stream: StreamName, bytes: Buffer): void {
    // A link that has carried some of it may be back in a moment.
    const maySlow = !this.#hasStalled && (this.#channel.isUp() || this.#backlog.from > 0);
    this.#backlog.add(stream, this.#decoders[stream].write(bytes), maySlow);
    if (maySlow && this.#backlog.isFull && !this.#stall) {
      this.#channel.slow(true);
      this.#stall = setTimeout(() => {
        this.#hasStalled = true;
        this.#stopSlowing();
      }, STALL_MS);
    }
    this.#schedule();
  }

  onHeard(count: number): void {
    this.#awaitsAnswer = false;
    if (this.#backlog.forget(count)) {
      this.#hasStalled = false;
      if (this.#backlog.isFull) this.#stall?.refresh();
      else this.#stopSlowing();
      this.#schedule();
      this.#changed.notify();
    } else this.#schedule(RETRY_MS);
  }

  /** The link has broken or opened, so no answer is on its way. */
  onLinkChange(): void {
    this.#awaitsAnswer = false;
    this.#schedule();
    this.#changed.notify();
  }

  /** Waits a moment for all of it to be heard, for a run that will have no reply to carry the rest. */
  async flush(): Promise<void> {
    this.#endText();
    this.#schedule();
    await this.#changed
      .until(() => this.#backlog.length === 0 || !this.#channel.isUp(), { timeoutMs: FLUSH_MS })
      .catch(ignore);
  }

  /** Stops sending, and returns what has not been heard. */
  close(): { from: number; printed: Printed } {
    clearTimeout(this.#nextSend);
    clearTimeout(this.#stall);
    return { printed: this.#endText(), from: this.#backlog.from };
  }

  #endText(): Printed {
    for (const stream of ["stdout", "stderr"] as const)
      this.#backlog.add(stream, this.#decoders[stream].end());
    return this.#backlog.rest();
  }

  #stopSlowing(): void {
    if (!this.#stall) return;
    clearTimeout(this.#stall);
    this.#stall = undefined;
    this.#channel.slow(false);
  }

  #schedule(delayMs?: number): void {
    const { length, isFull } = this.#backlog;
    if (this.#awaitsAnswer || this.#nextSend || length === 0 || !this.#channel.isUp()) return;
    const isBehind = isFull || length >= MAX_OUTPUT_LENGTH;
    const coalesceMs = isBehind ? 0 : Math.max(0, this.#sentAt + COALESCE_MS - performance.now());
    this.#nextSend = setTimeout(this.#send, delayMs ?? coalesceMs);
  }

  readonly #send = (): void => {
    this.#nextSend = undefined;
    if (this.#backlog.length === 0 || !this.#channel.isUp()) return;
    this.#awaitsAnswer = true;
    this.#sentAt = performance.now();
    this.#channel.send(this.#backlog.from, this.#backlog.peek(MAX_OUTPUT_LENGTH));
  };
}
