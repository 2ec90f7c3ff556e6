// Reads the runner's reply to a request to run calls. No I/O happens here.
import { SoamError } from "../errors.js";
import type { Executed, Origin, Placement, Printed, Reply, RunRequest } from "../protocol/envelope.js";

/** What all the calls of an envelope share. */
export type CallSettings = Omit<RunRequest, "op" | "calls" | keyof Placement>;

export interface OpenedReply {
  reply: Reply;
  blobs: Buffer[];
}

export interface Ran extends Origin {
  /** In the order of the calls. It ends early if the runner left some unstarted. */
  results: [Executed, ...Executed[]];
}

/** Undefined if nothing ran. */
export function ranOf({ reply, blobs }: OpenedReply): Ran | undefined {
  if (reply.status !== "ran" || blobs.length === 0) return undefined;
  const { host, instance, codeVersion, runMs } = reply;
  const results = blobs.map((output, index) => ({ ok: false, output, ...reply.results[index] }));
  return { host, instance, codeVersion, runMs, results: results as Ran["results"] };
}

/** What was printed after the first `length` characters. */
export function withoutFirst(printed: Printed, length: number): Printed {
  let left = length;
  return printed.flatMap(([stream, text]): Printed => {
    const kept = text.slice(Math.max(left, 0));
    left -= text.length;
    return kept ? [[stream, kept]] : [];
  });
}

/** The error for a reply that is not the one that was hoped for. */
export function errorOfReply(reply: Reply): SoamError {
  return reply.status === "refused" || reply.status === "unavailable"
    ? new SoamError("REFUSED", `On ${reply.host}: ${reply.reason}`)
    : new SoamError(
        "BAD_MESSAGE",
        `The runner on ${reply.host} gave the unexpected answer "${reply.status}".`,
      );
}
