// A template's bytes reach the job unchanged, whatever their encoding. While the template is filled, each
// byte beyond ASCII is held as a lone surrogate, which no value can contain.
import { decodeText, markedEncoding } from "../../../support/text-file.js";

const HELD = 0xdc00;

/** Only what no shell could run is changed: UTF-16, a byte-order mark, and other systems' line ends. */
export function holdBytes(saved: Buffer): string {
  const bytes = markedEncoding(saved)?.startsWith("utf-16") ? Buffer.from(decodeText(saved)) : saved;
  return bytes
    .toString("latin1")
    .replace(/^\xef\xbb\xbf/, "")
    .replace(bytes.includes("\n") ? /\r\n/g : /\r/g, "\n")
    .replace(/[\x80-\xff]/g, (byte) => String.fromCharCode(HELD + byte.charCodeAt(0)));
}

/** The values that were filled in become UTF-8. */
export function restoreBytes(script: string): Buffer {
  // Latin-1 keeps the low byte of each.
  const pieces = script.split(/([\udc80-\udcff]+)/u);
  return Buffer.concat(pieces.map((piece, index) => Buffer.from(piece, index % 2 ? "latin1" : "utf8")));
}
