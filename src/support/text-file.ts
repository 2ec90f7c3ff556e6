import { createReadStream } from "node:fs";
import { messageOf, SoamError } from "../errors.js";

/** Decodes text as editors save it: UTF-8, UTF-16 or Latin-1, with any mark and line ending. */
export function decodeText(bytes: Buffer): string {
  return decodeBytes(bytes)
    .replace(/^\uFEFF/, "")
    .replace(/\r\n?/g, "\n");
}

function decodeBytes(bytes: Buffer): string {
  const [first, second] = bytes;
  if (bytes.length % 2 === 0) {
    if ((first === 0xff && second === 0xfe) || (first && second === 0)) return bytes.toString("utf16le");
    if ((first === 0xfe && second === 0xff) || (first === 0 && second)) {
      return Buffer.from(bytes).swap16().toString("utf16le");
    }
  }
  try {
    return new TextDecoder("utf-8", { fatal: true }).decode(bytes);
  } catch {
    return decodeLegacy(bytes);
  }
}

/** Latin-1 as Windows has it, unless the text is XML that declares another encoding. */
function decodeLegacy(bytes: Buffer): string {
  const latin1 = bytes.toString("latin1");
  const declared = /^\s*<\?xml[^>]*encoding\s*=\s*["'](?!utf)([\w-]+)/i.exec(latin1)?.[1];
  try {
    // As a stream, since otherwise some releases of Node read Windows-1252 as if it had no letters of its own.
    return new TextDecoder(declared ?? "windows-1252").decode(bytes, { stream: true });
  } catch (cause) {
    throw new SoamError(
      "INVALID_ARGUMENT",
      `it declares the unknown encoding ${declared}. Save it as UTF-8`,
      { cause },
    );
  }
}

/** Reads a user's file. `what` names it in errors. */
export async function readTextFile(file: string, what: string, maxMiB = 4): Promise<string> {
  const chunks: Buffer[] = [];
  let size = 0;
  try {
    for await (const chunk of createReadStream(file) as AsyncIterable<Buffer>) {
      chunks.push(chunk);
      size += chunk.length;
      if (size > maxMiB * 2 ** 20) throw new Error(`it is over the limit of ${maxMiB} MiB`);
    }
    return decodeText(Buffer.concat(chunks));
  } catch (cause) {
    const message = `Cannot read the ${what} ${file}: ${messageOf(cause)}.${cause instanceof SoamError ? "" : " Check the path."}`;
    throw new SoamError("INVALID_ARGUMENT", message, { cause });
  }
}

export function readProfileFile(file: string): Promise<string> {
  return readTextFile(file, "profile", 1);
}
