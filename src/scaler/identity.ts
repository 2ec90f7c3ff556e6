// The identities under which a bridge's workers join the scheduler.
import { randomBytes } from "node:crypto";
import { hostname } from "node:os";

/** Scaler's own workers end their identities with a random UUID, whose thirteenth digit is always 4. */
const BRIDGE_MARK = "50a3b21d9e000";
/** The last digits tell apart the workers of one bridge, which share all the others. */
const OWN_DIGITS = 8;
const SHARED_DIGITS = 32 - BRIDGE_MARK.length - OWN_DIGITS;

const randomDigits = (count: number): string => randomBytes(count).toString("hex").slice(0, count);

export function newWorkerIdentity(name = `soam-bridge@${hostname()}`): string {
  return `Worker|${name}|${BRIDGE_MARK}${randomDigits(SHARED_DIGITS + OWN_DIGITS)}`;
}

/** A new identity for another worker of the same bridge. */
export function newSiblingIdentity(identity: string): string {
  return identity.slice(0, -OWN_DIGITS) + randomDigits(OWN_DIGITS);
}

/** What the identities of one bridge's workers have in common. Undefined for any other worker. */
export function bridgeOf(identity: string): string | undefined {
  const isBridge = identity.startsWith(`|${BRIDGE_MARK}`, identity.lastIndexOf("|"));
  return isBridge ? identity.slice(0, -OWN_DIGITS) : undefined;
}

/** For a map by the ids of tasks. */
export const keyOf = (taskId: Uint8Array): string => Buffer.from(taskId).toString("latin1");
