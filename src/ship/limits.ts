import { join, relative } from "node:path";
import { SoamError } from "../errors.js";

export const MAX_FILES = 10_000;
export const MAX_BYTES = 100 * 2 ** 20;
/** Once over a limit, it goes on counting for this long, to tell which folders are the largest. */
const COUNTING_MS = 1000;
const SHOWN = 5;

interface Size {
  files: number;
  bytes: number;
}

const shareOf = ({ files, bytes }: Size): number => Math.max(files / MAX_FILES, bytes / MAX_BYTES);
const describe = ({ files, bytes }: Size): string =>
  `${(bytes / 2 ** 20).toFixed(1)} MiB in ${files.toLocaleString("en")} ${files === 1 ? "file" : "files"}`;

/** The size of a snapshot so far, and where that comes from. A folder counts as a file. */
export class Sizes {
  readonly #total: Size = { files: 0, bytes: 0 };
  readonly #parts = new Map<string, Size>();
  #overAt: number | undefined;

  get isOver(): boolean {
    return this.#overAt !== undefined;
  }

  get hasCountedEnough(): boolean {
    return this.#overAt !== undefined && performance.now() - this.#overAt > COUNTING_MS;
  }

  /** `top` is the script's folder, or the named path, in which it was found. */
  add(path: string, top: string, bytes: number): void {
    const name = join(top, relative(top, path).split("/")[0] as string);
    const part = this.#parts.get(name) ?? { files: 0, bytes: 0 };
    this.#parts.set(name, part);
    for (const size of [part, this.#total]) {
      size.files++;
      size.bytes += bytes;
    }
    if (shareOf(this.#total) > 1) this.#overAt ??= performance.now();
  }

  throwIfOver(): void {
    if (!this.isOver) return;
    const largest = [...this.#parts]
      .sort(([, a], [, b]) => shareOf(b) - shareOf(a))
      .slice(0, SHOWN)
      .map(([path, size]) => `\n  ${JSON.stringify(path)}: ${describe(size)}`);
    throw new SoamError(
      "LIMIT_EXCEEDED",
      `The code to ship has at least ${describe(this.#total)}, and the limit is ${describe({ files: MAX_FILES, bytes: MAX_BYTES })}. ` +
        `The largest parts are:${largest.join("")}\n` +
        "Name less to ship, or move these away from the script. Put large data on shared storage, and deploy libraries with --requirements.",
    );
  }
}
