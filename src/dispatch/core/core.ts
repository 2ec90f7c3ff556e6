import { messageOf, SoamError } from "../../errors.js";
import type { GridHealth } from "../events.js";
import { Admission } from "./admission.js";
import { Attempts } from "./attempts.js";
import { Claims } from "./claims.js";
import { Concurrency } from "./concurrency.js";
import { GridMonitor } from "./grid-monitor.js";
import type { Lane } from "./lane.js";
import { Lanes } from "./lanes.js";
import { Results } from "./results.js";
import { Retirement } from "./retirement.js";
import type { CoreSettings } from "./settings.js";
import { StallWatch } from "./stall-watch.js";
import type { CoreState } from "./state.js";
import { type Effect, Step, type Stimulus } from "./stimuli.js";
import { isOnGrid, isValid, type Submission, type Task } from "./task.js";
import { TaskTable } from "./task-table.js";

/** `too-late`: it has been sent, so it cannot be released. */
export type CancelVerdict = "canceled" | "too-late" | "unknown";

type WithTicket<Job> = Extract<Stimulus<Job>, { ticket: unknown }>;
type WithLane<Job> = Extract<Stimulus<Job>, { lane: number }>;

/** Every rule about a task, as a state machine with no I/O: a stimulus and the time go in, and effects come out. */
export class Core<Job> {
  /** For reading only, as `checkInvariants` does. */
  readonly state: CoreState<Job>;
  readonly lanes: Lanes<Job>;
  readonly #attempts: Attempts<Job>;
  readonly #admission: Admission<Job>;
  readonly #retirement: Retirement<Job>;
  readonly #monitor: GridMonitor<Job>;
  readonly #claims = new Claims();
  #isDrained = false;
  #closedWith: SoamError | undefined;

  constructor(settings: CoreSettings) {
    const step = new Step<Job>();
    const table = new TaskTable(step);
    this.state = {
      settings,
      step,
      table,
      results: new Results(settings, table, step),
      concurrency: new Concurrency(settings.limit, settings.steers),
      watch: new StallWatch(settings.stallTimeoutMs),
    };
    this.#attempts = new Attempts(this.state);
    this.lanes = new Lanes(settings, step, this.#attempts);
    this.#retirement = new Retirement(this.state, this.lanes);
    this.#admission = new Admission(this.state, this.lanes, this.#attempts, this.#retirement);
    this.#monitor = new GridMonitor(this.state, this.lanes);
  }

  get health(): GridHealth {
    return this.#monitor.health;
  }

  /** What a cancel or a release would do now. */
  verdictOn(request: "cancel" | "release", id: string): CancelVerdict {
    const { table, results } = this.state;
    const task = table.byId.get(id);
    // A cancel may cross the task's answer. Scaler then drops that, and frees the task's place only on "canceled".
    if (!task) return results.recent.has(id) ? "canceled" : "unknown";
    const hasRun = task.state === "sent" || task.state === "unclaimed" || task.state === "answering";
    return hasRun && request === "release" ? "too-late" : "canceled";
  }

  /** `now` is in milliseconds, and never goes back. */
  handle(stimulus: Stimulus<Job>, now: number): Effect<Job>[] {
    const { step, table } = this.state;
    step.now = now;
    step.effects = [];
    if (!("ticket" in stimulus)) this.#apply(stimulus);
    else if (isValid(stimulus.ticket)) this.#applyToTask(stimulus);
    if (this.#closedWith) return step.effects;

    this.#admission.advance();
    this.lanes.ensure(table.waitingForLane > 0);
    const isDrained = this.#admission.isDraining && table.started === 0;
    if (isDrained && !this.#isDrained) step.report({ type: "drained" });
    this.#isDrained = isDrained;
    return step.effects;
  }

  #apply(stimulus: Exclude<Stimulus<Job>, WithTicket<Job>>): void {
    const { step, results, watch } = this.state;
    if (stimulus.type === "submit") this.#submit(stimulus.submission);
    else if (stimulus.type === "gone") results.reportGone(stimulus.task);
    else if (this.#closedWith) return;
    else if (stimulus.type === "cancel") this.#cancel(stimulus.id);
    else if (stimulus.type === "release") this.#release(stimulus.id);
    else if (stimulus.type === "hand-back") this.#handBack();
    else if (stimulus.type === "close") this.#close(stimulus.error);
    else if (stimulus.type === "attach") {
      this.#claims.onAttach(step.now);
      results.attach();
    } else if (stimulus.type === "drain") {
      this.#admission.isDraining = stimulus.isDraining;
      this.#isDrained = false;
    } else {
      if (stimulus.type === "tick") this.#tick();
      else if (stimulus.type === "pong") watch.onPong(step.now);
      else if (stimulus.type === "sampled") this.#monitor.onSample(stimulus.sample, stimulus.ceiling);
      else this.#applyToLane(stimulus);
      this.#supervise();
    }
  }

  #applyToTask(stimulus: WithTicket<Job>): void {
    const { step, table, results } = this.state;
    const { ticket } = stimulus;
    const { task } = ticket;
    switch (stimulus.type) {
      case "fetched":
        this.#admission.onFetched(task, stimulus.result);
        break;
      case "stored":
        results.onStored(task, stimulus.id, stimulus.isDurable);
        break;
      case "accepted":
        this.#attempts.onAccepted(task, stimulus.gridTaskId);
        break;
      case "replied":
        if (stimulus.opened.reply.status === "ran") this.#monitor.onTaskRan();
        this.#attempts.onReply(task, stimulus.opened);
        break;
      case "failed":
        if (stimulus.error.code === "SESSION_FAILED" || stimulus.error.code === "CLOSED")
          this.#lose(task.lane as Lane, stimulus.error);
        else if (stimulus.error.code !== "SEND_FAILED") this.#attempts.onFailed(task, stimulus.error);
        else {
          table.hold(task, 0);
          step.emit({ type: "test-lane", ticket, lane: (task.lane as Lane).id, error: stimulus.error });
        }
        break;
      case "lane-tested":
        // If the grid takes a test task, then it refused this one for its own sake, such as its size.
        if (stimulus.takesTasks) this.#attempts.onFailed(task, stimulus.error);
        else this.#lose(task.lane as Lane, stimulus.error);
    }
  }

  #applyToLane(stimulus: WithLane<Job>): void {
    const lane = this.lanes.all.get(stimulus.lane);
    if (!lane) return;
    if (stimulus.type === "lane-lost") this.#lose(lane, stimulus.reason);
    else if (stimulus.type === "listed") this.#retirement.onListed(lane, stimulus.lists);
    else if (stimulus.type === "lane-refused") {
      this.lanes.onRefused(lane, stimulus.error);
      if (!this.lanes.isHopeless) return;
      const message = `The session ended, and no other can be made. ${messageOf(stimulus.error)}`;
      this.#failWanted(new SoamError("SESSION_FAILED", message, { cause: stimulus.error }), false);
    } else this.#monitor.onLaneOpened(this.lanes.onOpened(lane, stimulus.sessionId, stimulus.codeVersion));
  }

  #submit(submission: Submission<Job>): void {
    const { settings, step, table, results } = this.state;
    this.#claims.onSubmit(submission.id, step.now);
    const known = table.byId.get(submission.id);
    if (known) {
      if (known.state === "unclaimed" || known.state === "abandoned") table.move(known, "sent");
      return;
    }
    const task = table.add(submission);
    const result = results.recent.get(task.id);
    if (result) results.answer(task, result);
    else if (this.#closedWith) results.fail(task, this.#closedWith);
    else if (table.byId.size <= settings.maxTasks) table.move(task, "queued");
    else {
      const message = `${settings.maxTasks} tasks are unfinished, which is the limit. Wait for some before you submit more.`;
      results.fail(task, new SoamError("LIMIT_EXCEEDED", message));
    }
  }

  #cancel(id: string): void {
    const { step, table, results } = this.state;
    const task = table.byId.get(id);
    if (!task || task.state === "abandoned") return;
    step.report({ type: "task-canceled", task });
    if (task.state === "answering") table.move(task, "forgotten");
    else if (!isOnGrid(task.state)) results.drop(task);
    else {
      table.move(task, "abandoned");
      this.#retirement.retireIfDue(task);
    }
  }

  #release(id: string): void {
    const { table } = this.state;
    const task = table.byId.get(id);
    if (task && !isOnGrid(task.state) && task.state !== "answering") table.move(task, "forgotten");
  }

  /** Work that was done, or is being done, is kept for the tasks' return. */
  #handBack(): void {
    const { step, table, results } = this.state;
    this.#claims.onHandBack(
      table.byState.sent.size + table.byState.unclaimed.size > 0 ? table.byId.keys() : [],
      step.now,
    );
    results.detach();
    for (const task of table.byId.values()) {
      if (task.state === "sent") table.move(task, "unclaimed");
      else if (!isOnGrid(task.state)) table.move(task, "forgotten");
    }
  }

  #tick(): void {
    const { step, table } = this.state;
    this.#admission.retryMissing();
    if (this.health.state === "stalled") this.#claims.postpone(step.now);
    if (this.#claims.expire(step.now))
      for (const task of table.byState.unclaimed) table.move(task, "abandoned");
    for (const task of table.byState.abandoned) this.#retirement.retireIfDue(task);
    this.#monitor.poll();
  }

  #supervise(): void {
    const { table } = this.state;
    this.#monitor.judge();
    this.lanes.ensure(table.waitingForLane > 0);
    this.#retirement.closeOrList();
  }

  #lose(lane: Lane, reason: unknown): void {
    this.state.step.report({ type: "lane-lost", sessionId: lane.sessionId, reason });
    this.lanes.close(lane, reason);
    this.#monitor.judge();
  }

  #close(error: SoamError): void {
    this.#closedWith = error;
    this.#failWanted(error, true);
    for (const lane of this.lanes.alive) this.#attempts.evict(lane);
  }

  #failWanted(error: SoamError, alsoSent: boolean): void {
    const { table, results } = this.state;
    const isFailed = ({ state }: Task<Job>): boolean =>
      state === "queued" || state === "ready" || (alsoSent && state === "sent");
    for (const task of [...table.byId.values()].filter(isFailed)) results.fail(task, error);
  }
}
