import { StringDecoder } from "node:string_decoder";
import { MAX_TAIL_LENGTH, MAX_TAIL_PIECES, type Printed, type Tail } from "../protocol/envelope.js";
import { TAIL_MS } from "../protocol/live.js";
import { Condition } from "../support/condition.js";
import { ignore } from "../support/waits.js";
import { dropFirst, type StreamName } from "./backlog.js";

const COALESCE_MS = 50;
const FLUSH_MS = 1000;
/** Bounds the rate at which a slot's replies carry the tails of runs that succeed. soam_bridge_log.py has it too. */
const CHARACTERS_A_MS = 8;

/** What a run's tail needs of its link. */
export interface TailChannel {
  isUp(): boolean;
  /** Nothing is sent before this time. */
  notBefore(): number;
  send(tail: Tail): void;
}

/** Keeps the newest of the output that a run's client has not asked for, and sends it now and then. It slows nothing. */
export class RunTail {
  readonly #channel: TailChannel;
  readonly #decoders = { stdout: new StringDecoder(), stderr: new StringDecoder() };
  readonly #changed = new Condition("the tail to be heard");
  readonly #pieces: Printed = [];
  #from = 0;
  #length = 0;
  #awaitsAnswer = false;
  #nextSend: NodeJS.Timeout | undefined;

  constructor(channel: TailChannel) {
    this.#channel = channel;
  }

  write(stream: StreamName, bytes: Buffer): void {
    this.#add(stream, this.#decoders[stream].write(bytes));
    // Not at each write, since a cut copies the text.
    if (this.#length > 2 * MAX_TAIL_LENGTH || this.#pieces.length > 2 * MAX_TAIL_PIECES) this.#newest();
    this.#schedule();
  }

  onHeard(count: number): void {
    this.#forget(count - this.#from);
    this.onLinkChange();
  }

  /** No answer is on its way. */
  onLinkChange(): void {
    this.#awaitsAnswer = false;
    this.#schedule();
    this.#changed.notify();
  }

  /** Sends the rest now and waits a moment for it to be heard, for a run that will have no reply to carry it. */
  async flush(): Promise<void> {
    this.#send();
    await this.#changed
      .until(() => this.#length === 0 || !this.#channel.isUp(), { timeoutMs: FLUSH_MS })
      .catch(ignore);
  }

  /** Stops sending, and returns what the run's reply is to carry. */
  close(hasFailed: boolean, runMs: number): Tail | undefined {
    clearTimeout(this.#nextSend);
    if (!hasFailed && runMs < TAIL_MS) return undefined;
    for (const stream of ["stdout", "stderr"] as const) this.#add(stream, this.#decoders[stream].end());
    const most = hasFailed ? MAX_TAIL_LENGTH : Math.min(MAX_TAIL_LENGTH, Math.floor(runMs * CHARACTERS_A_MS));
    return this.#length > 0 ? this.#newest(most) : undefined;
  }

  #add(stream: StreamName, text: string): void {
    const last = this.#pieces.at(-1);
    if (last?.[0] === stream) last[1] += text;
    else if (text) this.#pieces.push([stream, text]);
    this.#length += text.length;
  }

  /** Drops all else. */
  #newest(length = MAX_TAIL_LENGTH): Tail {
    const surplus = this.#pieces.slice(0, -MAX_TAIL_PIECES).reduce((sum, [, text]) => sum + text.length, 0);
    this.#forget(Math.max(surplus, this.#length - length));
    if (/^\p{Cs}/u.test(this.#pieces[0]?.[1] ?? "")) this.#forget(1);
    return { from: this.#from, printed: this.#pieces.map(([stream, text]) => [stream, text]) };
  }

  #forget(count: number): void {
    const forgotten = Math.max(0, Math.min(count, this.#length));
    this.#from += forgotten;
    this.#length -= forgotten;
    dropFirst(this.#pieces, forgotten);
  }

  #schedule(): void {
    if (this.#awaitsAnswer || this.#nextSend || this.#length === 0 || !this.#channel.isUp()) return;
    const delayMs = Math.max(COALESCE_MS, this.#channel.notBefore() - performance.now());
    this.#nextSend = setTimeout(this.#send, delayMs);
  }

  readonly #send = (): void => {
    clearTimeout(this.#nextSend);
    this.#nextSend = undefined;
    if (this.#length === 0 || !this.#channel.isUp()) return;
    this.#awaitsAnswer = true;
    this.#channel.send(this.#newest());
  };
}
