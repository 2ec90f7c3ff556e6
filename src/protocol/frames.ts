// Frames between the runner and an interpreter: requests on descriptor 3 and replies on 4, so that nothing a
// call prints can corrupt them. A frame is a u32 little-endian length, a JSON header of that length, and
// blobs of the lengths in the header's "sizes". An interpreter starts by sending one frame as a greeting.
import type { ByteParser } from "../support/byte-reader.js";

export interface Frame<Header = Record<string, unknown>> {
  header: Header;
  blobs: Buffer[];
}

export const REQUESTS_FD = 3;
export const REPLIES_FD = 4;

const MAX_HEADER_BYTES = 16 * 2 ** 20;

export function frameParts(header: object, blobs: Uint8Array[]): Uint8Array[] {
  const head = Buffer.from(
    `\0\0\0\0${JSON.stringify({ sizes: blobs.map((blob) => blob.length), ...header })}`,
  );
  head.writeUInt32LE(head.length - 4);
  return [head, ...blobs];
}

export function* parseFrames(onFrame: (frame: Frame) => void): ByteParser {
  for (;;) {
    const length = (yield 4).readUInt32LE();
    if (length > MAX_HEADER_BYTES) throw new Error("The other side sent something that is not a frame.");
    const header = JSON.parse((yield length).toString()) as Record<string, unknown>;
    const blobs: Buffer[] = [];
    for (const size of header.sizes as number[]) blobs.push(yield size);
    onFrame({ header, blobs });
  }
}
