// An Executor's child still has a task's inputs, so an instance that lacks one can take it over the live link.
// It then travels exactly once to each instance, where a resend through the grid may reach any of them.
import type { Executed, InputRef } from "../protocol/envelope.js";
import { type Engine, type Job, MissingInputs } from "./engine.js";
import { freeIfLarge } from "./free.js";
import type { Run } from "./run.js";

/** A host may lack the code, and then its interpreter a value. */
const MAX_FETCHES = 2;

/** Throws MissingInputs if the link cannot give them. */
export async function runFetching(engine: Engine, job: Job, run: Run, fetches = 0): Promise<Executed[]> {
  try {
    return await engine.run(job);
  } catch (error) {
    if (!(error instanceof MissingInputs) || fetches === MAX_FETCHES) throw error;
    const blobs = [...job.blobs];
    const places = new Map<string | undefined, number>();
    for (const id of error.ids) {
      const bytes = await fetchInput(run, id);
      if (!bytes) throw error;
      places.set(id, blobs.push(bytes) - 1);
    }
    const supply = (ref: InputRef): InputRef =>
      places.has(ref.id) ? { ...ref, blob: places.get(ref.id) as number } : ref;
    const supplied = { ...job, blobs, values: job.values?.map(supply), code: job.code && supply(job.code) };
    const executed = await runFetching(engine, supplied, run, fetches + 1);
    for (const bytes of blobs.slice(job.blobs.length)) freeIfLarge(bytes);
    return executed;
  }
}

/** A piece at a time, so that the dispatcher holds little for each instance, and other messages are not held up. */
async function fetchInput(run: Run, id: string): Promise<Buffer | undefined> {
  let whole: Buffer | undefined;
  for (let from = 0; from < (whole?.length ?? 1); ) {
    const piece = await run.fetchPiece(id, from);
    if (!piece?.bytes.length) return undefined;
    whole ??= Buffer.allocUnsafeSlow(piece.size);
    from += piece.bytes.copy(whole, from);
  }
  return whole;
}
