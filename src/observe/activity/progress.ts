import type { Label, Task, TaskState } from "../../dispatch/core/task.js";
import type { TaskEnded } from "../../dispatch/events.js";
import { callsOf } from "../call-outcomes.js";
import { CallGroup, type Census, emptyCensus, type Outcomes, type RunTimes } from "./call-group.js";
import { CallGroups } from "./call-groups.js";
import type { Overview } from "./queries.js";
import { isStraggler } from "./rows.js";

/** Calls that a Pool or an Executor holds, or expects, and has yet to put in a task. */
export interface Unbatched {
  client: string;
  label: string | undefined;
  calls: number;
}

/** The unfinished calls that share a label or a client, and the group that they are counted in. */
interface Share {
  group: CallGroup;
  calls: number;
  since: number;
}

const isOwed = (state: TaskState): boolean =>
  state !== "new" && state !== "abandoned" && state !== "answering" && state !== "forgotten";

/** Follows how far each client and each function has got. */
export class ProgressTracker {
  readonly total = new CallGroup(null);
  readonly #clients = new CallGroups();
  readonly #functions = new CallGroups();
  readonly #byLabel = new Map<Label, Share>();
  readonly #byClient = new Map<string, Share>();

  onTransition(task: Task, from: TaskState, to: TaskState): void {
    if (isOwed(from) === isOwed(to)) return;
    const { label, client, callCount, since: now } = task;
    const calls = isOwed(to) ? callCount : -callCount;
    this.total.changeUnfinished(calls, now);
    changeShare(this.#byLabel, label, this.#functions, label.text ?? null, calls, now);
    changeShare(this.#byClient, client, this.#clients, client, calls, now);
  }

  onNamed(label: Label, now: number): void {
    const share = this.#byLabel.get(label);
    if (!share) return;
    share.group.changeUnfinished(-share.calls, now);
    share.group = this.#functions.groupOf(label.text ?? null);
    share.group.inherit(share.calls, share.since, now);
  }

  onEnded({ task, ran, usage, status, at }: TaskEnded, outcomes: Outcomes): void {
    const own = this.#functionOf(task);
    for (const group of [this.total, own, this.#clientOf(task)]) group.addOutcomes(outcomes, at);
    // Unnamed tasks may be of any function.
    if (!ran || status !== "succeeded" || own.name !== task.label.text) return;
    const { results, runMs, startUpMs = 0 } = ran;
    own.addRunTime(results[0].usage && usage ? usage.runMs : (runMs - startUpMs) / results.length);
  }

  usualOf({ label }: Task): RunTimes | undefined {
    return this.#byLabel.get(label)?.group.usual;
  }

  prune(): void {
    this.#clients.prune();
    this.#functions.prune();
  }

  summarize(
    running: Task[],
    unbatched: Unbatched[],
    now: number,
    clockOffsetMs: number,
  ): Pick<Overview, "total" | "clients" | "functions"> {
    const censuses = new Map<CallGroup, Census>();
    const censusesOf = (...groups: CallGroup[]): Census[] =>
      [this.total, ...groups].map((group) => {
        if (!censuses.has(group)) censuses.set(group, emptyCensus());
        return censuses.get(group) as Census;
      });
    for (const task of running) {
      const isLate = isStraggler(task, this.usualOf(task), now);
      for (const census of censusesOf(this.#functionOf(task), this.#clientOf(task))) {
        // A batch runs its calls one at a time.
        census.running++;
        census.stragglers += Number(isLate);
        census.added += callsOf(task) - task.callCount;
      }
    }
    for (const { client, label = null, calls } of unbatched)
      for (const census of censusesOf(this.#functions.groupOf(label), this.#clients.groupOf(client)))
        census.added += calls;
    const progressOf = (group: CallGroup) =>
      group.progress(censuses.get(group) ?? emptyCensus(), now, clockOffsetMs);
    return {
      total: progressOf(this.total),
      clients: this.#clients.shown(censuses).map(progressOf),
      functions: this.#functions.shown(censuses).map(progressOf),
    };
  }

  #functionOf({ label }: Task): CallGroup {
    return this.#byLabel.get(label)?.group ?? this.#functions.groupOf(label.text ?? null);
  }

  #clientOf({ client }: Task): CallGroup {
    return this.#byClient.get(client)?.group ?? this.#clients.groupOf(client);
  }
}

function changeShare<Key>(
  shares: Map<Key, Share>,
  key: Key,
  groups: CallGroups,
  name: string | null,
  calls: number,
  now: number,
): void {
  const share = shares.get(key) ?? { group: groups.groupOf(name), calls: 0, since: now };
  if (share.calls === 0) shares.set(key, share);
  share.calls += calls;
  share.group.changeUnfinished(calls, now);
  if (share.calls === 0) shares.delete(key);
}
