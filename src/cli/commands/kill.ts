import { hostname, userInfo } from "node:os";
import type { Command } from "commander";
import { hasCode, invalid } from "../../errors.js";
import { findMonitors } from "../../observe/activity/directory.js";
import { counted, visible } from "../../observe/look/format.js";
import { findTask, nameOf, taskId } from "../find-tasks.js";
import { print, printError, reasonText } from "../shared.js";

const MAY_RUN_ON =
  " Its client has been told, but there is no live link to stop it. It may start or run on, until no task of its session is wanted.";

/** A container's user may have no name. */
function userName(): string {
  try {
    return userInfo().username;
  } catch {
    return `user ${process.geteuid?.()}`;
  }
}

/** An account that runs jobs is often shared, so this also names the person behind sudo. */
function killer(reason: string | undefined): string {
  const { SUDO_USER } = process.env;
  const who = SUDO_USER && SUDO_USER !== userName() ? `${SUDO_USER} (as ${userName()})` : userName();
  return visible(`${who} on ${hostname()}, with soam-bridge kill${reason ? `: ${reason}` : "."}`);
}

export function addKill(program: Command): void {
  program
    .command("kill")
    .description("end tasks, and give their clients an error that says who did")
    .argument("<task...>", "their ids, or enough of the first digits", (text, earlier: string[] = []) => [
      ...earlier,
      taskId(text),
    ])
    .option("--reason <text>", "why, for the error", reasonText)
    .action(async (prefixes: string[], { reason }: { reason?: string }) => {
      const processes = await findMonitors();
      const by = killer(reason);
      // As with kill(1), one that has ended meanwhile does not spare the others.
      for (const prefix of new Set(prefixes)) {
        try {
          const { monitor, task } = await findTask(processes, prefix);
          if (!(await monitor.kill({ id: task.id, by })))
            throw invalid(`Task ${nameOf(task)} has ended or been cancelled already.`);
          const calls = task.calls > 1 ? `, a batch of ${counted(task.calls, "call")}` : "";
          print(
            `Killed ${nameOf(task)}${calls}${task.host ? `, on ${visible(task.host)}` : ""}.${task.state === "sent" ? MAY_RUN_ON : ""}`,
          );
        } catch (error) {
          if (!hasCode(error, "INVALID_ARGUMENT", "CLOSED", "CONNECT_FAILED")) throw error;
          printError(error.message);
          process.exitCode = 1;
        }
      }
    });
}
