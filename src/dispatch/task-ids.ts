import { randomInt } from "node:crypto";
import { SHORT_ID_LENGTH } from "../protocol/short-id.js";
import { MAX_TASK_TAG_LENGTH } from "../soam/session-options.js";
import type { Submission } from "./core/task.js";

const RANGE = 16 ** SHORT_ID_LENGTH;
/** It is odd, so no id comes twice. It is near the golden section of the range, so recent ids differ in their first digits. */
const STEP = 0x9e3779b97f4b;

let last = randomInt(RANGE - 1);

/** An id for a Pool's or an Executor's task, which people can tell from other processes' by a prefix. */
export function nextTaskId(): string {
  last = (last + STEP) % RANGE;
  return last.toString(16).padStart(SHORT_ID_LENGTH, "0");
}

/** What Symphony shows beside its own id for a task: ours, and its function if that is known, as a tag may spell them. */
export function tagOf({ id, label: { text } }: Pick<Submission, "id" | "label">): string | undefined {
  return (text ? `${id}_${text}` : id).replace(/\W+/g, "_").slice(0, MAX_TASK_TAG_LENGTH) || undefined;
}
