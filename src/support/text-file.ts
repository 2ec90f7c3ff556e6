import { isAscii, isUtf8 } from "node:buffer";
import { createReadStream } from "node:fs";
import { invalid, messageOf, SoamError } from "../errors.js";

const MARKS = { "utf-8": "efbbbf", "utf-16le": "fffe", "utf-16be": "feff" };
/** A declared UTF encoding is ignored, since a declaration that can be read as ASCII is not in UTF-16. */
const XML_DECLARATION = /^\s*<\?xml[^>]*encoding\s*=\s*["'](?!utf)([\w-]+)/i;
const LINE_END = /\r\n?|\n/g;

/** The encoding that a byte-order mark gives. */
export function markedEncoding(bytes: Buffer): string | undefined {
  const head = bytes.toString("hex", 0, 3);
  return Object.entries(MARKS).find(([, mark]) => head.startsWith(mark))?.[0];
}

/** Decodes UTF-8, or what a byte-order mark or an XML declaration names. Line ends become \n. */
export function decodeText(bytes: Buffer): string {
  const declared = XML_DECLARATION.exec(bytes.toString("latin1", 0, 1024))?.[1];
  const encoding = markedEncoding(bytes) ?? declared ?? "UTF-8";
  const decoder = strictDecoder(encoding);
  if (declared && !isAscii(bytes) && isUtf8(bytes))
    throw invalid(`it declares the encoding ${declared}, but is saved as UTF-8. Declare UTF-8`);
  let text: string;
  try {
    // As a stream, since otherwise some releases of Node read Windows-1252 as if it had no letters of its own.
    text = decoder.decode(bytes, { stream: true }) + decoder.decode();
  } catch {
    const line = lineAfter(validStart(bytes, encoding));
    throw invalid(`line ${line} is not valid ${encoding.toUpperCase()}. Save the file as UTF-8`);
  }
  if (text.includes("\0")) {
    const line = lineAfter(text.slice(0, text.indexOf("\0")));
    throw invalid(
      `line ${line} has a zero byte, as in UTF-16 with no byte-order mark. Save the file as UTF-8`,
    );
  }
  return text.replace(LINE_END, "\n");
}

function strictDecoder(encoding: string): InstanceType<typeof TextDecoder> {
  try {
    return new TextDecoder(encoding, { fatal: true });
  } catch {
    throw invalid(`it declares the unknown encoding ${encoding}. Save it as UTF-8`);
  }
}

const lineAfter = (text: string): number => text.split(LINE_END).length;

/** The text before the first fault. The decoder does not say where that is, so it is found by halving. */
function validStart(bytes: Buffer, encoding: string): string {
  let text = "";
  let good = 0;
  let bad = bytes.length;
  while (bad - good > 1) {
    const middle = (good + bad) >> 1;
    try {
      text = strictDecoder(encoding).decode(bytes.subarray(0, middle), { stream: true });
      good = middle;
    } catch {
      bad = middle;
    }
  }
  return text;
}

/** Reads a file of limited size through `decode`. `what` names it in errors. */
export async function readFileAs<T>(
  decode: (bytes: Buffer) => T,
  file: string,
  what: string,
  maxMiB = 4,
): Promise<T> {
  const chunks: Buffer[] = [];
  let size = 0;
  try {
    for await (const chunk of createReadStream(file) as AsyncIterable<Buffer>) {
      chunks.push(chunk);
      size += chunk.length;
      if (size > maxMiB * 2 ** 20) throw new Error(`it is over the limit of ${maxMiB} MiB`);
    }
    return decode(Buffer.concat(chunks));
  } catch (cause) {
    const message = `Cannot read the ${what} ${file}: ${messageOf(cause)}.${cause instanceof SoamError ? "" : " Check the path."}`;
    throw new SoamError("INVALID_ARGUMENT", message, { cause });
  }
}

/** Reads a user's file, and refuses one that is not valid text. */
export function readTextFile(file: string, what: string, maxMiB?: number): Promise<string> {
  return readFileAs(decodeText, file, what, maxMiB);
}

/** Reads a file that another program wrote, and the user cannot mend. A byte that is not valid becomes U+FFFD. */
export function readForeignFile(file: string, what: string, maxMiB?: number): Promise<string> {
  const decode = (bytes: Buffer): string =>
    new TextDecoder(markedEncoding(bytes)).decode(bytes).replace(LINE_END, "\n");
  return readFileAs(decode, file, what, maxMiB);
}

export function readProfileFile(file: string): Promise<string> {
  return readTextFile(file, "profile", 1);
}
