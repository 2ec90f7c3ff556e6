// The hosts that get none of an application's tasks, as all of this user's dispatchers and commands share them.
// Each entry is a file that never changes and whose name is never used again. So a poll reads only the folder, and
// no writer needs a lock: it removes only files that it has seen, and never one that was written meanwhile.
import { randomBytes } from "node:crypto";
import { mkdir, readdir, readFile, rm, stat } from "node:fs/promises";
import { join } from "node:path";
import { errnoOf, invalid, messageOf, SoamError } from "../errors.js";
import { isSameHost } from "../protocol/host-names.js";
import { replaceFile } from "../support/files.js";
import { ignore } from "../support/waits.js";
import { applicationStatePath } from "../symphony/application-state.js";
import type { Install } from "../symphony/install.js";

const FORMAT_VERSION = 1;
const TRIAL_MS = 24 * 3600_000;
const MAX_FILE_BYTES = 64 * 1024;
const MAX_HOST_LENGTH = 1024;
const MAX_READS = 5;
export const MAX_REASON_LENGTH = 4000;

/** Times are wall-clock milliseconds. */
export interface QuarantineEntry {
  host: string;
  by: "person" | "dispatcher";
  reason: string;
  since: number;
  /** After this, a person's entry is gone, and a dispatcher's host is on trial. */
  until: number | undefined;
  /** How many times in a row the host has been quarantined. */
  count: number;
}

export interface Quarantine {
  entries: QuarantineEntry[];
  /** The files that were left out. */
  unreadable: { file: string; problem: string }[];
}

export function isOnTrial({ by, until }: QuarantineEntry, now: number): boolean {
  return by === "dispatcher" && until !== undefined && until <= now;
}

function hasLapsed({ by, until }: QuarantineEntry, now: number): boolean {
  return until !== undefined && now >= until + (by === "dispatcher" ? TRIAL_MS : 0);
}

/** One entry for each host, by name. Where writers have raced, a person's counts, and otherwise the latest. */
function inForce(stored: Iterable<QuarantineEntry>, now: number): QuarantineEntry[] {
  const ranked = [...stored]
    .filter((entry) => !hasLapsed(entry, now))
    .sort((a, b) => Number(b.by === "person") - Number(a.by === "person") || b.since - a.since);
  const kept: QuarantineEntry[] = [];
  for (const entry of ranked)
    if (!kept.some(({ host }) => isSameHost(host, entry.host))) kept.push({ ...entry });
  return kept.sort((a, b) => (a.host < b.host ? -1 : 1));
}

function isEntry({ host, by, reason, since, until, count }: QuarantineEntry): boolean {
  const isTime = (ms: unknown): boolean => typeof ms === "number" && !Number.isNaN(new Date(ms).getTime());
  return (
    typeof host === "string" &&
    host !== "" &&
    host.length <= MAX_HOST_LENGTH &&
    (by === "person" || by === "dispatcher") &&
    typeof reason === "string" &&
    isTime(since) &&
    (until === undefined || isTime(until)) &&
    Number.isInteger(count)
  );
}

async function readEntry(file: string): Promise<QuarantineEntry> {
  const stats = await stat(file);
  if (!stats.isFile() || stats.size > MAX_FILE_BYTES) throw new Error("it is not an entry");
  const stored = JSON.parse(await readFile(file, "utf8"));
  if (stored?.version > FORMAT_VERSION)
    throw new Error(`it has format ${stored.version}, and this soam-bridge reads ${FORMAT_VERSION}`);
  if (stored?.version !== FORMAT_VERSION || !isEntry(stored)) throw new Error("it is damaged");
  const { host, by, reason, since, until, count } = stored;
  return { host, by, reason, since, until, count };
}

/** Keeps one application's quarantine in files, beside its deploy history. */
export class QuarantineStore {
  readonly #install: Install;
  readonly #application: string;
  /** The entries of the last reading, by file. */
  #known = new Map<string, QuarantineEntry>();
  #lastCall: Promise<unknown> = Promise.resolve();

  constructor(install: Install, application: string) {
    this.#install = install;
    this.#application = application;
  }

  /** It rejects only if the folder exists and cannot be read. */
  async list(): Promise<QuarantineEntry[]> {
    return (await this.read()).entries;
  }

  read(): Promise<Quarantine> {
    return this.#inTurn("read", async (folder) => {
      const unreadable = await this.#load(folder);
      return { entries: inForce(this.#known.values(), Date.now()), unreadable };
    });
  }

  /** Replaces the host's entry. A dispatcher's is dropped if a person's is in force. */
  put(given: QuarantineEntry): Promise<void> {
    const entry = { ...given, reason: given.reason.slice(0, MAX_REASON_LENGTH) };
    return this.#inTurn("change", async (folder) => {
      if (!isEntry(entry)) throw invalid("the entry is not valid");
      await this.#load(folder);
      const now = Date.now();
      const isOfHost = ({ host }: QuarantineEntry): boolean => isSameHost(host, entry.host);
      const isPersons = (each: QuarantineEntry): boolean => each.by === "person" && !hasLapsed(each, now);
      if (entry.by === "dispatcher" && [...this.#known.values()].filter(isOfHost).some(isPersons)) return;
      await mkdir(folder, { recursive: true, mode: 0o700 });
      const name = `${entry.host.replace(/\W/g, "_").slice(0, 100)}-${randomBytes(8).toString("hex")}.json`;
      replaceFile(join(folder, name), JSON.stringify({ version: FORMAT_VERSION, ...entry }));
      await this.#delete((each) => isOfHost(each) || hasLapsed(each, now));
    });
  }

  /** Says whether the host had an entry. With `onlyBy`, an entry of the other kind stays. */
  remove(host: string, onlyBy?: QuarantineEntry["by"]): Promise<boolean> {
    return this.#inTurn("change", async (folder) => {
      await this.#load(folder);
      const now = Date.now();
      const deleted = await this.#delete(
        (each) => hasLapsed(each, now) || (isSameHost(each.host, host) && each.by === (onlyBy ?? each.by)),
      );
      return deleted.some((each) => !hasLapsed(each, now));
    });
  }

  /** Calls take effect in the order in which they were made, even if nobody waits for them. */
  #inTurn<T>(verb: string, call: (folder: string) => Promise<T>): Promise<T> {
    const done = this.#lastCall
      // A team may share the folder of the history.
      .then(() =>
        call(applicationStatePath(this.#install, this.#application, `.quarantine-${process.getuid?.()}`)),
      )
      .catch((cause: unknown) => {
        const next = errnoOf(cause) ? " Set SOAM_BRIDGE_STATE to a folder of yours." : "";
        const message = `Cannot ${verb} the quarantine of ${this.#application}: ${messageOf(cause)}.${next}`;
        throw new SoamError("INVALID_ARGUMENT", message, { cause });
      });
    this.#lastCall = done.catch(ignore);
    return done;
  }

  async #load(folder: string, reads = 1): Promise<Quarantine["unreadable"]> {
    const names = await readdir(folder).catch((error: unknown) => {
      if (errnoOf(error) === "ENOENT" || errnoOf(error) === "ENOTDIR") return [];
      throw error;
    });
    const known = new Map<string, QuarantineEntry>();
    const unreadable: Quarantine["unreadable"] = [];
    for (const file of names.filter((name) => name.endsWith(".json")).map((name) => join(folder, name))) {
      try {
        known.set(file, this.#known.get(file) ?? (await readEntry(file)));
      } catch (error) {
        // It was replaced just now, by a file that was not listed.
        if (errnoOf(error) === "ENOENT" && reads < MAX_READS) return this.#load(folder, reads + 1);
        unreadable.push({ file, problem: error instanceof SyntaxError ? "it is damaged" : messageOf(error) });
      }
    }
    this.#known = known;
    return unreadable;
  }

  async #delete(matches: (entry: QuarantineEntry) => boolean): Promise<QuarantineEntry[]> {
    const matching = [...this.#known].filter(([, entry]) => matches(entry));
    for (const [file] of matching) await rm(file, { force: true });
    return matching.map(([, entry]) => entry);
  }
}
