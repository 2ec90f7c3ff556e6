import { table } from "../../support/table.js";
import type { Application, Grid } from "../grid.js";
import type { GridSession, GridTask } from "../session.js";
import { applicationNamed, type Command, type ParsedCommand, parseCommand } from "./command.js";
import { MANAGEMENT_HOST } from "./egosh.js";
import { statusOf } from "./status.js";
import { usage } from "./usage.js";

type Row = (string | number)[];

export const soamview: Command = (grid, { args }) => {
  const parsed = parseCommand(args, "sn", "lp");
  const [subject, target] = parsed.words;
  const [name = "", sessionId] = target?.split(":") ?? [];
  if (subject === "app" && !(parsed.has("p") && !name)) return viewApplications(grid, name, parsed);
  if (subject === "service" && name) return viewInstances(applicationNamed(grid, name));
  if (subject === "session" && name)
    return viewSessions(grid, applicationNamed(grid, name), sessionId, parsed);
  if (subject === "task" && sessionId && /^\d*$/.test(parsed.values.n ?? "")) {
    return viewTasks(sessionNamed(grid, applicationNamed(grid, name), sessionId), parsed);
  }
  throw usage("soamview");
};

function viewApplications(grid: Grid, name: string, { values, has }: ParsedCommand): string {
  if (has("p")) return applicationNamed(grid, name).xml;
  const stateOf = ({ enabled }: Application): string => (enabled ? "enabled" : "disabled");
  const all = name ? [applicationNamed(grid, name)] : [...grid.applications.values()];
  const shown = all.filter((each) => matches(values.s ?? "all", stateOf(each)));
  if (shown.length === 0) return "No applications found.\n";
  if (!has("l")) {
    return table([
      ["APPLICATION", "STATUS", "CONSUMER"],
      ...shown.map((each) => [each.profile.application, stateOf(each), each.profile.consumer]),
    ]);
  }
  const details = (application: Application): string => {
    const status = statusOf(grid, application);
    const sessions = (wanted: string): GridSession[] =>
      grid.sessionsOf(application).filter(({ state }) => state === wanted);
    return table([
      ["Application name:", status.name],
      ["Status:", stateOf(application)],
      ["SSM host:", status.enabled ? MANAGEMENT_HOST : "-"],
      ["Consumer:", status.consumer],
      ["Open sessions:", sessions("open").length],
      ["Suspended sessions:", sessions("suspended").length],
      ["Pending tasks in open sessions:", sessions("open").reduce((sum, { pending }) => sum + pending, 0)],
      ["Running tasks:", status.running],
      ["Done tasks:", status.done],
    ]);
  };
  return shown.map(details).join("\n");
}

function viewInstances({ allocations }: Application): string {
  const rows = allocations.flatMap(({ service, everyInstance }) =>
    everyInstance.map(({ host, state }) => [service.name, host, state]),
  );
  if (rows.length === 0) return "No service instances found.\n";
  return table([["SERVICE", "HOST", "STATUS"], ...rows.sort()]);
}

function sessionNamed(grid: Grid, application: Application, id: string): GridSession {
  const session = [...application.history, ...grid.sessionsOf(application)].find(
    (each) => each.settings.id === id,
  );
  if (!session) throw new Error(`${application.profile.application} has no session ${id}.`);
  return session;
}

function viewSessions(
  grid: Grid,
  application: Application,
  id: string | undefined,
  { values, has }: ParsedCommand,
): string {
  const shown = id
    ? [sessionNamed(grid, application, id)]
    : [...application.history, ...grid.sessionsOf(application)].filter((each) =>
        values.s ? matches(values.s, each.state) : !each.ended,
      );
  if (shown.length === 0) return "No sessions found.\n";
  if (has("l")) return shown.map(sessionDetails).join("\n");
  const headings = ["SESSION", "STAT", "PRI", "DONE", "RUN", "ERR", "CANL", "PEND", "CREATED", "INST"];
  return `Application: ${application.profile.application}\n${table([headings, ...shown.map(sessionRow)])}`;
}

function sessionRow({ settings, state, counts, running, pending, created }: GridSession): Row {
  return [
    settings.id,
    state,
    settings.priority,
    counts.done,
    running.size,
    counts.error,
    counts.canceled,
    pending,
    timeOf(created),
    running.size,
  ];
}

function sessionDetails({ settings, state }: GridSession): string {
  return table([
    ["Session:", settings.id],
    ["Name:", settings.name],
    ["Type:", settings.type.name || "-"],
    ["Tag:", settings.tag || "-"],
    ["State:", state],
    ["Priority:", settings.priority],
    ["Compression:", settings.compression ? "requested" : "off"],
    ["Service to slot ratio:", `1:${settings.slotsPerTask}`],
    ["Resource group filter:", settings.resourceGroups.join(" ") || "-"],
  ]);
}

function viewTasks(session: GridSession, { values }: ParsedCommand): string {
  const shown = session.tasks
    .filter((task) => matches(values.s ?? "all", task.state))
    .slice(0, Number(values.n ?? 1000));
  if (shown.length === 0) return "No tasks found.\n";
  return table([
    ["TASK", "STAT", "SUBMITTED", "STARTED", "ENDED", "HOST", "RETRIES", "TAG"],
    ...shown.map(taskRow),
  ]);
}

function taskRow({ id, state, submitted, started, ended, host, retries, tag }: GridTask): Row {
  return [id, state, timeOf(submitted), timeOf(started), timeOf(ended), host ?? "-", retries, tag || "-"];
}

function matches(wanted: string, state: string): boolean {
  return wanted === "all" || wanted === state;
}

function timeOf(milliseconds: number | undefined): string {
  if (milliseconds === undefined) return "-";
  const time = new Date(milliseconds);
  const day = [time.getMonth() + 1, time.getDate()].map((part) => String(part).padStart(2, "0")).join("/");
  return `${day}, ${time.toTimeString().slice(0, 8)}`;
}
