// What the bridge has on the grid, and what it has seen of the instances there. No I/O happens here.
import { LRUCache } from "lru-cache";
import type { Usage } from "../protocol/envelope.js";
import type { Processor } from "../scaler/messages.js";

export interface Flight {
  priority: number;
  sentAt: number;
  /** Aborted if the task is cancelled. */
  signal: { readonly aborted: boolean };
}

/** The scheduler puts each one in every status report. */
const MAX_PROCESSORS = 256;
/** A task that is sent this soon after a refusal is the refused one, and ends no lull. */
const BOUNCE_MS = 1000;

export class Activity {
  /** The oldest first. A cancelled task stays until the grid has finished with it. */
  readonly flights = new Set<Flight>();
  readonly totals = { succeeded: 0, failed: 0, canceled: 0, resent: 0 };
  /** When a task last came back from the grid having run, or the first was sent after a lull. */
  progressAt = 0;
  /** When a host last turned a task away, and why. */
  refusal: { at: number; reason: string } | undefined;
  readonly #instances = new LRUCache<string, Omit<Processor, "hasTask">>({ max: MAX_PROCESSORS });

  /** Returns how many are then on the grid. */
  noteSent(flight: Flight): number {
    const isBouncing = flight.sentAt - (this.refusal?.at ?? Number.NEGATIVE_INFINITY) < BOUNCE_MS;
    if (this.flights.size === 0 && !isBouncing) this.progressAt = flight.sentAt;
    return this.flights.add(flight).size;
  }

  /** Whether a task of this priority may be one that a task on the grid is waiting for. */
  mayBeChild(priority: number): boolean {
    return (
      priority > 0 && [...this.flights].some((flight) => flight.priority < priority && !flight.signal.aborted)
    );
  }

  noteInstance(host: string, instance: string, usage: Usage): void {
    const { runMs, cpuMs, residentBytes = usage.peakMemoryBytes } = usage;
    const cpuPercent = runMs > 0 ? (100 * cpuMs) / runMs : 0;
    this.#instances.set(`${host}/${instance}`, {
      pid: Number(instance) >>> 0,
      cpuPercent,
      residentBytes,
    });
  }

  /** Symphony says nothing of a task until it ends, so these are the latest instances, each by its last task. */
  processors(most: number): Processor[] {
    return [...this.#instances.values()].slice(0, most).map((instance, index) => {
      const hasTask = index < this.flights.size;
      return { ...instance, hasTask, cpuPercent: hasTask ? instance.cpuPercent : 0 };
    });
  }
}
