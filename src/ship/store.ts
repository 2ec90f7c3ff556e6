// A bridge's snapshots on its disk, with the version that each client was given. So a client keeps its version when
// memory runs short, and when the bridge is restarted under it.
import { createHash } from "node:crypto";
import { mkdir, readdir, readFile, rename, rm, stat, utimes, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { errnoOf } from "../errors.js";
import { ignore } from "../support/waits.js";
import { type Snapshot, snapshotOf } from "./snapshot.js";

export interface StoreLimits {
  bytes: number;
  snapshots: number;
  clients: number;
  ageMs: number;
}

const LIMITS: StoreLimits = { bytes: 2 ** 30, snapshots: 1000, clients: 10_000, ageMs: 30 * 24 * 3600_000 };
/** Listing the clients takes longer than adding one, so it is done only for one in this many. */
const PRUNE_EVERY = 100;

/** Several bridges may share its folder. What was used longest ago goes first. */
export class SnapshotStore {
  readonly #archives: string;
  readonly #clients: string;
  readonly #limits: StoreLimits;
  #added = 0;

  constructor(folder: string, limits = LIMITS) {
    // The 1 is the version of this layout.
    this.#archives = join(folder, "1", "archives");
    this.#clients = join(folder, "1", "clients");
    this.#limits = limits;
  }

  async save(client: string, { version, input }: Snapshot): Promise<void> {
    const { bytes, snapshots, clients } = this.#limits;
    const path = join(this.#archives, version);
    if (!(await touch(path))) {
      await write(this.#archives, version, input.bytes as Uint8Array);
      await this.#prune(this.#archives, snapshots, bytes);
    }
    await write(this.#clients, nameOf(client), version);
    if (this.#added++ % PRUNE_EVERY === 0) await this.#prune(this.#clients, clients, bytes);
  }

  async versionFor(client: string): Promise<string | undefined> {
    const version = (await read(join(this.#clients, nameOf(client))))?.toString();
    return version && /^[\da-f]+$/.test(version) ? version : undefined;
  }

  /** Undefined if it has gone, or is damaged. */
  async load(version: string): Promise<Snapshot | undefined> {
    const path = join(this.#archives, version);
    const archive = await read(path);
    const snapshot = archive && snapshotOf(archive);
    if (snapshot?.version === version) return snapshot;
    await rm(path, { force: true });
    return undefined;
  }

  async #prune(folder: string, maxCount: number, maxBytes: number): Promise<void> {
    const paths = (await readdir(folder)).map((name) => join(folder, name));
    const found = await Promise.all(paths.map((path) => stat(path).catch(ignore)));
    const newestFirst = found
      .flatMap((each, index) => (each ? { path: paths[index] as string, ...each } : []))
      .sort((a, b) => b.mtimeMs - a.mtimeMs);
    let bytes = 0;
    for (const [index, { path, size, mtimeMs }] of newestFirst.entries()) {
      bytes += size;
      if (index >= maxCount || bytes > maxBytes || Date.now() - mtimeMs > this.#limits.ageMs)
        await rm(path, { force: true });
    }
  }
}

const nameOf = (client: string): string => createHash("sha256").update(client).digest("hex").slice(0, 32);

function touch(path: string): Promise<boolean> {
  return utimes(path, new Date(), new Date()).then(
    () => true,
    () => false,
  );
}

async function read(path: string): Promise<Buffer | undefined> {
  await touch(path);
  return readFile(path).catch((error: unknown) => {
    if (errnoOf(error) === "ENOENT") return undefined;
    throw error;
  });
}

/** It does not wait for the disk, as `replaceFile` would: whatever a crash damages is found out on reading. */
async function write(folder: string, name: string, content: Uint8Array | string): Promise<void> {
  await mkdir(folder, { recursive: true, mode: 0o700 });
  const draft = join(folder, `${name}.${crypto.randomUUID()}`);
  try {
    await writeFile(draft, content, { mode: 0o600 });
    await rename(draft, join(folder, name));
  } finally {
    await rm(draft, { force: true });
  }
}
