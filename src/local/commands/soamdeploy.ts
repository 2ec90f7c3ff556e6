import { resolve } from "node:path";
import { messageOf } from "../../errors.js";
import { checkConsumer, isPackageName } from "../../profile/names.js";
import { table } from "../../support/table.js";
import { type Command, parseCommand, requireConsent } from "./command.js";
import { usage } from "./usage.js";

export const soamdeploy: Command = async (grid, request) => {
  const { store } = grid;
  const parsed = parseCommand(request.args, "pc", "f");
  const [action, name] = parsed.words;
  const { c: consumer, p: file } = parsed.values;
  if (consumer && consumer !== "/") checkConsumer(consumer);
  if (consumer) grid.consumers.require(consumer);
  const packages = consumer ? store.packagesOf(consumer) : [];
  const existing = packages.find((stored) => stored.name === name);

  if (action === "view" && consumer) {
    return table([["PACKAGE", "CONSUMER"], ...packages.map((stored) => [stored.name, stored.consumer])]);
  }
  if (action === "add" && name && consumer && file) {
    if (!isPackageName(name))
      throw new Error(`A package name may hold only letters, digits, "." and "_", unlike ${name}.`);
    if (existing) requireConsent(request, parsed, `Overwrite the package ${name}?`);
    await store.addPackage(name, consumer, resolve(request.cwd, file)).catch((error: unknown) => {
      throw new Error(
        `Cannot take ${file}: ${messageOf(error)}. The local grid reads .tar, .tar.gz, .zip and .jar archives.`,
      );
    });
    return `The package ${name} is deployed in ${consumer}.\n`;
  }
  if (action === "remove" && name && consumer) {
    if (!existing) throw new Error(`${consumer} has no package ${name}.`);
    requireConsent(request, parsed, `Remove the package ${name}?`);
    await store.removePackage(existing);
    return `The package ${name} is removed.\n`;
  }
  throw usage("soamdeploy");
};
