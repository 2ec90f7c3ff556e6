// Like Developer Edition, the grid wants no logon, unless it was started with SOAM_LOCAL_LOGON=USER:PASSWORD.
import type { Grid } from "../grid.js";
import { type Command, type CommandRequest, parseCommand } from "./command.js";

function check({ args }: CommandRequest): boolean {
  const given = (option: string): string | undefined =>
    args.includes(option) ? args[args.lastIndexOf(option) + 1] : undefined;
  const required = process.env.SOAM_LOCAL_LOGON;
  if (required && given("-x") !== undefined && `${given("-u")}:${given("-x")}` !== required)
    throw new Error("The user or password is wrong.");
  return !required || given("-x") !== undefined;
}

export function requireLogon(grid: Grid, request: CommandRequest): void {
  if (!check(request) && !grid.loggedOn) throw new Error("You are not logged on.");
}

export const soamlogon: Command = (grid, request) => {
  parseCommand(request.args, "t");
  if (!check(request)) throw new Error("The local grid does not prompt. Give -u USER -x PASSWORD.");
  grid.loggedOn = true;
  return "You are logged on.\n";
};
