import type { CommandLine, Commands } from "./commands.js";

/** Undefined if they cannot be listed, which for all that is known is how a consumer with none answers. */
export async function listPackages(commands: Commands, consumer: string): Promise<string[] | undefined> {
  const { status, stdout } = await commands.attempt("soamdeploy", ["view", "-c", consumer]);
  return status === 0
    ? stdout
        .trim()
        .split("\n")
        .slice(1)
        .map((row) => row.trim().split(/\s+/)[0] as string)
    : undefined;
}

/** Without `-f`, so that it can overwrite nothing. */
export function addPackageCommand(name: string, archive: string, consumer: string): CommandLine {
  return ["soamdeploy", "add", name, "-p", archive, "-c", consumer];
}

export function removePackageCommand(name: string, consumer: string): CommandLine {
  return ["soamdeploy", "remove", name, "-c", consumer, "-f"];
}
