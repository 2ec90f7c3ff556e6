// The local grid's `egosh ego start`. Like the real one, it leaves a process behind that stands for the host.
import { fork } from "node:child_process";
import { HOST_ENV } from "../protocol/host-variables.js";
import { shipped } from "../support/files.js";
import type { CommandReply } from "./commands/messages.js";

/** Undefined if no grid is running. */
export async function startHost(home: string): Promise<CommandReply | undefined> {
  const { [HOST_ENV.REQUEST]: name, [HOST_ENV.CORES]: slots = "" } = process.env;
  if (!name || !/^[1-9]\d*$/.test(slots) || Number(slots) > 256) {
    const text = "Set SOAM_BRIDGE_REQUEST to the host's name, and SOAM_BRIDGE_CORES to its 1 to 256 slots.";
    return { status: 1, text: `egosh: ${text}\n` };
  }
  const host = fork(shipped("dist/local/host-main.js"), [home, name, slots, String(process.ppid)], {
    stdio: ["ignore", "ignore", "ignore", "ipc"],
  });
  host.unref();
  return new Promise((resolve) => {
    host.once("message", (result) => resolve(result as CommandReply));
    host.once("disconnect", () => resolve(undefined));
  });
}
