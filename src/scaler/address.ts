import { BlockList, isIPv6 } from "node:net";
import { SoamError } from "../errors.js";

export interface Address {
  scheme: string;
  host: string;
  port: number;
  /** Only for WebSockets. */
  path?: string;
}

const SCHEMES = ["tcp", "tls", "ws", "wss"];

const LOOPBACK = new BlockList();
LOOPBACK.addSubnet("127.0.0.0", 8);
LOOPBACK.addAddress("::1", "ipv6");

/** Scaler writes an IPv6 host without brackets, so both forms are taken. */
export function parseAddress(text: string): Address {
  const [, written, ipv6, name, port, path = "/"] =
    /^(\w+):\/\/(?:\[?([\da-fA-F.]*:[\da-fA-F:.]*)\]?|([\w.-]+)):(\d{1,5})(\/[\w./~-]*)?$/.exec(text) ?? [];
  const scheme = written?.toLowerCase();
  const host = ipv6 && isIPv6(ipv6) ? ipv6 : name;
  if (
    !scheme ||
    !host ||
    Number(port) < 1 ||
    Number(port) > 65535 ||
    (path !== "/" && !scheme.startsWith("ws"))
  ) {
    const message = `${JSON.stringify(text)} is not a Scaler address. Write tcp://HOST:PORT, as in tcp://127.0.0.1:2345 or tcp://[::1]:2345.`;
    throw new SoamError("INVALID_ARGUMENT", message);
  }
  return checkScheme({ scheme, host, port: Number(port), ...(path !== "/" && { path }) });
}

export function checkScheme(address: Address): Address {
  if (SCHEMES.includes(address.scheme)) return address;
  const message = `${formatAddress(address)} cannot be used: soam-bridge speaks only tcp://, tls://, ws:// and wss://. Start Scaler on such an address.`;
  throw new SoamError("INVALID_ARGUMENT", message);
}

export function formatAddress({ scheme, host, port, path = "" }: Address): string {
  return `${scheme}://${host.includes(":") ? `[${host}]` : host}:${port}${path}`;
}

export function isEncrypted({ scheme }: Address): boolean {
  return scheme === "tls" || scheme === "wss";
}

/** No name is looked up, since it could give another address by the time of the connection. */
export function isLoopback({ host }: Address): boolean {
  return host.toLowerCase() === "localhost" || LOOPBACK.check(host, isIPv6(host) ? "ipv6" : "ipv4");
}

/** A scheduler whose storage listens on every interface announces just that. */
export function reachableVia(storage: Address, scheduler: Address): Address {
  return ["0.0.0.0", "::", ""].includes(storage.host) ? { ...storage, host: scheduler.host } : storage;
}
