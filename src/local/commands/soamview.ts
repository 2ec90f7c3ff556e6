import type { Application, Grid } from "../grid.js";
import type { GridSession } from "../session.js";
import { applicationNamed, type Command, parseCommand, table, usage } from "./command.js";
import { MANAGEMENT_HOST } from "./egosh.js";
import { statusOf } from "./status.js";

export const soamview: Command = (grid, { args }) => {
  const {
    words: [subject, name],
    values,
    has,
  } = parseCommand(args, "s", "lp");
  const named = name === undefined ? undefined : applicationNamed(grid, name);
  if (subject === "session" && named && (values.s ?? "open") === "open") return sessionTable(grid, named);
  if (subject !== "app" || (has("p") && !named)) {
    throw usage(
      "soamview app [APP] [-s enabled|disabled] [-l]",
      "soamview app APP -p",
      "soamview session APP [-s open]",
    );
  }
  if (named && has("p")) return named.xml;

  const shown = (named ? [named] : [...grid.applications.values()]).filter(
    (each) => !values.s || values.s === stateOf(each),
  );
  if (shown.length === 0) return "No applications found.\n";
  if (has("l")) return shown.map((application) => details(grid, application)).join("\n");
  return table([
    ["APPLICATION", "STATUS", "CONSUMER"],
    ...shown.map((each) => [each.profile.application, stateOf(each), each.profile.consumer]),
  ]);
};

function stateOf({ enabled }: Application): string {
  return enabled ? "enabled" : "disabled";
}

function details(grid: Grid, application: Application): string {
  const status = statusOf(grid, application);
  return table([
    ["Application name:", status.name],
    ["Status:", stateOf(application)],
    ["SSM host:", status.enabled ? MANAGEMENT_HOST : "-"],
    ["Consumer:", status.consumer],
    ["Pending tasks:", status.pending],
    ["Running tasks:", status.running],
    ["Done tasks:", status.done],
  ]);
}

function sessionTable(grid: Grid, application: Application): string {
  const sessions = grid.sessionsOf(application);
  if (sessions.length === 0) return "No sessions found.\n";
  const headings = ["SESSION", "STAT", "PRI", "DONE", "RUN", "ERR", "CANL", "PEND", "CREATED", "INST"];
  return `Application: ${application.profile.application}\n${table([headings, ...sessions.map(sessionRow)])}`;
}

function sessionRow({ settings, counts, pending, created }: GridSession): (string | number)[] {
  const day = created.toLocaleDateString("en-US", { month: "2-digit", day: "2-digit" });
  const time = `${day}, ${created.toTimeString().slice(0, 8)}`;
  return [
    settings.id,
    "open",
    settings.type.priority,
    counts.done,
    counts.running,
    counts.failed,
    0,
    pending,
    time,
    counts.running,
  ];
}
