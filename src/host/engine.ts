import type { CallOutcome, Executed, RunRequest, Versions } from "../protocol/envelope.js";

/** The session that an envelope came by. */
export interface Sender {
  sessionId: string;
  /** It had been open for at least this long. */
  sessionAgeMs?: number | undefined;
}

/** Stands for the session while an instance is still starting. */
export const NO_SESSION = "";

/** An envelope's calls, with their inputs found. */
export interface Job extends Omit<RunRequest, "op" | "calls">, Sender {
  calls: Buffer[][];
  /** The session's common data. */
  context: Buffer | undefined;
}

/** Runs the calls of one or more kinds. */
export interface Engine {
  /** Starts what calls would need, and throws if that cannot be done. */
  probe(sender: Sender, withPackages?: boolean): Promise<Partial<Versions>>;
  /** May leave calls at the end unstarted. Throws only if the grid should try elsewhere. */
  run(job: Job): Promise<Executed[]>;
  /** Kills whatever is running. */
  stop(): Promise<void>;
}

export function faulted(code: NonNullable<CallOutcome["fault"]>["code"], message: string): Executed {
  return { ok: false, fault: { code, message }, output: Buffer.alloc(0) };
}

export function timedOut(timeoutMs: number | undefined): Executed {
  return faulted("TIMEOUT", `The call took over ${timeoutMs} ms, and was killed.`);
}
