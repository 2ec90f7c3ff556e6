import { SoamError } from "../../errors.js";
import type { Placement as Terms, TurnedAway } from "../../protocol/envelope.js";
import { isSameHost } from "../../protocol/host-names.js";
import type { Lane } from "./lane.js";
import type { CoreState } from "./state.js";
import type { Attempt, Task } from "./task.js";

/** A task that hosts keep turning away looks this long for another, or the shorter time if none is known to exist. */
export const PATIENCE_MS = 30_000;
export const BLIND_PATIENCE_MS = 10_000;
/** After that, no task looks for another host for this long, unless one answers. */
const ALONE_MS = 60_000;
/** A task looks this long for a host with enough free, and then waits its turn on the next that it reaches. */
export const BUSY_MS = 2000;
/** A task that has been out for this long, while later ones come back, is running somewhere. */
const RUNNING_MS = 2000;
const FIRST_HOLD_MS = 250;
const LONGEST_HOLD_MS = 4000;
const MOST_HOLDS_AT_ONCE = 16;
export const MAX_HOLDS = 128;
const MAX_NAMED_HOSTS = 64;

/** Steers tasks away from hosts. No task can choose its host, so a host turns it away and it is sent again. */
export class Placement<Job> {
  /** How many `hold` requests are on the grid. */
  holds = 0;
  readonly #state: CoreState<Job>;
  #alone: { until: number; hosts: string[] } | undefined;

  constructor(state: CoreState<Job>) {
    this.#state = state;
  }

  /** The hosts that must not run the task. Only the quarantine holds where there is no other host. */
  avoidedBy(task: Task<Job>): string[] {
    const { quarantined } = this.#state.health;
    const doubted = this.#doubtedBy(task);
    return doubted && this.#hasHostBesides(task, doubted) ? doubted : quarantined;
  }

  /** Whether some host may be left that has not failed the task. */
  hasElsewhere(task: Task<Job>): boolean {
    return this.#hasHostBesides(task, this.#withQuarantined(task.failures.map(({ host }) => host)));
  }

  termsFor(task: Task<Job>, lane: Lane, attempt: Attempt): Terms {
    const { needsClass, priority, isLent } = task;
    const terms: Terms = { attempt: attempt.id };
    if (attempt.avoided.length > 0) terms.avoid = attempt.avoided;
    if (!needsClass.isOrdinary) terms.needs = needsClass.needs;
    if (isLent) return terms;
    if (lane.hasSlots) terms.hasSlots = true;
    if (priority > 0) terms.asks = true;
    // A child that waited on a host might wait for the cores of its own parent.
    if (priority > 0 || (!needsClass.isOrdinary && this.#looksForRoom(task))) terms.triesElsewhere = true;
    return terms;
  }

  onAnswerFrom(host: string): void {
    if (this.#alone && !this.#alone.hosts.some((each) => isSameHost(each, host))) this.#alone = undefined;
  }

  /** Returns an error if the task has nowhere to go. Otherwise send it again. */
  onTurnedAway(task: Task<Job>, host: string, why: TurnedAway): SoamError | undefined {
    const { step, hosts, health } = this.#state;
    hosts.wantSurvey();
    task.search ??= { since: step.now, times: 0, hosts: [] };
    const { search } = task;
    search.times++;
    if (!search.hosts.includes(host)) search.hosts = [...search.hosts, host].slice(-MAX_NAMED_HOSTS);
    if (task.isLent) return undefined;
    if (why === "avoided" && health.quarantined.length >= hosts.countFor(task.needs)) {
      const message = `Every host is in quarantine: ${health.quarantined.join(", ")}. "soam-bridge quarantine list" says why, and "remove" lets one back in.`;
      return new SoamError("REFUSED", message);
    }
    if (why === "avoided" && !health.isQuarantined(host) && this.hasGivenUp(task, search.since))
      this.#alone = { until: step.now + ALONE_MS, hosts: this.avoidedBy(task) };
    else this.#hold(task);
    return undefined;
  }

  /** Whether the task has looked for long enough since then, and nothing shows that another host is working. */
  hasGivenUp(task: Task<Job>, since: number): boolean {
    const { step, table, hosts } = this.#state;
    const tried = task.search?.hosts ?? [];
    const known = hosts.listedFor(task.needs)?.length ?? hosts.seen.size;
    const patienceMs = known > tried.length ? PATIENCE_MS : BLIND_PATIENCE_MS;
    if (step.now - since < patienceMs) return false;
    const { sentAt } = task.attempts.at(-1) as Attempt;
    for (const other of table.byState.sent) {
      const otherSentAt = (other.attempts.at(-1) as Attempt).sentAt;
      if (otherSentAt >= sentAt || step.now - otherSentAt < RUNNING_MS) break;
      if (other.owner === task.owner && !tried.includes(other.peer?.host ?? "")) return false;
    }
    return true;
  }

  #doubtedBy({ owner, failures }: Task<Job>): string[] | undefined {
    const suspects = this.#state.health.suspectsOf(owner);
    if (suspects.length + failures.length === 0) return undefined;
    return this.#withQuarantined([...suspects, ...failures.map(({ host }) => host)]);
  }

  #withQuarantined(hosts: string[]): string[] {
    const { health } = this.#state;
    return [...health.quarantined, ...new Set(hosts.filter((host) => !health.isQuarantined(host)))];
  }

  #hasHostBesides({ needs }: Task<Job>, avoided: string[]): boolean {
    const { step, hosts } = this.#state;
    if (this.#alone && step.now < this.#alone.until) return false;
    const listed = hosts.listedFor(needs);
    if (!listed || listed.length > avoided.length) return true;
    return listed.some(({ name }) => !avoided.some((each) => isSameHost(each, name)));
  }

  #looksForRoom({ needs, needsClass, search }: Task<Job>): boolean {
    const { step, hosts } = this.#state;
    if (hosts.countFor(needs) === 1) return needsClass.withSlots > needsClass.capacity;
    return !search || step.now - search.since < BUSY_MS || needsClass.withSlots > needsClass.capacity;
  }

  /** The grid offers a task to idle instances first, so it starts none elsewhere until those are kept busy. */
  #hold({ lane, search, needs }: Task<Job>): void {
    // The first time may have been mere chance.
    const round = (search?.times ?? 0) - 2;
    if (!lane || !search || round < 0 || this.#state.hosts.countFor(needs) === 1) return;
    const holdMs = Math.min(FIRST_HOLD_MS * 2 ** round, LONGEST_HOLD_MS);
    const wanted = Math.min(2 ** round, MOST_HOLDS_AT_ONCE, MAX_HOLDS - this.holds);
    for (let sent = 0; sent < wanted; sent++)
      this.#state.step.emit({ type: "hold", lane: lane.id, holdMs, hosts: search.hosts });
    this.holds += wanted;
  }
}
