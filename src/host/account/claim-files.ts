// The account as files. Each is one claim, is written by its owner alone, and never changes. There is no lock for a
// killed or stopped process to keep: an instance writes its claim and then reads the others', so of two that race, at
// least one sees the other and gives way.
//
// Every later format must keep the folders, the start of each file's name, and `version`.
import { createHash, randomBytes } from "node:crypto";
import {
  accessSync,
  constants,
  existsSync,
  lstatSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  rmdirSync,
  statSync,
  unlinkSync,
  utimesSync,
  writeFileSync,
} from "node:fs";
import { basename, dirname, isAbsolute, join } from "node:path";
import { errnoOf } from "../../errors.js";
import { HOST_ENV } from "../../protocol/host-variables.js";
import { isRunning, thisProcess } from "./owners.js";
import { type Claim, isWide } from "./rules.js";

const FORMAT_VERSION = 1;
const FILE_NAME = /^([\da-f]+)-(\d+)-(\d+)-/;
/** How often an owner touches its files, and writes again any that a cleaner has removed. */
const REFRESH_MS = 200;
/** By then, owners have written their claims again in a folder that was removed and made anew. */
const SETTLE_MS = 500;
/** A claim whose owner cannot be seen, as in another container, lapses if it is not touched for this long. */
const LAPSE_MS = 30_000;
const MAX_TRIES = 100;

export interface StoredClaim extends Claim {
  /**
   * A `lease` is a core that an instance keeps between short ordinary tasks. The last two are only notes: `waiting`
   * is about the task with its `id`, and `last-had` is removed by the next to be granted its GPU.
   */
  kind: "task" | "lease" | "waiting" | "last-had";
}

/** Nothing in it comes from TMPDIR, which may differ between instances. */
export function accountFolder(host: string, env: NodeJS.ProcessEnv): string {
  const base =
    env[HOST_ENV.ACCOUNT] || (attempt(() => accessSync("/dev/shm", constants.W_OK)) ? "/dev/shm" : "/tmp");
  const name = host.toLowerCase();
  const key = createHash("sha256").update(name).digest("hex").slice(0, 8);
  return join(base, `soam-bridge-${process.getuid?.()}-${name.replace(/[^\w-]/g, "_").slice(0, 64)}-${key}`);
}

/** Gives undefined where the call fails in one of these ways. */
function unless<T>(codes: string[], call: () => T): T | undefined {
  try {
    return call();
  } catch (error) {
    if (codes.includes(errnoOf(error) ?? "")) return undefined;
    throw error;
  }
}

/** Says whether it worked. It is mostly for tidying up, which must not fail a task. */
export function attempt(call: () => void): boolean {
  try {
    call();
    return true;
  } catch {
    return false;
  }
}

/** Undefined for a file that its owner is still writing. */
function parseClaim(text: string, file: string): StoredClaim | undefined {
  if (!text.endsWith("\n")) return undefined;
  let stored: (StoredClaim & { version: number }) | undefined;
  attempt(() => {
    stored = JSON.parse(text);
  });
  if (stored?.version === FORMAT_VERSION) return stored;
  if (!stored?.version) throw new Error(`${file} is damaged`);
  throw new Error(
    `${file} has format ${stored.version}, and this runner, of format ${FORMAT_VERSION}, must be deployed again`,
  );
}

/** Reads and writes the claims of one host, for one instance. */
export class ClaimFiles {
  readonly folder: string;
  /** Wide claims are in here. It exists only while there are any, so that one system call tells. */
  readonly #wide: string;
  readonly #owner = thisProcess();
  readonly #prefix: string;
  #written = 0;
  readonly #own = new Map<string, StoredClaim>();
  #known = new Map<string, StoredClaim>();
  #refresher: NodeJS.Timeout | undefined;

  constructor(folder: string) {
    this.folder = folder;
    this.#wide = join(folder, "wide");
    const { space, pid, started } = this.#owner;
    this.#prefix = `${space}-${pid}-${started}-${randomBytes(4).toString("hex")}-`;
  }

  newId(): string {
    return this.#prefix + ++this.#written;
  }

  isOwn(file: string): boolean {
    return this.#own.has(file);
  }

  mayHaveWide(): boolean {
    return existsSync(this.#wide);
  }

  /** Returns the file. */
  add(claim: StoredClaim): string {
    const file = join(claim.kind === "task" && isWide(claim.needs) ? this.#wide : this.folder, this.newId());
    this.#write(file, claim);
    this.#own.set(file, claim);
    this.#refresher ??= setInterval(() => this.#refresh(), REFRESH_MS).unref();
    return file;
  }

  /** It never throws. */
  remove(file: string): void {
    this.#own.delete(file);
    attempt(() => unlinkSync(file));
    if (dirname(file) === this.#wide) attempt(() => rmdirSync(this.#wide));
  }

  removeOwn(): void {
    for (const file of this.#own.keys()) this.remove(file);
  }

  /** All claims, by file. */
  read(): Map<string, StoredClaim> {
    const claims = new Map(this.#own);
    for (const file of this.#list()) {
      const claim =
        claims.get(file) ??
        this.#known.get(file) ??
        unless(["ENOENT"], () => parseClaim(readFileSync(file, "utf8"), file));
      if (claim) claims.set(file, claim);
    }
    this.#known = claims;
    return claims;
  }

  /** Removes the claims of instances that have ended. */
  sweep(): void {
    const hasLapsed = (file: string): boolean =>
      Math.abs(Date.now() - (statSync(file, { throwIfNoEntry: false })?.mtimeMs ?? Date.now())) > LAPSE_MS;
    for (const file of this.#list().filter((each) => !this.#own.has(each))) {
      const [, space = "", pid = "", started = ""] = FILE_NAME.exec(basename(file)) ?? [];
      if (!(isRunning({ space, pid, started }, this.#owner) ?? !hasLapsed(file))) this.remove(file);
    }
    // An instance may have been killed just after it made this.
    if (this.mayHaveWide()) attempt(() => rmdirSync(this.#wide));
  }

  /** False while a new folder may still lack the claims of one that was removed, as systemd does on a logout. */
  hasSettled(): boolean {
    const made = statSync(join(this.folder, "made"), { throwIfNoEntry: false });
    if (!made) this.#markMade();
    return made !== undefined && Math.abs(Date.now() - made.mtimeMs) >= SETTLE_MS;
  }

  #markMade(): void {
    unless(["EEXIST", "ENOENT"], () =>
      writeFileSync(join(this.folder, "made"), "", { flag: "wx", mode: 0o600 }),
    );
  }

  /** Anyone may have made it first, and that can also happen after a cleaner has removed it. */
  #ensureFolder(): void {
    if (!isAbsolute(this.folder)) throw new Error(`${HOST_ENV.ACCOUNT} is not a full path`);
    let stats = lstatSync(this.folder, { throwIfNoEntry: false });
    if (!stats) {
      unless(["EEXIST"], () => {
        mkdirSync(this.folder, 0o700);
        this.#markMade();
      });
      stats = lstatSync(this.folder);
    }
    if (!stats.isDirectory()) throw new Error("it is not a folder");
    if (stats.uid !== process.geteuid?.()) throw new Error(`it belongs to another user, ${stats.uid}`);
    if (stats.mode & 0o022) throw new Error("other users can write to it");
  }

  #list(): string[] {
    this.#ensureFolder();
    // In this order, a GPU that is released meanwhile shows as held or as last had.
    return [this.#wide, this.folder].flatMap((folder) =>
      (unless(["ENOENT"], () => readdirSync(folder)) ?? [])
        .filter((name) => FILE_NAME.test(name))
        .map((name) => `${folder}/${name}`),
    );
  }

  #write(file: string, claim: StoredClaim): void {
    const text = `${JSON.stringify({ version: FORMAT_VERSION, ...claim })}\n`;
    for (let tries = 1; ; tries++) {
      this.#ensureFolder();
      try {
        if (dirname(file) === this.#wide && !this.mayHaveWide()) mkdirSync(this.#wide, 0o700);
        writeFileSync(file, text, { mode: 0o600 });
        return;
      } catch (error) {
        // Others make and remove the wide folder too.
        if ((errnoOf(error) === "ENOENT" || errnoOf(error) === "EEXIST") && tries < MAX_TRIES) continue;
        attempt(() => unlinkSync(file));
        throw error;
      }
    }
  }

  #refresh(): void {
    const now = new Date();
    for (const [file, claim] of this.#own) {
      try {
        utimesSync(file, now, now);
      } catch {
        if (claim.kind !== "last-had") attempt(() => this.#write(file, claim));
      }
    }
    if (this.#own.size > 0) return;
    clearInterval(this.#refresher);
    this.#refresher = undefined;
  }
}
