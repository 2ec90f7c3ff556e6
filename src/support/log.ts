import { LRUCache } from "lru-cache";
import type { Logger } from "pino";
import { ignore } from "./waits.js";

export type Log = Pick<Logger, "debug" | "info" | "warn" | "error">;

/** Stops text from users or hosts from driving a terminal. */
export function withoutControls(text: string): string {
  return text.replace(
    /[^\P{Cc}\n\t]/gu,
    (control) => `\\x${control.charCodeAt(0).toString(16).padStart(2, "0")}`,
  );
}

/** The same, and none of its lines can pass for one of ours. */
export function printable(text: string): string {
  return withoutControls(text).replaceAll("\n", "\n  ");
}

/** A log that says nothing. */
export const QUIET: Log = { debug: ignore, info: ignore, warn: ignore, error: ignore };

/** A log for a program that has none: its warnings and errors are told to its user. */
export function warningsTo(warn: (message: string) => void): Log {
  const say = (...words: unknown[]): void => warn(String(words.at(-1)));
  return { ...QUIET, warn: say, error: say };
}

export function count(number: number, noun: string): string {
  return `${number} ${noun}${number === 1 ? "" : "s"}`;
}

/** Makes a filter for messages that may repeat without end. It passes each key at most once a minute. */
export function oncePerMinute(): (key: string) => boolean {
  const said = new LRUCache<string, true>({ max: 1000, ttl: 60_000 });
  return (key) => !said.has(key) && Boolean(said.set(key, true));
}
