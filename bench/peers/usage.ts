// What processes have used, as Linux reports it.
import { readdirSync, readFileSync } from "node:fs";

/** Linux reports CPU time in hundredths of a second on every platform that Node runs on. */
const TICK_MS = 10;

const read = (pid: number, file: string): string => readFileSync(`/proc/${pid}/${file}`, "latin1");

function ticksOf(pid: number): { own: number; ofEndedChildren: number } {
  const stat = read(pid, "stat");
  const [user = 0, system = 0, childUser = 0, childSystem = 0] = stat
    .slice(stat.lastIndexOf(")") + 2)
    .split(" ")
    .slice(11)
    .map(Number);
  return { own: user + system, ofEndedChildren: childUser + childSystem };
}

export function ownCpuMs(pid: number): number {
  return ticksOf(pid).own * TICK_MS;
}

/** With that of all its descendants, living or ended. */
export function treeCpuMs(pid: number): number {
  try {
    const { own, ofEndedChildren } = ticksOf(pid);
    const children = readdirSync(`/proc/${pid}/task`).flatMap(
      (thread) => read(pid, `task/${thread}/children`).match(/\d+/g) ?? [],
    );
    return children.reduce((sum, child) => sum + treeCpuMs(Number(child)), (own + ofEndedChildren) * TICK_MS);
  } catch {
    // It ended meanwhile.
    return 0;
  }
}

/** The machine's CPU time so far, and how much of it a hypervisor gave to others. */
export function machineTicks(): { all: number; stolen: number } {
  const ticks = (readFileSync("/proc/stat", "latin1").match(/\d+/g) ?? []).slice(0, 8).map(Number);
  return { all: ticks.reduce((sum, each) => sum + each, 0), stolen: ticks[7] ?? 0 };
}

export function peakMegabytes(pid: number): number {
  return (Number(/VmHWM:\s*(\d+)/.exec(read(pid, "status"))?.[1]) * 1024) / 1e6;
}

export function megabytesRead(pid: number): number {
  return Number(/rchar: (\d+)/.exec(read(pid, "io"))?.[1]) / 1e6;
}
