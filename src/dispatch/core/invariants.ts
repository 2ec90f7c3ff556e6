import assert from "node:assert/strict";
import { MAX_KEPT_ATTEMPTS } from "./attempts.js";
import type { Core } from "./core.js";
import { MAX_LANES } from "./lanes.js";
import { MAX_RECENT_RESULTS } from "./results.js";
import { BUDGET_SHARES } from "./settings.js";
import { isOnGrid, TASK_STATES, type Task } from "./task.js";

const sumOf = (tasks: Task[]): number => tasks.reduce((sum, { heldBytes }) => sum + heldBytes, 0);

/** Throws if the core's state is not one that its rules allow. It reads every task, so it is for tests. */
export function checkInvariants({ state: { settings, table, results }, lanes }: Core<unknown>): void {
  const tasks = [...table.byId.values()];
  const indexed = TASK_STATES.reduce((sum, state) => sum + table.byState[state].size, table.queue.size);
  assert.equal(indexed, tasks.length, "Each task is in one state.");
  for (const task of tasks) {
    const { id, state, lane, ticket } = task;
    const about = `Task ${id}, which is ${state},`;
    assert(
      state === "queued" ? table.queue.has(task) : table.byState[state].has(task),
      `${about} is misfiled.`,
    );
    assert(state !== "new" && state !== "forgotten", `${about} is still held.`);
    assert.equal(lane !== undefined, isOnGrid(state), `${about} has a lane only while on the grid.`);
    assert(!lane || lanes.alive.includes(lane), `${about} is in a lane that has no session.`);
    const awaitsWord =
      isOnGrid(state) || state === "fetching" || (state === "answering" && results.isAttached);
    assert.equal(ticket !== undefined, awaitsWord, `${about} has a ticket only while it awaits word.`);
    assert.equal(
      task.result !== undefined,
      state === "answering",
      `${about} has a result only to answer with.`,
    );
    const hasInputs = settings.hasStore ? state === "ready" : state !== "answering";
    assert.equal(task.work !== undefined, hasInputs, `${about} holds inputs only while it needs them.`);
    assert(task.attempts.length <= MAX_KEPT_ATTEMPTS, `${about} keeps too many attempts.`);
  }

  for (const lane of lanes.all.values()) {
    const counts = { sent: 0, unclaimed: 0, abandoned: 0 };
    for (const { state } of table.inLane(lane)) counts[state as keyof typeof counts]++;
    assert.deepEqual(lane.counts, counts, `Lane ${lane.id} counts its tasks.`);
    assert.equal(lane === lanes.current, lane.state !== "retired", "One lane at most takes new tasks.");
  }
  assert(lanes.all.size <= MAX_LANES + 1, "Lanes are bounded.");

  const onGrid = tasks.filter(({ state }) => isOnGrid(state));
  assert.equal(table.heldBytes, sumOf(tasks), "Held bytes add up.");
  assert.equal(table.unacceptedBytes, sumOf(onGrid), "Unaccepted bytes add up.");
  const largest = onGrid.reduce((most, { heldBytes }) => Math.max(most, heldBytes), 0);
  const inTransit = settings.budgetBytes * BUDGET_SHARES.inTransit;
  assert(table.unacceptedBytes - largest < inTransit, "Envelopes are within the budget, but for one.");
  const { size, calculatedSize } = results.recent;
  assert(size <= MAX_RECENT_RESULTS, "Recent results are bounded in number.");
  assert(calculatedSize <= Math.ceil(settings.budgetBytes * BUDGET_SHARES.recentResults), "And in bytes.");
}
