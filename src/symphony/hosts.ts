// Which hosts run tasks, and closing, opening and removing them.
import { listOpenSessions, type OpenSession } from "./applications.js";
import type { Commands } from "./commands.js";
import { type EgoResource, parseResourceList, RESOURCE_LIST } from "./inventory.js";

const MAX_TASK_ROWS = 1_000_000;

/** Management hosts too. A cluster always has one, so a list with no host is one that was misread. */
export async function listResources(commands: Commands): Promise<EgoResource[]> {
  const list = await commands.attempt("egosh", RESOURCE_LIST);
  const resources = parseResourceList(list.stdout);
  if (list.status !== 0 || resources.length === 0) throw commands.failure("egosh", RESOURCE_LIST, list);
  return resources;
}

/** A host that has gone already is no error. */
export async function changeResource(
  commands: Commands,
  action: ["close"] | ["close", "-reclaim"] | ["open"] | ["remove"],
  host: string,
): Promise<void> {
  const args = ["resource", ...action, host];
  const done = await commands.attempt("egosh", args);
  if (done.status !== 0 && !/No resource found/.test(done.stdout + done.stderr))
    throw commands.failure("egosh", args, done);
}

/** A host's name as different programs would agree on it. */
export function shortHostName(name: string): string {
  return /^[\d.]+$/.test(name) ? name : name.toLowerCase().replace(/\..*/, "");
}

/**
 * The short name of the host of each row of `soamview task`. Which column has it is not published, so it is
 * recognised by name. Undefined unless every row names exactly one of `hosts`.
 */
export function hostsOfTasks(text: string, hosts: Set<string>): string[] | undefined {
  if (!/^\s*TASK\s/m.test(text)) return /^\s*No\b.*\btask/im.test(text) ? [] : undefined;
  const named = (text.match(/^ *\d+\s.*/gm) ?? []).map((row) =>
    row
      .split(/\s+/)
      .map(shortHostName)
      .filter((word) => hosts.has(word)),
  );
  return named.every((names) => names.length === 1) ? named.flat() : undefined;
}

/** An application's running tasks, as the short names of their hosts. Undefined unless all are accounted for. */
export async function locateRunningTasks(
  commands: Commands,
  application: string,
  hosts: Set<string>,
): Promise<string[] | undefined> {
  const located: string[][] = [];
  const short: { before: OpenSession; missing: number }[] = [];
  for (const session of await listOpenSessions(commands, application)) {
    if (session.running === null) return undefined;
    if (session.running === 0) continue;
    const args = ["task", `${application}:${session.id}`, "-s", "running", "-n", String(MAX_TASK_ROWS)];
    const { stdout, stderr } = await commands.attempt("soamview", args);
    const found = hostsOfTasks(`${stdout}\n${stderr}`, hosts);
    if (!found) return undefined;
    if (found.length < session.running)
      short.push({ before: session, missing: session.running - found.length });
    located.push(found);
  }
  // Unless the missing tasks have ended meanwhile, a list was not whole.
  const later = short.length > 0 ? await listOpenSessions(commands, application) : [];
  const isExplained = short.every(({ before, missing }) => {
    const after = later.find(({ id }) => id === before.id);
    return !after || (after.done ?? 0) - (before.done ?? Number.POSITIVE_INFINITY) >= missing;
  });
  return isExplained ? located.flat() : undefined;
}
