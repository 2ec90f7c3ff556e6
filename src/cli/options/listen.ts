import { isIPv6 } from "node:net";
import { InvalidArgumentError } from "commander";

export interface ListenAddress {
  host: string;
  port: number;
}

/** For a server of HTTP. A bare port is on loopback. */
export function listenAddress(value: string): ListenAddress {
  const [, bracketed, name, port] =
    /^(?:http:\/\/)?(?:(?:\[([^\]]+)\]|([\w.-]*)):)?(\d{1,5})\/?$/.exec(value) ?? [];
  if (!port || Number(port) > 65535 || (bracketed && !isIPv6(bracketed)))
    throw new InvalidArgumentError("Write PORT, or HOST:PORT.");
  return { host: bracketed || name || "127.0.0.1", port: Number(port) };
}
