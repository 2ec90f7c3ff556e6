import { isIPv6 } from "node:net";
import { SoamError } from "../errors.js";

export interface Address {
  scheme: string;
  host: string;
  port: number;
}

export function parseAddress(text: string): Address {
  const [, scheme, bracketed, name, port] =
    /^(\w+):\/\/(?:\[([^\]]+)\]|([\w.-]+)):(\d{1,5})\/?$/.exec(text) ?? [];
  const host = bracketed && isIPv6(bracketed) ? bracketed : name;
  if (!scheme || !host || Number(port) < 1 || Number(port) > 65535) {
    const message = `${JSON.stringify(text)} is not a Scaler address. Write tcp://HOST:PORT, as in tcp://127.0.0.1:2345.`;
    throw new SoamError("INVALID_ARGUMENT", message);
  }
  return checkScheme({ scheme: scheme.toLowerCase(), host, port: Number(port) });
}

export function checkScheme(address: Address): Address {
  if (address.scheme === "tcp") return address;
  const message = `${formatAddress(address)} cannot be used: soam-bridge speaks only tcp://. Start Scaler on such an address.`;
  throw new SoamError("INVALID_ARGUMENT", message);
}

export function formatAddress({ scheme, host, port }: Address): string {
  return `${scheme}://${host.includes(":") ? `[${host}]` : host}:${port}`;
}
