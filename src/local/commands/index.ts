import { messageOf } from "../../errors.js";
import type { Grid } from "../grid.js";
import { soamreg, soamunreg } from "./applications.js";
import { type Command, CommandExit } from "./command.js";
import { egosh } from "./egosh.js";
import { requireLogon, soamlogon } from "./logon.js";
import type { CommandReply, CommandRequest } from "./messages.js";
import { withQuirks } from "./output-quirks.js";
import { soamcontrol } from "./soamcontrol.js";
import { soamdeploy } from "./soamdeploy.js";
import { soamview } from "./soamview.js";
import { resize, status } from "./status.js";
import { symping } from "./symping.js";

const COMMANDS: Record<string, Command> = {
  egosh,
  resize,
  soamcontrol,
  soamdeploy,
  soamlogon,
  soamreg,
  soamunreg,
  soamview,
  status,
  symping,
};

export async function runCommand(
  grid: Grid,
  request: CommandRequest,
  signal: AbortSignal,
): Promise<CommandReply> {
  try {
    const command = COMMANDS[request.name];
    if (!command) throw new Error("The running grid has no such command. Restart it after an upgrade.");
    if (/^(soam(?!logon)|symping)/.test(request.name)) requireLogon(grid, request);
    return withQuirks(request, { status: 0, text: await command(grid, request, signal) });
  } catch (error) {
    return error instanceof CommandExit
      ? withQuirks(request, error.result)
      : { status: 1, text: `${request.name}: ${messageOf(error)}\n` };
  }
}
