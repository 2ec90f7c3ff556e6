import type { GridHealth } from "../dispatch/events.js";
import type { Tally } from "./tally.js";

/** Why a bridge cannot run tasks, in the words of `/health` and the status line. */
export const TROUBLES = {
  starting: "starting",
  stopping: "stopping",
  reconnecting: "reconnecting to the grid",
  unreachable: "the grid is unusable",
  "password-rejected": "the grid rejected the password",
  idle: "the grid runs none of the tasks that it was sent",
  frozen: "the grid does not answer, and runs none of the tasks that it was sent",
  "scheduler-absent": "waiting for Scaler",
  left: "not in the cluster",
} as const;

export type Trouble = keyof typeof TROUBLES;

export function troubleOfGrid(grid: GridHealth): Trouble | undefined {
  if (grid.state === "stalled") return grid.cause;
  return grid.state === "ready" ? undefined : grid.state;
}

/** What the status line and the metrics show. */
export interface BridgeStatus {
  /** Undefined while tasks can run. */
  trouble: Trouble | undefined;
  hasSession: boolean;
  isMember: boolean;
  tally: Tally;
  joins: number;
  taskLogDropped: number;
}
