// A made-up job on a made-up grid, as the events that a dispatcher would give a real Activity.
import type { Attempt, Task, TaskState } from "../dist/dispatch/core/task.js";
import type { DispatchEvent } from "../dist/dispatch/events.js";
import { Activity } from "../dist/observe/activity/activity.js";

const FUNCTIONS = [
  { label: { text: "price_swaption" }, runMs: 8000 },
  { label: { text: "price_bond" }, runMs: 4000 },
  { label: { text: "simulate_paths" }, runMs: 20_000 },
];
const CLIENTS = ["overnight.py[4711]", "stress.py[5120]"];
const NEEDS = { cores: 1, gpus: 0 };

interface Slot {
  host: string;
  task: Task | undefined;
  endsAt: number;
}

/** It holds `held` tasks all the time. The seventh host is sick, a few tasks fail anywhere, and fewer never end. */
export class MadeUpJob {
  readonly activity: Activity;
  readonly #slots: Slot[];
  readonly #queue: Task[] = [];
  #now = 0;
  #made = 0;
  #seed = 1;

  constructor({ hosts, slotsEach, held }: { hosts: number; slotsEach: number; held: number }) {
    const names = Array.from({ length: hosts }, (_, at) => `compute-${at + 1}.grid.example`);
    this.#slots = names.flatMap((host) =>
      Array.from({ length: slotsEach }, () => ({ host, task: undefined, endsAt: 0 })),
    );
    this.activity = new Activity({
      kind: "bridge",
      application: "Risk",
      grid: "/made-up",
      name: "made-up",
      now: () => this.#now,
    });
    this.activity.controls = {
      hasLiveLink: true,
      whyUnsent: () => "slot",
      kill: () => {},
      listHosts: async () => names.map((name) => ({ name, slots: slotsEach })),
    };
    this.#tell({ type: "health", health: { state: "ready" } });
    this.#tell({ type: "limit", limit: this.#slots.length, slots: this.#slots.length });
    while (this.#made < held) this.#submit();
  }

  /** Lets a second pass. */
  step(): void {
    this.#now += 1000;
    const free = this.#slots.filter(({ endsAt }) => endsAt <= this.#now);
    for (const slot of free) if (slot.task) this.#end(slot.task, slot.host);
    const next = this.#queue.splice(0, free.length);
    for (const [at, slot] of free.entries()) this.#start(next[at], slot);
    this.activity.tick();
  }

  #random(): number {
    this.#seed = (this.#seed * 48_271) % 2_147_483_647;
    return this.#seed / 2_147_483_647;
  }

  #tell(event: DispatchEvent): void {
    this.activity.observe(event);
  }

  #move(task: Task, to: TaskState): void {
    const { state: from, since } = task;
    task.state = to;
    task.since = this.#now;
    this.#tell({ type: "transition", task, from, to, spentMs: this.#now - since });
  }

  #submit(): void {
    const number = this.#made++;
    const id = [0, 1, 2, 3]
      .map(() =>
        Math.floor(this.#random() * 2 ** 32)
          .toString(16)
          .padStart(8, "0"),
      )
      .join("");
    const task = {
      id,
      client: CLIENTS[number % CLIENTS.length],
      label: FUNCTIONS[number % FUNCTIONS.length]?.label,
      needs: NEEDS,
      state: "new",
      callCount: 1,
      submittedAt: this.#now,
      since: this.#now,
      attempts: [],
      attemptCount: 0,
      failures: [],
      skip: undefined,
      peer: undefined,
    } as unknown as Task;
    this.#move(task, "queued");
    this.#queue.push(task);
  }

  #start(task: Task | undefined, slot: Slot): void {
    slot.task = task;
    if (!task) return;
    const now = this.#now;
    const usualMs = FUNCTIONS.find(({ label }) => label === task.label)?.runMs ?? 0;
    slot.endsAt = this.#random() < 1e-4 ? Number.POSITIVE_INFINITY : now + usualMs * (0.5 + this.#random());
    const report = {
      begunAt: now,
      residentBytes: (200 + 300 * this.#random()) * 2 ** 20,
      cpu: { percent: 90 + 10 * this.#random() },
    };
    task.attempts.push({
      sessionId: "1",
      sentAt: now - 300,
      acceptedAt: now - 200,
      host: slot.host,
      report,
    } as Attempt);
    task.attemptCount++;
    task.peer = { host: slot.host } as Task["peer"];
    this.#move(task, "sent");
    this.#tell({ type: "task-started", task });
  }

  #end(task: Task, host: string): void {
    const attempt = task.attempts[0] as Attempt;
    const isSick = host.startsWith("compute-7.");
    const raised = isSick ? "MemoryError" : this.#random() < 1e-3 ? "ValueError" : undefined;
    const ran = {
      host,
      runMs: this.#now - (attempt.report?.begunAt ?? 0),
      startUpMs: 40,
      results: [{ ok: !raised, raised }],
    };
    if (raised) this.#tell({ type: "host-failed", host, kind: "task", task, causes: [raised] });
    const status = raised ? "failed" : "succeeded";
    this.#tell({
      type: "task-ended",
      task,
      at: this.#now,
      status,
      attempt,
      cause: raised,
      ran,
    } as DispatchEvent);
    this.#move(task, "answering");
    this.#move(task, "forgotten");
    this.#submit();
  }
}
