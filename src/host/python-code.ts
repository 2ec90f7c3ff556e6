// Gives a Python its version of the user's code. soam_bridge_snapshots.py keeps the host's cache.
import { hasCode } from "../errors.js";
import type { Executed, InputRef } from "../protocol/envelope.js";
import { faulted, type Job, MissingInputs, type Piece } from "./engine.js";
import { fetchInput } from "./fetch-input.js";
import { type Interpreter, StartFailure } from "./interpreter.js";

/** It may have to wait for another instance to unpack, and then to run the deploy's preloads. */
const TIMEOUT_MS = 240_000;

/** With none of these, the interpreter now has the code. */
interface CodeReply {
  /** The host has no copy, and the job has no archive. */
  isMissing?: boolean;
  /** It has preloaded a module that the snapshot replaces. */
  isOutdated?: boolean;
  /** Why this host cannot keep the snapshot. */
  unavailable?: string;
  /** Why the snapshot cannot be used. */
  fault?: string;
}

/** Gives the first call's result if it cannot run. Unless it is "ready", the interpreter must be ended. */
export async function giveCode(
  interpreter: Interpreter<unknown>,
  job: Job,
): Promise<"ready" | "outdated" | Executed> {
  const { id, blob } = job.code as InputRef;
  interpreter.send({ code: id }, blob === undefined ? [] : [job.blobs[blob] as Buffer]);
  const { header } = await interpreter.next<CodeReply>(TIMEOUT_MS).catch(async (cause: Error) => {
    if (!hasCode(cause, "TIMEOUT")) throw cause;
    await interpreter.stop();
    throw new StartFailure(`Python took over ${TIMEOUT_MS / 1000} s to take up the shipped code.`, { cause });
  });
  if (header.isMissing) {
    const fetched = blob === undefined ? await withFetchedArchive(job, id as string) : undefined;
    if (fetched) return giveCode(interpreter, fetched);
    // It has run nothing, so it lacks all else that is only named too.
    const named = [...job.calls.flat(), ...(job.values ?? [])].filter((ref) => ref.blob === undefined);
    throw new MissingInputs([...new Set([id, ...named.map((ref) => ref.id)])] as string[]);
  }
  if (header.unavailable) throw new StartFailure(header.unavailable);
  if (header.fault) return { ...faulted("CALL_FAILED", header.fault), mayBeHost: true };
  return header.isOutdated ? "outdated" : "ready";
}

async function withFetchedArchive(job: Job, id: string): Promise<Job | undefined> {
  let archive: Buffer | undefined;
  const keep = ({ size, bytes }: Piece, from: number): void => {
    archive ??= Buffer.allocUnsafe(size);
    bytes.copy(archive, from);
  };
  if (!job.executor || !(await job.supervisor.awaiting("input", fetchInput(job.supervisor, id, keep))))
    return undefined;
  return { ...job, code: { id, blob: 0 }, blobs: [archive as Buffer] };
}

/** Saves passing the archive on again with the calls. */
export function withoutArchive(job: Job): Job {
  const place = job.code?.blob;
  return place === undefined ? job : { ...job, blobs: job.blobs.with(place, Buffer.alloc(0)) };
}
