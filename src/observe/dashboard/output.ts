// A task's output as the page holds and shows it.
import type { Printed } from "../../protocol/envelope.js";
import type { TaskOutput } from "../activity/queries.js";
import { visible } from "../look/format.js";

export const MOST_OUTPUT = 100_000;
export const MOST_PIECES = 2000;

export interface ShownOutput {
  printed: Printed;
  /** Something before it is missing. */
  isCut: boolean;
}

export const NO_OUTPUT: ShownOutput = { printed: [], isCut: false };

/** Keeps the end. After a gap it keeps only what follows, so that what is shown was printed together. */
export function withMore(earlier: ShownOutput, more: Pick<TaskOutput, "printed" | "skipped">): ShownOutput {
  const all = [...(more.skipped > 0 ? [] : earlier.printed), ...more.printed];
  const kept: Printed = [];
  let isCut = earlier.isCut || more.skipped > 0;
  let room = MOST_OUTPUT;
  for (const [stream, whole] of all.reverse()) {
    const later = kept.at(-1);
    const text = kept.length < MOST_PIECES ? whole.slice(Math.max(0, whole.length - room)) : "";
    room -= text.length;
    if (later?.[0] === stream) later[1] = text + later[1];
    else if (text) kept.push([stream, text]);
    if (text.length < whole.length) {
      isCut = true;
      break;
    }
  }
  return { printed: kept.reverse(), isCut };
}

/** Drops colours, and keeps only the last state of a progress bar. Other control characters are shown as escapes. */
export function shownText(text: string): string {
  const lastState = (line: string): string => line.split("\r").findLast(Boolean) ?? "";
  return (
    text
      // biome-ignore lint/suspicious/noControlCharactersInRegex: this is a terminal's escape.
      .replace(/\x1b\[[\d;]{0,40}[mK]/g, "")
      .split("\n")
      .map((line) => lastState(line).split("\t").map(visible).join("\t"))
      .join("\n")
  );
}
