// Makes sure that what the runner starts can be ended, and that its process groups do not outlive it.
import { type ChildProcess, type StdioOptions, spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { readdirSync, readFileSync } from "node:fs";
import { killGroup, readProcessIds } from "../support/programs.js";
import { ignore } from "../support/waits.js";

const MARK = "SOAM_BRIDGE_TREE";

// Each line replaces the list of process groups. The input ends when the runner does, however it dies.
// Groups that are left then show that it was killed, so what has left them is found by the mark in $1.
const GUARD = `while read -r line; do groups=$line; done; [ -n "$groups" ] || exit; kill -s KILL -- $groups
for file in $(grep -lsaF "$1" /proc/[0-9]*/environ); do file=\${file#/proc/}; kill -s KILL "\${file%/*}"; done`;

export interface Tree {
  readonly child: ChildProcess;
  /** Also reaches descendants that have left the process group. */
  kill(): void;
}

export class Guardian {
  readonly #groups = new Set<number>();
  readonly #id = randomUUID();
  #guard: ChildProcess | undefined;

  /** Starts a program in a process group of its own, which ends when the program does. */
  spawn(
    file: string,
    args: readonly string[],
    options: { env: NodeJS.ProcessEnv; cwd?: string | undefined; stdio: StdioOptions },
  ): Tree {
    this.#guard ??= this.#startGuard();
    const mark = `${this.#id}/${randomUUID()}`;
    const child = spawn(file, args, { ...options, env: { ...options.env, [MARK]: mark }, detached: true });
    const { pid } = child;
    if (pid !== undefined) {
      this.#groups.add(pid);
      this.#tell();
      child.once("exit", () => {
        killGroup(child);
        this.#groups.delete(pid);
        this.#tell();
      });
    }
    return {
      child,
      kill: () => {
        const running = pid !== undefined && this.#groups.has(pid);
        for (const stray of descendants(running ? pid : undefined, mark)) killProcess(stray);
        if (running) killGroup(child);
      },
    };
  }

  async stop(): Promise<void> {
    const guard = this.#guard;
    if (guard) await new Promise((resolve) => guard.once("close", resolve).stdin?.end());
  }

  #startGuard(): ChildProcess {
    const guard = spawn("/bin/sh", ["-c", GUARD, "soam-bridge-guard", `${MARK}=${this.#id}`], {
      detached: true,
      stdio: ["pipe", "ignore", "ignore"],
    });
    guard.stdin?.on("error", ignore);
    return guard.on("error", ignore).on("close", () => {
      this.#guard = undefined;
    });
  }

  #tell(): void {
    this.#guard?.stdin?.write(`${[...this.#groups].map((group) => -group).join(" ")}\n`);
  }
}

/** By parentage, and by the mark in the environment, which a daemon keeps after its parent has gone. */
function descendants(root: number | undefined, mark: string): Set<number> {
  const found = new Set(root === undefined ? [] : [root]);
  const children = new Map<number, number[]>();
  for (const pid of readdirSync("/proc").map(Number).filter(Boolean)) {
    try {
      const { parent } = readProcessIds(pid);
      children.set(parent, [...(children.get(parent) ?? []), pid]);
      if (readFileSync(`/proc/${pid}/environ`, "latin1").includes(`${MARK}=${mark}`)) found.add(pid);
    } catch {
      // It has gone, or is another user's.
    }
  }
  for (const pid of found) for (const child of children.get(pid) ?? []) found.add(child);
  return found;
}

function killProcess(pid: number): void {
  try {
    process.kill(pid, "SIGKILL");
  } catch {
    // It has gone.
  }
}
