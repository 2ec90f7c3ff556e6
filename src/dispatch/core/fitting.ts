import { SoamError } from "../../errors.js";
import type { Needs } from "../../protocol/envelope.js";
import { count } from "../../support/log.js";
import type { AwaitedHosts } from "./awaited-hosts.js";
import type { Lanes } from "./lanes.js";
import { meets, type NeedsClass } from "./needs-class.js";
import { BUSY_MS, type Placement } from "./placement.js";
import type { CoreState } from "./state.js";
import type { Task } from "./task.js";

/** A need that no host could meet is refused at once for this long, and then tried again. */
const UNMET_MS = 30_000;
const GROW_MS = 500;
const FIRST_PAUSE_MS = 5000;
const LONGEST_PAUSE_MS = 60_000;

export function describeNeeds({ cores, gpus }: Needs): string {
  return [(cores > 1 || gpus === 0) && count(cores, "core"), gpus > 0 && count(gpus, "GPU")]
    .filter(Boolean)
    .join(" and ");
}

/** Looks after tasks that need several cores, or GPUs: whether any host can run them, and how many at once. */
export class Fitting<Job> {
  readonly #state: CoreState<Job>;
  readonly #lanes: Lanes<Job>;
  readonly #placement: Placement<Job>;
  readonly #awaited: AwaitedHosts<Job>;

  constructor(
    state: CoreState<Job>,
    lanes: Lanes<Job>,
    placement: Placement<Job>,
    awaited: AwaitedHosts<Job>,
  ) {
    this.#awaited = awaited;
    this.#state = state;
    this.#lanes = lanes;
    this.#placement = placement;
  }

  /** Gets a lane for each class that has tasks waiting, or fails them. */
  advance(): void {
    const { step, table, hosts, results } = this.#state;
    // Which hosts can be borrowed is known only once the store is.
    if (table.classes.size === 1 || !results.isAttached) return;
    for (const each of table.classes.values()) {
      if (each.isOrdinary || (each.queue.size === 0 && this.#readyOf(each).length === 0)) continue;
      if (each.failure && step.now < each.failure.until) this.#failWaiting(each, each.failure.error);
      else if (!this.#lanes.laneOf(each) && !this.#awaited.isHeld(each)) {
        hosts.wantSurvey();
        if (hosts.survey) this.#open(each);
      }
    }
  }

  /** Tasks beyond what the hosts can run would only hold slots that other tasks could use. */
  hasRoomIn(needsClass: NeedsClass<Task<Job>>): boolean {
    const { isOrdinary, needs, lane, withSlots, capacity, window } = needsClass;
    if (this.#awaited.isHeld(needsClass)) return false;
    return isOrdinary || (lane?.hasSlots && needs.gpus === 0) || withSlots < Math.max(capacity, window.size);
  }

  /** While no host turns a class's tasks away, more are sent. */
  onTick(): void {
    const { step, table } = this.#state;
    for (const each of table.classes.values()) {
      const { window } = each;
      if (
        each.queue.size === 0 ||
        step.now < window.growAt ||
        this.hasRoomIn(each) ||
        this.#awaited.isHeld(each)
      )
        continue;
      window.size = each.withSlots + window.step;
      window.step = Math.min(2 * window.step, window.size);
      window.growAt = step.now + GROW_MS;
    }
  }

  /** Call it when a host has said what it offers. */
  count(needsClass: NeedsClass<Task<Job>>): void {
    const { hosts, health } = this.#state;
    const { cores, gpus } = needsClass.needs;
    const hasSlots = needsClass.lane?.hasSlots ?? false;
    let capacity = 0;
    for (const [host, offers] of hosts.offers()) {
      if (health.isQuarantined(host)) continue;
      const byCores = hasSlots ? Number.POSITIVE_INFINITY : Math.floor(offers.cores / cores);
      capacity += Math.min(byCores, gpus > 0 ? Math.floor(offers.gpus / gpus) : Number.POSITIVE_INFINITY);
    }
    needsClass.capacity = capacity;
  }

  /** A host had too little free. If the known hosts are full, and no other turns up, the class stops looking for a while. */
  onBusy({ needs, needsClass, search }: Task<Job>): void {
    const { step, hosts } = this.#state;
    const { withSlots, capacity, window } = needsClass;
    // Where every known host is in quarantine, one task keeps asking.
    const least = Math.max(capacity, 1);
    if (needsClass.isOrdinary || withSlots <= least || window.size <= least) return;
    window.growAt = step.now + BUSY_MS;
    const since = Math.max(search?.since ?? step.now, hosts.offeredAt);
    if (step.now - since < BUSY_MS && hosts.offers().size < hosts.countFor(needs)) return;
    const isNews = step.now - hosts.offeredAt <= window.pauseMs + FIRST_PAUSE_MS;
    const pauseMs = isNews ? FIRST_PAUSE_MS : Math.min(2 * window.pauseMs + FIRST_PAUSE_MS, LONGEST_PAUSE_MS);
    needsClass.window = { size: least, step: 1, growAt: step.now + pauseMs, pauseMs };
  }

  /** A host has too little in all. Returns an error if no host is likely to have more, and none can be borrowed. */
  onUnfit(task: Task<Job>): SoamError | undefined {
    const { settings, step, hosts, health } = this.#state;
    const { needs, needsClass, search, lane } = task;
    const known = hosts.offers();
    const offers = [...known.values()];
    const wanted = lane?.hasSlots ? { cores: 0, gpus: needs.gpus } : needs;
    if (offers.some((each) => meets(each, wanted))) {
      this.onBusy(task);
      return undefined;
    }
    needsClass.window.growAt = step.now + BUSY_MS;
    // Where hosts are borrowed, some that have answered may have gone, so their number says nothing.
    const haveAllAnswered = known.size >= hosts.countFor(needs) && !this.#awaited.canObtain(needs);
    const isEveryHost = hosts.candidatesFor(needs)?.length === 0 || haveAllAnswered;
    const since = Math.max(search?.since ?? step.now, hosts.offeredAt);
    if (!isEveryHost && !this.#placement.hasGivenUp(task, since)) return undefined;
    if (this.#awaited.hold(needsClass)) return undefined;
    const most = (key: keyof Needs): number => Math.max(0, ...offers.map((each) => each[key]));
    const lacksGpus = most("gpus") < needs.gpus;
    const best = lacksGpus ? count(most("gpus"), "GPU") : count(most("cores"), "core");
    const others = isEveryHost || !lacksGpus || settings.gpuGroup ? "" : `, or ${settings.gpuGroupAdvice}`;
    const tried = isEveryHost ? "any host has" : `any host has, of the ${offers.length} that answered,`;
    const unasked = isEveryHost ? [] : health.quarantined;
    const left = unasked.length > 0 ? ` That leaves out the quarantine: ${unasked.join(", ")}.` : "";
    return this.#refuse(needsClass, `The most that ${tried} is ${best}.${left} Ask for less${others}.`);
  }

  #open(needsClass: NeedsClass<Task<Job>>): void {
    const { cores, gpus } = needsClass.needs;
    const slots = this.#state.hosts.listedFor(needsClass.needs)?.map((host) => host.slots);
    // A ratio that no host can meet would leave its tasks pending for ever, so it is used only where one is known to.
    const isMet = slots?.some((each) => each !== null && each >= cores) ?? false;
    // The grid may keep giving a wide session the one host, so that it never meets another that has GPUs.
    const mayReserve = cores > 1 && (gpus === 0 || this.#state.settings.gpuGroup !== undefined);
    if (cores === 1 || isMet || !slots?.every((each) => each !== null))
      this.#lanes.ensureFor(needsClass, isMet && mayReserve);
    else if (!this.#awaited.hold(needsClass)) {
      const most = count(Math.max(...slots), "slot");
      const error = this.#refuse(needsClass, `The most that any host has is ${most}. Ask for less.`);
      this.#failWaiting(needsClass, error);
    }
  }

  #refuse(needsClass: NeedsClass<Task<Job>>, why: string): SoamError {
    const message = `No host can run a task that needs ${describeNeeds(needsClass.needs)}. ${why}`;
    const error = new SoamError("REFUSED", message);
    needsClass.failure = { error, until: this.#state.step.now + UNMET_MS };
    return error;
  }

  #readyOf(needsClass: NeedsClass<Task<Job>>): Task<Job>[] {
    return [...this.#state.table.byState.ready].filter((task) => task.needsClass === needsClass);
  }

  #failWaiting(needsClass: NeedsClass<Task<Job>>, error: SoamError): void {
    const { results } = this.#state;
    for (const task of this.#readyOf(needsClass)) results.fail(task, error);
    for (let task = needsClass.queue.next; task; task = needsClass.queue.next) results.fail(task, error);
  }
}
