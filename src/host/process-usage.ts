import { readFileSync } from "node:fs";

/** Linux counts CPU time in /proc in hundredths of a second, whatever its own tick. */
const TICK_MS = 10;

export interface ProcessUsage {
  /** It includes the children that the process has waited for. */
  cpuMs: number;
  residentBytes: number;
}

/** It is empty once the process has gone. */
function read(pid: number | undefined, file: string): string {
  try {
    return readFileSync(`/proc/${pid}/${file}`, "latin1");
  } catch {
    return "";
  }
}

/** Those after the name, which may itself hold blanks and brackets. */
function fieldsOf(pid: number | undefined): string[] {
  const stat = read(pid, "stat");
  return stat.slice(stat.lastIndexOf(")") + 2).split(" ");
}

export function isMainThreadAsleep(pid: number | undefined): boolean {
  return fieldsOf(pid)[0] === "S";
}

export function usageOf(pid: number | undefined): ProcessUsage | undefined {
  const ticks = fieldsOf(pid).slice(11, 15);
  const kibibytes = /^VmRSS:\s*(\d+)/m.exec(read(pid, "status"))?.[1];
  if (!kibibytes || ticks.length === 0) return undefined;
  return {
    cpuMs: TICK_MS * ticks.reduce((sum, each) => sum + Number(each), 0),
    residentBytes: 1024 * Number(kibibytes),
  };
}
