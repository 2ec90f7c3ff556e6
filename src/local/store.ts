// What the local grid keeps from one start to the next: packages, applications' profiles, added consumers and the plan.
import { randomUUID } from "node:crypto";
import { existsSync, readFileSync } from "node:fs";
import { copyFile, mkdir, mkdtemp, rename, rm } from "node:fs/promises";
import { join } from "node:path";
import { create, list } from "tar";
import { messageOf, SoamError } from "../errors.js";
import { replaceFile, withScratch } from "../support/files.js";
import { findProgram, runProgram } from "../support/programs.js";
import { unpackInto } from "./unpack.js";

export interface StoredPackage {
  name: string;
  consumer: string;
  /** Names its files, and differs for each upload. */
  id: string;
}

export interface StoredApplication {
  xml: string;
  enabled: boolean;
}

export interface StoredConsumer {
  path: string;
  groups: string[];
}

interface Contents {
  version: number;
  packages: StoredPackage[];
  applications: StoredApplication[];
  consumers?: StoredConsumer[];
  spreadsInstances?: boolean;
}

const FORMAT_VERSION = 1;
const UNZIP_TIMEOUT_MS = 600_000;

/** Reads and writes the grid's registry, and keeps the archives of its packages. */
export class GridStore {
  readonly #home: string;
  readonly #file: string;
  readonly #contents: Contents;
  readonly #unpacking = new Map<string, Promise<string>>();

  constructor(home: string) {
    this.#home = home;
    this.#file = join(home, "conf", "registry.json");
    this.#contents = existsSync(this.#file)
      ? readContents(this.#file)
      : { version: FORMAT_VERSION, packages: [], applications: [] };
  }

  get applications(): StoredApplication[] {
    return this.#contents.applications;
  }

  saveApplications(applications: StoredApplication[]): void {
    this.#contents.applications = applications.map(({ xml, enabled }) => ({ xml, enabled }));
    this.#save();
  }

  get consumers(): StoredConsumer[] {
    return this.#contents.consumers ?? [];
  }

  saveConsumer(consumer: StoredConsumer): void {
    this.#contents.consumers = [...this.consumers.filter(({ path }) => path !== consumer.path), consumer];
    this.#save();
  }

  get spreadsInstances(): boolean {
    return this.#contents.spreadsInstances ?? false;
  }

  savePlan(spreadsInstances: boolean): void {
    this.#contents.spreadsInstances = spreadsInstances;
    this.#save();
  }

  packagesOf(consumer: string): StoredPackage[] {
    return this.#contents.packages.filter((stored) => stored.consumer === consumer);
  }

  /** A package serves its consumer and those below it. The nearest wins. */
  findPackage(name: string, consumer: string): StoredPackage | undefined {
    return this.#contents.packages
      .filter(
        (stored) => stored.name === name && `${consumer}/`.startsWith(stored.consumer.replace(/\/?$/, "/")),
      )
      .sort((a, b) => b.consumer.length - a.consumer.length)[0];
  }

  async addPackage(name: string, consumer: string, archive: string): Promise<void> {
    const added = { name, consumer, id: randomUUID() };
    await mkdir(join(this.#home, "repository"), { recursive: true });
    if (/\.(zip|jar)$/.test(archive)) await zipToTar(archive, this.#archiveOf(added));
    else {
      await list({ file: archive, strict: true });
      await copyFile(archive, this.#archiveOf(added));
    }
    const replaced = this.packagesOf(consumer).find((stored) => stored.name === name);
    this.#contents.packages.push(added);
    if (replaced) await this.removePackage(replaced);
    else this.#save();
  }

  async removePackage(removed: StoredPackage): Promise<void> {
    this.#contents.packages = this.#contents.packages.filter((stored) => stored !== removed);
    this.#save();
    const folder = join(this.#home, "deploy", removed.id);
    // A host may still be unpacking it, and an instance that is ending may still write there.
    const unpacking = [...this.#unpacking].filter(([each]) => each.startsWith(`${folder}/`));
    await Promise.allSettled(unpacking.map(([, done]) => done));
    await rm(this.#archiveOf(removed), { force: true });
    await rm(folder, { recursive: true, force: true, maxRetries: 5 });
  }

  /** Each host unpacks its own copy, when it first needs one. */
  unpack(stored: StoredPackage, host: string): Promise<string> {
    const folder = join(this.#home, "deploy", stored.id, host);
    let unpacking = this.#unpacking.get(folder);
    if (!unpacking) {
      unpacking = this.#extract(stored, folder).finally(() => this.#unpacking.delete(folder));
      this.#unpacking.set(folder, unpacking);
    }
    return unpacking;
  }

  async #extract(stored: StoredPackage, folder: string): Promise<string> {
    if (existsSync(folder)) return folder;
    await mkdir(join(folder, ".."), { recursive: true });
    const scratch = await mkdtemp(`${folder}.`);
    try {
      await unpackInto(scratch, this.#archiveOf(stored));
      await rename(scratch, folder);
    } finally {
      await rm(scratch, { recursive: true, force: true });
    }
    return folder;
  }

  #archiveOf({ id }: StoredPackage): string {
    return join(this.#home, "repository", id);
  }

  #save(): void {
    replaceFile(this.#file, JSON.stringify(this.#contents, null, 2));
  }
}

/** Like Symphony, this needs the matching tool on PATH. */
async function zipToTar(zip: string, tar: string): Promise<void> {
  const unzip = findProgram("unzip");
  if (!unzip) throw new Error("it needs unzip, which is not on the grid's PATH");
  await withScratch("soam-local-zip-", async (folder) => {
    const { status, stderr } = await runProgram(unzip, ["-qo", zip, "-d", folder], {
      timeoutMs: UNZIP_TIMEOUT_MS,
    });
    if (status !== 0) throw new Error(`unzip said: ${stderr.trim().slice(0, 500)}`);
    await create({ file: tar, cwd: folder }, ["."]);
  });
}

function readContents(file: string): Contents {
  try {
    const contents = JSON.parse(readFileSync(file, "utf8")) as Contents;
    if (contents.version === FORMAT_VERSION) return contents;
    throw new Error(`it has format ${contents.version}, and this soam-bridge reads ${FORMAT_VERSION}`);
  } catch (cause) {
    const message = `Cannot read ${file}: ${messageOf(cause)}. Upgrade soam-bridge, or use another folder with --dir.`;
    throw new SoamError("INVALID_ARGUMENT", message, { cause });
  }
}
