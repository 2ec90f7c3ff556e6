import { hasCode, SoamError } from "../errors.js";
import { quoteForShell } from "../support/programs.js";
import { didYouMean } from "../support/suggest.js";
import { applicationsUnder } from "./applications.js";
import type { Commands } from "./commands.js";

/** Empty if they cannot be listed, as on Developer Edition, which takes any consumer. */
export async function listConsumers(commands: Commands): Promise<string[]> {
  if (!commands.find("egosh")) return [];
  const { status, stdout } = await commands.attempt("egosh", ["consumer", "list"]);
  return status === 0 ? (stdout.match(/(?<=^|[\s"])\/[^\s"]+/g) ?? []) : [];
}

/** Refuses a consumer in which the application could not be enabled. A check whose facts cannot be read is skipped. */
export async function requireUsableConsumer(
  commands: Commands,
  consumer: string,
  application: string,
): Promise<void> {
  const known = await listConsumers(commands);
  const below = known.filter((path) => path.startsWith(`${consumer}/`));
  if (below.length > 0) {
    const message = `The consumer ${consumer} is not a leaf. Give --consumer one of those below it, such as ${below.at(-1)}.`;
    throw new SoamError("REFUSED", message);
  }
  // The list may cut names short, so it cannot show alone that one is missing.
  if (known.length > 0 && !known.includes(consumer)) {
    const args = ["consumer", "view", consumer];
    const view = await commands.attempt("egosh", args);
    if (view.status !== 0) {
      throw new SoamError(
        "REFUSED",
        `The grid has no consumer ${consumer} that you can see.${didYouMean(consumer, known)} Choose one from "egosh consumer list" ` +
          `with --consumer, or have an administrator run: egosh consumer add ${quoteForShell(consumer)} ` +
          `-g ComputeHosts,ManagementHosts -u USER -e OS_USER\n${commands.failure("egosh", args, view).message}`,
      );
    }
  }
  const others = await applicationsUnder(commands, consumer, application).catch((error: unknown) => {
    // An application that stays disabled is still noticed after it has been registered.
    if (hasCode(error, "COMMAND_FAILED", "INVALID_ARGUMENT")) return [];
    throw error;
  });
  const holder = others.find(({ enabled, profile }) => enabled && profile.consumer === consumer);
  if (!holder) return;
  throw new SoamError(
    "REFUSED",
    `The consumer ${consumer} already runs ${holder.profile.application}, and can have only one enabled ` +
      "application. Choose another with --consumer.",
  );
}
