import type { Grid } from "../grid.js";
import {
  applicationNamed,
  type Command,
  type ParsedCommand,
  parseCommand,
  requireConsent,
} from "./command.js";
import type { CommandRequest } from "./messages.js";
import { usage } from "./usage.js";

export const soamcontrol: Command = (grid, request) => {
  const parsed = parseCommand(request.args, "mr", "f");
  const [subject, action = "", target] = parsed.words;
  if (target && subject === "app" && ["enable", "disable"].includes(action))
    return controlApplication(grid, request, parsed);
  if (target && subject === "session" && ["kill", "suspend", "resume"].includes(action))
    return controlSessions(grid, parsed);
  if (target && subject === "service" && action === "unblock" && parsed.values.r) {
    for (const { blockedHosts } of applicationNamed(grid, target).allocations) {
      for (const host of parsed.values.r.split(/[\s,]+/)) blockedHosts.delete(host);
    }
    grid.slots.rebalance();
    return `The hosts are unblocked for ${target}.\n`;
  }
  throw usage("soamcontrol");
};

function controlApplication(grid: Grid, request: CommandRequest, parsed: ParsedCommand): string {
  const [, action, name = ""] = parsed.words;
  const enable = action === "enable";
  const applications =
    name === "all" && !enable ? [...grid.applications.values()] : [applicationNamed(grid, name)];
  if (!enable) requireConsent(request, parsed, `Disable ${name}, and end its work?`);
  const change = (application: (typeof applications)[number]): string => {
    grid.setEnabled(application, enable);
    if (application.enabled === enable)
      return `The application ${application.profile.application} is ${action}d.\n`;
    const { consumer } = application.profile;
    const missing = grid.consumers.missingGroups(consumer).join(",");
    throw new Error(
      missing
        ? `${consumer} lacks a resource group. Run: egosh consumer addrg ${consumer} -g ${missing}`
        : `${consumer} already has an enabled application. Disable that first.`,
    );
  };
  return applications.map(change).join("");
}

function controlSessions(grid: Grid, { words: [, action, target = ""], values }: ParsedCommand): string {
  const [name = "", ids] = target.split(":");
  const all = grid.sessionsOf(applicationNamed(grid, name));
  const sessions = ids === undefined ? all : ids.split(",").map((id) => grid.liveSession(name, id));
  for (const session of sessions) {
    if (action === "kill")
      session.abort({ text: `An administrator killed the session.${values.m ? ` ${values.m}` : ""}` });
    else session.setSuspended(action === "suspend");
  }
  return (
    sessions.map(({ settings, state }) => `Session ${settings.id} is ${state}.\n`).join("") ||
    "No sessions found.\n"
  );
}
