import type { NamedJob } from "../system.js";

const ORDERLY_ENDS = ["COMPLETED", "CANCELLED", "TIMEOUT"];
const FAILURES = ["FAILED", "PREEMPTED", "OUT_OF_MEMORY", "NODE_FAIL", "BOOT_FAIL", "DEADLINE"];
const ON_A_NODE = ["RUNNING", "COMPLETING", "SUSPENDED", "STOPPED", "SIGNALING", "STAGE_OUT", "RESIZING"];
/** Slurm has held the job after it failed to start, and will not try again. */
const GIVEN_UP = /requeued.held|^JobHoldMaxRequeue/;

interface Row {
  jobId: string;
  /** As squeue or sacct has it, such as `CANCELLED by 123`. */
  state: string;
  /** Why it waits. */
  reason?: string;
  node: string | undefined;
  startedAt: number | undefined;
}

/** A state that is not known counts as queued, so that its job is neither forgotten nor relied on. */
export function slurmJob({ jobId, state: written, reason = "", node, startedAt }: Row): NamedJob["job"] {
  const [state = ""] = written.toUpperCase().split(/[ +]/);
  // Another cluster of the federation has the job, and only that one's record says how it is.
  if (state === "REVOKED") return { state: "unconfirmed", jobId };
  if (ON_A_NODE.includes(state)) return { state: "running", jobId, node: firstNode(node ?? ""), startedAt };
  if (state === "PENDING" && GIVEN_UP.test(reason))
    return {
      state: "queued",
      jobId,
      failure: { reason: `Slurm gives the reason ${reason}.`, noCapacity: false },
    };
  const failed = FAILURES.includes(state);
  return failed || ORDERLY_ENDS.includes(state)
    ? { state: "ended", jobId, failed, reason: state }
    : { state: "queued", jobId };
}

/** Of a list such as `nid[0012-0015,0020]`. */
function firstNode(list: string): string | undefined {
  const [first] = list.replace(/\[(\d+)[^\]]*\]/g, "$1").split(",");
  return first && /^[\w.-]+$/.test(first) ? first : undefined;
}
