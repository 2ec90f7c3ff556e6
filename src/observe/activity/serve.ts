import { once } from "node:events";
import { existsSync, rmSync } from "node:fs";
import { rename } from "node:fs/promises";
import { createServer, type Server, type Socket } from "node:net";
import { join } from "node:path";
import { finished } from "node:stream/promises";
import { invalid, messageOf } from "../../errors.js";
import { ignore, waitFor } from "../../support/waits.js";
import type { Activity } from "./activity.js";
import type { Monitor } from "./queries.js";
import {
  type Answer,
  connectTo,
  listSockets,
  type Method,
  makeFolder,
  type Request,
  SOCKET_VERSION,
  socketFolder,
} from "./sockets.js";

const METHODS: Method[] = ["overview", "last", "tasks", "find", "output", "failuresByHost", "kill"];
const MAX_CONNECTIONS = 64;
const MAX_REQUEST_LENGTH = 2 ** 16;
const CONNECTION_TIMEOUT_MS = 30_000;
const LAST_REPLY_MS = 1000;
/** Linux's limit. Node would cut a longer path short. */
const MAX_PATH_BYTES = 107;
/** How often it checks that no cleaner of /tmp has removed its socket. */
const CHECK_TICKS = 60;

/** For a program that ends with a Pool still open. */
const paths = new Set<string>();
function removeSockets(): void {
  for (const path of paths) rmSync(path, { force: true });
}

async function answer(monitor: Monitor, text: string): Promise<unknown> {
  const { version, method, query } = JSON.parse(text) as Request;
  if (version !== SOCKET_VERSION)
    throw new Error("It runs another release of soam-bridge. Use that one's command.");
  if (method === "describe") return monitor.process;
  if (!METHODS.includes(method)) throw new Error(`There is no request ${method}.`);
  return monitor[method](query as never);
}

/** The reply to `last` is left in `waiting`. */
function onConnection(monitor: Monitor, socket: Socket, waiting: Set<() => Promise<void>>): void {
  let text = "";
  const reply = async (): Promise<void> => {
    const answered: Answer = await answer(monitor, text).then(
      (value) => ({ value }),
      (error: unknown) => ({ error: messageOf(error) }),
    );
    await finished(socket.end(JSON.stringify(answered)), { readable: false }).catch(ignore);
  };
  // A reader that has stalled must not keep a program from ending.
  socket.unref().setEncoding("utf8").on("error", ignore);
  socket.setTimeout(CONNECTION_TIMEOUT_MS, () => socket.destroy());
  socket.on("data", (chunk: string) => {
    text += chunk;
    if (text.length > MAX_REQUEST_LENGTH) socket.destroy();
    else if (text.endsWith("\n")) {
      socket.setTimeout(0);
      waiting.add(reply);
    }
  });
  socket.on("end", () => (waiting.has(reply) ? socket.destroy() : reply()));
  socket.on("close", () => waiting.delete(reply));
}

/** Only those whose process seems to have gone are tried, so that many starts at once stay cheap. */
async function removeStale(folder: string): Promise<void> {
  for (const { pid, path } of await listSockets(folder)) {
    if (existsSync(`/proc/${pid}`)) continue;
    const socket = connectTo(path).unref();
    socket.on("connect", () => socket.destroy());
  }
}

/** Keeps an Activity's time, and lets its user's commands reach it. Tasks do not depend on either. */
export class ActivityServer {
  readonly #activity: Activity;
  readonly #warn: (message: string) => void;
  readonly #folder = socketFolder();
  readonly #path: string;
  readonly #waiting = new Set<() => Promise<void>>();
  #server: Server | undefined;
  #listening: Promise<void> = Promise.resolve();
  #timer: NodeJS.Timeout | undefined;
  #ticks = 0;

  constructor(activity: Activity, warn: (message: string) => void) {
    this.#activity = activity;
    this.#warn = warn;
    this.#path = join(this.#folder, `${activity.id}.sock`);
  }

  /** It never rejects. */
  start(): Promise<void> {
    this.#scheduleTick();
    this.#listening = this.#listen().catch((error: unknown) =>
      this.#warn(`The commands tasks, logs and kill cannot reach this process. ${messageOf(error)}`),
    );
    return this.#listening;
  }

  /** Requests that have come are still answered. */
  async close(): Promise<void> {
    clearTimeout(this.#timer);
    this.#activity.end();
    await this.#listening;
    const replies = Promise.all([...this.#waiting].map((reply) => reply()));
    this.#waiting.clear();
    await waitFor(replies, "dashboards", { timeoutMs: LAST_REPLY_MS }).catch(ignore);
    this.#server?.close();
    this.#server = undefined;
    if (!paths.delete(this.#path)) return;
    if (paths.size === 0) process.off("exit", removeSockets);
    rmSync(this.#path, { force: true });
  }

  /** Just after each whole second, so that every second gets a sample and processes' samples line up. */
  #scheduleTick(): void {
    this.#timer = setTimeout(
      () => {
        this.#scheduleTick();
        this.#activity.tick();
        if (++this.#ticks % CHECK_TICKS === 0 && this.#server && !existsSync(this.#path))
          this.#listening = this.#listening.then(() => this.#listen()).catch(ignore);
      },
      1020 - (Date.now() % 1000),
    ).unref();
  }

  async #listen(): Promise<void> {
    if (Buffer.byteLength(this.#path) > MAX_PATH_BYTES)
      throw invalid(
        `${this.#folder} is too long a path for sockets. Set SOAM_BRIDGE_SOCKETS to a shorter one.`,
      );
    await makeFolder(this.#folder);
    await removeStale(this.#folder);
    this.#server?.close();
    const server = createServer({ allowHalfOpen: true }, (socket) =>
      onConnection(this.#activity, socket, this.#waiting),
    );
    server.maxConnections = MAX_CONNECTIONS;
    this.#server = server.on("error", ignore).unref();
    // Under its own name it would refuse for a moment, and be taken for stale.
    const draft = join(this.#folder, `${this.#activity.id}.new`);
    await once(server.listen({ path: draft, exclusive: true }), "listening");
    if (paths.size === 0) process.on("exit", removeSockets);
    paths.add(this.#path);
    await rename(draft, this.#path);
  }
}
