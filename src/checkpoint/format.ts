// The bytes of a journal, as docs/reference/journal.md gives them. No I/O happens here.
import { createHash } from "node:crypto";

export const MAGIC = Buffer.from("SBJL");
export const VERSION = 1;
export const FILE_HEADER = Buffer.concat([MAGIC, Uint8Array.of(VERSION, 0)]);

export const RECORD_MARK = Buffer.from("SBRC");
const CHECKSUM_AT = 4;
const OFFSET_AT = 12;
const LENGTH_AT = 20;
export const RECORD_HEADER_BYTES = 24;
/** Small entries share a record, and so the cost of its checksum. Damage loses a whole record, so it is kept short. */
const SHARED_RECORD_BYTES = 4096;

export const KEY_BYTES = 16;
const SERIAL_AT = 16;
const SIZE_AT = 20;
const ENTRY_HEADER_BYTES = 24;
/** In place of an output's size: the call was made, and has no result yet. */
const NO_OUTPUT = 0xffff_ffff;

/** Opening a journal takes about 40 bytes of memory for each. */
export const MAX_CALLS = 100_000_000;

/** A digest of a call's identity, with one byte in each character. A string costs less to make than a Buffer. */
export type Key = string;

const scratch = Buffer.allocUnsafe(4096);

/** Each part is hashed after its length, so that no two lists give the same bytes. */
export function keyOf(parts: Uint8Array[]): Key {
  const hash = createHash("sha256");
  let end = 0;
  for (const part of parts) {
    end = scratch.writeUInt32LE(part.length, end);
    // For small parts, a call into the hash costs more than a copy.
    if (end + part.length + 4 <= scratch.length) {
      scratch.set(part, end);
      end += part.length;
    } else {
      hash.update(scratch.subarray(0, end)).update(part);
      end = 0;
    }
  }
  return hash.update(scratch.subarray(0, end)).digest("binary").slice(0, KEY_BYTES);
}

function checksumOf(record: Buffer): Buffer {
  const digest = createHash("sha256").update(record.subarray(OFFSET_AT)).digest();
  return digest.subarray(0, OFFSET_AT - CHECKSUM_AT);
}

/** Packs entries into records. */
export class RecordWriter {
  /** About how much `take` would give. */
  bytes = 0;
  #records: Buffer[] = [];
  readonly #open = Buffer.alloc(SHARED_RECORD_BYTES);
  #end = RECORD_HEADER_BYTES;

  add(key: Key, serial: number, output?: Uint8Array): void {
    const size = ENTRY_HEADER_BYTES + (output?.length ?? 0);
    if (this.#end + size > SHARED_RECORD_BYTES) this.#endRecord();
    const isShared = this.#end + size <= SHARED_RECORD_BYTES;
    const record = isShared ? this.#open : Buffer.allocUnsafe(RECORD_HEADER_BYTES + size);
    record.write(key, this.#end, KEY_BYTES, "latin1");
    record.writeUInt32LE(serial, this.#end + SERIAL_AT);
    record.writeUInt32LE(output?.length ?? NO_OUTPUT, this.#end + SIZE_AT);
    if (output) record.set(output, this.#end + ENTRY_HEADER_BYTES);
    if (isShared) this.#end += size;
    else this.#records.push(record);
    this.bytes += size;
  }

  /** All that has been added since the last call, to be written at `offset` of the file. */
  take(offset: number): Buffer {
    this.#endRecord();
    const records = this.#records;
    this.#records = [];
    this.bytes = 0;
    for (const record of records) {
      RECORD_MARK.copy(record);
      record.writeBigUInt64LE(BigInt(offset), OFFSET_AT);
      record.writeUInt32LE(record.length, LENGTH_AT);
      checksumOf(record).copy(record, CHECKSUM_AT);
      offset += record.length;
    }
    return records.length === 1 ? (records[0] as Buffer) : Buffer.concat(records);
  }

  #endRecord(): void {
    if (this.#end > RECORD_HEADER_BYTES) this.#records.push(Buffer.from(this.#open.subarray(0, this.#end)));
    this.#end = RECORD_HEADER_BYTES;
  }
}

/**
 * The length of the record that starts with these bytes, or undefined if none does. A record says where in the
 * file it is, so that an output which holds a journal's bytes is never taken for one.
 */
export function recordLength(bytes: Buffer, offset: number): number | undefined {
  if (bytes.length < RECORD_HEADER_BYTES || RECORD_MARK.compare(bytes, 0, RECORD_MARK.length) !== 0)
    return undefined;
  const length = bytes.readUInt32LE(LENGTH_AT);
  return bytes.readBigUInt64LE(OFFSET_AT) === BigInt(offset) && length >= RECORD_HEADER_BYTES
    ? length
    : undefined;
}

export function isIntact(record: Buffer): boolean {
  return checksumOf(record).compare(record, CHECKSUM_AT, OFFSET_AT) === 0;
}

/** `at` is where the entry starts in the record, with its key. */
export function forEachEntry(
  record: Buffer,
  visit: (at: number, serial: number, hasOutput: boolean) => void,
): void {
  for (let at = RECORD_HEADER_BYTES; at + ENTRY_HEADER_BYTES <= record.length; ) {
    const size = record.readUInt32LE(at + SIZE_AT);
    visit(at, record.readUInt32LE(at + SERIAL_AT), size !== NO_OUTPUT);
    at += ENTRY_HEADER_BYTES + (size === NO_OUTPUT ? 0 : size);
  }
}

/** Undefined if the entry is another call's. */
export function outputAt(record: Buffer, at: number, key: Key): Buffer | undefined {
  if (record.toString("latin1", at, at + KEY_BYTES) !== key) return undefined;
  const start = at + ENTRY_HEADER_BYTES;
  return record.subarray(start, start + record.readUInt32LE(at + SIZE_AT));
}
