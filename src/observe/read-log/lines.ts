// Turns a file, or a pipe, into lines without ever holding much of it.
import { createReadStream } from "node:fs";
import { pipeline } from "node:stream";
import { createGunzip } from "node:zlib";
import { markedEncoding } from "../../support/text-file.js";
import { ignore } from "../../support/waits.js";

/** Far longer than a record. */
const LONGEST_LINE = 2 ** 20;

type Chunks = AsyncIterable<Buffer>;

/** The first two bytes, and all the chunks again. */
async function peek(chunks: Chunks): Promise<[Buffer, Chunks]> {
  const rest = chunks[Symbol.asyncIterator]();
  let head = Buffer.alloc(0);
  while (head.length < 2) {
    const next = await rest.next();
    if (next.done) break;
    head = Buffer.concat([head, next.value]);
  }
  async function* all(): Chunks {
    try {
      yield head;
      yield* { [Symbol.asyncIterator]: () => rest };
    } finally {
      await rest.return?.();
    }
  }
  return [head, all()];
}

async function unzipped(chunks: Chunks): Promise<Chunks> {
  const [[first, second], all] = await peek(chunks);
  // An error reaches whoever reads the last stream.
  return first === 0x1f && second === 0x8b
    ? pipeline(all, createGunzip({ chunkSize: 2 ** 16 }), ignore)
    : all;
}

/** Yields lines in batches, since a promise for each would cost more than parsing it. */
export async function* readLines(file: string): AsyncGenerator<string[]> {
  const [head, chunks] = await peek(await unzipped(createReadStream(file)));
  // Not fatal, since a crash can cut a line within a letter.
  const decoder = new TextDecoder(markedEncoding(head));
  let open = "";
  for await (const chunk of chunks) {
    const lines = decoder.decode(chunk, { stream: true }).split("\n");
    lines[0] = open + lines[0];
    open = lines.pop() ?? "";
    // The end is kept: a crash can leave a run of zeros, to which the next record is appended.
    if (open.length > 2 * LONGEST_LINE) open = `\0${open.slice(-LONGEST_LINE)}`;
    yield lines;
  }
  yield [open + decoder.decode()];
}
