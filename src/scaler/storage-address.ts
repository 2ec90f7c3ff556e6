// Chooses the addresses of the object storage. Pure.
import { SoamError } from "../errors.js";
import { type Address, formatAddress, isEncrypted, isLoopback, reachableVia } from "./address.js";

/** What the user gave. The last two are as the compute hosts reach them. */
export interface NamedAddresses {
  scheduler: Address;
  storage?: Address | undefined;
  workerScheduler?: Address | undefined;
  workerStorage?: Address | undefined;
}

export interface StorageAddresses {
  bridge: Address;
  /** For clients that tasks make. None where the bridge's own would not be safe on another machine. */
  hosts: Address | undefined;
}

/** Every payload goes through storage, so an encrypted scheduler may not send it elsewhere in the clear. */
export function chooseStorage(announced: Address, named: NamedAddresses): StorageAddresses {
  const { scheduler, storage, workerScheduler, workerStorage } = named;
  const bridge = storage ?? reachableVia(announced, scheduler);
  if (!storage && isEncrypted(scheduler) && !isEncrypted(bridge) && !isLoopback(bridge)) {
    const risk = "so every function, argument and result would cross the network in the clear";
    throw refusal(scheduler, bridge, risk, "--object-storage-address");
  }
  if (workerStorage) return { bridge, hosts: workerStorage };

  const hostsScheduler = workerScheduler ?? scheduler;
  const hosts = workerScheduler ? reachableVia(announced, workerScheduler) : bridge;
  const encrypted = [scheduler, hostsScheduler].find(isEncrypted);
  if (!encrypted || isEncrypted(hosts)) return { bridge, hosts };
  // Hosts that reach the scheduler over a network are other machines, where anyone may listen on loopback.
  const isAllowed = isLoopback(hosts)
    ? isLoopback(hostsScheduler)
    : storage && formatAddress(storage) === formatAddress(hosts);
  if (isAllowed) return { bridge, hosts };
  // Nothing suggests that tasks will nest, so this must not stop the bridge.
  if (!workerScheduler) return { bridge, hosts: undefined };
  const risk = isLoopback(hosts)
    ? "so nested tasks would send their data to whatever has that port on their own compute host"
    : "so nested tasks would send their data across the network in the clear";
  throw refusal(encrypted, hosts, risk, "--worker-object-storage-address");
}

function refusal(scheduler: Address, storage: Address, risk: string, flag: string): SoamError {
  return new SoamError(
    "REFUSED",
    `${formatAddress(scheduler)} is encrypted, but announces object storage at ${formatAddress(storage)}, ${risk}. ` +
      `Start the storage on tls:// or wss://, or name the address to use with ${flag}.`,
  );
}
