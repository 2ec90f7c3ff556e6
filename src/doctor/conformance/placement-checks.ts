// Assumptions about the slots and hosts that a session's tasks get. Other people use the grid, so a task that is
// given no slots proves nothing, and no check asks for more than two that could be granted.
import { setTimeout as sleep } from "node:timers/promises";
import { hasCode } from "../../errors.js";
import { DEFAULT_COMPUTE_GROUP } from "../../profile/model.js";
import { BytesMessage } from "../../soam/message.js";
import type { Session } from "../../soam/session.js";
import type { SessionOptions } from "../../soam/session-options.js";
import { ignore, waitFor } from "../../support/waits.js";
import { Commands } from "../../symphony/commands.js";
import { editionOf } from "../../symphony/install.js";
import { findInventory, groupsOf, parseGroupHosts, parseGroupSlots } from "../../symphony/inventory.js";
import { ask, bytesOf, type Check, type CheckContext, confirm, NotApplicable } from "./check.js";
import type { Description } from "./requests.js";

const needs = ["run-off-main-thread"];

/** How long a task that must not run is watched, once an instance is idle. */
const WATCH_MS = 1000;
const FIRST_PAUSE_MS = 500;
const NO_SUCH_GROUP = "SoamBridgeNoSuchGroup";
const NOT_FOR_TASKS = /management|internal/i;

/** Symphony may know a host by its long name, and the host itself by its short one. */
const shortName = (host: string): string => host.toLowerCase().replace(/\..*/, "");

/** The host that runs a task of the session. */
async function hostOfTask(context: CheckContext, session: Session, what: string): Promise<string> {
  // A check has three such waits at most, and must end by itself to say that it cannot tell.
  const timeoutMs = context.settings.startTimeoutMs / 4;
  try {
    return shortName(
      (await waitFor(ask<Description>(session, { op: "describe" }), what, { timeoutMs })).host,
    );
  } catch (error) {
    if (!hasCode(error, "TIMEOUT")) throw error;
    throw new NotApplicable(
      `Cannot tell: ${what} did not run within ${timeoutMs / 1000} s. The grid may be busy, or the consumer's share too small.`,
    );
  }
}

/** Asks for what no host can give, and returns what the grid did about it. */
async function confirmNeverRuns(
  context: CheckContext,
  options: SessionOptions,
  what: string,
): Promise<string> {
  const session = await context.session(options).catch((error: unknown) => {
    if (!hasCode(error, "SESSION_FAILED")) throw error;
  });
  if (!session) return "is refused";
  const outcome = session.submit(bytesOf(""), new BytesMessage()).then(
    () => "runs",
    () => "fails",
  );
  // An instance that is idle after a later task would have taken this one, if it could.
  await hostOfTask(context, await context.session(), "an ordinary task");
  const seen = await Promise.race([outcome, sleep(WATCH_MS, "stays pending")]);
  await session.close().catch(ignore);
  confirm(seen !== "runs", `The grid ran ${what}.`);
  return seen;
}

/** A compute group besides the default one, and the hosts of both. */
async function findTwoGroups({ settings, signal }: CheckContext): Promise<Map<string, string[]> | undefined> {
  // These go unrecorded, since a report is not to name the site's groups.
  const commands = new Commands(settings.install, { ...settings.commands, signal });
  const egosh = async (...args: string[]): Promise<string> => (await commands.attempt("egosh", args)).stdout;
  const totals = await egosh("rg");
  const consumers = new Set((await egosh("consumer", "view", settings.consumer)).split(/[^\w.-]+/));
  const [other] = (totals.match(/(?<=^ *)[\w.-]+(?= )/gm) ?? [])
    .filter(
      (name) => name !== DEFAULT_COMPUTE_GROUP && !NOT_FOR_TASKS.test(name) && parseGroupSlots(totals, name),
    )
    .sort((a, b) => Number(consumers.has(b)) - Number(consumers.has(a)));
  if (!other) return undefined;
  const groups = new Map<string, string[]>();
  for (const name of [DEFAULT_COMPUTE_GROUP, other])
    groups.set(name, parseGroupHosts(await egosh("rg", name)).map(shortName));
  return groups;
}

/** Leaves the application's only instance idle on a host that one of the groups lacks, and returns that group. */
async function startOutsideOne(
  context: CheckContext,
  groups: Map<string, string[]>,
): Promise<[name: string, hosts: string[]]> {
  const names = [...groups.keys()];
  const groupWithout = (host: string): [string, string[]] | undefined =>
    [...groups].find(([, hosts]) => hosts.length > 0 && !hosts.includes(host));
  const hostsDiffer = [...groups.values()].flat().some(groupWithout);
  const deadline = performance.now() + context.settings.startTimeoutMs / 4;
  for (let pauseMs = FIRST_PAUSE_MS; ; pauseMs *= 2) {
    // A filter can only narrow the application's groups. This also ends the instance of the try before.
    await context.registerWith({ resourceGroupName: names.join(" ") }).catch((error: unknown) => {
      if (!hasCode(error, "COMMAND_FAILED")) throw error;
      throw new NotApplicable("Cannot tell: the consumer may not use a second resource group.");
    });
    const both = await context.session({ resourceGroups: names });
    const group = groupWithout(await hostOfTask(context, both, "a task with a filter of two groups"));
    if (group) return group;
    if (!hostsDiffer || performance.now() + pauseMs > deadline)
      throw new NotApplicable("Cannot tell: both resource groups have the host that tasks go to.");
    // The other hosts may have been full for a moment, as they are while the earlier checks' instances end.
    await sleep(pauseMs);
  }
}

async function confirmConfined(context: CheckContext, groups: Map<string, string[]>): Promise<string> {
  const [name, hosts] = await startOutsideOne(context, groups);
  // An instance is now idle outside that group, and a grid that ignored the filter would use it.
  const one = await context.session({ resourceGroups: [name] });
  const host = await hostOfTask(context, one, "a task with a filter of one group");
  if (hosts.includes(host)) return "A task passed over an idle instance, for a host of its filter's group.";
  if (![...groups.values()].flat().includes(host))
    throw new NotApplicable("Cannot tell: hosts give other names for themselves than egosh does.");
  throw new Error("A task ran on a host outside its filter's group.");
}

export const PLACEMENT_CHECKS: Check[] = [
  {
    id: "slot-ratio",
    assumption: "With a service-to-slot ratio of 1:N, a task runs only with N slots of one host.",
    needs,
    startsService: true,
    async run(context) {
      const wide = await context.session({ slotsPerTask: 2 });
      const inventory = await findInventory(context.commands, groupsOf([]), () => undefined);
      const slots = inventory?.hosts.map((host) => host.slots ?? Number.NaN) ?? [];
      const most = Math.max(...slots);
      if (!Number.isFinite(most)) throw new NotApplicable("Cannot tell: the hosts' slots cannot be read.");
      // A host's slots may be an estimate, so this leaves a margin.
      const tooMany = 2 * most + 1;
      const seen = await confirmNeverRuns(
        context,
        { slotsPerTask: tooMany },
        `a task of ${tooMany} slots, though no host has more than ${most}`,
      );
      if (most < 2) throw new NotApplicable("Cannot tell: no host has two slots.");
      await hostOfTask(context, wide, "a task of two slots");
      return `A task of 2 slots runs, and one of ${tooMany} ${seen}.`;
    },
  },
  {
    id: "group-filter",
    assumption: "With a resource group filter, a session's tasks run only on the hosts of those groups.",
    needs,
    startsService: true,
    async run(context) {
      if (editionOf(context.settings.install) === "developer")
        throw new NotApplicable("Developer Edition has no resource groups.");
      await context.session({ resourceGroups: [DEFAULT_COMPUTE_GROUP] });
      const groups = context.commands.find("egosh") && (await findTwoGroups(context));
      if (groups) return confirmConfined(context, groups);
      const seen = await confirmNeverRuns(
        context,
        { resourceGroups: [NO_SUCH_GROUP] },
        "a task whose filter names a group that does not exist",
      );
      throw new NotApplicable(
        `Cannot tell: no second compute group is seen. A task for an unknown group ${seen}.`,
      );
    },
  },
];
