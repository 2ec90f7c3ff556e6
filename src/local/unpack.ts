// Unpacks a package on a host, and runs the install step of its deployment.xml.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync } from "node:fs";
import { chmod, stat } from "node:fs/promises";
import { join } from "node:path";
import { extract, type TarOptionsWithAliasesAsyncFile } from "tar";
import { parseXml } from "../profile/parse.js";
import { linuxOsType } from "../profile/read.js";
import { listFiles } from "../support/files.js";
import { describeExit, USUAL_PATH } from "../support/programs.js";
import { readTextFile } from "../support/text-file.js";
import { splitCommand } from "./launch.js";
import { hasQuirk } from "./quirks.js";

const DEFAULT_INSTALL_SECONDS = 600;
/** Unpacking this much holds the grid up for only a moment. */
const SMALL_ARCHIVE_BYTES = 4 * 2 ** 20;

export async function unpackInto(folder: string, archive: string): Promise<void> {
  const options: TarOptionsWithAliasesAsyncFile = {
    file: archive,
    cwd: folder,
    preserveOwner: false,
    filter: (_, entry) => !(hasQuirk("drops-links") && "type" in entry && entry.type === "SymbolicLink"),
  };
  // On a busy machine, the hundreds of trips to Node's threads would keep a host out of a job for seconds.
  if ((await stat(archive)).size < SMALL_ARCHIVE_BYTES) extract({ ...options, sync: true });
  else await extract(options);
  if (hasQuirk("drops-run-bits"))
    for (const file of await listFiles(folder)) await chmod(join(folder, file), 0o644);
  const file = join(folder, "deployment.xml");
  if (!existsSync(file) || hasQuirk("skips-install")) return;
  const { root } = parseXml(await readTextFile(file, "package's descriptor"), "deployment.xml");
  const install = linuxOsType(root.descend("install", "osTypes", "osType"));
  const command = install?.get("startCmd");
  if (!install || !command) return;

  const [program = "", ...args] = splitCommand(command).map((word) =>
    word.replaceAll(`\${SOAM_DEPLOY_DIR}`, folder),
  );
  const timeout = 1000 * (Number(install.get("timeout")) || DEFAULT_INSTALL_SECONDS);
  const child = spawn(existsSync(join(folder, program)) ? join(folder, program) : program, args, {
    cwd: folder,
    env: { PATH: USUAL_PATH },
    stdio: "ignore",
    // Ctrl-C on a client does not reach a compute host.
    detached: true,
    timeout,
    killSignal: "SIGKILL",
  });
  const [status, signal] = (await once(child, "exit")) as [number | null, NodeJS.Signals | null];
  const isSuccess = (install.get("successCodes") ?? "0").split(",").some((range) => {
    const [low = 0, high = low] = range.split(":").map(Number);
    return status !== null && status >= low && status <= high;
  });
  if (!isSuccess) throw new Error(`its package's install step, ${command}, ${describeExit(status, signal)}.`);
}
