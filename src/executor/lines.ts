import type { Printed } from "../protocol/envelope.js";

type Stream = Printed[number][0];

/** How long the start of a line waits for its end. */
const HOLD_MS = 200;

/** Passes on one task's output in whole lines, so that the lines of tasks that print at once do not mix. */
export class Lines {
  readonly #write: (stream: Stream, text: string) => void;
  readonly #held = { stdout: "", stderr: "" };
  #timer: NodeJS.Timeout | undefined;

  constructor(write: (stream: Stream, text: string) => void) {
    this.#write = write;
  }

  add(printed: Printed): void {
    for (const [stream, text] of printed) {
      const end = text.lastIndexOf("\n") + 1;
      if (end > 0) this.#write(stream, this.#held[stream] + text.slice(0, end));
      this.#held[stream] = (end > 0 ? "" : this.#held[stream]) + text.slice(end);
    }
    if (this.#held.stdout || this.#held.stderr) this.#timer ??= setTimeout(() => this.flush(), HOLD_MS);
  }

  flush(): void {
    clearTimeout(this.#timer);
    this.#timer = undefined;
    for (const stream of ["stdout", "stderr"] as const) {
      if (this.#held[stream]) this.#write(stream, this.#held[stream]);
      this.#held[stream] = "";
    }
  }
}
