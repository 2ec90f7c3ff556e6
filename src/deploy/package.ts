// Writes a package's archive. Equal content gives equal bytes, and an equal name.
import { createHash } from "node:crypto";
import {
  chmodSync,
  copyFileSync,
  mkdirSync,
  readFileSync,
  statSync,
  symlinkSync,
  writeFileSync,
} from "node:fs";
import { copyFile } from "node:fs/promises";
import { join } from "node:path";
import { setImmediate } from "node:timers/promises";
import { create } from "tar";
import { messageOf, SoamError } from "../errors.js";
import { packageNameFor } from "../profile/names.js";
import { escapeXml } from "../profile/xml.js";
import { PACKAGE_NAME_FILE } from "../protocol/package-name.js";
import { sha256Of } from "../support/files.js";
import { quoteForShell } from "../support/programs.js";
import type { Contents, Entry } from "./contents.js";
import { ENVIRONMENT_ARCHIVE, UNPACKER } from "./python-libraries.js";

export interface ServicePackage {
  /** Made from the content, so a package is never overwritten. */
  name: string;
  archive: string;
}

/** The endings that `soamdeploy` takes. */
export const ARCHIVE_ENDING = /(\.tar)?\.(gz|zip|Z)$|\.(tar|taz|tgz|jar)$/;

export const RUN_BITS_SCRIPT = "soam-bridge-run-bits.sh";
// Some tar programs warn about the epoch.
const FIXED_DATE = new Date("2000-01-01T00:00:00Z");
const READ_WHOLE_BYTES = 4 * 2 ** 20;

export async function writePackage(
  application: string,
  contents: Contents,
  scratch: string,
  signal: AbortSignal,
): Promise<ServicePackage> {
  const tree = join(scratch, "package");
  const all: Contents = new Map([
    ...(contents.has("deployment.xml") ? [] : deploymentFiles(contents)),
    ...contents,
  ]);
  const paths = [...all.keys()].sort();
  const hash = createHash("sha256");
  for (const path of paths) {
    if (signal.aborted) throw new SoamError("ABORTED", "Stopped packaging.");
    const entry = all.get(path) ?? "folder";
    const file = join(tree, path);
    const mode = entry === "folder" || entry.runs ? 0o755 : 0o644;
    try {
      place(entry, file, mode);
    } catch (cause) {
      const message = `Cannot package ${path}: ${messageOf(cause)}. Check that you can read it, and that TMPDIR has room.`;
      throw new SoamError("INVALID_ARGUMENT", message, { cause });
    }
    const content = entry === "folder" ? "" : entry.isLink ? `link to ${entry.source}` : await digestOf(file);
    hash.update(`${path}\0${mode}\0${content}\0`);
    // Lets a signal in.
    await setImmediate();
  }
  const name = packageNameFor(application, hash.digest("hex"));
  // Both runners have this file, and a user's own service does not.
  if (all.has("python/soam_bridge_answers.py")) {
    place({ source: Buffer.from(name) }, join(tree, PACKAGE_NAME_FILE), 0o644);
    paths.push(PACKAGE_NAME_FILE);
  }
  const archive = join(scratch, `${name}.tar.gz`);
  await create(
    {
      file: archive,
      cwd: tree,
      // Half the time of the usual level, for an archive about 2% larger.
      gzip: { level: 4 },
      portable: true,
      mtime: FIXED_DATE,
      strict: true,
      noDirRecurse: true,
    },
    // To tar, a leading @ means an archive whose entries are to be copied.
    paths.map((path) => path.replace(/^@/, "./@")),
  );
  return { name, archive };
}

/** Most of a package's files are small, and for those the synchronous calls are several times as fast. */
function place(entry: Entry, file: string, mode: number): void {
  mkdirSync(entry === "folder" ? file : join(file, ".."), { recursive: true });
  if (entry !== "folder" && entry.isLink) {
    symlinkSync(entry.source as string, file);
    return;
  }
  if (entry !== "folder") {
    if (typeof entry.source === "string") copyFileSync(entry.source, file);
    else writeFileSync(file, entry.source);
  }
  chmodSync(file, mode);
}

async function digestOf(file: string): Promise<string> {
  if (statSync(file).size > READ_WHOLE_BYTES) return sha256Of(file);
  return createHash("sha256").update(readFileSync(file)).digest("hex");
}

/** A user's own archive goes as it is. It is copied, so that it cannot change after it has been named. */
export async function adoptArchive(
  application: string,
  file: string,
  scratch: string,
): Promise<ServicePackage> {
  const archive = join(scratch, `package${ARCHIVE_ENDING.exec(file)?.[0]}`);
  await copyFile(file, archive).catch((cause: unknown) => {
    throw new SoamError("INVALID_ARGUMENT", `Cannot package ${file}: ${messageOf(cause)}. Check the path.`, {
      cause,
    });
  });
  return { name: packageNameFor(application, await sha256Of(archive)), archive };
}

/** Hosts may drop run bits as they unpack, so deployment.xml sets them again. */
function deploymentFiles(contents: Contents): Contents {
  const programs = [...contents]
    .flatMap(([path, entry]) => (entry !== "folder" && entry.runs ? [path] : []))
    .sort();
  const direct = `chmod +x ${programs.join(" ")}`;
  // How Symphony quotes is not published, and neither is how long a command may be.
  const unpacks = contents.has(ENVIRONMENT_ARCHIVE) && contents.has(UNPACKER);
  const isSimple = !unpacks && direct.length <= 200 && programs.every((path) => /^\w[\w./-]*$/.test(path));
  const install = `
  <install>
    <osTypes>
      <osType name="all" startCmd="${escapeXml(isSimple ? direct : `sh ${RUN_BITS_SCRIPT}`)}" timeout="600" successCodes="0"/>
    </osTypes>
  </install>`;
  const xml = `<?xml version="1.0" encoding="UTF-8"?>
<Deployment xmlns="http://www.platform.com/Symphony/Deployment">${programs.length > 0 ? install : ""}
</Deployment>
`;
  const files: Contents = new Map([["deployment.xml", { source: Buffer.from(xml) }]]);
  // Unpacking at install time is not subject to an instance's start timeout. If it fails, the launcher tries
  // again and says why.
  const unpacking = unpacks ? [`/bin/sh ./${UNPACKER} || true`] : [];
  const script = [
    "set -e",
    "PATH=$PATH:/usr/bin:/bin",
    ...programs.map((path) => `chmod +x ${quoteForShell(`./${path}`)}`),
    ...unpacking,
    "",
  ].join("\n");
  return isSimple ? files : files.set(RUN_BITS_SCRIPT, { source: Buffer.from(script) });
}
