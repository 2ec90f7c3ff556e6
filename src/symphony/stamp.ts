// A stamp records which SDK and ABI a shim was built for. It is text in the file, so it can be read without
// loading the shim.
import { readFile } from "node:fs/promises";
import { messageOf, SoamError } from "../errors.js";
import type { Install } from "./install.js";

/** Mirrors SB_ABI_VERSION in native/shim/soam_bridge.h. */
export const ABI_VERSION = 1;
/** The name of any SDK whose library does not give one. */
export const IBM_SDK = "IBM's SDK";

/** What can be known of an SDK on a host that has its library, and no headers. */
export interface Sdk {
  name: string;
  /** Unknown for a library outside an install. */
  version?: string;
  platform?: string;
}

export interface Stamp extends Required<Sdk> {
  abi: number;
  /** The SHA-256 of the libsoambase that it was linked with. A fix pack changes it, so it is only a record. */
  library: string;
}

/** An SDK, and the words that say whose it is, such as "/opt/soam has". */
export interface Target {
  sdk: Sdk;
  owner: string;
}

export const BUILD_ADVICE =
  "On a host that has that SDK's headers and g++, run this version's: soam-bridge native build";

const SHIM_MARK = "soam-bridge-shim:";
const SDK_MARK = "soam-bridge-sdk:";

function markSource(symbol: string, mark: string, value: object): string {
  return `extern "C" const char ${symbol}[] = ${JSON.stringify(mark + JSON.stringify(value))};\n`;
}

/** C++ that puts a stamp into a shim. */
export function stampSource(stamp: Stamp): string {
  return markSource("sb_stamp", SHIM_MARK, stamp);
}

/** C++ that puts a name into a libsoambase, which marks it as not IBM's. */
export function sdkNameSource(name: string): string {
  return markSource("soambase_name", SDK_MARK, { name });
}

/** Loading a truncated library would kill the process. A 64-bit ELF file ends with its table of sections. */
function isCutShort(content: Buffer): boolean {
  if (content.toString("latin1", 0, 6) !== "\x7fELF\x02\x01") return false;
  if (content.length < 64) return true;
  const tableBytes = content.readUInt16LE(0x3a) * content.readUInt16LE(0x3c);
  return Number(content.readBigUInt64LE(0x28)) + tableBytes > content.length;
}

async function readMark(file: string, mark: string): Promise<Record<string, unknown>> {
  const content = await readFile(file).catch((cause: unknown) => {
    const message = `Cannot load ${file}: ${messageOf(cause)}. Check the path, and that you may read it.`;
    throw new SoamError("NO_INSTALL", message, { cause });
  });
  if (isCutShort(content))
    throw new SoamError("NO_INSTALL", `Cannot load ${file}: it is cut short. Copy it again, in binary mode.`);
  const at = content.indexOf(`${mark}{`);
  try {
    return at < 0 ? {} : JSON.parse(content.toString("utf8", at + mark.length, content.indexOf(0, at)));
  } catch {
    return {};
  }
}

export async function sdkNameOf(library: string): Promise<string> {
  const { name } = await readMark(library, SDK_MARK);
  return typeof name === "string" ? name : IBM_SDK;
}

export async function targetOf({ home, library, version, platform }: Install): Promise<Target> {
  return { sdk: { name: await sdkNameOf(library), version, platform }, owner: `${home} has` };
}

export function wrongAbi(shim: string, found: unknown): SoamError {
  return new SoamError(
    "NO_INSTALL",
    `Cannot load ${shim}: it has ABI version ${found}, and this soam-bridge needs ABI version ${ABI_VERSION}. ` +
      "Build the shim again with this version's: soam-bridge native build",
  );
}

/** Refuses a file that is not a shim of this ABI. */
export async function readStamp(shim: string): Promise<Stamp> {
  const stamp = await readMark(shim, SHIM_MARK);
  if (typeof stamp.abi === "number" && stamp.abi !== ABI_VERSION) throw wrongAbi(shim, stamp.abi);
  const texts = [stamp.name, stamp.version, stamp.platform, stamp.library];
  if (stamp.abi === ABI_VERSION && texts.every((text) => typeof text === "string"))
    return stamp as unknown as Stamp;
  throw wrongAbi(shim, "none (it has no shim's stamp)");
}

export function describeSdk({ name, version, platform }: Sdk): string {
  return version ? `${name}, version ${version} for ${platform}` : name;
}

export function fits(
  stamp: Stamp,
  { name, version = stamp.version, platform = stamp.platform }: Sdk,
): boolean {
  // A fourth number is a fix pack. A platform's folder has had several names, which all end in the processor.
  const release = (text: string): string => text.split(".").slice(0, 3).join(".");
  const processor = (text: string): string => text.slice(text.lastIndexOf("-") + 1);
  return (
    stamp.name === name &&
    release(stamp.version) === release(version) &&
    processor(stamp.platform) === processor(platform)
  );
}

/** `next` says what to do with the right shim. */
export async function requireFit(shim: string, { sdk, owner }: Target, next: string): Promise<Stamp> {
  const stamp = await readStamp(shim);
  if (fits(stamp, sdk)) return stamp;
  throw new SoamError(
    "NO_INSTALL",
    `${shim} was compiled against ${describeSdk(stamp)}, but ${owner} ${describeSdk(sdk)}.\n${BUILD_ADVICE}\n${next}`,
  );
}
