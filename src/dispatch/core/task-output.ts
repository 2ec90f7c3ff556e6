import { MAX_TRACE_LENGTH, type Printed, type Reply, type Tail } from "../../protocol/envelope.js";
import { TAIL_MS, type Upward } from "../../protocol/live.js";
import { isPrinted, isTail } from "../live/messages.js";
import { lengthOf, withoutFirst } from "../replies.js";
import type { CoreState } from "./state.js";
import type { Attempt, Peer, Report, Task } from "./task.js";

/** All instances together are asked to keep to this much of the output that no client has asked for. */
export const TAILS_A_SECOND = 2000;
export const TAIL_CHARACTERS_A_SECOND = 8_000_000;

/** How much of one run's output has been reported. */
type Progress = Pick<Report, "heard" | "tailHeard" | "isMidLine">;

/** Reports all that tasks print, once and in order, whether it comes over the live link or with a reply. */
export class TaskOutput<Job> {
  readonly #state: CoreState<Job>;
  /** When the tails that have come so far would have ended, had they come at the allowed rate. */
  #freeAt = 0;

  constructor(state: CoreState<Job>) {
    this.#state = state;
  }

  /** This is new, and the task's client has asked for it. */
  onAsked(task: Task<Job>, progress: Progress, printed: Printed): void {
    this.#report(task, progress, printed);
  }

  onTail(peer: Peer, message: Extract<Upward, { type: "tail" }>): void {
    const { step, table } = this.#state;
    const { attempt, run, from } = message;
    const task = table.byAttempt.get(attempt);
    const report = task?.attempts.at(-1)?.report;
    if (task && report?.run === run) this.#reportTail(task, report, message);
    const length = lengthOf(message.printed);
    const costMs = 1000 * (1 / TAILS_A_SECOND + length / TAIL_CHARACTERS_A_SECOND);
    this.#freeAt = Math.max(this.#freeAt, step.now) + costMs;
    const waitMs = Math.max(TAIL_MS, Math.ceil(this.#freeAt - step.now));
    step.emit({
      type: "tell",
      peer: peer.id,
      message: { type: "tail-heard", attempt, count: from + length, waitMs },
    });
  }

  /** A part that is malformed or too long is passed over, since no answer depends on it. */
  onReply(task: Task<Job>, reply: Reply): void {
    const { run, printedFrom = 0, tail, trace } = reply;
    const asked =
      reply.status === "ran" ? reply.results[0]?.printed : reply.status === "killed" && reply.printed;
    if (!asked && !tail && !trace) return;
    const { report } = task.attempts.at(-1) as Attempt;
    const progress = report && report.run === run ? report : { heard: 0, tailHeard: 0, isMidLine: false };
    if (isPrinted(asked, Number.POSITIVE_INFINITY))
      this.#report(task, progress, withoutFirst(asked, progress.heard - printedFrom));
    if (isTail(tail)) this.#reportTail(task, progress, tail);
    if (typeof trace === "string" && trace.length <= 2 * MAX_TRACE_LENGTH)
      this.#reportLines(task, progress, trace);
  }

  #reportTail(task: Task<Job>, progress: Progress, { from, printed }: Tail): void {
    const dropped = from - progress.tailHeard;
    if (dropped > 0)
      this.#reportLines(task, progress, `[soam-bridge dropped ${dropped} characters of this task's output]`);
    this.#report(task, progress, withoutFirst(printed, -dropped));
    progress.tailHeard = Math.max(progress.tailHeard, from + lengthOf(printed));
  }

  #reportLines(task: Task<Job>, progress: Progress, text: string): void {
    if (text) this.#report(task, progress, [["stderr", `${progress.isMidLine ? "\n" : ""}${text}\n`]]);
  }

  #report(task: Task<Job>, progress: Progress, printed: Printed): void {
    const last = printed.at(-1);
    if (!last) return;
    progress.isMidLine = !last[1].endsWith("\n");
    this.#state.step.report({ type: "task-output", task, attempt: task.attempts.at(-1) as Attempt, printed });
  }
}
