// What a worker and the scheduler say to each other, whichever dialect they say it in.
import type { Address } from "./address.js";

export interface Task {
  id: Buffer;
  /** The identity of the client, which owns the task's objects. */
  source: Buffer;
  functionId: Buffer;
  argumentIds: Buffer[];
  /** Higher runs first. A task that a task has submitted has its parent's, plus 1. */
  priority: number;
  streamOutput: boolean;
  /** What it asks of its worker. */
  capabilities: Capabilities;
}

/** A value of -1 stands for none. */
export type Capabilities = readonly { name: string; value: number }[];

export interface Processor {
  pid: number;
  hasTask: boolean;
  cpuPercent: number;
  residentBytes: number;
  /** Where it is known which task it has. Releases whose GUI does not show these pass over them. */
  taskId?: Uint8Array;
  taskAgeMs?: number;
  /** Its task waits for tasks that it has submitted. */
  isSuspended?: boolean | undefined;
  /** Its task's first call has yet to begin. */
  isStarting?: boolean;
}

export interface Cancel {
  taskId: Buffer;
  /** False asks only for a task that has not started, as when the scheduler would move it. */
  force: boolean;
}

export type CancelAnswer = "canceled" | "failed" | "notFound";

/** How many workers the scheduler wants with these capabilities. */
export interface Target {
  workers: number;
  capabilities: Capabilities;
}

export type Incoming =
  /** `receivedAt` is when the bridge first had it, under any of its workers, by the wall clock. */
  | { type: "task"; task: Task; receivedAt?: number }
  | ({ type: "cancel" } & Cancel)
  | { type: "deleted"; objectIds: Buffer[] }
  /** The answer to a request for objects: the chunks of each that the scheduler has. */
  | { type: "objects"; contents: Buffer[][] }
  /** Without an address, objects go through the scheduler. */
  | { type: "echo"; storage?: Address; hasScheme?: boolean }
  /** From the monitor port. */
  | {
      type: "taskState";
      taskId: Buffer;
      hasEnded: boolean;
      isUnassigned: boolean;
      capabilities: Capabilities;
    }
  /** Where the answer is to a client, it has the address of the storage. */
  | { type: "probed"; storage?: Address }
  | { type: "shutdown" }
  | { type: "managerEcho" }
  | { type: "targets"; targets: Target[] }
  /** From a scheduler that has its managers start and stop workers one by one. */
  | { type: "managerOrder" }
  | { type: "other" };

/** How busy a worker is. */
export interface WorkerLoad {
  queuedTasks: number;
  full: boolean;
  processors: Processor[];
}

/** That of all a bridge's workers together. Its `processors` name no task, so any worker can show them. */
export interface Load extends WorkerLoad {
  /** By their tasks' keys. Scaler's GUI takes a task for running only if the worker that was given it shows it. */
  running: [task: string, processor: Processor][];
}

export interface Heartbeat extends WorkerLoad {
  queueSize: number;
  latencyMicroseconds: number;
  cpuPercent: number;
  residentBytes: number;
  freeBytes: number;
  totalBytes: number;
  hostname: string;
  capabilities: Capabilities;
  managerId?: string | undefined;
}

export interface ManagerHeartbeat {
  id: string;
  maxWorkers: number;
  capabilities: Capabilities;
}

/** What a task printed, in order. A client prints each piece as it is, so one need not be a line. */
export type Printed = [stream: "stdout" | "stderr", text: string][];

export interface Result {
  taskId: Uint8Array;
  ok: boolean;
  objectId: Uint8Array;
  usage: { runMs: number; cpuMs: number; peakMemoryBytes: number };
  /** What it printed that has not been sent yet. */
  printed: Printed;
}
