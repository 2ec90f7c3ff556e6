import { LRUCache } from "lru-cache";
import { type DestinationStream, type Logger, pino } from "pino";
import { SoamError } from "../errors.js";
import { ignore } from "./waits.js";

export type Log = Pick<Logger, "debug" | "info" | "warn" | "error">;

const LEVELS = ["debug", "info", "warn", "error", "silent"];
const FORMATS = ["text", "json"];

/** Stops text from users or hosts from driving a terminal or passing for a line of ours. */
export function printable(text: string): string {
  return text
    .replace(/[^\P{Cc}\n\t]/gu, (control) => `\\x${control.charCodeAt(0).toString(16).padStart(2, "0")}`)
    .replaceAll("\n", "\n  ");
}

const CLEAR_LINE = "\r\x1b[K";
let statusLine = "";

export function hasStatusLine(): boolean {
  return process.stderr.isTTY && process.env.TERM !== "dumb" && process.env.SOAM_BRIDGE_LOG_FORMAT !== "json";
}

/** Replaces the terminal's last line, which stays below the log. Empty text removes it. */
export function setStatusLine(text: string): void {
  // A line that wrapped could not be cleared.
  const fitted = text.slice(0, (process.stderr.columns || 80) - 1);
  if (fitted !== statusLine) process.stderr.write(CLEAR_LINE + fitted);
  statusLine = fitted;
}

const terminal: DestinationStream = {
  write(line) {
    const { time, level, msg } = JSON.parse(line) as { time: string; level: string; msg: string };
    const clock = new Date(time).toTimeString().slice(0, 8);
    const text = `${clock} ${level === "info" ? "" : `${level}: `}${printable(msg)}\n`;
    process.stderr.write(statusLine ? CLEAR_LINE + text + statusLine : text);
  },
};

function setting(name: string, choices: string[]): string | undefined {
  const value = process.env[name] || undefined;
  if (value === undefined || choices.includes(value)) return value;
  throw new SoamError("INVALID_ARGUMENT", `${name} is "${value}". Set it to one of ${choices.join(", ")}.`);
}

/** Logs to stderr: readable on a terminal, JSON lines otherwise. */
export function createLog(): Log {
  const level = setting("SOAM_BRIDGE_LOG_LEVEL", LEVELS) ?? "info";
  const format = setting("SOAM_BRIDGE_LOG_FORMAT", FORMATS) ?? (process.stderr.isTTY ? "text" : "json");
  // A reader of the log that has gone away is no reason to drop work.
  process.stderr.on("error", ignore);
  return pino(
    {
      level,
      base: null,
      timestamp: pino.stdTimeFunctions.isoTime,
      formatters: { level: (label) => ({ level: label }) },
    },
    format === "text" ? terminal : process.stderr,
  );
}

export function count(number: number, noun: string): string {
  return `${number} ${noun}${number === 1 ? "" : "s"}`;
}

/** For what may recur without end. The result is true at most once a minute for each key. */
export function seldom(): (key: string) => boolean {
  const said = new LRUCache<string, true>({ max: 1000, ttl: 60_000 });
  return (key) => !said.has(key) && Boolean(said.set(key, true));
}
