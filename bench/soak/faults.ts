// How each kind of fault strikes, and is mended.
import { setTimeout as sleep } from "node:timers/promises";
import { kill, type Member } from "./family.js";
import type { Fault, FaultKind } from "./plan.js";
import type { LoopbackProxy } from "./proxy.js";
import { HOSTS, type Rig } from "./rig.js";

export interface Blow {
  victim: string;
  /** Resolves once all that the run itself must put back is back. */
  mended?: Promise<void>;
}

/** Gives nothing if there is no victim just now. */
type Strike = (rig: Rig, fault: Fault) => Blow | undefined;

const LONGEST_LOSS_MS = 300;

function choose<T>(some: T[], { choice }: Fault): T | undefined {
  return some[Math.floor(choice * some.length)];
}

/** Those of the present grid. An instance counts only once it has a Python, and so can have a task. */
function workers({ family, gridPid }: Rig): { interpreter: Member; instance: Member }[] {
  const members = family.members();
  return members.flatMap((interpreter) => {
    const instance = members.find(({ pid, parent }) => pid === interpreter.parent && parent === gridPid);
    return instance && interpreter.command.includes("soam_bridge_interpreter_main")
      ? [{ interpreter, instance }]
      : [];
  });
}

function killWorker(part: "interpreter" | "instance"): Strike {
  return (rig, fault) => {
    const victim = choose(workers(rig), fault)?.[part];
    return victim && kill(victim.pid) ? { victim: `${victim.pid} on ${victim.host}` } : undefined;
  };
}

function cut(link: LoopbackProxy, { choice, downMs }: Fault, signal: AbortSignal): Blow | undefined {
  if (!link.canBeCut) return undefined;
  const way = Math.floor(choice * 1000);
  const how = {
    resets: way % 2 === 0,
    losesBothWays: way % 4 < 2,
    losingMs: choice * LONGEST_LOSS_MS,
    downMs,
  };
  return { victim: JSON.stringify(how), mended: link.cut(how, signal) };
}

export const STRIKES: Record<FaultKind, Strike> = {
  interpreter: killWorker("interpreter"),
  instance: killWorker("instance"),

  host(rig, fault) {
    const host = choose(workers(rig), fault)?.instance.host;
    const killed = rig.family.members().filter((each) => host && each.host === host && kill(each.pid));
    if (killed.length === 0) return undefined;
    // The local grid can do without only its last host. Any other is back at once.
    const stayAway = async (): Promise<void> => {
      await rig.resize(HOSTS - 1);
      await sleep(fault.downMs, undefined, { signal: rig.signal });
      await rig.resize(HOSTS);
    };
    const victim = `${killed.length} processes on ${host}`;
    return host?.endsWith(String(HOSTS)) ? { victim, mended: stayAway() } : { victim };
  },

  grid(rig, { downMs }) {
    const pid = rig.gridPid;
    if (pid === undefined || !rig.family.members().some((each) => each.pid === pid && kill(pid)))
      return undefined;
    rig.gridPid = undefined;
    const restart = async (): Promise<void> => {
      await sleep(downMs, undefined, { signal: rig.signal });
      await rig.startGrid();
    };
    return { victim: String(pid), mended: restart() };
  },

  bridge: ({ bridge }, { downMs }) =>
    bridge.hasJoined ? { victim: "the bridge", mended: bridge.kill(downMs) } : undefined,
  "scheduler link": ({ links, signal }, fault) => cut(links.scheduler, fault, signal),
  "storage link": ({ links, signal }, fault) => cut(links.storage, fault, signal),
};
