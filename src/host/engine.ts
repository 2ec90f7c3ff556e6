import type { CallResult, Executed, RunRequest, Versions } from "../protocol/envelope.js";

/** The session that an envelope came by. */
export interface Sender {
  sessionId: string;
  /** It had been open for at least this long. */
  sessionAgeMs?: number | undefined;
}

/** The session id to use while an instance is still starting. */
export const NO_SESSION = "";

/** An envelope's calls, with all that they need. */
export interface Job extends Omit<RunRequest, "op">, Sender {
  blobs: Buffer[];
  /** The session's common data. */
  context: Buffer | undefined;
}

/** Runs the calls of one or more kinds. */
export interface Engine {
  /** Starts what calls would need, and throws if that cannot be done. */
  probe(sender: Sender, withPackages?: boolean): Promise<Partial<Versions>>;
  /** May leave calls at the end unstarted. Throws MissingInputs, or else only if the grid should try elsewhere. */
  run(job: Job): Promise<Executed[]>;
  /** Kills whatever is running. */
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
