// Every scheme carries the same stream of bytes. WebSocket's message boundaries mean nothing to it.
import { X509Certificate } from "node:crypto";
import { isIP, type Socket, connect as tcp } from "node:net";
import type { Duplex } from "node:stream";
import { connect as tls } from "node:tls";
import { errnoOf, hasCode, invalid, messageOf } from "../errors.js";
import { readTextFile } from "../support/text-file.js";
import { type WaitOptions, waitFor } from "../support/waits.js";
import { type Address, formatAddress, isEncrypted } from "./address.js";

export interface TlsSettings {
  /** Certificates in PEM, trusted in place of Node's own. */
  ca?: string | undefined;
  verify: boolean;
}

export interface Transport {
  stream: Duplex;
  /** Under it, or the same. */
  socket: Socket;
}

const KEEP_ALIVE_MS = 30_000;

export const CERTIFICATE_ADVICE =
  "Name its authority with --tls-ca FILE, and connect by a name that it holds, or pass --tls-no-verify.";

export async function readTlsSettings(caFile: string | undefined, verify: boolean): Promise<TlsSettings> {
  const ca = caFile === undefined ? undefined : await readTextFile(caFile, "certificate file");
  try {
    // Node would pass over a file that holds none, and then trust nothing.
    if (ca !== undefined) new X509Certificate(ca);
  } catch (cause) {
    throw invalid(
      `${caFile} holds no certificate in PEM form (${messageOf(cause)}). Convert it with: openssl x509 -inform DER`,
    );
  }
  return { ca, verify };
}

export function closedByPeer(): Error {
  return Object.assign(new Error("the other side closed the connection"), { code: "ECONNRESET" });
}

/** Tells a host that cannot be reached from a server that says nothing. */
export function waitForGreeting<T>(
  greeting: Promise<T>,
  socket: Socket,
  address: Address,
  wait: WaitOptions,
): Promise<T> {
  return waitFor(greeting, `a greeting from ${formatAddress(address)}`, wait).catch((error: unknown) => {
    const isUnreached = hasCode(error, "TIMEOUT") && socket.connecting;
    throw isUnreached ? Object.assign(new Error("connect ETIMEDOUT"), { code: "ETIMEDOUT" }) : error;
  });
}

export function isCertificateError(error: unknown): boolean {
  return /CERT|UNABLE_TO_(VERIFY|GET_ISSUER)|SELF_SIGNED/.test(errnoOf(error) ?? "");
}

/** The stream is returned before it has connected, and emits any failure. */
export async function openTransport(
  address: Address,
  { ca, verify }: TlsSettings,
  maxBytes: number,
): Promise<Transport> {
  const { scheme, host, port } = address;
  const websockets = scheme.startsWith("ws") ? await import("ws") : undefined;
  const socket = isEncrypted(address)
    ? tls({ host, port, ca, rejectUnauthorized: verify, servername: isIP(host) ? undefined : host })
    : tcp({ host, port });
  socket.setNoDelay(true).setKeepAlive(true, KEEP_ALIVE_MS);
  if (!websockets) return { stream: socket, socket };
  const websocket = new websockets.WebSocket(formatAddress(address), {
    createConnection: () => socket,
    perMessageDeflate: false,
    maxPayload: maxBytes,
  });
  const stream = websockets.createWebSocketStream(websocket, { allowHalfOpen: false });
  return { stream, socket };
}
