// Like Developer Edition, the grid wants no logon, unless it was started with SOAM_LOCAL_LOGON=USER:PASSWORD.
import type { Grid } from "../grid.js";
import { type Command, CommandExit, parseCommand } from "./command.js";
import type { CommandRequest } from "./messages.js";

/** Like Symphony's own, this user is no cluster administrator. Every other is. */
const GUEST = "Guest";
const loggedOnAsGuest = new WeakSet<Grid>();

/** Whether the request needs no earlier logon. Throws if it gives a wrong password. */
function isAuthenticated({ args }: CommandRequest): boolean {
  const given = (option: string): string | undefined =>
    args.includes(option) ? args[args.lastIndexOf(option) + 1] : undefined;
  const required = process.env.SOAM_LOCAL_LOGON;
  if (required && given("-x") !== undefined && `${given("-u")}:${given("-x")}` !== required)
    throw new Error("The user or password is wrong.");
  return !required || given("-x") !== undefined;
}

export function requireLogon(grid: Grid, request: CommandRequest): void {
  if (!isAuthenticated(request) && !grid.loggedOn) throw new Error("You are not logged on.");
}

/** egosh has no options for a logon, so only the latest one counts. */
export function requireAdministrator(grid: Grid): void {
  if (process.env.SOAM_LOCAL_LOGON && !grid.loggedOn) throw new Error("You are not logged on.");
  if (loggedOnAsGuest.has(grid)) throw new Error(`${GUEST} is not authorized to do this.`);
}

export const soamlogon: Command = (grid, request) => {
  const { has, values } = parseCommand(request.args, "t");
  if (!isAuthenticated(request)) {
    const prompts = [
      ...(has("u") ? [] : [{ option: "-u", text: "user account:", secret: false }]),
      { option: "-x", text: "password:", secret: true },
    ];
    throw new CommandExit({ status: 1, text: "No user and password were given.\n", prompts });
  }
  grid.loggedOn = true;
  if (values.u === GUEST) loggedOnAsGuest.add(grid);
  else loggedOnAsGuest.delete(grid);
  return "Logged on successfully\n";
};
