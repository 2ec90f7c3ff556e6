import type { Readable } from "node:stream";

/** Yields the number of bytes that it needs next, and is resumed with exactly those. */
export type ByteParser = Generator<number, never, Buffer>;

/** Feeds a parser from chunks of any size. A piece that spans chunks is copied once. */
export class ByteReader {
  readonly #parser: ByteParser;
  readonly #allocate: (size: number) => Buffer;
  #needed: number;
  #partial: Buffer | undefined;
  #filled = 0;

  constructor(parser: ByteParser, allocate: (size: number) => Buffer = Buffer.allocUnsafe) {
    this.#allocate = allocate;
    this.#parser = parser;
    this.#needed = parser.next().value;
  }

  /** Throws what the parser throws, after which the reader is of no more use. */
  push(chunk: Buffer): void {
    let offset = 0;
    while (offset < chunk.length || this.#needed === 0) {
      let piece: Buffer;
      if (!this.#partial && chunk.length - offset >= this.#needed) {
        piece = chunk.subarray(offset, offset + this.#needed);
        offset += this.#needed;
      } else {
        this.#partial ??= this.#allocate(this.#needed);
        const copied = chunk.copy(this.#partial, this.#filled, offset);
        offset += copied;
        this.#filled += copied;
        if (this.#filled < this.#needed) return;
        piece = this.#partial;
        this.#partial = undefined;
        this.#filled = 0;
      }
      this.#needed = this.#parser.next(piece).value;
    }
  }
}

/** Parses a stream, and destroys it with the parser's error if there is one. */
export function parseStream(stream: Readable, parser: ByteParser, allocate?: (size: number) => Buffer): void {
  const reader = new ByteReader(parser, allocate);
  stream.on("data", (chunk: Buffer) => {
    if (stream.destroyed) return;
    try {
      reader.push(chunk);
    } catch (error) {
      stream.destroy(error as Error);
    }
  });
}
