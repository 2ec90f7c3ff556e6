// Demand from Scaler's backlog, and Scaler as the system that borrowed hosts join.
import { bridgeOf } from "../../scaler/identity.js";
import type { Monitor } from "../../scaler/monitor.js";
import { MAX_NOTED, type Note, type Notes } from "../../scaler/notes.js";
import type { ClusterMember, ClusterMembership, DemandSource } from "../model.js";
import type { TaskSize } from "./backlog.js";
import { demandOf, isBridge, mergeBridges } from "./scaler-backlog.js";
import type { ScalerNotes } from "./scaler-notes.js";
import type { TaskCounts } from "./symphony.js";

/** What the bridges of an application are told can be borrowed, and for how long that holds unless it is said again. */
export interface HostOffer {
  application: string;
  hosts: { cores: number; gpus: number }[];
  seconds: number;
}

export interface BridgeAccess {
  countOnGrid?: ((signal: AbortSignal) => Promise<TaskCounts>) | undefined;
  /** Only where borrowed hosts serve the bridges. */
  notes?: Pick<ScalerNotes, "use"> | undefined;
  /** A dry run makes none. */
  offer?: HostOffer | undefined;
}

/** Other daemons may lend to the application too, so their hosts stay in the note. */
async function renew(notes: Notes, { application, hosts, seconds }: HostOffer): Promise<void> {
  const now = Date.now() / 1000;
  const others = ((await notes.read("obtainable", application)) ?? []).filter(
    ({ cores, gpus, until }) =>
      until > now && !hosts.some((host) => host.cores === cores && host.gpus === gpus),
  );
  const ours = hosts.map((host) => ({ ...host, until: Math.ceil(now + seconds) }));
  await notes.write("obtainable", application, [...ours, ...others].slice(0, MAX_NOTED));
}

export function scalerDemand(
  monitor: Monitor,
  size: TaskSize,
  { countOnGrid, notes, offer }: BridgeAccess = {},
): DemandSource {
  return {
    async read(signal) {
      const report = await monitor.read(signal);
      const subjects = [...new Set(report.workers.flatMap(({ identity }) => bridgeOf(identity) ?? []))];
      const noted = await notes?.use(signal, async (each) => {
        if (offer) await renew(each, offer);
        return Promise.all(subjects.map((subject) => each.read("tasks", subject)));
      });
      const bridges = noted?.every((note): note is Note<"tasks"> => note !== undefined) ? noted : undefined;
      const isOnGrid = report.workers.some((worker) => isBridge(worker) && worker.sent > 0);
      return demandOf(report, { size, bridges, grid: isOnGrid ? await countOnGrid?.(signal) : undefined });
    },
    close: async () => monitor.close(),
  };
}

/**
 * Lists the hosts that have joined Scaler. A host is the workers whose identities begin `Worker|NAME|`.
 * Scaler cannot keep tasks from a worker, so closing does nothing. The workers of the shipped templates heed a note to leave.
 */
export class ScalerMembership implements ClusterMembership {
  readonly cannotClose = true;
  readonly #monitor: Pick<Monitor, "read">;
  readonly #coresPerTask: number;
  readonly #notes: Pick<ScalerNotes, "use"> | undefined;
  /** The identities of each host's workers, as last listed. */
  #workers = new Map<string, string[]>();
  #told = new Set<string>();
  #hasJustTold = false;

  constructor(monitor: Pick<Monitor, "read">, coresPerTask: number, notes?: Pick<ScalerNotes, "use">) {
    this.#notes = notes;
    this.#monitor = monitor;
    this.#coresPerTask = coresPerTask;
  }

  async list(signal: AbortSignal): Promise<ClusterMember[]> {
    // The next report may have been made before the workers were told.
    if (this.#hasJustTold) await this.#monitor.read(signal);
    this.#hasJustTold = false;
    const workers = mergeBridges((await this.#monitor.read(signal)).workers);
    const members = new Map<string, ClusterMember>();
    this.#workers = new Map();
    this.#told = new Set(workers.map(({ identity }) => identity).filter((each) => this.#told.has(each)));
    for (const { identity, sent } of workers) {
      const name = identity.split("|")[1] ?? identity;
      this.#workers.set(name, [...(this.#workers.get(name) ?? []), identity]);
      const member = members.get(name) ?? { name, state: "open", cores: 0, usedCores: 0 };
      member.cores += this.#coresPerTask;
      if (sent > 0) member.usedCores += this.#coresPerTask;
      members.set(name, member);
    }
    return [...members.values()];
  }

  async close(): Promise<void> {}

  async open(): Promise<void> {}

  async dismiss(host: string, signal: AbortSignal): Promise<void> {
    const untold = this.#workers.get(host)?.filter((identity) => !this.#told.has(identity)) ?? [];
    if (untold.length === 0) return;
    await this.#notes?.use(signal, async (notes) => {
      await Promise.all(untold.map((identity) => notes.write("leave", identity, true)));
      for (const identity of untold) this.#told.add(identity);
      this.#hasJustTold = true;
    });
  }

  /** Its workers leave by themselves, when their job is cancelled. */
  async remove(): Promise<void> {}
}
