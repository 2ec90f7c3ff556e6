import { once } from "node:events";
import { type Command, Option } from "commander";
import { hasCode, invalid } from "../../errors.js";
import { findMonitors } from "../../observe/activity/directory.js";
import { hasEnded, type TaskDetail, type TaskOutput, WAITS } from "../../observe/activity/queries.js";
import { counted, duration, visible } from "../../observe/look/format.js";
import { withoutControls } from "../../support/log.js";
import { ignore } from "../../support/waits.js";
import { type FoundTask, findTask, nameOf, taskId } from "../find-tasks.js";
import { jsonOption, printError, printJson } from "../shared.js";
import { untilReaderLeaves } from "../signals.js";

interface Flags {
  follow?: boolean;
  json?: boolean;
}

function describe(task: TaskDetail, hasPrinted: boolean): string {
  const { state, host, runMs, waitsFor, cause, error, attempts } = task;
  const verb = { succeeded: "succeeded", failed: "failed", canceled: "was cancelled" }[state as string];
  const time = runMs === null ? "" : ` ${verb ? "after" : "for"} ${duration(runMs)}`;
  const earlier = attempts.slice(0, state === "queued" ? undefined : -1);
  const sentences = [
    `Task ${nameOf(task)} ${verb ?? `is ${state}`}${host ? ` on ${visible(host)}` : ""}${time}${cause ? `: ${visible(cause)}` : ""}.`,
    waitsFor && `It waits for ${WAITS[waitsFor]}.`,
    ...earlier.map(
      ({ number, host, cause }) =>
        `Attempt ${number}${host ? `, on ${visible(host)}` : ""}: ${visible(cause ?? "sent again")}.`,
    ),
    !hasPrinted &&
      (state === "sent"
        ? "With no live link, no output comes before its end."
        : "No output has come from it."),
  ];
  return sentences.filter(Boolean).join(" ") + (error ? `\n${error}` : "");
}

async function read({ monitor, task }: FoundTask, from: number, waits: boolean): Promise<TaskOutput> {
  const output = await monitor.output({ id: task.id, from, waits });
  if (output) return output;
  throw invalid(
    `Task ${nameOf(task)} has left ${visible(monitor.process.name)}: it has ended, or moved to another worker.`,
  );
}

/** Both of a task's streams go to standard output, in their order, and what is said about it to standard error. */
async function show(found: FoundTask, follows: boolean, signal: AbortSignal): Promise<void> {
  let from = 0;
  let endsLine = true;
  const say = (text: string): void => {
    if (!endsLine && process.stdout.isTTY) process.stdout.write("\n");
    printError(text);
  };
  for (let isOver = false; !isOver; ) {
    const { printed, skipped, next, state } = await read(found, from, follows);
    if (skipped > 0)
      say(`Left out ${counted(skipped, "character")}, since only the end of the output is kept.`);
    // A progress bar's carriage return would let it write over earlier text.
    const text = withoutControls(
      printed
        .map(([, part]) => part)
        .join("")
        .replace(/\r\n?/g, "\n"),
    );
    if (text) endsLine = text.endsWith("\n");
    if (!process.stdout.write(text)) await once(process.stdout, "drain", { signal }).catch(ignore);
    from = next;
    isOver = !follows || hasEnded(state);
  }
  const [latest] = await found.monitor.find({ prefix: found.task.id }).catch(() => []);
  if (latest) say(describe(latest, from > 0));
}

export function addLogs(program: Command): void {
  program
    .command("logs")
    .description("print what a task has printed so far, and how it stands")
    .argument("<task>", "its id, or enough of the first digits", taskId)
    .addOption(new Option("-f, --follow", "go on until it ends").conflicts("json"))
    .addOption(jsonOption())
    .action(async (prefix: string, { follow = false, json }: Flags) => {
      const signal = untilReaderLeaves();
      try {
        const found = await findTask(await findMonitors({ signal }), prefix);
        if (!json) return await show(found, follow, signal);
        const { printed, skipped } = await read(found, 0, false);
        printJson({ ...found.task, skipped, output: printed.map(([stream, text]) => ({ stream, text })) });
      } catch (error) {
        if (!hasCode(error, "ABORTED")) throw error;
      }
    });
}
