import { once } from "node:events";
import { type AddressInfo, connect, createServer, type Socket } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import { ignore } from "../../dist/support/waits.js";

/** Gets all that the caller sends, even if it is then lost, and all that is passed on to the caller. */
export interface Tap {
  fromCaller(chunk: Buffer): void;
  toCaller(chunk: Buffer): void;
}

export interface Cut {
  /** First the link loses what is sent, for this long. */
  losingMs: number;
  losesBothWays: boolean;
  /** Then both ends see a reset, or else an orderly close. */
  resets: boolean;
  /** Then new connections are turned away, for this long. */
  downMs: number;
}

interface Pair {
  caller: Socket;
  server: Socket;
  losing?: Cut;
}

const HOST = "127.0.0.1";

export async function freePort(): Promise<number> {
  const server = createServer();
  await once(server.listen(0, HOST), "listening");
  const { port } = server.address() as AddressInfo;
  await once(server.close(), "close");
  return port;
}

export const addressOf = (port: number): string => `tcp://${HOST}:${port}`;

/** Forwards connections on loopback, and lets the run read and cut them. */
export class LoopbackProxy {
  readonly #listener = createServer({ noDelay: true, allowHalfOpen: true }, (caller) => this.#accept(caller));
  readonly #pairs = new Set<Pair>();
  readonly #port: number;
  readonly #tap: ((connection: number) => Tap) | undefined;
  #connections = 0;
  #isDown = false;

  static async open(port: number, tap?: (connection: number) => Tap): Promise<LoopbackProxy> {
    const proxy = new LoopbackProxy(port, tap);
    await once(proxy.#listener.listen(0, HOST), "listening");
    return proxy;
  }

  private constructor(port: number, tap: ((connection: number) => Tap) | undefined) {
    this.#port = port;
    this.#tap = tap;
  }

  get address(): string {
    return addressOf((this.#listener.address() as AddressInfo).port);
  }

  get canBeCut(): boolean {
    return !this.#isDown && [...this.#pairs].some(({ server }) => server.bytesRead > 0);
  }

  /** Resolves once it takes connections again. */
  async cut(cut: Cut, signal: AbortSignal): Promise<void> {
    this.#isDown = true;
    for (const pair of this.#pairs) pair.losing = cut;
    await sleep(cut.losingMs, undefined, { signal });
    this.#endAll(cut.resets);
    await sleep(cut.downMs, undefined, { signal });
    this.#isDown = false;
  }

  close(): void {
    this.#listener.close();
    this.#endAll(false);
  }

  #endAll(resets: boolean): void {
    for (const socket of [...this.#pairs].flatMap(({ caller, server }) => [caller, server])) {
      if (resets && socket.readyState === "open") socket.resetAndDestroy();
      else socket.destroy();
    }
    this.#pairs.clear();
  }

  #accept(caller: Socket): void {
    caller.on("error", ignore);
    if (this.#isDown) {
      caller.resetAndDestroy();
      return;
    }
    const server = connect({ port: this.#port, host: HOST, noDelay: true, allowHalfOpen: true });
    const pair: Pair = { caller, server: server.on("error", ignore) };
    const tap = this.#tap?.(++this.#connections);
    this.#pairs.add(pair);
    // The window of outstanding tasks bounds what can pile up here.
    caller.on("data", (chunk: Buffer) => {
      tap?.fromCaller(chunk);
      if (!pair.losing) server.write(chunk);
    });
    server.on("data", (chunk: Buffer) => {
      if (pair.losing?.losesBothWays) return;
      tap?.toCaller(chunk);
      caller.write(chunk);
    });
    const passEnd = (from: Socket, to: Socket): void => {
      // An orderly close would tell the bridge that all it sent was read.
      from.on("end", () => pair.losing || to.end());
      from.on("close", (hadError) => {
        if (hadError) to.destroy();
        if (to.destroyed) this.#pairs.delete(pair);
      });
    };
    passEnd(caller, server);
    passEnd(server, caller);
  }
}
