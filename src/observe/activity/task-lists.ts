import type { TaskList } from "./queries.js";

/** Makes one list of several processes', with the oldest first. */
export function mergedLists(lists: TaskList[], limit: number): TaskList {
  const oldestFirst = lists.flatMap(({ tasks }) => tasks).sort((a, b) => b.ageMs - a.ageMs);
  return {
    tasks: oldestFirst.slice(0, limit),
    total: lists.reduce((sum, { total }) => sum + total, 0),
    unbatched: lists.reduce((sum, { unbatched }) => sum + unbatched, 0),
  };
}
