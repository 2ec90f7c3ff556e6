// A made-up grid, store and scheduler round the dispatcher's real core. Time is a number, so all is synchronous.
import { Core } from "../../src/dispatch/core/core.js";
import { checkInvariants } from "../../src/dispatch/core/invariants.js";
import { DEFAULT_BUDGET_BYTES, TICK_MS } from "../../src/dispatch/core/settings.js";
import { SoamError } from "../../src/errors.js";
import { Tally } from "../../src/observe/tally.js";

export const SECOND = 1000;
export const HOUR = 3600 * SECOND;
export const MIB = 2 ** 20;
const SMALL_BYTES = 128 * 1024;

/** The core reads only the length of an input or an output. */
const bytesOf = (length) => ({ length });

export const AS_BRIDGE = {
  limit: 4,
  maxTasks: Number.POSITIVE_INFINITY,
  steers: false,
  nestedDepth: 0,
  budgetBytes: DEFAULT_BUDGET_BYTES,
  hasStore: true,
  inputTimeoutMs: 60 * SECOND,
  stallTimeoutMs: 60 * SECOND,
  canList: true,
  keepsSession: true,
  reconnectTimeoutMs: Number.POSITIVE_INFINITY,
  maxRefusals: Number.POSITIVE_INFINITY,
  random: () => 0.5,
};

export const AS_POOL = {
  ...AS_BRIDGE,
  limit: 10_000,
  maxTasks: 1_000_000,
  hasStore: false,
  stallTimeoutMs: Number.POSITIVE_INFINITY,
  canList: false,
  keepsSession: false,
  reconnectTimeoutMs: 300 * SECOND,
  maxRefusals: 10,
};

export class Simulation {
  now = 0;
  /** How long each message takes. */
  latency = () => 1;
  readonly core;
  readonly tally = new Tally();
  /** All but transitions. */
  readonly events = [];
  readonly answers = [];
  /** The id of each task that the grid has started, in order. */
  readonly starts = [];
  readonly requests = { fetch: 0, "open-lane": 0, sample: 0, list: 0, ping: 0 };
  readonly grid = {
    slots: 4,
    /** The first slots are on a host that cannot start an interpreter. */
    sickSlots: 0,
    isFrozen: false,
    isSuspended: false,
    hasSoamview: true,
    refusesSends: false,
    /** Why no session can be made. */
    refusal: undefined,
    /** Sessions by lane. */
    sessions: new Set([0]),
    pending: [],
    /** By slot. */
    running: new Map(),
  };
  readonly store = { isUp: true, missing: new Set(), putMs: 1, cached: new Set() };
  onAnswer = () => {};
  afterStimulus = () => {};
  #timers = [];
  #whenThawed = [];
  #lastGridId = 0;
  #keptBySlot = new Set();

  constructor({ slots = 4, ...settings } = {}, defaults = AS_BRIDGE) {
    this.settings = { ...defaults, ...settings };
    this.grid.slots = slots;
    this.core = new Core(this.settings);
    this.handle({ type: "lane-opened", lane: 0, sessionId: "0", codeVersion: "v1" });
    if (this.settings.hasStore) this.handle({ type: "attach" });
    const tick = () => {
      this.handle({ type: "tick" });
      this.after(this.tickMs, tick);
    };
    this.tickMs = TICK_MS;
    this.after(TICK_MS, tick);
  }

  get health() {
    return this.core.health;
  }

  get running() {
    return [...this.grid.running.values()].map(({ id }) => id).sort();
  }

  /** Such as `a=ok` and `b=TIMEOUT`, in the order of answering. */
  get answered() {
    return this.answers.map(
      ({ id, result }) => `${id}=${result.error?.code ?? (result.ok ? "ok" : "raised")}`,
    );
  }

  stateOf(id) {
    return this.core.state.table.byId.get(id)?.state;
  }

  eventsOf(type) {
    return this.events.filter((event) => event.type === type);
  }

  /** `job` may have `runMs`, `inputBytes`, `shared` (an input's id), `resultBytes`, `raises`, `error` and `isRefused`. */
  submit(id, { owner = "client", priority = 0, ...job } = {}) {
    const work = this.settings.hasStore ? undefined : workOf(id, job);
    const bytes = work ? (job.inputBytes ?? 1) : SMALL_BYTES;
    const submission = {
      id,
      owner,
      label: undefined,
      priority,
      needs: { cores: 1, gpus: 0 },
      bytes,
      work,
      job,
    };
    this.handle({ type: "submit", submission });
  }

  /** `request` is "cancel" or "release". Returns the verdict. */
  cancel(id, request = "cancel") {
    const verdict = this.core.verdictOn(request, id);
    this.handle({ type: request, id });
    return verdict;
  }

  handle(stimulus) {
    const effects = this.core.handle(stimulus, this.now);
    checkInvariants(this.core);
    for (const effect of effects) this.#perform(effect);
    this.afterStimulus(stimulus, effects);
  }

  after(milliseconds, action) {
    const at = this.now + milliseconds;
    this.#timers.splice(this.#timers.findLastIndex((timer) => timer.at <= at) + 1, 0, { at, action });
  }

  run(milliseconds) {
    const end = this.now + milliseconds;
    while (this.#timers[0].at <= end) {
      const { at, action } = this.#timers.shift();
      this.now = at;
      action();
    }
    this.now = end;
  }

  /** Returns how long it took. It throws after `limitMs`. */
  runUntil(holds, limitMs = 10 * SECOND) {
    const start = this.now;
    while (!holds()) {
      if (this.#timers[0].at - start > limitMs) throw new Error(`${holds} did not hold in ${limitMs} ms.`);
      this.run(this.#timers[0].at - this.now);
    }
    return this.now - start;
  }

  /** Tasks on slots that go are pending again, behind the others. */
  resize(slots) {
    const { grid } = this;
    grid.slots = slots;
    for (const slot of [...grid.running.keys()]) if (slot >= slots) this.reclaim(slot);
    this.#startPending();
  }

  reclaim(slot) {
    const task = this.grid.running.get(slot);
    this.grid.running.delete(slot);
    if (task) this.grid.pending.push({ ...task });
  }

  suspend(isSuspended) {
    this.grid.isSuspended = isSuspended;
    if (isSuspended) for (const slot of [...this.grid.running.keys()]) this.reclaim(slot);
    this.#startPending();
  }

  freeze(isFrozen) {
    this.grid.isFrozen = isFrozen;
    if (!isFrozen) for (const action of this.#whenThawed.splice(0)) this.#onGrid(action);
  }

  abortSessions() {
    const reason = new SoamError("SESSION_FAILED", "It was aborted.");
    for (const lane of [...this.grid.sessions]) {
      this.#endSession(lane);
      this.after(this.latency(), () => this.handle({ type: "lane-lost", lane, reason }));
    }
  }

  #onGrid(action, delayMs = this.latency()) {
    this.after(delayMs, () => (this.grid.isFrozen ? this.#whenThawed.push(action) : action()));
  }

  #perform(effect) {
    const { grid, store } = this;
    const { type, lane, ticket } = effect;
    if (type in this.requests) this.requests[type]++;
    if (type === "report") {
      this.tally.observe(effect.event);
      if (effect.event.type !== "transition") this.events.push(effect.event);
    } else if (type === "answer") {
      this.answers.push({ id: effect.task.id, result: effect.result });
      this.onAnswer(effect.task.id);
    } else if (type === "fetch") this.after(this.latency(), () => store.isUp && this.#fetch(effect));
    else if (type === "store") {
      const stored = {
        type: "stored",
        ticket,
        id: `result of ${ticket.task.id}`,
        isDurable: !store.isInScheduler,
      };
      this.after(store.putMs, () => store.isUp && this.handle(stored));
    } else if (type === "send") this.#onGrid(() => this.#accept(effect));
    else if (type === "test-lane")
      this.#onGrid(() => this.handle({ ...effect, type: "lane-tested", takesTasks: !grid.refusesSends }));
    else if (type === "open-lane") this.#onGrid(() => this.#open(effect));
    else if (type === "close-lane") this.#onGrid(() => this.#endSession(lane));
    else if (type === "ping") this.#onGrid(() => this.handle({ type: "pong" }));
    else if (type === "sample") {
      const sampled = (sample) => this.handle({ type: "sampled", sample, ceiling: Number.POSITIVE_INFINITY });
      if (grid.hasSoamview) this.#onGrid(() => sampled(this.#sample()));
      else this.after(1, () => sampled(undefined));
    } else if (type === "list")
      this.#onGrid(() => {
        const running = [...grid.running.values()].flatMap((task) => (task.lane === lane ? task.gridId : []));
        this.handle({ type: "listed", lane, running: grid.hasSoamview ? running : undefined });
      });
    else throw new Error(`Unknown effect ${type}.`);
  }

  #fetch({ ticket, whole }) {
    const { id, job } = ticket.task;
    const { inputBytes = 1, shared } = job;
    const bytes = this.store.cached.has(shared) ? 0 : inputBytes;
    let result = { status: "fetched", work: workOf(id, job), bytes };
    if (this.store.missing.has(id)) result = { status: "missing", inputId: "ab12" };
    else if (bytes > SMALL_BYTES && !whole) result = { status: "large" };
    else if (shared) this.store.cached.add(shared);
    this.handle({ type: "fetched", ticket, result });
  }

  #open({ lane, beside }) {
    const { grid } = this;
    if (grid.refusal) return this.handle({ type: "lane-refused", lane, error: grid.refusal });
    // The bridge's test task needs a slot on a sound host.
    if (beside === undefined && this.settings.hasStore && grid.slots <= grid.sickSlots)
      return this.#onGrid(() => this.#open({ lane }), SECOND);
    grid.sessions.add(lane);
    return this.handle({ type: "lane-opened", lane, sessionId: String(lane), codeVersion: "v1" });
  }

  #endSession(lane) {
    const { grid } = this;
    grid.sessions.delete(lane);
    grid.pending = grid.pending.filter((task) => task.lane !== lane);
    for (const [slot, task] of grid.running) if (task.lane === lane) grid.running.delete(slot);
    this.#startPending();
  }

  #accept({ ticket, lane, request }) {
    const { grid } = this;
    const { id, job } = ticket.task;
    const fail = (code) => this.handle({ type: "failed", ticket, error: new SoamError(code, "No.") });
    if (!grid.sessions.has(lane)) return fail("SESSION_FAILED");
    if (job.isRefused || grid.refusesSends) return fail("SEND_FAILED");
    const gridId = String(++this.#lastGridId);
    grid.pending.push({ id, job, ticket, lane, gridId, input: request.calls[0][0] });
    this.handle({ type: "accepted", ticket, gridTaskId: gridId });
    return this.#startPending();
  }

  #startPending() {
    const { grid } = this;
    for (let slot = 0; slot < grid.slots && grid.pending.length > 0 && !grid.isSuspended; slot++)
      if (!grid.running.has(slot)) this.#start(slot, grid.pending.shift());
  }

  #start(slot, task) {
    const { grid } = this;
    const { id, job, ticket, lane, input } = task;
    const origin = {
      host: slot < grid.sickSlots ? "sick" : "sound",
      instance: String(slot),
      runMs: job.runMs ?? 10,
    };
    const replied = (answer, blobs = []) => ({
      type: "replied",
      ticket,
      opened: { reply: { ...origin, ...answer }, blobs },
    });
    const endAfter = (milliseconds, stimulus) =>
      this.#onGrid(() => {
        if (grid.running.get(slot) !== task) return;
        grid.running.delete(slot);
        this.handle(stimulus);
        this.#startPending();
      }, milliseconds);
    grid.running.set(slot, task);
    if (slot < grid.sickSlots)
      return endAfter(SECOND, replied({ status: "unavailable", reason: "no mount" }));
    const key = `${lane}/${slot}/${input.id}`;
    if (input.blob !== undefined) this.#keptBySlot.add(key);
    else if (!this.#keptBySlot.has(key)) return endAfter(1, replied({ status: "missing", ids: [input.id] }));
    this.starts.push(id);
    const results = [{ ok: !job.raises, raised: job.raises }];
    const ran = replied({ status: "ran", results }, [bytesOf(job.resultBytes ?? 1)]);
    return endAfter(origin.runMs, job.error ? { type: "failed", ticket, error: job.error } : ran);
  }

  #sample() {
    const { running, pending, isSuspended } = this.grid;
    return {
      running: running.size,
      pending: pending.length,
      othersPending: 0,
      othersRunning: 0,
      isSuspended,
    };
  }
}

function workOf(id, { inputBytes = 1, shared = `input of ${id}` }) {
  return { settings: { kind: "scaler" }, calls: [[{ id: shared, bytes: bytesOf(inputBytes) }]] };
}
