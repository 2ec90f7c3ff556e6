import { once } from "node:events";
import { existsSync } from "node:fs";
import { rm } from "node:fs/promises";
import { createServer, type Server } from "node:net";
import { join } from "node:path";
import { messageOf, SoamError } from "../errors.js";
import type { Log } from "../support/log.js";
import { runProgram } from "../support/programs.js";
import { deferred } from "../support/waits.js";
import { ClientLink } from "./client-link.js";
import { runCommand } from "./commands/index.js";
import type { CommandReply, CommandRequest } from "./commands/messages.js";
import { Grid } from "./grid.js";
import { CODE_CACHES } from "./launch.js";
import type { LocalGridSettings } from "./settings.js";
import { dial, Peer, socketAddress } from "./wire.js";

/** Listens on the local grid's socket, and serves the clients, instances, commands and hosts that connect to it. */
export class Broker {
  readonly #grid: Grid;
  readonly #server: Server;
  readonly #peers = new Set<Peer>();
  readonly #stopRequested = deferred();
  readonly #address: ReturnType<typeof socketAddress>;

  /** The folder must have been laid out. */
  static async start(settings: LocalGridSettings, log: Log): Promise<Broker> {
    await refuseIfRunning(settings.home);
    const broker = new Broker(new Grid(settings, log));
    // A grid that was killed leaves its socket behind.
    await rm(broker.#address.path, { force: true });
    await once(broker.#server.listen(broker.#address.path), "listening");
    return broker;
  }

  private constructor(grid: Grid) {
    this.#grid = grid;
    this.#address = socketAddress(grid.settings.home);
    this.#server = createServer((socket) => this.#accept(new Peer(socket)));
  }

  /** Resolves when `local stop` asks. */
  get stopRequested(): Promise<void> {
    return this.#stopRequested.promise;
  }

  /** `local stop` learns that all is over when its link closes, so links go last. */
  async stop(): Promise<void> {
    const closed = new Promise((resolve) => this.#server.close(resolve));
    await this.#grid.stop();
    await removeCodeCaches(this.#grid.settings.home);
    for (const peer of this.#peers) peer.destroy();
    await closed;
    this.#address.release();
  }

  #accept(peer: Peer): void {
    this.#peers.add(peer);
    void peer.closed.then(() => this.#peers.delete(peer));
    peer.onFrame = (fields, payload) => {
      const [verb, token = ""] = fields;
      if (verb === "register") {
        const instance = this.#grid.slots.instanceFor(token);
        if (instance) instance.attach(peer);
        else peer.destroy();
      } else if (verb === "command")
        void this.#command(peer, JSON.parse(payload.toString()) as CommandRequest);
      else if (verb === "run") void this.#run(peer, fields);
      else if (verb === "join") this.#join(peer, fields);
      else if (verb === "stop") this.#stopRequested.resolve();
      else {
        peer.onFrame = new ClientLink(this.#grid, peer).onFrame;
        peer.onFrame(fields, payload);
      }
    };
  }

  /** Adds a host, which stays for as long as its link is open. */
  #join(peer: Peer, [, name = "", slots, gpus = "0"]: string[]): void {
    try {
      const { cluster } = this.#grid.slots;
      const host = cluster.join(name, { slots: Number(slots), gpus: Number(gpus) });
      void peer.closed.then(() => cluster.remove(host));
      void host.left?.promise.then(() => peer.send(["removed"]));
      peer.send(["joined"]);
    } catch (error) {
      peer.send(["refused", messageOf(error)]);
    }
  }

  async #command(peer: Peer, request: CommandRequest): Promise<void> {
    peer.send(["result"], Buffer.from(JSON.stringify(await this.#resultFor(peer, request))));
  }

  /** For command.cpp, which asks the user nothing. After a hang-up it leaves the command to command-main.ts. */
  async #run(peer: Peer, [, cwd = "", host, name = "", ...args]: string[]): Promise<void> {
    const result = await this.#resultFor(peer, {
      name,
      args,
      cwd,
      confirmed: false,
      host: host || undefined,
    });
    if (result.question || result.prompts) peer.destroy();
    else peer.send(["printed", result.status], Buffer.from(result.text));
  }

  #resultFor(peer: Peer, request: CommandRequest): Promise<CommandReply> {
    const gone = new AbortController();
    void peer.closed.then(() => gone.abort());
    return runCommand(this.#grid, request, gone.signal);
  }
}

export async function refuseIfRunning(home: string): Promise<void> {
  const peer = await dial(home);
  if (!peer) return;
  peer.destroy();
  throw new SoamError(
    "REFUSED",
    `A local grid is already running in ${home}. Stop it with: soam-bridge local stop`,
  );
}

/** They are read-only, so they would stand in the way of whoever removes the grid's folder. */
async function removeCodeCaches(home: string): Promise<void> {
  const folder = join(home, CODE_CACHES);
  if (!existsSync(folder)) return;
  await runProgram("/bin/chmod", ["-R", "u+w", folder], { timeoutMs: 60_000 });
  await rm(folder, { recursive: true, force: true });
}
