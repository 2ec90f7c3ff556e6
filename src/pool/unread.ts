import { randomUUID } from "node:crypto";
import { closeSync, openSync, readSync, unlinkSync, writeSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { Yallist } from "yallist";

interface Entry<T> {
  value: T;
  sizes: number[];
  /** The outputs, or where in the file they start. */
  outputs: Buffer[] | number;
}

const sum = (sizes: number[]): number => sizes.reduce((total, size) => total + size, 0);

/**
 * A queue of results that their reader has yet to take. The grid cannot be asked to hold back those of tasks
 * that it has been sent, so past a limit they wait on disk, in a private file that has no name.
 */
export class UnreadResults<T> {
  /** In memory and on disk. */
  bytes = 0;
  readonly #maxMemoryBytes: number;
  readonly #entries = new Yallist<Entry<T>>();
  #memoryBytes = 0;
  #file: { descriptor: number; end: number; entries: number } | undefined;

  constructor(maxMemoryBytes: number) {
    this.#maxMemoryBytes = maxMemoryBytes;
  }

  get length(): number {
    return this.#entries.length;
  }

  push(value: T, outputs: Buffer[]): void {
    const sizes = outputs.map(({ length }) => length);
    const bytes = sum(sizes);
    const fits = this.#entries.length === 0 || this.#memoryBytes + bytes <= this.#maxMemoryBytes;
    const start = fits ? undefined : this.#write(outputs);
    this.#entries.push({ value, sizes, outputs: start ?? outputs });
    this.bytes += bytes;
    if (start === undefined) this.#memoryBytes += bytes;
  }

  shift(): { value: T; outputs: Buffer[] } | undefined {
    const entry = this.#entries.shift();
    if (!entry) return undefined;
    const { value, sizes, outputs } = entry;
    this.bytes -= sum(sizes);
    if (typeof outputs === "number") return { value, outputs: this.#read(outputs, sizes) };
    this.#memoryBytes -= sum(sizes);
    return { value, outputs };
  }

  closeFile(): void {
    if (this.#file) closeSync(this.#file.descriptor);
    this.#file = undefined;
  }

  /** Undefined if the disk is full or cannot be written. To keep them in memory is better than to lose them. */
  #write(outputs: Buffer[]): number | undefined {
    try {
      this.#file ??= { descriptor: openUnnamed(), end: 0, entries: 0 };
      const { descriptor, end: start } = this.#file;
      let end = start;
      for (const output of outputs) {
        if (writeSync(descriptor, output, 0, output.length, end) < output.length) return undefined;
        end += output.length;
      }
      this.#file.end = end;
      this.#file.entries++;
      return start;
    } catch {
      return undefined;
    }
  }

  #read(start: number, sizes: number[]): Buffer[] {
    const file = this.#file as { descriptor: number; entries: number };
    let position = start;
    const outputs = sizes.map((size) => {
      const output = Buffer.alloc(size);
      position += readSync(file.descriptor, output, 0, size, position);
      return output;
    });
    if (--file.entries === 0) this.closeFile();
    return outputs;
  }
}

function openUnnamed(): number {
  const path = join(tmpdir(), `soam-bridge-results-${randomUUID()}`);
  const descriptor = openSync(path, "wx+", 0o600);
  unlinkSync(path);
  return descriptor;
}
