// The egosh commands that show and change the consumer tree.
import { table } from "../../support/table.js";
import { type Command, parseCommand, usage } from "./command.js";
import { requireLogon } from "./logon.js";

export const CONSUMER_FORMS = [
  "egosh consumer list",
  "egosh consumer view PATH",
  "egosh consumer add PATH [-g GROUP,...] [-a ADMINISTRATOR] [-u USER] [-e OS_USER]",
  "egosh consumer addrg PATH -g GROUP,...",
];

/** The users that `add` names change nothing: every instance runs as the grid's own user. */
export const consumer: Command = (grid, request) => {
  const { consumers } = grid;
  const { words, values } = parseCommand(request.args, "gae");
  const [, action, path] = words;
  const groups = values.g?.split(",");
  if (action === "list") {
    const rows = consumers.paths.map((each) => [each.slice(each.lastIndexOf("/") + 1), each]);
    return table([["NAME", "PATH"], ...rows]);
  }
  if (action === "view" && path) {
    consumers.require(path);
    return `Consumer: ${path}\nResource groups: ${consumers.groupsOf(path).join(" ") || "-"}\n`;
  }
  if (action === "add" && path) {
    requireLogon(grid, request);
    consumers.add(path, groups ?? []);
    return `The consumer ${path} is added.\n`;
  }
  if (action === "addrg" && path && groups) {
    requireLogon(grid, request);
    consumers.addGroups(path, groups);
    return `The consumer ${path} has ${consumers.groupsOf(path).join(" and ")}.\n`;
  }
  throw usage(...CONSUMER_FORMS);
};
