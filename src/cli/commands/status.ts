import type { Command } from "commander";
import { type ApplicationStatus, statusOf } from "../../deploy/status.js";
import { printable } from "../../support/log.js";
import { table } from "../../support/table.js";
import { listApplications } from "../../symphony/applications.js";
import { describeHostStatus, hostStatusAsJson, hostStatusOf } from "../host-status.js";
import { type GridFlags, reachGrid, withGridOptions } from "../options/grid.js";
import { applicationName, jsonOption, print, printJson } from "../shared.js";

const stateOf = (enabled: boolean): string => (enabled ? "enabled" : "disabled");

function describe(
  { application, enabled, consumer, services, sessions, tasks, startFailures, earlier }: ApplicationStatus,
  hostRows: string[][],
): string {
  const figures = Object.entries(tasks).map(([state, figure]) => `${figure ?? "unknown"} ${state}`);
  const rows = [
    ["Application", `${application}, ${stateOf(enabled)} in ${consumer}`],
    ...services.map(({ name, package: made, allow, python }) => [
      "Service",
      [name, made && `from ${made}`, allow && `allows ${allow.join(",")}`, python && `with ${python}`]
        .filter(Boolean)
        .join(", "),
    ]),
    ["Open sessions", String(sessions ?? "unknown")],
    ["Tasks", figures.join(", ")],
    ...startFailures.map(({ host, reason }) => ["Cannot start", `on ${host}: ${reason}`]),
    ...hostRows,
    [
      "Rollback",
      earlier[0]
        ? `to ${earlier[0].package ?? "the profile"} as it was until ${earlier[0].replaced}`
        : "no earlier profile is kept here",
    ],
  ];
  return table(rows.map((row) => row.map(printable)));
}

export function addStatus(program: Command): void {
  const command = program
    .command("status")
    .description("show an application, or list them all")
    .argument("[app]", "the application's name", applicationName);
  withGridOptions(command)
    .addOption(jsonOption())
    .action(async (application: string | undefined, flags: GridFlags & { json?: boolean }) => {
      const { commands, ...access } = await reachGrid(flags);
      if (application !== undefined) {
        const status = await statusOf(commands, application);
        const hosts = await hostStatusOf(commands.install, application, access);
        if (flags.json) return printJson({ ...status, ...hostStatusAsJson(hosts, Date.now()) });
        return print(describe(status, describeHostStatus(hosts, Date.now())));
      }
      const applications = (await listApplications(commands)).map(({ row, ...listed }) => ({
        ...listed,
        consumer: row.split(/\s{2,}/)[0] || null,
      }));
      if (flags.json) return printJson({ applications });
      const rows = applications.map((each) =>
        [each.application, stateOf(each.enabled), each.consumer ?? "-"].map(printable),
      );
      print(
        rows.length > 0
          ? table([["APPLICATION", "STATUS", "CONSUMER"], ...rows])
          : "No application is registered.",
      );
    });
}
