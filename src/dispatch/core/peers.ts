import { MAX_NESTED_RUNS } from "../../protocol/live.js";
import type { Peer, Task } from "./task.js";

export function isWaiting({ state, attempts }: Task): boolean {
  return (state === "sent" || state === "unclaimed") && attempts.at(-1)?.report?.isWaiting === true;
}

/** Knows which instance has which task, and which instances have a slot to lend. */
export class Peers {
  readonly all = new Map<number, Peer>();
  /** Those whose every task waits for children. */
  readonly lenders = new Set<Peer>();

  attach(task: Task, peer: Peer): void {
    if (task.peer !== peer) this.detach(task);
    task.peer = peer;
    peer.tasks.add(task);
    this.review(peer);
  }

  detach(task: Task): void {
    const { peer } = task;
    if (!peer) return;
    task.peer = undefined;
    peer.tasks.delete(task);
    this.review(peer);
  }

  /** Until its tasks next say that they wait. */
  stopLending(peer: Peer): void {
    for (const { attempts } of peer.tasks) {
      const report = attempts.at(-1)?.report;
      if (report) report.isWaiting = false;
    }
    this.review(peer);
  }

  /** Call it after any change to one of the peer's tasks. */
  review(peer: Peer): void {
    const { tasks } = peer;
    const isIdle = tasks.size > 0 && tasks.size < MAX_NESTED_RUNS && [...tasks].every(isWaiting);
    if (isIdle && this.all.has(peer.id)) this.lenders.add(peer);
    else this.lenders.delete(peer);
  }
}
