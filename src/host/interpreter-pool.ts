import { waitFor } from "../support/waits.js";
import type { Allotment, Job } from "./engine.js";
import type { Interpreter } from "./interpreter.js";

const MAX_IDLE = 8;
const SPARE_MS = 30_000;
const SWEEP_MS = 5000;

/** An interpreter, with whatever else its engine knows of it. */
export interface Pooled {
  readonly interpreter: Pick<Interpreter<unknown>, "alive" | "stop" | "attach" | "detach">;
}

type Start<Item> = (allotment: Allotment, version: string | undefined) => Item;

interface Member<Item> {
  readonly item: Item;
  readonly allotment: Allotment;
  /** The version of shipped code that it is for. Until its first job, it may be given any. */
  version: string | undefined;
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
 * An engine's interpreters. Each keeps its cores and GPUs for life, since libraries read those as they load,
 * and its version of shipped code too. The one that was used last is kept for ever, and the others for a short while.
 */
export class InterpreterPool<Item extends Pooled> {
  readonly #start: Start<Item>;
  /** Oldest first, so that each depth of nesting finds the interpreter that has its inputs. */
  #members: Member<Item>[] = [];
  #sweeper: NodeJS.Timeout | undefined;

  constructor(start: Start<Item>) {
    this.#start = start;
  }

  /** An idle one, which is started if need be, and which others may still take. */
  peek(allotment: Allotment): Item {
    return (this.#idle(allotment, () => true) ?? this.#add(allotment, undefined)).item;
  }

  /**
   * Lends one for `work`, once the supervisor lets the job start. `starting` gives what to wait for first, unless the
   * interpreter is ready.
   */
  async use<Result>(
    { allotment, code, supervisor }: Pick<Job, "allotment" | "code" | "supervisor">,
    starting: (item: Item) => Promise<unknown> | undefined,
    work: (item: Item) => Promise<Result>,
  ): Promise<Result> {
    supervisor.throwIfStopped();
    const item = this.take(allotment, code?.id);
    try {
      const started = starting(item);
      if (started)
        await supervisor.awaiting(
          "interpreter",
          waitFor(started, "the interpreter", { signal: supervisor.signal }),
        );
      if (supervisor.mustWait) await supervisor.wait();
      item.interpreter.attach(supervisor);
      return await work(item);
    } finally {
      item.interpreter.detach();
      this.giveBack(item);
    }
  }

  take(allotment: Allotment, version?: string): Item {
    const fits = (each: Member<Item>): boolean => each.version === version || each.usedAt === undefined;
    const member = this.#idle(allotment, fits) ?? this.#add(allotment, version);
    member.version = version;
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

  #idle(allotment: Allotment, fits: (member: Member<Item>) => boolean): Member<Item> | undefined {
    return this.#members.find(
      (each) =>
        !each.isBusy && each.item.interpreter.alive && isSame(each.allotment, allotment) && fits(each),
    );
  }

  #add(allotment: Allotment, version: string | undefined): Member<Item> {
    // One that was started ahead of any task, and has had none, was a wrong guess.
    void this.#stop(
      this.#members.filter(
        ({ item, isBusy, usedAt }) => !item.interpreter.alive || (!isBusy && usedAt === undefined),
      ),
    );
    const member = {
      item: this.#start(allotment, version),
      allotment,
      version,
      isBusy: false,
      usedAt: undefined,
    };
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
