// What a trial needs to run in the namespaces that isolate.sh makes.
import { delimiter } from "node:path";
import { messageOf } from "../../dist/errors.js";
import { run } from "./grid.js";

/** Put before a command line. */
export const ISOLATE = "bench/peers/isolate.sh";

/** The PATH that it needs. Only root usually has `ip` on it. */
export const SYSTEM_PATH: string = [process.env.PATH, "/usr/sbin", "/sbin"].join(delimiter);

export async function checkIsolation(path: string = SYSTEM_PATH): Promise<void> {
  await run(ISOLATE, ["true"], { env: { PATH: path }, timeout: 30_000 }).catch(
    (cause: { stderr?: string }) => {
      throw new Error(
        `The group executor runs only in a network namespace, and none can be made (${cause.stderr?.trim() || messageOf(cause)}). ` +
          "Install unshare and ip, and run as root or allow user namespaces. Or name only other groups.",
        { cause },
      );
    },
  );
}
