import { readFileSync } from "node:fs";
import type { Socket } from "node:net";

/** A connection is `new` until it has sent the start of a handshake, and then `proving` until it has said hello. */
export type Stage = "new" | "proving" | "open";

export type Bounds = Record<Stage, number> & {
  /** How long a connection may take to become `open`. */
  timeoutMs: number;
};

/** Together they leave three in sixteen of the process's descriptors for its other work. */
export function boundsFor(descriptors: number): Bounds {
  const share = (sixteenths: number, most: number): number =>
    Math.min(Math.ceil((descriptors * sixteenths) / 16), most);
  return { new: share(1, 2048), proving: share(2, 4096), open: share(10, 65_536), timeoutMs: 10_000 };
}

/** Node has already raised this to the hard limit. */
function descriptorLimit(): number {
  try {
    return Number(/^Max open files +(\d+)/m.exec(readFileSync("/proc/self/limits", "utf8"))?.[1] ?? 1024);
  } catch {
    return 1024;
  }
}

/** Bounds how many connections are at each stage, and how long they take to open. */
export class ConnectionLimits {
  static #ofProcess: ConnectionLimits | undefined;
  readonly #bounds: Bounds;
  /** Each is in order of arrival. */
  readonly #stages: Record<Stage, Set<Socket>> = { new: new Set(), proving: new Set(), open: new Set() };
  readonly #timers = new Map<Socket, NodeJS.Timeout>();

  /** Descriptors are the process's, so all its servers share this one. */
  static ofProcess(): ConnectionLimits {
    ConnectionLimits.#ofProcess ??= new ConnectionLimits(boundsFor(descriptorLimit()));
    return ConnectionLimits.#ofProcess;
  }

  constructor(bounds: Bounds) {
    this.#bounds = bounds;
  }

  count(stage: Stage): number {
    return this.#stages[stage].size;
  }

  add(socket: Socket): void {
    this.#timers.set(socket, setTimeout(() => this.#drop(socket), this.#bounds.timeoutMs).unref());
    socket.once("close", () => this.#forget(socket));
    this.#enter("new", socket);
  }

  startProving(socket: Socket): void {
    if (this.#stages.new.delete(socket)) this.#enter("proving", socket);
  }

  /** Says whether there is room. An open link may hold a task, so it never makes way for a new one. */
  open(socket: Socket): boolean {
    if (!this.#stages.proving.has(socket) || this.count("open") >= this.#bounds.open) return false;
    this.#forget(socket);
    this.#stages.open.add(socket);
    return true;
  }

  /** The oldest makes way, so that a flood cannot keep out a runner, which passes each stage in a moment. */
  #enter(stage: Stage, socket: Socket): void {
    const sockets = this.#stages[stage].add(socket);
    if (sockets.size <= this.#bounds[stage]) return;
    const [oldest] = sockets;
    if (oldest) this.#drop(oldest);
  }

  #drop(socket: Socket): void {
    this.#forget(socket);
    socket.destroy();
  }

  #forget(socket: Socket): void {
    clearTimeout(this.#timers.get(socket));
    this.#timers.delete(socket);
    for (const sockets of Object.values(this.#stages)) sockets.delete(socket);
  }
}
