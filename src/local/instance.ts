// The life of one service instance: start, serve tasks in a slot or stand by without one, stop.
import { messageOf } from "../errors.js";
import type { ControlMethod, Service } from "../profile/model.js";
import { type Deferred, deferred, ignore, LONGEST_TIMER_MS, waitFor } from "../support/waits.js";
import { type Reaction, reactionTo, timeoutSecondsOf } from "./control.js";
import { hasQuirk } from "./quirks.js";
import { type CallEnd, type Launch, ServiceProcess } from "./service-process.js";
import type { ServiceQueue } from "./service-queue.js";
import type { GridFault, GridSession, GridTask } from "./session.js";
import type { Peer } from "./wire.js";

export interface InstanceSettings<Demand> {
  service: Service;
  demand: Demand;
  host: string;
  /** The hosts that the service may not use. The profile can tell an instance to add its own. */
  blockedHosts: Set<string>;
  /** Unpacks the package, and gives the launch and the fields of the CreateService call. */
  prepare(): Promise<{ launch: Launch; context: string[] }>;
  /** This is when its slots can be taken for others. */
  onTaskEnded(): void;
  onStarted(): void;
  onIdle(): void;
  onStartFailure(fault: GridFault): void;
}

/** How long a process gets to exit by itself, and a retiring one to finish its handlers. */
const EXIT_MS = 1000;
const RETIRE_MS = 15_000;

function periodMs(seconds: number): number {
  return Math.min(seconds * (hasQuirk("grace-in-milliseconds") ? 1 : 1000), LONGEST_TIMER_MS);
}

/** Runs one process of a service on one host, and feeds it tasks from the queue of its demand. */
export class ServiceInstance<Demand extends { queue: ServiceQueue }> {
  /** Whose tasks it takes, and so how many slots it holds. It changes only between tasks. */
  demand: Demand;
  readonly host: string;
  /** Resolves once the process has gone and the slot is free. */
  readonly ended: Promise<void>;
  readonly #settings: InstanceSettings<Demand>;
  #process: ServiceProcess | undefined;
  #started = false;
  #retiring = false;
  #dismissed = false;
  #retiresAfterTask = false;
  #standby = false;
  #reclaimTimer: NodeJS.Timeout | undefined;
  #task: GridTask | undefined;
  /** The session that the instance has entered, and how many of its updates the instance has had. */
  #entered: { session: GridSession; updates: number } | undefined;
  #idle: Deferred<void> | undefined;
  #interruption: { type: "killed" | "suspended"; timer: NodeJS.Timeout } | undefined;

  constructor(settings: InstanceSettings<Demand>) {
    this.#settings = settings;
    this.demand = settings.demand;
    this.host = settings.host;
    this.ended = this.#live();
  }

  get state(): "starting" | "idle" | "busy" | "standby" | "retiring" {
    if (this.#retiring) return "retiring";
    if (!this.#started) return "starting";
    if (this.#standby) return "standby";
    return this.#task ? "busy" : "idle";
  }

  /** Whether the grid told it to stop, as opposed to its process failing or its profile restarting it. */
  get wasDismissed(): boolean {
    return this.#dismissed;
  }

  /** When its task began, if it has one. */
  get taskStarted(): number | undefined {
    return this.#task?.started;
  }

  /** On standby it takes no task. */
  setStandby(standby: boolean): void {
    this.#standby = standby;
    if (!standby) this.wake();
  }

  attach(peer: Peer): void {
    if (this.#process) this.#process.attach(peer);
    else peer.destroy();
  }

  /** Makes an idle instance look for a task. Returns whether it was idle. */
  wake(): boolean {
    const idle = this.#idle;
    this.#idle = undefined;
    idle?.resolve();
    return idle !== undefined;
  }

  /** Interrupts its task if that session has ended or is suspended, and leaves one that has ended. */
  onSessionStopped(session: GridSession): void {
    if (this.#entered?.session === session) this.wake();
    if (this.#task?.session !== session) return;
    const { taskCleanupPeriodSeconds, suspendGracePeriodSeconds } = session.settings.type;
    if (session.ended) this.#interrupt("killed", periodMs(taskCleanupPeriodSeconds));
    else this.#interrupt("suspended", periodMs(suspendGracePeriodSeconds));
  }

  /** Takes the slot back. A running task gets its grace period, and if it needs more runs again elsewhere. */
  reclaim(): void {
    const graceMs = periodMs(this.#task?.session.settings.type.reclaimGracePeriodSeconds ?? 0);
    this.#interrupt("suspended", graceMs);
    // No other interrupt, earlier or later, gives the task longer.
    if (this.#task) this.#reclaimTimer ??= setTimeout(() => this.#process?.kill(), graceMs);
    void this.retire(Math.min(RETIRE_MS + graceMs, LONGEST_TIMER_MS));
  }

  /** Retires it without disturbing a task, however long that takes. */
  retireWhenFree(): void {
    if (this.#task) this.#retiresAfterTask = true;
    else if (!this.#retiring) void this.retire();
  }

  retire(withinMs = RETIRE_MS): Promise<void> {
    this.#dismissed = true;
    this.#retiring = true;
    if (!this.#started) this.#process?.kill();
    this.wake();
    waitFor(this.ended, "the instance", { timeoutMs: withinMs }).catch(() => this.#process?.kill());
    return this.ended;
  }

  async #live(): Promise<void> {
    try {
      if (await this.#start()) await this.#serve();
    } catch (error) {
      this.#settings.onStartFailure({
        text: `The service could not be started on ${this.host}: ${messageOf(error)}`,
      });
    }
    this.#retiring = true;
    this.#process?.kill();
    await this.#process?.exited;
  }

  async #start(): Promise<boolean> {
    const { launch, context } = await this.#settings.prepare();
    if (this.#retiring) return false;
    this.#process = new ServiceProcess(launch);
    void this.#process.exited.then(() => this.wake());
    for (const method of ["Register", "CreateService"] as const) {
      const { fault } = await this.#call(method, context);
      if (this.#retiring) {
        if (fault) this.#settings.onStartFailure(fault);
        return false;
      }
    }
    this.#started = true;
    this.#settings.onStarted();
    return true;
  }

  async #serve(): Promise<void> {
    const process = this.#process as ServiceProcess;
    while (process.alive && !this.#retiring && !this.#settings.blockedHosts.has(this.host)) {
      const task =
        this.#standby || this.#entered?.session.ended ? undefined : this.demand.queue.takeTask(this.host);
      if (task) await this.#runTask(task);
      else if (this.#entered?.session.ended) await this.#leave();
      else {
        this.#idle = deferred();
        this.#settings.onIdle();
        await this.#idle?.promise;
      }
    }
    this.#retiring = true;
    await this.#leave();
    await this.#call("DestroyService", []);
    await waitFor(process.exited, "the process to exit", { timeoutMs: EXIT_MS }).catch(ignore);
  }

  async #runTask(task: GridTask): Promise<void> {
    this.#task = task;
    const needsEntering = this.#entered !== undefined || task.session.settings.commonData !== undefined;
    if (!needsEntering || (await this.#enter(task))) await this.#invoke(task);
    this.#task = undefined;
    clearTimeout(this.#interruption?.timer);
    clearTimeout(this.#reclaimTimer);
    this.#interruption = undefined;
    if (this.#retiresAfterTask) void this.retire();
    else this.#settings.onTaskEnded();
  }

  /** Brings the instance up to date with the task's session. If that fails, the task is no longer ours. */
  async #enter(task: GridTask): Promise<boolean> {
    const { session } = task;
    const { id, commonData } = session.settings;
    if (this.#entered?.session !== session) await this.#leave();
    // Symphony calls enter and leave only for sessions that have common data.
    while (commonData && this.#mayGoOn() && (this.#entered?.updates ?? -1) < session.updates.length) {
      const entered = this.#entered;
      const method = entered ? "SessionUpdate" : "SessionEnter";
      const { reaction, end } = await this.#call(
        method,
        [id],
        entered ? session.updates[entered.updates] : commonData,
      );
      if (reaction.workload === "succeed") this.#entered = { session, updates: (entered?.updates ?? -1) + 1 };
      else if (!this.#interruption) {
        session.failToEnter(task, this.#faultOf(method, end), reaction.workload !== "fail");
        return false;
      }
    }
    if (!this.#mayGoOn()) session.putBack(task);
    return this.#mayGoOn();
  }

  #mayGoOn(): boolean {
    return !this.#retiring && !this.#interruption;
  }

  async #invoke(task: GridTask): Promise<void> {
    const { session } = task;
    const { reaction, end } = await this.#call("Invoke", [session.settings.id, task.id], task.input);
    if (this.#interruption && end.event !== "return" && !hasQuirk("suspension-costs-retry"))
      session.putBack(task);
    else if (reaction.workload === "succeed") session.succeed(task, end.output ?? Buffer.alloc(0));
    else if (reaction.workload === "retryWithoutPenalty") session.putBack(task);
    else session.fail(task, this.#faultOf("Invoke", end), reaction.workload !== "fail");
  }

  async #leave(): Promise<void> {
    if (!this.#entered) return;
    this.#entered = undefined;
    await this.#call("SessionLeave", []);
  }

  #interrupt(type: "killed" | "suspended", graceMs: number): void {
    if (!this.#task || this.#interruption?.type === type || this.#interruption?.type === "killed") return;
    if (!hasQuirk("no-interrupts"))
      this.#process?.interrupt(hasQuirk("always-killed") ? "killed" : type, graceMs);
    clearTimeout(this.#interruption?.timer);
    this.#interruption = {
      type,
      timer: setTimeout(() => this.#process?.kill(), graceMs),
    };
  }

  /** Makes a call, and does to the instance what the profile says about how it ended. */
  async #call(
    method: ControlMethod,
    fields: string[],
    payload?: Buffer,
  ): Promise<{ reaction: Reaction; end: CallEnd; fault?: GridFault }> {
    const process = this.#process as ServiceProcess;
    const { service } = this.#settings;
    const end = await process.call(
      method === "Register" ? [] : [method, ...fields],
      payload,
      timeoutSecondsOf(service, method) /
        (method === "Invoke" && hasQuirk("duration-in-milliseconds") ? 1000 : 1),
    );
    const reaction = reactionTo(service, method, end.event, end.controlCode);
    const died = end.event === "timeout" || end.event === "exit";
    if (died) process.kill();
    // What follows from the grid's own order to stop is not the service's fault.
    const ordered = this.#retiring || this.#interruption !== undefined;
    if (died || reaction.instance !== "keepAlive") this.#retiring = true;
    if (ordered || !this.#retiring) return { reaction, end };
    if (reaction.instance === "blockHost") this.#settings.blockedHosts.add(this.host);
    return { reaction, end, fault: this.#faultOf(method, end) };
  }

  #faultOf(method: ControlMethod, { what, thrown, exitStatus }: CallEnd): GridFault {
    return {
      text: `The service on ${this.host} ${what} during ${method}.`,
      thrown: hasQuirk("bare-exceptions") ? undefined : thrown,
      hint: method === "Register" && exitStatus === 0 ? "Does it call run()?" : undefined,
    };
  }
}
