import { LRUCache } from "lru-cache";
import type { Task } from "../../dispatch/core/task.js";
import type { HostFailed, TaskEnded } from "../../dispatch/events.js";
import { hasCode } from "../../errors.js";
import { upTo } from "../../support/lru.js";
import type { CallOutcomes } from "../call-outcomes.js";
import { byCause } from "./causes.js";
import type { CauseRow, FailureGroup } from "./queries.js";

const MAX_GROUPS = 5000;
const MAX_CAUSE_LENGTH = 200;

function exemplify(group: FailureGroup, { id, label }: Task): void {
  group.task = id;
  group.function = label.text ?? null;
}

/** Groups failures by their cause and host. A call counts as retried unless its client gets that failure. */
export class FailureGroups {
  readonly #groups = new LRUCache<string, FailureGroup>(upTo(MAX_GROUPS));

  onHostFailed({ host, task, causes = ["could not start"] }: HostFailed, at: number): void {
    for (const cause of causes) {
      const group = this.#note(cause, host, at);
      if (task && group.count === group.retried) exemplify(group, task);
      group.count++;
      if (task) group.retried++;
    }
  }

  onEnded({ task, attempt, cause, ran, error }: TaskEnded, { causes }: CallOutcomes, at: number): void {
    // The host is not to blame for a kill, a parent's end or a lost session.
    const host = hasCode(error, "KILLED", "ABORTED", "SESSION_FAILED") ? null : (attempt?.host ?? null);
    const isCounted = ran !== undefined || (cause !== undefined && attempt?.cause === cause);
    for (const [each, calls] of causes) {
      const group = this.#note(each ?? undefined, host, at);
      exemplify(group, task);
      const counted = isCounted ? Math.min(calls, group.retried) : 0;
      group.retried -= counted;
      group.count += calls - counted;
    }
  }

  /** The most recent first. */
  list(): FailureGroup[] {
    return [...this.#groups.values()].map((group) => ({ ...group }));
  }

  causes(): CauseRow[] {
    return byCause(
      [...this.#groups.values()].map(({ cause, host, count, retried, lastAt, task, function: name }) => ({
        cause,
        count,
        retried,
        lastAt,
        task,
        function: name,
        hosts: [{ host, count }],
      })),
    );
  }

  #note(given: string | undefined, host: string | null, lastAt: number): FailureGroup {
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
    return Object.assign(group, { lastAt });
  }
}
