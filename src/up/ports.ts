import { randomInt } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:net";
import { errnoOf, invalid, messageOf } from "../errors.js";
import type { Address } from "../scaler/address.js";

/** Three in a row, as is usual with Scaler, so that its tools find the monitor. */
export interface Ports {
  scheduler: number;
  storage: number;
  monitor: number;
}

export const HIGHEST_PORT = 65533;
/** Below those that Linux gives to outgoing connections, one of which could take a port before its server has. */
const DEFAULT_RANGE = [10_000, 32_000] as const;
const MAX_TRIES = 100;

export const loopback = (port: number): Address => ({ scheme: "tcp", host: "127.0.0.1", port });

/** With no port given, they are random, so that runs on one host do not collide. */
export async function choosePorts(given: number | undefined): Promise<Ports> {
  for (let tries = 1; ; tries++) {
    const first = given ?? randomInt(...DEFAULT_RANGE);
    const ports = { scheduler: first, storage: first + 1, monitor: first + 2 };
    const problem = await problemWith(ports);
    if (!problem) return ports;
    if (given !== undefined)
      throw invalid(`${problem} Give a --port N with N, N+1 and N+2 free, or leave it out to get free ones.`);
    if (tries === MAX_TRIES) throw invalid(`${problem} Give a --port N with N, N+1 and N+2 free.`);
  }
}

async function problemWith(ports: Ports): Promise<string | undefined> {
  for (const [role, port] of Object.entries(ports)) {
    const server = createServer((socket) => socket.destroy());
    try {
      await once(server.listen(loopback(port)), "listening");
      await once(server.close(), "close");
    } catch (error) {
      const why = errnoOf(error) === "EADDRINUSE" ? "is taken" : `cannot be used (${messageOf(error)})`;
      return `Port ${port}, for Scaler's ${role}, ${why}.`;
    }
  }
  return undefined;
}
