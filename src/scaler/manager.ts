// A worker manager's own link to the scheduler, which answers each heartbeat with how many workers it wants.
import { randomUUID } from "node:crypto";
import { SoamError } from "../errors.js";
import type { WaitOptions } from "../support/waits.js";
import { formatAddress } from "./address.js";
import { connectToScheduler, type Endpoint } from "./connect.js";
import { decode } from "./dialects/dialect.js";
import type { Incoming, ManagerHeartbeat } from "./messages.js";
import type { SchedulerLink } from "./scheduler.js";
import type { Storage } from "./storage.js";

export interface ManagerLink {
  ended: Promise<SoamError>;
  beat(heartbeat: ManagerHeartbeat): void;
  destroy(reason?: Error): void;
}

/** The same for every link, since the scheduler ignores a second identity that claims a manager's id. */
const IDENTITY = `${process.pid}|soam-bridge|${randomUUID()}`;

export function tooOldForManagers({ address }: Endpoint): SoamError {
  const where = formatAddress(address);
  const message = `The scheduler at ${where} is older than Scaler 2.3.5, which soam-bridge manager needs. Use this instead: soam-bridge cluster ${where} APP`;
  return new SoamError("REFUSED", message);
}

/** Takes a worker's links to the same scheduler and to its storage. */
export async function openManagerLink(
  { endpoint, dialect: { managerHeartbeat } }: SchedulerLink,
  storage: Storage | undefined,
  onMessage: (message: Incoming) => void,
  wait: WaitOptions,
): Promise<ManagerLink> {
  // A release whose storage greets with no version may not know the heartbeat's tag, and would crash on it.
  if (!managerHeartbeat || !storage?.peer.version) throw tooOldForManagers(endpoint);
  const { link, dialect } = await connectToScheduler(endpoint, IDENTITY, wait);
  link.onFrame = (frame) => onMessage(decode(frame, dialect));
  return {
    ended: link.ended.then(
      (reason) =>
        new SoamError(
          "CONNECT_FAILED",
          `Lost the manager's link to ${formatAddress(endpoint.address)}: ${reason}.`,
        ),
    ),
    beat: (heartbeat) => link.send(managerHeartbeat(heartbeat)),
    destroy: (reason) => link.destroy(reason),
  };
}
