import { LRUCache } from "lru-cache";
import { causeOfCall } from "../../dispatch/causes.js";
import type { Task } from "../../dispatch/core/task.js";
import type { HostFailed, TaskEnded } from "../../dispatch/events.js";
import { upTo } from "../../support/lru.js";
import type { FailureGroup } from "./queries.js";

const MAX_GROUPS = 5000;
const MAX_CAUSE_LENGTH = 200;

/** Groups failures by their cause and host. A call counts as retried unless its client gets that failure. */
export class FailureGroups {
  readonly #groups = new LRUCache<string, FailureGroup>(upTo(MAX_GROUPS));

  onHostFailed({ host, task, causes = ["could not start"] }: HostFailed, at: number): void {
    for (const cause of causes) {
      const group = this.#note(cause, host, task, at);
      group.count++;
      if (task) group.retried++;
    }
  }

  /** `failed` is how many of its calls did. */
  onEnded({ task, attempt, cause, ran, error }: TaskEnded, failed: number, at: number): void {
    if (failed === 0) return;
    // The host is not to blame for a kill, and may be that of an earlier attempt.
    const host = error?.code === "KILLED" ? null : (attempt?.host ?? null);
    const causes = ran ? ran.results.filter(({ ok }) => !ok).map(causeOfCall) : [cause];
    const isCounted = ran !== undefined || (attempt?.cause !== undefined && attempt.cause === cause);
    for (const each of causes) {
      const group = this.#note(each, host, task, at);
      if (isCounted && group.retried > 0) group.retried--;
      else group.count += ran ? 1 : failed;
    }
  }

  /** The most recent first. */
  list(): FailureGroup[] {
    return [...this.#groups.values()].map((group) => ({ ...group }));
  }

  #note(
    given: string | undefined,
    host: string | null,
    task: Task | undefined,
    lastAt: number,
  ): FailureGroup {
    const cause = given?.slice(0, MAX_CAUSE_LENGTH) ?? "error";
    const key = `${host}\n${cause}`;
    const group = this.#groups.get(key) ?? {
      cause,
      host,
      count: 0,
      retried: 0,
      lastAt,
      task: null,
      function: null,
    };
    this.#groups.set(key, group);
    return Object.assign(group, { lastAt }, task && { task: task.id, function: task.label.text ?? null });
  }
}
