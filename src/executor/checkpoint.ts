import { Journal, type Place } from "../checkpoint/journal.js";
import { messageOf } from "../errors.js";
import { count, oncePerMinute } from "../support/log.js";
import type { WaitOptions } from "../support/waits.js";

/** A call's place in the journal, which is only for a result of this package. */
export interface VersionedClaim {
  place: Place;
  codeVersion: string;
}

/** An Executor's journal. A result that cannot be written still reaches its caller, who is told. */
export class Checkpoint {
  readonly #journal: Journal;
  readonly #scope: string;
  readonly #say: (message: string) => void;
  readonly #isNew = oncePerMinute();
  #claims = 0;

  /** `scope` is all that a result depends on besides its call and the package. */
  static async open(
    path: string,
    scope: unknown[],
    say: (message: string) => void,
    wait: WaitOptions,
  ): Promise<Checkpoint> {
    return new Checkpoint(await Journal.open(path, wait), JSON.stringify(scope), say);
  }

  private constructor(journal: Journal, scope: string, say: (message: string) => void) {
    this.#journal = journal;
    this.#scope = scope;
    this.#say = say;
  }

  claim(identity: Buffer, codeVersion: string): VersionedClaim {
    this.#claims++;
    return { place: this.#journal.reserve([Buffer.from(this.#scope + codeVersion), identity]), codeVersion };
  }

  read({ place, codeVersion: claimed }: VersionedClaim, codeVersion: string): Buffer | undefined {
    return claimed === codeVersion ? this.#journal.read(place) : undefined;
  }

  record({ place, codeVersion: claimed }: VersionedClaim, codeVersion: string, output: Buffer): void {
    if (claimed === codeVersion) this.#try(() => this.#journal.record(place, output));
  }

  flush(): void {
    this.#try(() => this.#journal.flush());
  }

  async close(): Promise<void> {
    const { path, stored, reused } = this.#journal;
    if (reused > 0)
      this.#say(`${reused} of ${count(this.#claims, "call")} came from the checkpoint ${path}.`);
    else if (stored > 0 && this.#claims > 0)
      this.#say(`No call came from the checkpoint ${path}, whose results are for other code or arguments.`);
    await this.#journal.close().catch((error: unknown) => this.#say(messageOf(error)));
  }

  #try(write: () => void): void {
    try {
      write();
    } catch (error) {
      if (this.#isNew(messageOf(error))) this.#say(messageOf(error));
    }
  }
}
