import type { Commands } from "./commands.js";

/** The grid's ids of a session's tasks. */
export interface TaskLists {
  running: string[];
  pending: string[];
}

/** `most` is how many unfinished tasks the session has. */
export async function listTasks(
  commands: Commands,
  application: string,
  sessionId: string,
  most: number,
): Promise<TaskLists> {
  const list = async (state: keyof TaskLists): Promise<string[]> => {
    const args = ["task", `${application}:${sessionId}`, "-s", state, "-n", String(most)];
    const view = await commands.attempt("soamview", args);
    if (view.status === 0 && /^\s*TASK\s/m.test(view.stdout))
      return view.stdout.match(/(?<=^ *)\d+(?= )/gm) ?? [];
    if (/^\s*No\b.*\btask/im.test(`${view.stdout}\n${view.stderr}`)) return [];
    throw commands.failure("soamview", args, view);
  };
  return { running: await list("running"), pending: await list("pending") };
}
