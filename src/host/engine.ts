import type { CallResult, Executed, RunRequest, Versions } from "../protocol/envelope.js";
import type { HostWait } from "../protocol/live.js";
import type { StreamName } from "./backlog.js";

/** The session that an envelope came by. */
export interface Sender {
  sessionId: string;
  /** It had been open for at least this long. */
  sessionAgeMs?: number | undefined;
}

/** The session id to use while an instance is still starting. */
export const NO_SESSION = "";

/** The cores and GPUs that a run may use. */
export interface Allotment {
  cores: number;
  /** As CUDA_VISIBLE_DEVICES names them. */
  gpus: readonly string[];
}

export const ONE_CORE: Allotment = { cores: 1, gpus: [] };

/** The interpreter or program in which a job's calls are running. */
export interface TaskProcess {
  readonly pid: number | undefined;
  /** Also ends all that it has started. */
  kill(): void;
  /** Stops reading what it prints, or starts again. */
  slow(isSlowed: boolean): void;
}

/** A part of an input, and the size of the whole. */
export interface Piece {
  size: number;
  bytes: Buffer;
}

/** Decides whether a job may run, and hears from it while it does. */
export interface Supervisor {
  /** What starts each of the job's lines in the instance's log. */
  readonly logPrefix: string;
  /** Fires when the job must stop. */
  readonly signal: AbortSignal;
  /** Whether the engine must `wait` before the first call. */
  readonly mustWait: boolean;
  wait(): Promise<void>;
  /** Says what keeps the first call from starting, until `waiting` has settled. */
  awaiting<T>(what: HostWait, waiting: Promise<T>): Promise<T>;
  /** The places of the calls that are not to run. It no longer changes once a process is attached. */
  readonly skipped: number[] | undefined;
  /** An engine calls this just before it starts a call, with no wait in between. */
  throwIfStopped(): void;
  /** Until `detach`, this process is killed if the job must stop. */
  attach(process: TaskProcess): void;
  detach(): void;
  /** The dispatcher has been told that no more of the batch's calls will start. */
  readonly hasOverrun: boolean;
  /** Undefined if the live link cannot give it. */
  fetchPiece(id: string, from: number): Promise<Piece | undefined>;
  /** Takes output that the client has asked for. */
  print(stream: StreamName, bytes: Buffer): void;
  /** Takes any other. */
  addToTail(stream: StreamName, bytes: Buffer): void;
  /** Takes the name of the function that is running. */
  onLabel(label: string): void;
  /** The task is submitting tasks of its own, through the Scaler client with this identity. */
  onSubmitted(client: string | undefined): void;
}

/** An envelope's calls, with all that they need. */
export interface Job
  extends Pick<
      RunRequest,
      "kind" | "name" | "calls" | "timeoutMs" | "env" | "scaler" | "executor" | "values" | "code"
    >,
    Sender {
  blobs: Buffer[];
  allotment: Allotment;
  supervisor: Supervisor;
  /** What the calls print goes to the supervisor. For a Scaler task, `scaler` says so instead. */
  streamOutput: boolean;
  runsOn: boolean;
  /** The dispatcher knows the function's name. */
  isNamed: boolean;
  /** The death of its Python is a result. */
  reportsDeath: boolean;
  /** The session's common data. */
  context: Buffer | undefined;
  /** Told that the call after these is holding up its batch, and is the last that will start. */
  onOverrun(executed: Executed[]): void;
}

/** Runs the calls of one or more kinds. */
export interface Engine {
  /** Starts what calls would need, and throws if that cannot be done. */
  probe(sender: Sender, withPackages?: boolean): Promise<Partial<Versions>>;
  /**
   * May leave calls at the end unstarted. Throws MissingInputs, or else only if the job was stopped or the grid should
   * try elsewhere. Several jobs may run at once.
   */
  run(job: Job): Promise<Executed[]>;
  /** Ends the idle interpreters that have been given any of these GPUs, which frees their memory. */
  leaveGpus(gpus: string[]): Promise<void>;
  /** Ends all its interpreters. */
  stop(): Promise<void>;
}

/** A job names inputs by id that the instance does not have, so nothing has run. */
export class MissingInputs extends Error {
  readonly ids: string[];

  constructor(ids: string[]) {
    super(`The instance lacks ${ids.length} inputs.`);
    this.ids = ids;
  }
}

/** The bytes of each call's inputs, for an engine that keeps none from one job to the next. */
export function carriedInputs({ calls, blobs }: Job): Buffer[][] {
  return calls.map((refs) =>
    refs.map(({ id, blob }) => {
      if (blob === undefined) throw new MissingInputs([id as string]);
      return blobs[blob] as Buffer;
    }),
  );
}

export function faulted(code: NonNullable<CallResult["fault"]>["code"], message: string): Executed {
  return { ok: false, fault: { code, message }, output: Buffer.alloc(0) };
}

export function timedOut(timeoutMs: number | undefined): Executed {
  return faulted("TIMEOUT", `The call took over ${timeoutMs} ms, and was killed.`);
}
