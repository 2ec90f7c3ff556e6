// Assumptions about what Symphony's commands take and print. A failure quotes what was printed.
import { existsSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { profileDifference } from "../../profile/compare.js";
import {
  findApplication,
  listApplications,
  listOpenSessions,
  NO_SUCH_APPLICATION,
} from "../../symphony/applications.js";
import type { Commands } from "../../symphony/commands.js";
import { listConsumers } from "../../symphony/consumers.js";
import {
  computeHosts,
  egoInventory,
  parseResourceList,
  RESOURCE_LIST,
  vemInventory,
} from "../../symphony/inventory.js";
import { listPackages } from "../../symphony/packages.js";
import { parseSympingHosts, runSymping } from "../../symphony/symping.js";
import { type Check, confirm, confirmEqual, NotApplicable } from "./check.js";

const needs = ["profile"];
const quoted = (output: string): string => `It printed:\n${output.trim().slice(0, 3000)}`;

function requireEgosh(commands: Commands): void {
  if (!commands.find("egosh")) throw new NotApplicable("There is no egosh, as on Developer Edition.");
}

export const COMMAND_CHECKS: Check[] = [
  {
    id: "view-unknown",
    assumption: "soamview app gives status 81 for an unknown application.",
    needs: [],
    async run({ commands, settings }) {
      const { status, stdout, stderr } = await commands.attempt("soamview", [
        "app",
        `${settings.application}x`,
        "-l",
      ]);
      confirm(
        status === NO_SUCH_APPLICATION || /^\s*No applications found/.test(stdout),
        `The status was ${status}. ${quoted(stdout + stderr)}`,
      );
    },
  },
  {
    id: "view-status",
    assumption: "soamview app NAME -l has a Status line, and counts of tasks.",
    needs,
    async run({ commands, settings }) {
      const output = await commands.run("soamview", ["app", settings.application, "-l"]);
      confirm(
        [/^\s*Status\s*:\s*enabled/im, /^\s*Pending tasks/im, /^\s*Running tasks/im].every((line) =>
          line.test(output),
        ),
        quoted(output),
      );
    },
  },
  {
    id: "view-profile",
    assumption: "soamview app NAME -p prints all of the registered profile.",
    needs,
    async run({ commands, settings }) {
      const changes = profileDifference(
        settings.xml,
        await commands.run("soamview", ["app", settings.application, "-p"]),
      );
      const lost = changes.filter((line) => line.startsWith("-"));
      confirm(lost.length === 0, `It lacks or changes:\n${lost.slice(0, 10).join("\n")}`);
      return changes.length > 0 ? `It adds:\n${changes.slice(0, 10).join("\n")}` : undefined;
    },
  },
  {
    id: "view-applications",
    assumption: "A row of soamview app has the name, the state and the consumer.",
    needs,
    async run({ commands, settings: { application, consumer } }) {
      // Other rows are not quoted: they name the site's own applications.
      const found = (await listApplications(commands)).find((each) => each.application === application);
      confirmEqual(
        "Whether it is listed as enabled, with its consumer",
        [found?.enabled, found?.row.startsWith(consumer)],
        [true, true],
      );
    },
  },
  {
    id: "view-sessions",
    assumption: "soamview session tells open sessions from finished ones, and counts their tasks.",
    needs: ["connect"],
    async run(context) {
      const { commands, settings } = context;
      const session = await context.session();
      const isListed = async (): Promise<boolean> =>
        (await listOpenSessions(commands, settings.application)).some(({ id }) => id === session.id);
      const printed = async (): Promise<string> =>
        quoted(await commands.run("soamview", ["session", settings.application, "-s", "all"]));
      if (!(await isListed())) throw new Error(`An open session is not seen. ${await printed()}`);
      const counted = (await listOpenSessions(commands, settings.application, "open")).find(
        ({ id }) => id === session.id,
      );
      confirmEqual("Its running and pending tasks", [counted?.running, counted?.pending], [0, 0]);
      await session.close();
      if ((await isListed()) && (await sleep(2000).then(isListed)))
        throw new Error(`A closed session counts as open. ${await printed()}`);
    },
  },
  {
    id: "view-packages",
    assumption: "soamdeploy view has one header line, and starts each row with a package's name.",
    needs,
    async run({ commands, settings }) {
      confirm(
        (await listPackages(commands, settings.consumer)).includes(settings.packageName),
        "The scratch package is not seen.",
      );
    },
  },
  {
    id: "egosh-consumers",
    assumption: "egosh consumer list prints consumers' paths, and egosh consumer view takes one.",
    needs,
    async run({ commands, settings }) {
      requireEgosh(commands);
      confirm(
        (await listConsumers(commands)).includes(settings.consumer),
        "The list lacks the consumer's path.",
      );
      await commands.run("egosh", ["consumer", "view", settings.consumer]);
    },
  },
  {
    id: "egosh-groups",
    assumption: "egosh rg gives a group's slots, and egosh rg NAME its hosts.",
    needs: [],
    async run({ commands }) {
      requireEgosh(commands);
      const { hosts } = await egoInventory(commands, []);
      confirm(
        hosts.every(({ slots }) => slots !== null),
        "Some hosts' slots cannot be read.",
      );
      return `${hosts.length} hosts have ${hosts.reduce((sum, { slots }) => sum + (slots ?? 0), 0)} slots.`;
    },
  },
  {
    id: "egosh-resources",
    assumption: "egosh resource list -ll -o status,ncpus prints CSV with a NAME column.",
    needs: [],
    async run({ commands }) {
      requireEgosh(commands);
      const output = await commands.run("egosh", RESOURCE_LIST);
      confirm(
        parseResourceList(output).some(({ ok, cpus }) => ok && cpus),
        `No usable host is seen. ${quoted(output.split("\n")[0] ?? "")}`,
      );
      await computeHosts(commands);
    },
  },
  {
    id: "vem-resources",
    assumption: "vem_resource.conf has an AGENT line for each host.",
    needs: [],
    async run({ settings: { install } }) {
      if (!existsSync(join(install.home, "conf", "vem_resource.conf")))
        throw new NotApplicable("Only Developer Edition has the file.");
      confirm(
        (await vemInventory(install.home)).hosts.every(({ slots }) => slots),
        "Some hosts' slots cannot be read.",
      );
    },
  },
  {
    id: "symping",
    assumption: "symping takes -m and -r, and its output names the hosts that ran its tasks.",
    needs: [],
    startsService: true,
    async run({ commands }) {
      const known = await egoInventory(commands, []).catch(() => undefined);
      const output = await runSymping(commands, 2);
      confirm(
        parseSympingHosts(
          output,
          known?.hosts.map(({ name }) => name),
        ).length > 0,
        `No host is seen. ${quoted(output)}`,
      );
      return quoted(output);
    },
  },
];

/** It leaves the application disabled. */
export const LAST_CHECK: Check = {
  id: "register-disabled",
  assumption: "soamreg -f replaces an application, and -d registers it disabled.",
  needs: ["view-status"],
  async run({ commands, settings }) {
    await commands.run("soamreg", [settings.profileFile, "-f", "-d"]);
    confirmEqual(
      "Whether it is enabled",
      (await findApplication(commands, settings.application))?.enabled,
      false,
    );
  },
};
