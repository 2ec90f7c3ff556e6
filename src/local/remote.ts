// Speaks to a running local grid from another process.
import { SoamError } from "../errors.js";
import { type WaitOptions, waitFor } from "../support/waits.js";
import type { CommandReply, CommandRequest } from "./commands/messages.js";
import { dial } from "./wire.js";

const STOP_TIMEOUT_MS = 30_000;

/** Runs a command on the grid. Undefined if no grid is running in the folder, or if it stopped meanwhile. */
export async function askGrid(
  home: string,
  request: CommandRequest,
  wait: WaitOptions = {},
): Promise<CommandReply | undefined> {
  const peer = await dial(home);
  if (!peer) return undefined;
  const result = new Promise<CommandReply | undefined>((resolve) => {
    peer.onFrame = (_, payload) => resolve(JSON.parse(payload.toString()) as CommandReply);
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

/** Lends the grid a host until the signal fires, or the grid removes it or stops. False if no grid is running. */
export async function lendHost(
  home: string,
  host: { name: string; slots: number; gpus?: number | undefined },
  onJoined: () => void,
  signal: AbortSignal,
): Promise<boolean> {
  const peer = await dial(home);
  if (!peer) return false;
  const left = new Promise<void>((resolve, reject) => {
    peer.onFrame = ([verb, text = ""]) => {
      if (verb === "joined") onJoined();
      else if (verb === "removed") resolve();
      else reject(new SoamError("REFUSED", text));
    };
    void peer.closed.then(resolve);
  });
  peer.send(["join", host.name, host.slots, host.gpus ?? 0]);
  try {
    await waitFor(left, "the host to leave", { signal });
  } catch (error) {
    if (!signal.aborted) throw error;
  } finally {
    peer.destroy();
  }
  return true;
}
