// How each kind of fault is injected, and undone.
import { setTimeout as sleep } from "node:timers/promises";
import type { Fault, FaultKind } from "./plan.js";
import { kill, type RunProcess } from "./processes.js";
import type { LoopbackProxy } from "./proxy.js";
import { HOSTS, type Testbed } from "./testbed.js";

export interface InjectedFault {
  victim: string;
  /** Resolves once all that the run itself must put back is back. */
  mended?: Promise<void>;
}

/** Gives nothing if there is no victim just now. */
type Injector = (testbed: Testbed, fault: Fault) => InjectedFault | undefined;

const LONGEST_LOSS_MS = 300;

function choose<T>(some: T[], { choice }: Fault): T | undefined {
  return some[Math.floor(choice * some.length)];
}

/** The workers of the present grid. An instance counts only once it has a Python, and so can have a task. */
function workers({ processes, gridPid }: Testbed): { interpreter: RunProcess; instance: RunProcess }[] {
  const running = processes.list();
  return running.flatMap((interpreter) => {
    const instance = running.find(({ pid, parent }) => pid === interpreter.parent && parent === gridPid);
    return instance && interpreter.command.includes("soam_bridge_interpreter_main")
      ? [{ interpreter, instance }]
      : [];
  });
}

function killWorker(part: "interpreter" | "instance"): Injector {
  return (testbed, fault) => {
    const victim = choose(workers(testbed), fault)?.[part];
    return victim && kill(victim.pid) ? { victim: `${victim.pid} on ${victim.host}` } : undefined;
  };
}

function cut(link: LoopbackProxy, { choice, downMs }: Fault, signal: AbortSignal): InjectedFault | undefined {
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

export const INJECTORS: Record<FaultKind, Injector> = {
  interpreter: killWorker("interpreter"),
  instance: killWorker("instance"),

  host(testbed, fault) {
    const host = choose(workers(testbed), fault)?.instance.host;
    const killed = testbed.processes.list().filter((each) => host && each.host === host && kill(each.pid));
    if (killed.length === 0) return undefined;
    // The local grid can do without only its last host. Any other is back at once.
    const stayAway = async (): Promise<void> => {
      await testbed.resize(HOSTS - 1);
      await sleep(fault.downMs, undefined, { signal: testbed.signal });
      await testbed.resize(HOSTS);
    };
    const victim = `${killed.length} processes on ${host}`;
    return host?.endsWith(String(HOSTS)) ? { victim, mended: stayAway() } : { victim };
  },

  grid(testbed, { downMs }) {
    const pid = testbed.gridPid;
    if (pid === undefined || !testbed.processes.list().some((each) => each.pid === pid && kill(pid)))
      return undefined;
    testbed.gridPid = undefined;
    const restart = async (): Promise<void> => {
      await sleep(downMs, undefined, { signal: testbed.signal });
      await testbed.startGrid();
    };
    return { victim: String(pid), mended: restart() };
  },

  bridge: ({ bridge }, { downMs }) =>
    bridge.hasJoined ? { victim: "the bridge", mended: bridge.kill(downMs) } : undefined,
  "scheduler link": ({ links, signal }, fault) => cut(links.scheduler, fault, signal),
  "storage link": ({ links, signal }, fault) => cut(links.storage, fault, signal),
};
