import { LRUCache } from "lru-cache";

export const REPEATED_STREAM =
  "Several tasks hold the same random generator, in their function or in a shared input, so each interpreter " +
  "will repeat its stream. Make the generator inside the task, from a seed that is an argument.";

/** Notices when a client's tasks have been given copies of one random generator. */
export class RepeatedStreams {
  /** The first task to use each client's generator. */
  readonly #firstUsers = new LRUCache<string, string>({ max: 10_000 });
  readonly #told = new LRUCache<string, true>({ max: 10_000 });

  /** True once for each client. A generator that only one task has is no fault. */
  isFirstRepeat(client: string, generator: string, task: string): boolean {
    if (this.#told.get(client)) return false;
    const key = `${client}/${generator}`;
    const first = this.#firstUsers.get(key) ?? task;
    this.#firstUsers.set(key, first);
    if (first !== task) this.#told.set(client, true);
    return first !== task;
  }
}
