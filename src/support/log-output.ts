// Writes the log, and the status line below it. Only commands import this, since services cannot bundle pino.
import { appendFileSync, mkdirSync } from "node:fs";
import { dirname } from "node:path";
import { pino } from "pino";
import { messageOf, SoamError } from "../errors.js";
import { type Log, printable } from "./log.js";
import { ignore } from "./waits.js";

const LEVELS = ["debug", "info", "warn", "error", "silent"];
const STDERR = "/dev/stderr";
const FORMATS = ["text", "json"];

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

function readable(line: string): string {
  const { time, level, msg } = JSON.parse(line) as { time: string; level: string; msg: string };
  const clock = new Date(time).toTimeString().slice(0, 8);
  return `${clock} ${level === "info" ? "" : `${level}: `}${printable(msg)}\n`;
}

function brief(line: string): string {
  return `soam-bridge: ${printable((JSON.parse(line) as { msg: string }).msg)}\n`;
}

/** Once open, the writer ignores errors such as a closed pipe or a full disk, so that logging never stops work. */
function writerTo(path: string, format: string | undefined, isBrief: boolean): (line: string) => void {
  const stream = path === STDERR ? process.stderr : path === "/dev/stdout" ? process.stdout : undefined;
  const isText = (format ?? (stream?.isTTY ? "text" : "json")) === "text";
  const formatted = isBrief && !format ? brief : isText ? readable : String;
  if (stream) {
    stream.on("error", ignore);
    return (line) => {
      const shown = statusLine;
      setStatusLine("");
      stream.write(formatted(line));
      setStatusLine(shown);
    };
  }
  try {
    mkdirSync(dirname(path), { recursive: true });
    appendFileSync(path, "");
  } catch (cause) {
    throw new SoamError(
      "INVALID_ARGUMENT",
      `Cannot log to ${path}: ${messageOf(cause)}. Give --logging-paths another file.`,
      { cause },
    );
  }
  return (line) => {
    try {
      // Opened each time, so that the file can be rotated.
      appendFileSync(path, formatted(line));
    } catch {}
  };
}

function setting(name: string, choices: string[]): string | undefined {
  const value = process.env[name] || undefined;
  if (value === undefined || choices.includes(value)) return value;
  throw new SoamError("INVALID_ARGUMENT", `${name} is "${value}". Set it to one of ${choices.join(", ")}.`);
}

export interface LogSettings {
  level?: "debug" | "info" | "warn" | "error" | undefined;
  paths?: string[];
  /** For a command that shares stderr with the user's own. Unless more is asked for, only warnings go there, as plain lines. */
  isBrief?: boolean;
}

/** Logs to stderr unless given paths: readable on a terminal, JSON lines otherwise. */
export function createLog({ level: chosen, paths = [], ...settings }: LogSettings = {}): Log {
  const isBrief = Boolean(settings.isBrief) && paths.length === 0;
  const level = chosen ?? setting("SOAM_BRIDGE_LOG_LEVEL", LEVELS) ?? (isBrief ? "warn" : "info");
  const format = setting("SOAM_BRIDGE_LOG_FORMAT", FORMATS);
  const writers = (paths.length > 0 ? [...new Set(paths)] : [STDERR]).map((path) =>
    writerTo(path, format, isBrief),
  );
  return pino(
    {
      level,
      base: null,
      timestamp: pino.stdTimeFunctions.isoTime,
      formatters: { level: (label) => ({ level: label }) },
    },
    {
      write(line) {
        for (const write of writers) write(line);
      },
    },
  );
}
