// Speaks to a running local grid from another process.
import { type WaitOptions, waitFor } from "../support/waits.js";
import type { CommandRequest, CommandResult } from "./commands/command.js";
import { dial } from "./wire.js";

const STOP_TIMEOUT_MS = 30_000;

/** Undefined if no grid is running in the folder, or if it stopped meanwhile. */
export async function askGrid(
  home: string,
  request: CommandRequest,
  wait: WaitOptions = {},
): Promise<CommandResult | undefined> {
  const peer = await dial(home);
  if (!peer) return undefined;
  const result = new Promise<CommandResult | undefined>((resolve) => {
    peer.onFrame = (_, payload) => resolve(JSON.parse(payload.toString()) as CommandResult);
    void peer.closed.then(() => resolve(undefined));
  });
  peer.send(["command"], Buffer.from(JSON.stringify(request)));
  return waitFor(result, "the local grid", wait).finally(() => peer.destroy());
}

/** Resolves once its instances have gone. False if it was not running. */
export async function stopGrid(home: string): Promise<boolean> {
  const peer = await dial(home);
  if (!peer) return false;
  peer.send(["stop"]);
  await waitFor(peer.closed, "the local grid to stop", { timeoutMs: STOP_TIMEOUT_MS }).finally(() =>
    peer.destroy(),
  );
  return true;
}
