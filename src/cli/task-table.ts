// The text that `tasks` prints.

import { type TaskList, type TaskRow, WAITS } from "../observe/activity/queries.js";
import { bytes, counted, duration, visible, whole } from "../observe/look/format.js";
import { shortId } from "../protocol/short-id.js";
import { table } from "../support/table.js";

const MAX_FUNCTION_LENGTH = 40;
const MAX_CLIENT_LENGTH = 28;

/** Names that are alike often differ at their ends, so the middle goes. */
function shortened(text: string, length: number): string {
  const characters = [...visible(text)];
  if (characters.length <= length) return characters.join("");
  return `${characters.slice(0, length - 9).join("")}…${characters.slice(-8).join("")}`;
}

export function noteOn({ waitsFor, isStraggler, runMs, usualMs, cause }: TaskRow): string {
  if (waitsFor) return `waits for ${WAITS[waitsFor]}`;
  if (isStraggler) return `straggler: ${duration(runMs ?? 0)}, usually ${duration(usualMs ?? 0)}`;
  return visible(cause ?? "");
}

const COLUMNS: Record<string, (task: TaskRow) => string | number | null> = {
  ID: ({ id }) => shortId(id),
  APP: ({ application }) => visible(application),
  STATE: ({ state }) => state,
  FUNCTION: ({ function: name, calls }) =>
    name && `${shortened(name, MAX_FUNCTION_LENGTH)}${calls > 1 ? ` ×${calls}` : ""}`,
  CLIENT: ({ client }) => shortened(client, MAX_CLIENT_LENGTH),
  HOST: ({ host }) => host && visible(host),
  AGE: ({ ageMs }) => duration(ageMs),
  ATTEMPT: ({ attempt }) => attempt || null,
  CORES: ({ cores, gpus }) => (gpus > 0 ? `${cores}+${counted(gpus, "GPU")}` : cores),
  CPU: ({ cpuPercent }) => (cpuPercent === null ? null : `${cpuPercent}%`),
  MEMORY: ({ memoryBytes }) => (memoryBytes === null ? null : bytes(memoryBytes)),
  NOTE: noteOn,
};

/** On a narrow screen these go, in this order, so that there is room for the note. */
const SPARE_COLUMNS = ["CORES", "ATTEMPT", "CLIENT", "MEMORY", "CPU"];

function tableOf(tasks: TaskRow[], width: number): string {
  const columns = new Map(Object.entries(COLUMNS));
  if (tasks.every(({ application }) => application === tasks[0]?.application)) columns.delete("APP");
  const tabulate = (): string =>
    table([
      [...columns.keys()],
      ...tasks.map((task) => [...columns.values()].map((cell) => cell(task) ?? "-")),
    ]);
  for (const spare of SPARE_COLUMNS) {
    const text = tabulate();
    if (text.split("\n").every((line) => line.length <= width)) return text;
    columns.delete(spare);
  }
  return tabulate();
}

export function describeTasks(
  { tasks, total, unbatched }: TaskList,
  isFiltered: boolean,
  width = Number.POSITIVE_INFINITY,
): string {
  const lines = [
    total === 0 && (isFiltered ? "No task matches." : "No task is unfinished."),
    total > tasks.length &&
      `The oldest ${whole(tasks.length)} of ${whole(total)} tasks. Filter them, or raise --limit.`,
    unbatched > 0 && !isFiltered && `Not yet in a task: ${counted(unbatched, "more call")}.`,
    tasks.some(({ state }) => state === "sent") &&
      "A task that is sent may be running: its host has no live link to say so.",
  ];
  const text = tasks.length > 0 ? tableOf(tasks, width) : "";
  return text + lines.flatMap((line) => (line ? `${line}\n` : [])).join("");
}
