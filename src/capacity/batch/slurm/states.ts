import type { NamedJob } from "../system.js";

const ORDERLY_ENDS = ["COMPLETED", "CANCELLED", "TIMEOUT"];
const FAILURES = ["FAILED", "PREEMPTED", "OUT_OF_MEMORY", "NODE_FAIL", "BOOT_FAIL", "DEADLINE", "REVOKED"];
const ON_A_NODE = ["RUNNING", "COMPLETING", "SUSPENDED", "STOPPED", "SIGNALING", "STAGE_OUT", "RESIZING"];

interface Row {
  jobId: string;
  /** As squeue or sacct has it, such as `CANCELLED by 123`. */
  state: string;
  node: string | undefined;
  startedAt: number | undefined;
}

/** A state that is not known counts as queued, so that its job is neither forgotten nor relied on. */
export function slurmJob({ jobId, state: written, node, startedAt }: Row): NamedJob["job"] {
  const [state = ""] = written.toUpperCase().split(/[ +]/);
  if (ON_A_NODE.includes(state)) return { state: "running", jobId, node: firstNode(node ?? ""), startedAt };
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
