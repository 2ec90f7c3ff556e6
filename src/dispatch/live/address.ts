// Where the live link listens, and what to say when it cannot.
import type { LookupAddress } from "node:dns";
import { lookup } from "node:dns/promises";
import { isIP, isIPv6 } from "node:net";
import { hostname } from "node:os";
import { errnoOf, invalid, messageOf, SoamError } from "../../errors.js";
import { waitFor } from "../../support/waits.js";

/** The defaults are this host's name and a free port. */
export interface ListenAt {
  host?: string | undefined;
  port?: number | undefined;
}

const LOOKUP_TIMEOUT_MS = 5000;
const OR_DO_WITHOUT =
  "or do without the link with --no-live. A Pool has the options liveAddress and live: false.";

/** Reads `HOST[:PORT]`. With `:PORT` alone, the host is the default one. */
export function parseLiveAddress(text: string): { host?: string; port?: number } {
  const refusal = (why: string): SoamError =>
    invalid(
      `${JSON.stringify(text)} is not an address for the live link: ${why}. Write HOST or HOST:PORT, as in 10.0.0.5, login1:7400 or [fd00::5]:7400.`,
    );
  const trimmed = text.trim();
  if (trimmed === "") throw refusal("it is empty");
  if (trimmed.includes("://")) throw refusal("it takes no scheme");
  if (isIPv6(trimmed)) return { host: trimmed };
  const [matched, ipv6, name, port] = /^(?:\[([^\]]*)\]|([\w.-]*))(?::([^:]*))?$/.exec(trimmed) ?? [];
  if (!matched) throw refusal("its host is neither a name nor an IP address");
  if (ipv6 !== undefined && !isIPv6(ipv6)) throw refusal("brackets are for an IPv6 address");
  if (name && /^\d+$/.test(name)) throw refusal(`a port alone needs a colon before it, as in :${name}`);
  // The resolver would read 10.5 as 10.0.0.5, and 010.0.0.5 as 8.0.0.5.
  if (name && /^[\d.]+$/.test(name) && !isIP(name)) throw refusal("its host is not a whole IPv4 address");
  if (port !== undefined && !(/^\d+$/.test(port) && Number(port) <= 65535))
    throw refusal("its port must be a whole number up to 65535");
  const host = ipv6 ?? name;
  return { ...(host && { host }), ...(port !== undefined && { port: Number(port) }) };
}

export function formatLiveAddress({ host, port }: { host: string; port: number }): string {
  return `${isIPv6(host) ? `[${host}]` : host}${port ? `:${port}` : ""}`;
}

export const isLoopback = (address: string): boolean => isIP(address) !== 0 && /^(127\.|::1$)/.test(address);

/** Other machines can reach neither loopback nor a link-local address, and more of them have IPv4 than IPv6. */
function rank({ address, family }: LookupAddress): number {
  return (/^fe80:/i.test(address) ? 4 : isLoopback(address) ? 2 : 0) + (family === 6 ? 1 : 0);
}

/** The IP address to listen on. */
export async function resolveHost(host = hostname()): Promise<string> {
  try {
    const found = await waitFor(lookup(host, { all: true }), "an answer", { timeoutMs: LOOKUP_TIMEOUT_MS });
    return found.reduce((best, next) => (rank(next) < rank(best) ? next : best)).address;
  } catch (cause) {
    const why = errnoOf(cause) ?? `no answer in ${LOOKUP_TIMEOUT_MS / 1000} s`;
    const whose = host === hostname() ? "this host's name" : "the name";
    const message = `The live link cannot listen, since ${whose} ${host} does not resolve (${why}). Give --live-address an IP address of this machine that the hosts can reach, ${OR_DO_WITHOUT}`;
    throw new SoamError("CONNECT_FAILED", message, { cause });
  }
}

/** What hosts connect to. An IP address needs no lookup there, and cannot mean another of this machine's. */
export function announcedHost(listeningOn: string): string {
  return listeningOn === "0.0.0.0" || listeningOn === "::" ? hostname() : listeningOn;
}

export function cannotListen(at: { host: string; port: number }, cause: unknown): SoamError {
  const explained: Record<string, string> = {
    EADDRINUSE: "the port is taken. Give --live-address another port, or none for a free one",
    EACCES: "this user may not use the port. Give --live-address a port above 1023, or none for a free one",
    EADDRNOTAVAIL:
      "that is not an address of this machine. Give --live-address one that is, and that the hosts can reach",
  };
  const why = explained[errnoOf(cause) ?? ""] ?? `${messageOf(cause)}. Give --live-address another address`;
  const message = `The live link cannot listen on ${formatLiveAddress(at)}: ${why}, ${OR_DO_WITHOUT}`;
  return new SoamError("CONNECT_FAILED", message, { cause });
}
