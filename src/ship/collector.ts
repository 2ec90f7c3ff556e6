// Reads a user's files for a snapshot, and leaves out what must stay home.
import { type Dirent, fstatSync, readFile as readFileWithCallback, type Stats } from "node:fs";
import { access, open, opendir, realpath, stat } from "node:fs/promises";
import { basename, join } from "node:path";
import { promisify } from "node:util";
import { errnoOf, messageOf, SoamError } from "../errors.js";
import {
  enterFolder,
  type Folder,
  GENERATED,
  REASONS,
  reasonToLeaveOut,
  SETTINGS_AS_CODE,
  START_BYTES,
} from "../support/private-files.js";
import { ignore } from "../support/waits.js";
import type { ShippedFile } from "./archive.js";
import { Sizes } from "./limits.js";

const BY_PRODUCTS = [
  ...GENERATED,
  ...".hg .svn node_modules .tox .nox .idea .vscode .ipynb_checkpoints nohup.out".split(" "),
  ...".mypy_cache .pytest_cache .ruff_cache".split(" "),
];
const EDITORS_FILE = /^\..*\.sw[a-p]$|^\.#|^#.*#$|~$/;
/** A virtualenv or a conda environment has one of these, whatever its name. */
const ENVIRONMENT_MARKS = ["pyvenv.cfg", "conda-meta", "bin/activate_this.py"];
const JOURNAL_MAGIC = "SBJL";
const TASK_LOG_START = /^\{"version":\d+,"task":"[\da-f]+","(function|client)":/;
const AT_ONCE = 32;

/** For small files it is much faster than the one in fs/promises. */
const readFile = promisify(readFileWithCallback);

/** A folder whose entries may be shipped. */
export interface Place {
  path: string;
  /** The script's folder, or the named path, that it is in. */
  top: string;
  rules: Folder;
}

const identityOf = ({ dev, ino }: Stats): string => `${dev}/${ino}`;

export const exists = (path: string): Promise<boolean> =>
  access(path).then(
    () => true,
    () => false,
  );

/** The files of one snapshot, as they are found. It follows links. */
export class Collector {
  readonly files = new Map<string, ShippedFile & { found: Stats }>();
  readonly folders = new Set<string>();
  /** Why each was left out, where the user may have expected it to go. */
  readonly leftOut = new Map<string, string>();
  readonly sizes = new Sizes();
  readonly #signal: AbortSignal | undefined;
  readonly #excluded: Set<string>;

  private constructor(excluded: Stats[], signal: AbortSignal | undefined) {
    this.#excluded = new Set(excluded.map(identityOf));
    this.#signal = signal;
  }

  /** The files that our own output goes to are excluded too, since they grow. */
  static async create(exclude: string[], signal: AbortSignal | undefined): Promise<Collector> {
    const found = await Promise.all(exclude.map((path) => stat(path).catch(ignore)));
    return new Collector([fstatSync(1), fstatSync(2), ...found.flatMap((each) => each ?? [])], signal);
  }

  /** A file goes even if it is private, and a folder with all in it that is not. Says whether it is a folder. */
  async addNamed(path: string): Promise<boolean> {
    try {
      const found = await stat(path);
      if (found.isDirectory()) {
        if (await isEnvironment(path))
          throw new Error("it is a Python environment. Deploy libraries with --requirements");
        await this.#addAll({ path, top: path, rules: await enterFolder(path) });
      } else if (found.isFile()) await this.#addFile(path, found, undefined);
      else throw new Error("it is neither a file nor a folder");
      return found.isDirectory();
    } catch (cause) {
      if (cause instanceof SoamError || this.#signal?.aborted) throw cause;
      const problem = errnoOf(cause) === "ENOENT" ? "it does not exist. Check the path" : messageOf(cause);
      throw new SoamError("INVALID_ARGUMENT", `Cannot ship ${JSON.stringify(path)}: ${problem}.`, { cause });
    }
  }

  /** Visits a few entries at a time, and never holds the whole list of a huge folder. */
  async forEachIn({ path }: Place, visit: (entry: Dirent) => Promise<unknown> | undefined): Promise<void> {
    let visits: Promise<unknown>[] = [];
    const finish = async (): Promise<void> => {
      await Promise.all(visits);
      visits = [];
    };
    for await (const entry of await opendir(path, { bufferSize: 1024 })) {
      if (this.#signal?.aborted || this.sizes.hasCountedEnough) break;
      if (BY_PRODUCTS.includes(entry.name) || EDITORS_FILE.test(entry.name)) continue;
      const visiting = visit(entry);
      visiting?.catch(ignore);
      if (visiting && visits.push(visiting) >= AT_ONCE) await finish();
    }
    await finish();
    if (this.#signal?.aborted) throw new SoamError("ABORTED", "The snapshot of the code was cancelled.");
  }

  /** Ships an entry if it is a file. If it is a folder that may be shipped, it is returned for the caller to fill. */
  async add(name: string, parent: Place): Promise<Place | undefined> {
    const path = join(parent.path, name);
    if (this.files.has(path)) return undefined;
    try {
      const found = await stat(path);
      if (found.isFile()) await this.#addFile(path, found, parent);
      return found.isDirectory() ? await this.#enter(path, found, parent) : undefined;
    } catch (error) {
      const errno = errnoOf(error);
      if (name.includes("\ufffd")) this.leftOut.set(path, "its name is not UTF-8");
      else if (errno === "EACCES" || errno === "EPERM") this.leftOut.set(path, "you cannot read it");
      else if (errno === "ENOENT" || errno === "ELOOP") this.leftOut.set(path, "it leads nowhere");
      else throw error;
      return undefined;
    }
  }

  /** Whether any file has been written to since it was read. */
  async hasChanged(): Promise<boolean> {
    const changes = [...this.files.values()].map(async ({ path, found }) => {
      const now = await stat(path).catch(ignore);
      return now?.ctimeMs !== found.ctimeMs || now.size !== found.size || now.ino !== found.ino;
    });
    return (await Promise.all(changes)).includes(true);
  }

  async #addAll(place: Place): Promise<void> {
    this.folders.add(place.path);
    const below: Place[] = [];
    await this.forEachIn(place, async ({ name }) => {
      const inner = await this.add(name, place);
      if (inner) below.push(inner);
    });
    for (const inner of below) if (!this.sizes.hasCountedEnough) await this.#addAll(inner);
  }

  async #enter(path: string, found: Stats, { top, rules }: Place): Promise<Place | undefined> {
    const real = await realpath(path);
    if (this.#excluded.has(identityOf(found)) || (await isEnvironment(path))) return undefined;
    if (rules.within.some((each) => isWithin(each, real))) {
      this.leftOut.set(path, "it links to a folder that holds it");
      return undefined;
    }
    const reason = await reasonToLeaveOut(path, real, found, rules);
    if (reason) {
      this.leftOut.set(path, REASONS[reason]);
      return undefined;
    }
    await (await opendir(path)).close();
    if (!this.folders.has(path)) this.sizes.add(path, top, 0);
    return { path, top, rules: await enterFolder(path, rules) };
  }

  /** `parent` is undefined for a file that the user named. */
  async #addFile(path: string, found: Stats, parent: Place | undefined): Promise<void> {
    if (this.files.has(path) || this.#excluded.has(identityOf(found))) return;
    const isSmall = found.size <= START_BYTES;
    const start = isSmall ? await readFile(path) : await startOf(path);
    if (start.toString("latin1", 0, 4) === JOURNAL_MAGIC && !basename(path).endsWith(".py")) return;
    // It may be another process's, or one that was rotated.
    if (parent && TASK_LOG_START.test(start.toString("latin1", 0, 128))) return;
    const reason = parent && (await reasonToWithhold(path, found, parent, start));
    if (reason) {
      this.leftOut.set(path, REASONS[reason]);
      return;
    }
    this.sizes.add(path, parent?.top ?? path, found.size);
    if (this.sizes.isOver) return;
    const content = isSmall ? start : await readFile(path);
    this.files.set(path, { path, content, runs: (found.mode & 0o100) !== 0, found });
  }
}

/** Modules go without being named, so a credentials.py stays home whatever its mode. In a package it is ordinary code. */
async function reasonToWithhold(
  path: string,
  found: Stats,
  parent: Place,
  start: Buffer,
): ReturnType<typeof reasonToLeaveOut> {
  const isSettings = path.endsWith(".py") && SETTINGS_AS_CODE.test(basename(path));
  if (isSettings && !(await exists(join(parent.path, "__init__.py")))) return "credentials";
  return reasonToLeaveOut(path, await realpath(path), found, parent.rules, start.toString());
}

async function isEnvironment(folder: string): Promise<boolean> {
  return (await Promise.all(ENVIRONMENT_MARKS.map((mark) => exists(join(folder, mark))))).includes(true);
}

async function startOf(path: string): Promise<Buffer> {
  const file = await open(path);
  try {
    const { buffer, bytesRead } = await file.read(Buffer.alloc(START_BYTES));
    return buffer.subarray(0, bytesRead);
  } finally {
    await file.close();
  }
}

export function isWithin(path: string, folder: string): boolean {
  return `${path}/`.startsWith(join(folder, "/"));
}
