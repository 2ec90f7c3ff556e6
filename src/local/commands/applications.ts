import { resolve } from "node:path";
import { readProfile } from "../../profile/read.js";
import { readTextFile } from "../../support/text-file.js";
import { applicationNamed, type Command, parseCommand, requireConsent, usage } from "./command.js";

export const soamreg: Command = async (grid, request) => {
  const parsed = parseCommand(request.args, "", "df");
  const [file] = parsed.words;
  if (!file) throw usage("soamreg FILE [-d] [-f]");
  const xml = await readTextFile(resolve(request.cwd, file), "profile");
  const { application: name } = readProfile(xml);
  if (grid.applications.has(name)) requireConsent(request, parsed, `Replace ${name}, and end its work?`);
  const { enabled } = grid.register(xml, !parsed.has("d"));
  return `The application ${name} is registered and ${enabled ? "enabled" : "disabled"}.\n`;
};

export const soamunreg: Command = (grid, request) => {
  const parsed = parseCommand(request.args, "", "f");
  const [name] = parsed.words;
  if (!name) throw usage("soamunreg APP [-f]");
  const application = applicationNamed(grid, name);
  requireConsent(request, parsed, `Unregister ${name}, and end its work?`);
  grid.unregister(application);
  return `The application ${name} is unregistered.\n`;
};

export const soamcontrol: Command = (grid, request) => {
  const parsed = parseCommand(request.args, "", "f");
  const [subject, action, name] = parsed.words;
  if (subject !== "app" || (action !== "enable" && action !== "disable") || !name) {
    throw usage("soamcontrol app enable APP", "soamcontrol app disable APP [-f]");
  }
  const application = applicationNamed(grid, name);
  if (action === "disable") requireConsent(request, parsed, `Disable ${name}, and end its work?`);
  grid.setEnabled(application, action === "enable");
  if (action === "enable" && !application.enabled) {
    throw new Error(
      `${application.profile.consumer} already has an enabled application. Disable that first.`,
    );
  }
  return `The application ${name} is ${action}d.\n`;
};
