import { setTimeout as sleep } from "node:timers/promises";
import { type Command, InvalidArgumentError } from "commander";
import { findMonitors, gather } from "../../observe/activity/directory.js";
import {
  ENDED_STATES,
  type ShownState,
  type TaskFilter,
  type TaskList,
  UNFINISHED_STATES,
} from "../../observe/activity/queries.js";
import { mergedLists } from "../../observe/activity/task-lists.js";
import { visible } from "../../observe/look/format.js";
import { didYouMean } from "../../support/suggest.js";
import { ignore } from "../../support/waits.js";
import { NOTHING_RUNS } from "../find-tasks.js";
import {
  applicationName,
  jsonOption,
  jsonText,
  print,
  printError,
  printJson,
  wholeNumber,
} from "../shared.js";
import { untilReaderLeaves } from "../signals.js";
import { describeTasks } from "../task-table.js";

interface Flags extends Pick<TaskFilter, "function" | "client" | "host" | "stragglers"> {
  state?: ShownState[];
  limit?: number;
  watch?: boolean;
  json?: boolean;
}

interface Listing extends TaskList {
  /** Why there was nobody to ask, if so. */
  absence: string | undefined;
  problems: string[];
}

const STATES: ShownState[] = [...UNFINISHED_STATES, ...ENDED_STATES];
const DEFAULT_LIMIT = 100;
/** A longer answer would hold up the process that gives it. */
const MAX_LIMIT = 100_000;
const WATCH_MS = 1000;
/** The lines of a screen that are not rows. */
const OTHER_LINES = 6;
const TO_TOP = "\x1b[H";
const CLEAR_LINE = "\x1b[K";
const CLEAR_BELOW = "\x1b[J";
const NO_WRAP = "\x1b[?7l";
const WRAP = "\x1b[?7h";

function states(text: string, earlier: ShownState[] = []): ShownState[] {
  const given = text.split(",").flatMap((word) => {
    const name = word
      .trim()
      .toLowerCase()
      .replace("cancelled", "canceled")
      .replace("canceling", "cancelling");
    const matching = STATES.filter((state) => state === name || name === "all");
    if (matching.length > 0) return matching;
    throw new InvalidArgumentError(`Give all, or some of ${STATES.join(", ")}.${didYouMean(name, STATES)}`);
  });
  return [...earlier, ...given];
}

async function list(
  application: string | undefined,
  filter: TaskFilter,
  signal?: AbortSignal,
): Promise<Listing> {
  const found = await findMonitors({ signal });
  const monitors = found.monitors.filter(
    ({ process }) => (application ?? process.application) === process.application,
  );
  const { answers, problems } = await gather(monitors.map((monitor) => monitor.tasks(filter)));
  const others = [...new Set(found.monitors.map(({ process }) => visible(process.application)))];
  const absence =
    others.length === 0
      ? NOTHING_RUNS
      : `Nothing of yours on this machine runs ${application}, only ${others.join(", ")}.`;
  return {
    ...mergedLists(answers, filter.limit),
    absence: monitors.length + found.problems.length === 0 ? absence : undefined,
    problems: [...found.problems, ...problems],
  };
}

function filterOf(
  { state, function: name, client, host, stragglers, limit }: Flags,
  byDefault: number,
): TaskFilter {
  return { states: state, function: name, client, host, stragglers, limit: limit ?? byDefault };
}

function describe(
  listing: Listing,
  { limit: _, watch: __, json: ___, ...filters }: Flags,
  width?: number,
): string {
  if (listing.absence) return `${listing.absence}\n`;
  // With nobody's answer, it is not known that there are none.
  if (listing.problems.length > 0 && listing.total === 0) return "";
  return describeTasks(listing, Object.keys(filters).length > 0, width);
}

const asJson = ({ tasks, total, unbatched }: Listing): TaskList => ({ tasks, total, unbatched });

function redraw(text: string): void {
  const { columns, rows } = process.stdout;
  const lines = text.split("\n").slice(0, rows || undefined);
  const fitted = lines.map((line) => CLEAR_LINE + [...line].slice(0, columns || undefined).join(""));
  // Some characters take two columns, and a line that wrapped would push the heading off the screen.
  process.stdout.write(TO_TOP + NO_WRAP + fitted.join("\n") + WRAP + CLEAR_BELOW);
}

async function watch(application: string | undefined, flags: Flags): Promise<void> {
  const signal = untilReaderLeaves();
  const isScreen = process.stdout.isTTY && !flags.json;
  while (!signal.aborted) {
    const fitting =
      isScreen && process.stdout.rows > OTHER_LINES ? process.stdout.rows - OTHER_LINES : DEFAULT_LIMIT;
    const listing = await list(application, filterOf(flags, fitting), signal).catch((error: unknown) =>
      signal.aborted ? undefined : Promise.reject(error),
    );
    if (!listing) return;
    const heading = [new Date().toTimeString().slice(0, 8), ...listing.problems].join("\n");
    const text = `${heading}\n${describe(listing, flags, (isScreen && process.stdout.columns) || undefined)}`;
    if (isScreen) redraw(text);
    else if (!flags.json) print(`${text}\n`);
    else {
      listing.problems.forEach(printError);
      print(jsonText(asJson(listing)));
    }
    await sleep(WATCH_MS, undefined, { signal }).catch(ignore);
  }
}

export function addTasks(program: Command): void {
  program
    .command("tasks")
    .description("list the tasks of your running bridges, Pools and Executors, the oldest first")
    .argument("[app]", "only this application's", applicationName)
    .option("--state <states>", `all, or some of ${STATES.join(", ")} (default: the unfinished)`, states)
    .option("--function <text>", "only those whose function or label has this text")
    .option("--client <text>", "only those whose client has this text")
    .option("--host <host>", "only those on this host")
    .option("--stragglers", "only those that have run far longer than is usual for their function")
    .option(
      "--limit <tasks>",
      `list at most this many (default: ${DEFAULT_LIMIT}, or ${MAX_LIMIT} with --json)`,
      wholeNumber(1, MAX_LIMIT),
    )
    .option("--watch", "list them again every second, until Ctrl-C")
    .addOption(jsonOption())
    .action(async (application: string | undefined, flags: Flags) => {
      if (flags.watch) return watch(application, flags);
      const listing = await list(application, filterOf(flags, flags.json ? MAX_LIMIT : DEFAULT_LIMIT));
      if (flags.json) printJson(asJson(listing));
      else process.stdout.write(describe(listing, flags));
      listing.problems.forEach(printError);
      if (listing.problems.length > 0) process.exitCode = 1;
    });
}
