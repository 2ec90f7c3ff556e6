// Which hosts run tasks, and closing, opening and removing them.
import { randomBytes } from "node:crypto";
import { listOpenSessions, type OpenSession } from "./applications.js";
import type { Commands } from "./commands.js";
import { type EgoResource, parseResourceList, RESOURCE_LIST } from "./inventory.js";

const MAX_TASK_ROWS = 1_000_000;
const NO_SUCH_HOST = /No resource found/;
/** IBM has published no refusal, so these are the words that one is likely to have. */
const REFUSAL =
  /authori[sz]|authenticat|permi(?:ssion|tted)|privilege|denied|administrator|\blog(?:ged)? ?(?:on|in)\b|user account|credential/i;

export interface RunningTask {
  /** APPLICATION:SESSION:TASK */
  id: string;
  /** Its short name. */
  host: string;
}

/** Lists all hosts, management hosts too. A cluster always has one, so an empty list is an error. */
export async function listResources(commands: Commands): Promise<EgoResource[]> {
  const list = await commands.attempt("egosh", RESOURCE_LIST);
  const resources = parseResourceList(list.stdout);
  if (list.status !== 0 || resources.length === 0) throw commands.failure("egosh", RESOURCE_LIST, list);
  return resources;
}

/** Closes, opens or removes a host. It is not an error if the host has gone already. */
export async function changeResource(
  commands: Commands,
  action: ["close"] | ["close", "-reclaim"] | ["open"] | ["remove"],
  host: string,
): Promise<void> {
  const args = ["resource", ...action, host];
  const done = await commands.attempt("egosh", args);
  if (done.status !== 0 && !NO_SUCH_HOST.test(done.stdout + done.stderr))
    throw commands.failure("egosh", args, done);
}

/**
 * Asks to close a host that no cluster has, which touches nothing. `not-refused` is no proof of permission, since
 * egosh may look for the host first.
 */
export async function tryClosingNoHost(
  commands: Commands,
): Promise<{ answer: "refused" | "not-refused" | "unclear"; said: string }> {
  const name = `soam-bridge-check-${randomBytes(5).toString("hex")}`;
  const { stdout, stderr } = await commands.attempt("egosh", ["resource", "close", name]);
  const said = `${stderr}\n${stdout}`.trim().replace(/\s+/g, " ").slice(0, 500) || "(nothing)";
  if (REFUSAL.test(said)) return { answer: "refused", said };
  return { answer: NO_SUCH_HOST.test(said) ? "not-refused" : "unclear", said };
}

/** A host's name in lower case and without its domain, so that names from different programs can be compared. */
export function shortHostName(name: string): string {
  return /^[\d.]+$/.test(name) ? name : name.toLowerCase().replace(/\..*/, "");
}

/**
 * The number and host of each row of `soamview task`. No column for the host has been published, so it is recognised
 * by name, also if a process id is joined to it. Undefined unless every row names exactly one of `hosts`.
 */
export function parseTasks(text: string, hosts: Set<string>): RunningTask[] | undefined {
  if (!/^\s*TASK\s/m.test(text)) return /^\s*No\b.*\btask/im.test(text) ? [] : undefined;
  const tasks: RunningTask[] = [];
  for (const [, id = "", rest = ""] of text.matchAll(/^ *(\d+)[ \t]+(.*)/gm)) {
    // A number is a time or a process id, even if a host has such a name.
    const words = rest.split(/[\s:@()]+/).filter((word) => !/^\d*$/.test(word));
    const [host, another] = words.map(shortHostName).filter((word) => hosts.has(word));
    if (host === undefined || another !== undefined) return undefined;
    tasks.push({ id, host });
  }
  return tasks;
}

/** An application's running tasks. Undefined unless all are accounted for. */
export async function locateRunningTasks(
  commands: Commands,
  application: string,
  hosts: Set<string>,
): Promise<RunningTask[] | undefined> {
  const located: RunningTask[][] = [];
  const short: { before: OpenSession; missing: number }[] = [];
  for (const session of await listOpenSessions(commands, application)) {
    if (session.running === null) return undefined;
    if (session.running === 0) continue;
    const args = ["task", `${application}:${session.id}`, "-s", "running", "-n", String(MAX_TASK_ROWS)];
    const { stdout, stderr } = await commands.attempt("soamview", args);
    const found = parseTasks(`${stdout}\n${stderr}`, hosts);
    if (!found) return undefined;
    if (found.length < session.running)
      short.push({ before: session, missing: session.running - found.length });
    located.push(found.map(({ id, host }) => ({ id: `${application}:${session.id}:${id}`, host })));
  }
  // A list that is shorter than the count is incomplete, unless that many tasks have ended meanwhile.
  const later = short.length > 0 ? await listOpenSessions(commands, application) : [];
  const isExplained = short.every(({ before, missing }) => {
    const after = later.find(({ id }) => id === before.id);
    return !after || (after.done ?? 0) - (before.done ?? Number.POSITIVE_INFINITY) >= missing;
  });
  return isExplained ? located.flat() : undefined;
}
