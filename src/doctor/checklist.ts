import { hasCode, messageOf } from "../errors.js";

/** One line of what `doctor` prints. */
export interface Diagnosis {
  check: string;
  status: "ok" | "warning" | "failed" | "skipped";
  /** For a failure or a warning, it ends with the fix. */
  detail: string;
  /** Only for a check of one host. */
  host?: string;
}

/** Collects diagnoses, and shows each as it comes. */
export class Checklist {
  readonly diagnoses: Diagnosis[] = [];
  readonly #show: (diagnosis: Diagnosis) => void;

  constructor(show: (diagnosis: Diagnosis) => void) {
    this.#show = show;
  }

  add(diagnosis: Diagnosis): void {
    this.diagnoses.push(diagnosis);
    this.#show(diagnosis);
  }

  /**
   * Runs a check and records how it went. If it throws, the error's message is the diagnosis, and the result
   * is undefined.
   */
  async attempt<T>(
    check: string,
    work: () => Promise<T> | T,
    describe = (value: T): string | undefined => (typeof value === "string" ? value : undefined),
  ): Promise<T | undefined> {
    try {
      const value = await work();
      const detail = describe(value);
      if (detail !== undefined) this.add({ check, status: "ok", detail });
      return value;
    } catch (error) {
      if (hasCode(error, "ABORTED")) throw error;
      this.add({ check, status: "failed", detail: messageOf(error) });
      return undefined;
    }
  }

  skip(reason: string, ...checks: string[]): void {
    for (const check of checks) this.add({ check, status: "skipped", detail: reason });
  }
}
