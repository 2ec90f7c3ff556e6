// The live link: a connection that a runner opens to a dispatcher, since SOAM carries nothing between a task's input
// and its result. It carries the frames of frames.ts over TLS with a pre-shared key. No answer depends on it.
import type { Printed, Tail } from "./envelope.js";

export const LIVE_VERSION = 1;

/** This is the one suite of TLS 1.3 that both goes with such a key and is approved under FIPS. */
export const LIVE_TLS = { ciphers: "TLS_AES_128_GCM_SHA256", minVersion: "TLSv1.3" } as const;

/** A task is reported once it has run for this long, and then again at each heartbeat. */
export const FIRST_REPORT_MS = 100;
export const HEARTBEAT_MS = 2000;
/** While an instance has reported a task, either end drops a link that it has not heard from for this many heartbeats. */
export const MISSED_HEARTBEATS = 5;

/** The least time between two of an instance's `tail` messages. */
export const TAIL_MS = 500;

export const HOST_WAITS = ["cores", "gpus", "interpreter", "input"] as const;
export type HostWait = (typeof HOST_WAITS)[number];

/** The most characters in one `output` message. */
export const MAX_OUTPUT_LENGTH = 64 * 1024;
export const MAX_PIECE_BYTES = 2 ** 20;
/** The most that an `overrun` carries. */
export const MAX_OVERRUN_BYTES = 32 * 2 ** 20;
/** The most interpreters that one instance runs at once, for a task and the children that it has lent its slot to. */
export const MAX_NESTED_RUNS = 64;

/**
 * Says that the instance is running an envelope, or is about to. The dispatcher answers each with a `verdict`.
 * Each is the whole state, so one that follows a broken link makes up for any that were lost.
 */
export interface Running {
  type: "running";
  /** The envelope's `attempt`. */
  attempt: number;
  /** A random whole number for this run of the envelope, since the grid may run one again. */
  run: number;
  /** Nothing has run yet, and the instance waits a moment for the verdict. */
  asks?: boolean;
  /** It waits for tasks that it has submitted, so a child may have its slot. */
  isWaiting?: boolean;
  /** What it is waiting for on its host, if its first call has yet to begin. */
  awaits?: HostWait;
  /** The identities of the Scaler clients that it has made, which own its children. */
  clients?: string[];
  /** Its function's name. */
  label?: string;
  cpuMs?: number;
  residentBytes?: number;
}

/** From a runner. */
export type Upward =
  /** The first message. `ask` answers it. */
  | { type: "hello"; version: number; host: string; instance: string }
  | Running
  /** What the run printed after its first `from` characters. The next for this run waits for `heard`. */
  | { type: "output"; attempt: number; run: number; from: number; printed: Printed }
  /** Output that is not for the client. The next for this run waits for `tail-heard`. */
  | ({ type: "tail"; attempt: number; run: number } & Tail)
  /**
   * Its one blob is a reply's envelope. It is for a lent task, or for a task that ends while its slot is lent, whose
   * reply also goes through the grid once the slot is free.
   */
  | { type: "ended"; attempt: number }
  /** The instance lacks one of the envelope's `values`, or its `code`. `piece` answers it. */
  | { type: "want"; attempt: number; id: string; from: number }
  /**
   * One call is holding up its batch. The one blob is a reply's envelope with the results of the calls before it, and
   * none after it will start. The reply that goes through the grid has those results again.
   */
  | { type: "overrun"; attempt: number };

/** `turn-away` is only for a task that asks: its host has been found sick since it was sent. */
export type Verdict = "run" | "kill" | "turn-away";

/** From a dispatcher. */
export type Downward =
  /** Envelopes with an `attempt` up to this may be unwanted by now, so each must ask. It never falls. */
  | { type: "ask"; upTo: number }
  /** It also comes unasked, to kill a task. `skip` takes the place of the envelope's own. */
  | { type: "verdict"; attempt: number; verdict: Verdict; skip?: number[] }
  /** How many of the run's characters the dispatcher has in all. It takes none while its reader is behind. */
  | { type: "heard"; attempt: number; count: number }
  /** The same for a `tail`. The instance is to send no other, for any run, for `waitMs`. */
  | { type: "tail-heard"; attempt: number; count: number; waitMs: number }
  /** Its one blob is the next part of an input of this size. It has none if the dispatcher cannot give that. */
  | { type: "piece"; attempt: number; size: number }
  /** Its one blob is a request's envelope, to run in the slot of a task that waits. */
  | { type: "lend"; attempt: number };
