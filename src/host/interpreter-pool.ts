import type { Allotment } from "./engine.js";
import type { Interpreter } from "./interpreter.js";

const MAX_IDLE = 8;
const SPARE_MS = 30_000;
const SWEEP_MS = 5000;

/** An interpreter, with whatever else its engine knows of it. */
export interface Pooled {
  readonly interpreter: Pick<Interpreter<unknown>, "alive" | "stop">;
}

interface Member<Item> {
  readonly item: Item;
  readonly allotment: Allotment;
  isBusy: boolean;
  /** When it was last given back. */
  usedAt: number | undefined;
}

function isSame(a: Allotment, b: Allotment): boolean {
  return (
    a.cores === b.cores && a.gpus.length === b.gpus.length && a.gpus.every((gpu) => b.gpus.includes(gpu))
  );
}

/**
 * An engine's interpreters. Each keeps its cores and GPUs for life, since libraries read those as they load.
 * The one that was used last is kept for ever, and the others for a short while.
 */
export class InterpreterPool<Item extends Pooled> {
  readonly #start: (allotment: Allotment) => Item;
  /** Oldest first, so that each depth of nesting finds the interpreter that has its inputs. */
  #members: Member<Item>[] = [];
  #sweeper: NodeJS.Timeout | undefined;

  constructor(start: (allotment: Allotment) => Item) {
    this.#start = start;
  }

  /** An idle one, which is started if need be, and which others may still take. */
  peek(allotment: Allotment): Item {
    return this.#idle(allotment).item;
  }

  take(allotment: Allotment): Item {
    const member = this.#idle(allotment);
    member.isBusy = true;
    return member.item;
  }

  giveBack(item: Item): void {
    for (const member of this.#members) {
      if (member.item !== item) continue;
      member.isBusy = false;
      member.usedAt = performance.now();
    }
    if (this.#members.length > MAX_IDLE) void this.#stop(this.#idleByAge().slice(0, -MAX_IDLE));
  }

  stopIdle(isUnwanted: (item: Item) => boolean): Promise<void> {
    return this.#stop(this.#idleByAge().filter(({ item }) => isUnwanted(item)));
  }

  stopIdleWith(gpus: string[]): Promise<void> {
    return this.#stop(
      this.#idleByAge().filter(({ allotment }) => allotment.gpus.some((gpu) => gpus.includes(gpu))),
    );
  }

  stopAll(): Promise<void> {
    return this.#stop(this.#members);
  }

  #idle(allotment: Allotment): Member<Item> {
    for (const member of this.#members)
      if (!member.isBusy && member.item.interpreter.alive && isSame(member.allotment, allotment))
        return member;
    // One that was started ahead of any task, and has had none, was a wrong guess.
    void this.#stop(
      this.#members.filter(
        ({ item, isBusy, usedAt }) => !item.interpreter.alive || (!isBusy && usedAt === undefined),
      ),
    );
    const member = { item: this.#start(allotment), allotment, isBusy: false, usedAt: undefined };
    this.#members.push(member);
    if (this.#members.length > 1) this.#sweeper ??= setInterval(this.#sweep, SWEEP_MS).unref();
    return member;
  }

  /** The longest idle comes first. */
  #idleByAge(): Member<Item>[] {
    return this.#members
      .filter(({ item, isBusy }) => !isBusy && item.interpreter.alive)
      .sort((a, b) => (a.usedAt ?? 0) - (b.usedAt ?? 0));
  }

  readonly #sweep = (): void => {
    const spare = this.#idleByAge();
    if (!this.#members.some(({ isBusy }) => isBusy)) spare.pop();
    // One that has not been used may still be starting, for a probe.
    const now = performance.now();
    void this.#stop(spare.filter(({ usedAt = now }) => now - usedAt >= SPARE_MS));
    if (this.#members.length > 1) return;
    clearInterval(this.#sweeper);
    this.#sweeper = undefined;
  };

  async #stop(members: Member<Item>[]): Promise<void> {
    this.#members = this.#members.filter((member) => !members.includes(member));
    await Promise.all(members.map(({ item }) => item.interpreter.stop()));
  }
}
