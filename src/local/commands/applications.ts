import { resolve } from "node:path";
import { readProfile } from "../../profile/read.js";
import { readTextFile } from "../../support/text-file.js";
import { applicationNamed, type Command, parseCommand, requireConsent } from "./command.js";
import { usage } from "./usage.js";

export const soamreg: Command = async (grid, request) => {
  const parsed = parseCommand(request.args, "", "df");
  const [file] = parsed.words;
  if (!file) throw usage("soamreg");
  const xml = await readTextFile(resolve(request.cwd, file), "profile");
  const { application: name } = readProfile(xml);
  if (grid.applications.has(name)) requireConsent(request, parsed, `Replace ${name}, and end its work?`);
  const { enabled } = grid.register(xml, !parsed.has("d"));
  return `The application ${name} is registered and ${enabled ? "enabled" : "disabled"}.\n`;
};

export const soamunreg: Command = (grid, request) => {
  const parsed = parseCommand(request.args, "", "f");
  const [name] = parsed.words;
  if (!name) throw usage("soamunreg");
  const application = applicationNamed(grid, name);
  requireConsent(request, parsed, `Unregister ${name}, and end its work?`);
  grid.unregister(application);
  return `The application ${name} is unregistered.\n`;
};
