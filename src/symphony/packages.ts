import type { CommandLine, Commands } from "./commands.js";

/** Lists a consumer's packages. A real grid may fail this command for a consumer that has none. */
export async function listPackages(commands: Commands, consumer: string): Promise<string[]> {
  const rows = (await commands.run("soamdeploy", ["view", "-c", consumer])).trim().split("\n");
  return rows.slice(1).map((row) => row.trim().split(/\s+/)[0] as string);
}

/** Without `-f`, so that it can overwrite nothing. */
export function addPackageCommand(name: string, archive: string, consumer: string): CommandLine {
  return ["soamdeploy", "add", name, "-p", archive, "-c", consumer];
}

export function removePackageCommand(name: string, consumer: string): CommandLine {
  return ["soamdeploy", "remove", name, "-c", consumer, "-f"];
}
