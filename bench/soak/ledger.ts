import { createHash } from "node:crypto";
import type { PlannedTask } from "./plan.js";

export const BREACHES = ["lost", "answered twice", "answered wrongly"] as const;
export type Breach = (typeof BREACHES)[number];

/** How a client's future ended: "value …", "raised …" or this. */
export const CANCELLED = "cancelled";

/** What one connection has carried about one task. */
export type WireEvent = "task" | "result" | "canceled";

const SHARED_REPEATS = 2 ** 16;

/** Checks that each task is answered once and rightly, from what clients report and what crosses the wire. */
export class Ledger {
  readonly counts = { ended: 0, right: 0, cancelled: 0, results: 0, sentAgain: 0, answeredAgain: 0 };
  readonly #tasks: PlannedTask[];
  readonly #breaches: { breach: Breach; task: number | string; how: string }[] = [];
  readonly #outstanding = new Set<number>();
  readonly #cancels = new Set<number>();
  readonly #numbers = new Map<string, number>();
  readonly #digests = new Map<number, string>();
  /** By task id. `owed` has, for each of the bridge's connections, its deliveries less its answers. */
  readonly #wire = new Map<string, { owed: Map<number, number>; results: number; toClient?: WireEvent }>();

  constructor(tasks: PlannedTask[]) {
    this.#tasks = tasks;
  }

  get outstanding(): number {
    return this.#outstanding.size;
  }

  submitted(number: number): void {
    this.#outstanding.add(number);
  }

  identified(number: number, id: string): void {
    this.#numbers.set(id, number);
  }

  /** False if it is too late to cancel the task. */
  cancelling(number: number): boolean {
    if (this.#outstanding.has(number)) this.#cancels.add(number);
    return this.#outstanding.has(number);
  }

  ended(number: number, outcome: string): void {
    if (this.#outstanding.delete(number)) {
      this.counts.ended++;
      const expected = this.#expected(number);
      if (outcome === expected) this.counts.right++;
      else if (outcome === CANCELLED && this.#cancels.has(number)) this.counts.cancelled++;
      else this.#note("answered wrongly", number, `expected "${expected}", and got "${outcome}"`);
    } else this.#note("answered twice", number, `its future ended again, with "${outcome}"`);
  }

  /**
   * Each time that the scheduler sends a task, it earns one answer on that connection: a result, or a
   * confirmed cancel. A confirmation may still follow a result, since the cancel may have crossed it.
   */
  onBridgeLink(connection: number, event: WireEvent, id: string): void {
    const seen = this.#seen(id);
    const owed = seen.owed.get(connection) ?? 0;
    if (event === "task" && seen.owed.size > 0) this.counts.sentAgain++;
    seen.owed.set(connection, event === "task" ? owed + 1 : Math.max(owed - 1, 0));
    if (event !== "result") return;
    this.counts.results++;
    if (owed === 0)
      this.#note("answered twice", id, `the bridge sent a result that connection ${connection} was not owed`);
    else if (seen.results > 0) this.counts.answeredAgain++;
    seen.results++;
  }

  /** However often a task was sent, its client gets one result or one confirmed cancel. */
  onClientLink(event: WireEvent, id: string): void {
    if (event === "task") return;
    const seen = this.#seen(id);
    if (seen.toClient)
      this.#note("answered twice", id, `its client was sent "${event}" after "${seen.toClient}"`);
    seen.toClient = event;
    if (event === "result" && seen.results === 0)
      this.#note("answered wrongly", id, "its client was sent a result that the bridge never gave");
  }

  /** A line for each breach. Call it at the end, since a task that is outstanding counts as lost. */
  breaches(): Record<Breach, string[]> {
    const ids = new Map([...this.#numbers].map(([id, number]) => [number, id]));
    const lines: Record<Breach, string[]> = { lost: [], "answered twice": [], "answered wrongly": [] };
    const lost = [...this.#outstanding].map((task) => ({
      breach: "lost" as const,
      task,
      how: this.#lastSeen(task, ids.get(task)),
    }));
    for (const { breach, task, how } of [...lost, ...this.#breaches]) {
      const number = typeof task === "number" ? task : this.#numbers.get(task);
      const id = typeof task === "number" ? ids.get(task) : task;
      lines[breach].push(`task ${number ?? "?"} (${id ?? "no id"}): ${how}`);
    }
    return lines;
  }

  #lastSeen(number: number, id: string | undefined): string {
    if (id === undefined) return "its client has not submitted it";
    const { owed, results, toClient } = this.#seen(id);
    const cancel = this.#cancels.has(number) ? "cancelled by its client; " : "";
    return `${cancel}on the bridge's connections [${[...owed.keys()]}], results ${results}, sent to its client: ${toClient ?? "nothing"}`;
  }

  #seen(id: string): { owed: Map<number, number>; results: number; toClient?: WireEvent } {
    const seen = this.#wire.get(id) ?? { owed: new Map(), results: 0 };
    this.#wire.set(id, seen);
    return seen;
  }

  #note(breach: Breach, task: number | string, how: string): void {
    this.#breaches.push({ breach, task, how });
  }

  /** Worked out here, and not by the code that the tasks run. Each task's is its own. */
  #expected(number: number): string {
    const { kind, detail } = this.#tasks[number] as PlannedTask;
    if (kind === "raise") return `raised ValueError ${number}`;
    if (kind !== "shared") return `value ${kind} ${number}`;
    const content = (): string => String(detail).padStart(8, "0").repeat(SHARED_REPEATS);
    const digest = this.#digests.get(detail) ?? createHash("sha1").update(content()).digest("hex");
    this.#digests.set(detail, digest);
    return `value ${digest} ${number}`;
  }
}
