// The egosh commands that show and change the consumer tree.
import { resolve } from "node:path";
import { table } from "../../support/table.js";
import { readTextFile } from "../../support/text-file.js";
import { spreadsInstances } from "../resource-plan.js";
import { type Command, parseCommand } from "./command.js";
import { requireLogon } from "./logon.js";
import { usage } from "./usage.js";

/** The users that `add` names change nothing: every instance runs as the grid's own user. */
export const consumer: Command = async (grid, request) => {
  const { consumers } = grid;
  const { words, values } = parseCommand(request.args, "gae", "f");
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
  if (action === "applyresplan" && path) {
    requireLogon(grid, request);
    grid.store.savePlan(spreadsInstances(await readTextFile(resolve(request.cwd, path), "resource plan")));
    return "The resource plan is applied. Instances that are running stay where they are.\n";
  }
  throw usage("egosh");
};
