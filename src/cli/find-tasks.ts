// Finds the user's tasks, in whichever of their processes, for `logs` and `kill`.
import { InvalidArgumentError } from "commander";
import { invalid } from "../errors.js";
import { type findMonitors, gather } from "../observe/activity/directory.js";
import { hasEnded, type Monitor, type TaskDetail } from "../observe/activity/queries.js";
import { visible } from "../observe/look/format.js";
import { SHORT_ID_LENGTH, shortId } from "../protocol/short-id.js";

export const NOTHING_RUNS = "No bridge, Pool or Executor of yours is running on this machine.";

export interface FoundTask {
  monitor: Monitor;
  task: TaskDetail;
}

export function taskId(text: string): string {
  if (/^[0-9a-f]{1,256}$/i.test(text)) return text.toLowerCase();
  throw new InvalidArgumentError("Give a task's id, or its first digits, as soam-bridge tasks shows it.");
}

/** Such as "3fa85f645717 (price)". */
export function nameOf({ id, function: name }: TaskDetail): string {
  return name === null ? shortId(id) : `${shortId(id)} (${visible(name)})`;
}

/** Throws unless exactly one task's id starts so. */
export async function findTask(
  { monitors, problems: silent }: Awaited<ReturnType<typeof findMonitors>>,
  prefix: string,
): Promise<FoundTask> {
  const asked = await gather(
    monitors.map(async (monitor) => (await monitor.find({ prefix })).map((task) => ({ monitor, task }))),
  );
  const problems = [...silent, ...asked.problems].join(" ");
  // Scaler may have moved a task from one bridge to another, and then the one that has it now comes first.
  const found = asked.answers
    .flat()
    .sort((a, b) => Number(hasEnded(a.task.state)) - Number(hasEnded(b.task.state)));
  const [first] = found;
  if (!first) {
    const hint = "One that has ended is kept only for a while. To list them: soam-bridge tasks --state all";
    throw invalid(
      `No task's id starts with ${prefix}. ${problems || (monitors.length > 0 ? hint : NOTHING_RUNS)}`,
    );
  }
  if (found.some(({ task }) => task.id !== first.task.id)) {
    const examples = found.slice(0, 5).map(({ task }) => task.id);
    throw invalid(
      `Several tasks' ids start with ${prefix}, such as ${examples.join(", ")}. Give more digits.`,
    );
  }
  if (problems && prefix.length < SHORT_ID_LENGTH)
    throw invalid(
      `${problems} One of its tasks could start with ${prefix} too, so give ${SHORT_ID_LENGTH} digits.`,
    );
  return first;
}
