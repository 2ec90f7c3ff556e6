// One line of a task log. A later release may add fields under the same version, so readers pass over unknown ones.

export const TASK_LOG_VERSION = 1;

export interface TaskRecord {
  version: number;
  /** Scaler's ids: the task's in hex, and the identity of its client. */
  task: string;
  client: string;
  /** Symphony's. Null, like `host`, `instance` and `sent`, for a task that never reached the grid or gave no word. */
  application: string;
  session: string | null;
  symphonyTask: string | null;
  host: string | null;
  instance: string | null;
  /** The name of the package that ran it, which ends in a hash of its content if soam-bridge made it. */
  package: string | null;
  /** ISO times, by the bridge's clock: from the scheduler, last to the grid, and back again or cancelled. */
  received: string;
  sent: string | null;
  ended: string;
  /** Measured on the compute host, so the task ran for about `runMs` before `ended`. */
  runMs: number | null;
  cpuMs: number | null;
  peakMemoryBytes: number | null;
  /** How often this bridge sent it to the grid. */
  attempts: number;
  /** "canceled" includes a task that the scheduler moved to another worker. */
  outcome: "succeeded" | "failed" | "canceled";
  /** For a failure: the type of its exception, or a few words such as "time limit". Never a message or a value. */
  cause: string | null;
}
