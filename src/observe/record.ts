// One line of a task log. A later release may add fields under the same version, so readers pass over unknown ones.

export const TASK_LOG_VERSION = 1;

export interface TaskRecord {
  version: number;
  /** Its id, in hex. A Scaler task's is Scaler's own. */
  task: string;
  /** Its label, or else its function's name. Null for a Scaler task until a host has run that function. */
  function: string | null;
  /** A Scaler client's identity, or the program that has the Pool or the Executor. */
  client: string;
  cores: number;
  gpus: number;
  /** Symphony's. Null, like `host`, `instance` and `sent`, for a task that never reached the grid or gave no word. */
  application: string;
  session: string | null;
  symphonyTask: string | null;
  host: string | null;
  instance: string | null;
  /** The name of the package that ran it, which ends in a hash of its content if soam-bridge made it. */
  package: string | null;
  /** ISO times, by the writer's clock: submitted, last sent to the grid, and back again or cancelled. */
  received: string;
  sent: string | null;
  ended: string;
  /** Measured on the compute host, so the task ran for about `runMs` before `ended`. A batch's is for all its calls. */
  runMs: number | null;
  cpuMs: number | null;
  peakMemoryBytes: number | null;
  /** How often this process sent it to the grid. */
  attempts: number;
  /** "canceled" includes a task that the scheduler moved to another worker. A batch has failed if any call has. */
  outcome: "succeeded" | "failed" | "canceled";
  /** For a failure: the type of its exception, or a few words such as "time limit". Never a message or a value. */
  cause: string | null;
  /** The calls that ended with it. Those that a batch hands back are counted by the task that takes them on. */
  calls: number;
  succeededCalls: number;
  /** How many failed, by cause. The calls that neither succeeded nor failed were cancelled. */
  failedCalls: [cause: string | null, calls: number][];
}
