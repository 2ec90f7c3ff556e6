import type { Input } from "../dispatch/input-policy.js";
import { HostUnavailable, type Ran, type RunnerClient } from "../dispatch/runner-client.js";
import { type Completion, roomFor } from "../dispatch/steering.js";
import { hasCode, messageOf, type SoamError, type SoamErrorCode } from "../errors.js";
import { deathOf } from "../protocol/death.js";
import { NO_USAGE, type ScalerCall } from "../protocol/envelope.js";
import type { Incoming } from "../scaler/messages.js";
import type { ObjectStore } from "../scaler/object-store.js";
import type { Member, SchedulerLink } from "../scaler/scheduler.js";
import { type Log, oncePerMinute } from "../support/log.js";
import { pickledDeath, pickledError } from "../support/pickle.js";
import { type Deferred, deferred, ignore } from "../support/waits.js";
import { Activity } from "./activity.js";
import type { TaskInputs } from "./inputs.js";
import { type Attempt, Ledger, type Outcome } from "./ledger.js";
import { REPEATED_STREAM, RepeatedStreams } from "./repeated-streams.js";
import type { Journey, Trail } from "./trail.js";

/** The bridge's links to Scaler, from joining until leaving. */
export interface ScalerSide {
  scheduler: SchedulerLink;
  objects: ObjectStore;
  inputs: TaskInputs;
  /** For clients made inside tasks. */
  addresses: Pick<ScalerCall, "scheduler" | "storage">;
}

/** One session on the grid. */
export interface GridSide {
  sessionId: string;
  /** As the profile names it. */
  package: string | null;
  runner: RunnerClient;
  /** Resolves once the session manager has answered a request, which needs no slot. */
  ping(): Promise<void>;
  /** Gives the session up, so that another is made. */
  fail(reason: unknown): void;
}

export interface WorkerSettings {
  limit: number;
  nestedDepth: number;
  coresPerTask: number;
  /** Whether an interpreter loads each argument once, and not only each function. */
  shareInputs: boolean;
  trail: Trail;
  log: Log;
}

/** A task that has been on the grid each time that its session ended may be the cause. */
const MAX_LOST_SESSIONS = 10;
const MAX_AWAITING_INPUT = 10_000;
/** The errors that fail a task, with the task log's words for them. */
const CAUSES: Partial<Record<SoamErrorCode, string>> = {
  SEND_FAILED: "refused by the grid",
  TASK_FAILED: "failed by the grid",
  LIMIT_EXCEEDED: "too large",
  REFUSED: "refused by the service",
  BAD_MESSAGE: "unreadable message",
  TIMEOUT: "input missing",
};

/** Takes the scheduler's tasks through the grid and back. It outlasts its links to both. */
export class Worker implements Member {
  readonly activity = new Activity();
  readonly ledger = new Ledger();
  onCompletion: (completion: Completion) => void = ignore;
  readonly #settings: WorkerSettings;
  readonly #stopped = deferred<unknown>();
  readonly #isNews = oncePerMinute();
  readonly #repeatedStreams = new RepeatedStreams();
  #limit: number;
  #scaler: ScalerSide | undefined;
  #grid: GridSide | undefined;
  /** Slots taken, by tasks that are on the grid or are fetching their inputs. */
  #busy = 0;
  #storing = 0;
  #awaitingInput = 0;
  /** One for each reason to start no more tasks. */
  readonly #drains = new Set<Deferred<void>>();

  constructor(settings: WorkerSettings) {
    this.#settings = settings;
    this.#limit = settings.limit;
  }

  /** Resolves with nothing if a client shut the cluster down, or with a fault of the bridge's own. */
  get stopped(): Promise<unknown> {
    return this.#stopped.promise;
  }

  get limit(): number {
    return this.#limit;
  }

  set limit(limit: number) {
    this.#limit = limit;
    this.#advance();
  }

  get grid(): GridSide | undefined {
    return this.#grid;
  }

  set grid(grid: GridSide | undefined) {
    this.#grid = grid;
    this.activity.progressAt = performance.now();
    this.#advance();
  }

  /** Tasks that arrived before this have been waiting. */
  join(scaler: ScalerSide): void {
    this.#scaler = scaler;
    this.#advance();
  }

  /** The scheduler is about to take every task back. */
  leave(): void {
    this.#scaler = undefined;
    this.ledger.handBack();
    this.#advance();
  }

  /**
   * Starts no more but children, until the signal fires. Resolves once every started task has been answered or
   * handed back.
   */
  drain(until?: AbortSignal): Promise<void> {
    const drain = deferred();
    this.#drains.add(drain);
    until?.addEventListener("abort", () => {
      this.#drains.delete(drain);
      this.#advance();
    });
    this.#advance();
    return drain.promise;
  }

  load(): ReturnType<Member["load"]> {
    return {
      queuedTasks: this.ledger.queued,
      full: this.#busy >= this.#limit,
      processors: this.activity.processors(this.#limit),
    };
  }

  onMessage(message: Incoming, from: SchedulerLink): void {
    if (message.type === "task") this.ledger.add(message.task);
    else if (message.type === "deleted") this.#scaler?.inputs.forget(message.objectIds);
    else if (message.type === "shutdown") this.#stop(undefined);
    else if (message.type === "cancel") {
      const unsent = this.ledger.unsent(message.taskId);
      const answer = this.ledger.cancel(message.taskId, message.force);
      if (unsent) this.#settings.trail.noteEnd(unsent.task, unsent.journey, { outcome: "canceled" });
      if (answer === "canceled") this.activity.totals.canceled++;
      from.send(...from.dialect.cancelAnswer(message, answer));
    }
    this.#advance();
  }

  readonly #stop = (fault: unknown): void => {
    this.#drains.add(deferred());
    this.#stopped.resolve(fault);
  };

  #advance(): void {
    const [scaler, grid, { ledger }] = [this.#scaler, this.#grid, this];
    for (let next = scaler && ledger.takeFinished(); scaler && next; next = ledger.takeFinished())
      this.#answer(next.attempt, next.outcome, scaler).catch(this.#stop);
    if (ledger.started === 0) for (const drain of this.#drains) drain.resolve();
    // The second limit keeps results from piling up here when storage is slower than the grid.
    while (scaler && grid && this.#hasRoom() && this.#storing <= this.#limit)
      this.#run(ledger.start() as Attempt, scaler, grid).catch(this.#stop);
  }

  #hasRoom(): boolean {
    const priority = this.ledger.nextPriority;
    // A parent cannot finish without its children, so those start even while the bridge is stopping.
    if (priority === undefined || (this.#drains.size > 0 && !this.activity.mayBeChild(priority)))
      return false;
    return this.#busy < roomFor(priority, this.#limit, this.#settings.nestedDepth);
  }

  async #run(attempt: Attempt, scaler: ScalerSide, grid: GridSide): Promise<void> {
    this.#busy++;
    try {
      const inputs = await this.#fetch(attempt, scaler, grid);
      if (inputs) this.ledger.finish(attempt, await this.#runOnGrid(attempt, inputs, scaler, grid));
    } catch (error) {
      await this.#recover(attempt, error, scaler, grid);
    }
    this.#busy--;
    this.#advance();
  }

  /** Resolves with nothing if the task has stepped aside. */
  async #fetch(attempt: Attempt, scaler: ScalerSide, grid: GridSide): Promise<Input[] | undefined> {
    const mayStepAside = attempt.setbacks.missingInput === 0 && this.#awaitingInput < MAX_AWAITING_INPUT;
    const { inputs, unlessMissing } = scaler.inputs.of(attempt.task, attempt.signal);
    const fetched = await (mayStepAside ? unlessMissing() : inputs);
    if (!fetched) this.#stepAside(attempt, inputs, scaler, grid).catch(this.#stop);
    return fetched;
  }

  /** A task whose input is not in storage waits without a slot, and then queues again. */
  async #stepAside(
    attempt: Attempt,
    inputs: Promise<unknown>,
    scaler: ScalerSide,
    grid: GridSide,
  ): Promise<void> {
    attempt.setbacks.missingInput++;
    this.#awaitingInput++;
    await inputs.then(
      () => this.ledger.putBack(attempt),
      (error: unknown) => this.#recover(attempt, error, scaler, grid),
    );
    this.#awaitingInput--;
    this.#advance();
  }

  async #runOnGrid(
    attempt: Attempt,
    inputs: Input[],
    { addresses }: ScalerSide,
    grid: GridSide,
  ): Promise<Outcome> {
    const { task, signal, journey } = attempt;
    const { activity } = this;
    const { coresPerTask: cores, shareInputs, trail, log } = this.#settings;
    this.ledger.markOnGrid(attempt);
    const flight = { priority: task.priority, sentAt: performance.now(), signal };
    const inFlight = activity.noteSent(flight);
    const { priority, streamOutput } = task;
    const client = task.source.toString();
    // The serializer comes first.
    const sharedIds = inputs.slice(1, shareInputs ? undefined : 2).map(({ id }) => id as string);
    const isRepeated = this.#repeatedStreams.isRepeated(sharedIds[0] as string, attempt.key);
    const scaler = { priority, streamOutput, cores, client, sharedIds, isRepeated, ...addresses };
    const sent: Journey["sent"] = { at: Date.now(), session: grid.sessionId, package: grid.package };
    journey.sent = sent;
    journey.attempts++;
    const onAccepted = (id: string): void => {
      sent.symphonyTask = id;
    };
    let ran: Ran;
    try {
      ran = await grid.runner.run({ kind: "scaler", scaler }, [inputs], {
        stopResending: signal,
        maxUnavailable: 1,
        onAccepted,
      });
    } catch (error) {
      if (signal.aborted) trail.noteEnd(task, journey, { outcome: "canceled" });
      throw error;
    } finally {
      activity.flights.delete(flight);
    }
    const { results, host, instance, runMs } = ran;
    const [{ ok, output, usage = { ...NO_USAGE, runMs }, printed = [], raised, fault, generator }] = results;
    if (generator && this.#repeatedStreams.isFirstRepeat(client, generator, attempt.key)) {
      log.warn({ client }, REPEATED_STREAM);
      printed.push(["stderr", `soam-bridge: ${REPEATED_STREAM}\n`]);
    }
    activity.progressAt = performance.now();
    activity.noteInstance(host, instance, usage);
    this.onCompletion({ roundTripMs: activity.progressAt - flight.sentAt, runMs, inFlight });
    log.debug({ task: attempt.key, host, instance, runMs, ok }, `A task ran on ${host}`);
    const outcome = signal.aborted ? "canceled" : ok ? "succeeded" : "failed";
    // The runner's only fault for a Scaler task is its time limit.
    const cause = outcome === "failed" ? (fault ? "time limit" : (raised ?? undefined)) : undefined;
    if (!ok) trail.noteHostFailure(host, "task");
    trail.noteEnd(task, journey, { outcome, cause, host, instance, usage });
    return {
      ok,
      usage,
      printed,
      result: fault ? pickledError(`On ${host}: ${fault.message}`, "TimeoutError") : output,
    };
  }

  /** Only a fault of the task's own fails it. After any other it runs again. */
  async #recover(attempt: Attempt, error: unknown, scaler: ScalerSide, grid: GridSide): Promise<void> {
    const { log, trail } = this.#settings;
    if (error instanceof HostUnavailable) {
      trail.noteHostFailure(error.host, "start");
      this.activity.refusal = { at: performance.now(), reason: error.message };
      if (this.#isNews(error.host))
        log.warn({ host: error.host }, `A task must go elsewhere. ${error.message}`);
      return this.#resend(attempt);
    }
    if (attempt.signal.aborted) return;
    if (hasCode(error, "CONNECT_FAILED")) {
      // Storage has gone, so the bridge is about to leave.
      if (this.#scaler === scaler) this.#scaler = undefined;
      return this.ledger.putBack(attempt);
    }
    // If the grid takes a test task, then it refused this one for its own sake, such as its size.
    const isGridFault =
      hasCode(error, "SESSION_FAILED", "CLOSED") ||
      (hasCode(error, "SEND_FAILED") &&
        (await grid.runner.survey(0, {}).then(
          () => false,
          () => true,
        )));
    if (isGridFault) {
      if (this.#grid === grid) this.#grid = undefined;
      grid.fail(error);
      if (++attempt.setbacks.lostSession < MAX_LOST_SESSIONS) return this.#resend(attempt);
    } else if (!hasCode(error, ...(Object.keys(CAUSES) as SoamErrorCode[]))) throw error;
    const message =
      (isGridFault ? `The task's session ended ${MAX_LOST_SESSIONS} times. ` : "") + messageOf(error);
    if (hasCode(error, "TASK_FAILED")) this.activity.progressAt = performance.now();
    log.warn({ task: attempt.key }, `A task failed: ${message}`);
    const death = deathOf(error);
    if (death) trail.noteHostFailure(death.host, "died");
    const cause = death
      ? `Python ${death.how}`
      : isGridFault
        ? "sessions lost"
        : CAUSES[(error as SoamError).code];
    trail.noteEnd(attempt.task, attempt.journey, { outcome: "failed", cause, host: death?.host });
    this.ledger.finish(attempt, {
      ok: false,
      usage: NO_USAGE,
      printed: [],
      result: hasCode(error, "TASK_FAILED") ? pickledDeath(message) : pickledError(message),
    });
  }

  #resend(attempt: Attempt): void {
    this.activity.totals.resent++;
    this.ledger.putBack(attempt);
  }

  async #answer(attempt: Attempt, outcome: Outcome, scaler: ScalerSide): Promise<void> {
    const { id, source } = attempt.task;
    const { ok, usage, printed, result } = outcome;
    const { scheduler, objects } = scaler;
    this.#storing++;
    try {
      const { objectId, kept } = await objects.put(source, result);
      if (this.ledger.answered(attempt, { ok, usage, printed, result: kept })) {
        scheduler.send(...scheduler.dialect.result({ taskId: id, ok, objectId, usage, printed }));
        this.activity.totals[ok ? "succeeded" : "failed"]++;
      }
    } catch (error) {
      if (!hasCode(error, "CONNECT_FAILED")) throw error;
      if (this.#scaler === scaler) this.#scaler = undefined;
      this.ledger.finish(attempt, outcome);
    }
    this.#storing--;
    this.#advance();
  }
}
