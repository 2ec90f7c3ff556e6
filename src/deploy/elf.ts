// Reads what the dynamic loader reads of a program or a shared library.
import { closeSync, openSync, readSync } from "node:fs";

export interface Linkage {
  /** The name by which others need it. */
  soname: string | undefined;
  needed: string[];
  /** Its own folders to search, which may start with $ORIGIN. */
  runPath: string[];
  /** Whether those are also searched for what its libraries need, as with the older DT_RPATH. */
  passesOnRunPath: boolean;
  callsDlopen: boolean;
}

const MAGIC_64_BIT_LITTLE_ENDIAN = "\x7fELF\x02\x01";
const MACHINES: Record<string, number> = { x64: 62, arm64: 183, ppc64: 21 };
const SEGMENT = { load: 1, dynamic: 2 };
const TAG = { end: 0, needed: 1, strings: 5, stringBytes: 10, soname: 14, rpath: 15, runPath: 29 };
const MAX_TABLE_BYTES = 256 * 2 ** 20;

/** Undefined for a file that this kind of machine would not link, or that is damaged or cannot be read. */
export function linkageOf(file: string): Linkage | undefined {
  let descriptor: number | undefined;
  try {
    const opened = openSync(file, "r");
    descriptor = opened;
    return parse((position, length) => {
      const buffer = Buffer.alloc(Math.min(length, MAX_TABLE_BYTES));
      return buffer.subarray(0, readSync(opened, buffer, { position }));
    });
  } catch {
    return undefined;
  } finally {
    if (descriptor !== undefined) closeSync(descriptor);
  }
}

function parse(read: (position: number, length: number) => Buffer): Linkage | undefined {
  const word = (buffer: Buffer, at: number): number => Number(buffer.readBigUInt64LE(at));
  const header = read(0, 64);
  if (header.toString("latin1", 0, 6) !== MAGIC_64_BIT_LITTLE_ENDIAN) return undefined;
  if (header.readUInt16LE(18) !== MACHINES[process.arch]) return undefined;
  const entryBytes = header.readUInt16LE(54);
  const segments = Array.from({ length: header.readUInt16LE(56) }, (_, index) => {
    const entry = read(word(header, 32) + index * entryBytes, entryBytes);
    return {
      type: entry.readUInt32LE(0),
      offset: word(entry, 8),
      address: word(entry, 16),
      bytes: word(entry, 32),
    };
  });
  const dynamic = segments.find(({ type }) => type === SEGMENT.dynamic);
  if (!dynamic) return undefined;

  const table = read(dynamic.offset, dynamic.bytes);
  const values = (tag: number): number[] => {
    const found: number[] = [];
    for (let at = 0; word(table, at) !== TAG.end; at += 16)
      if (word(table, at) === tag) found.push(word(table, at + 8));
    return found;
  };
  const [start = -1] = values(TAG.strings);
  const holder = segments.find(
    ({ type, address, bytes }) => type === SEGMENT.load && address <= start && start < address + bytes,
  );
  if (!holder) return undefined;
  const strings = read(holder.offset + start - holder.address, values(TAG.stringBytes)[0] ?? 0);
  const texts = (tag: number): string[] =>
    values(tag).map((at) => strings.toString("utf8", at, strings.indexOf(0, at)));
  const [runPath] = [...texts(TAG.runPath), ...texts(TAG.rpath)];
  return {
    soname: texts(TAG.soname)[0],
    needed: texts(TAG.needed),
    runPath: runPath?.split(":") ?? [],
    passesOnRunPath: values(TAG.runPath).length === 0,
    callsDlopen: strings.includes("dlopen\0"),
  };
}
