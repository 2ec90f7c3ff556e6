import { LRUCache } from "lru-cache";

export const REPEATED_STREAM =
  "Several tasks hold the same random generator, in their function or in a shared input, so each interpreter " +
  "will repeat its stream. Make the generator inside the task, from a seed that is an argument.";

/** Notices when tasks share a function, or copies of one random generator. */
export class RepeatedStreams {
  /** The first task to use each function, and each client's generator. */
  readonly #firstUsers = new LRUCache<string, string>({ max: 10_000 });
  readonly #told = new LRUCache<string, true>({ max: 10_000 });

  /** False for the first task, also when it is sent again. */
  isRepeated(functionId: string, task: string): boolean {
    const first = this.#firstUsers.get(functionId);
    if (first === undefined) this.#firstUsers.set(functionId, task);
    return first !== undefined && first !== task;
  }

  /** True once for each client. A generator that only one task has is no fault. */
  isFirstRepeat(client: string, generator: string, task: string): boolean {
    if (this.#told.get(client) || !this.isRepeated(`${client}/${generator}`, task)) return false;
    this.#told.set(client, true);
    return true;
  }
}
