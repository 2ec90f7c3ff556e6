// A made-up runner for simulated-grid.ts. It follows the live link's protocol, and runs made-up jobs.
import { FIRST_REPORT_MS, HEARTBEAT_MS, MISSED_HEARTBEATS } from "../../src/protocol/live.js";

const ASK_TIMEOUT_MS = 2000;
const ORDINARY = { cores: 1, gpus: 0 };

/** The core reads only the length of an input or an output. */
export const bytesOf = (length) => ({ length });

export class SimulatedInstance {
  /** Its number on the link, while that is open. */
  peer;
  /** By attempt. */
  runs = new Map();
  #sim;
  #slot;
  #askUpTo;
  #kept = new Set();
  #broken = new Set();
  #pauseMs = 0;
  #turnedAwayAt = 0;
  #arrivesAt = { up: 0, down: 0 };
  /** Ends the grid's task, once no run is left. */
  #finish;

  constructor(sim, slot) {
    this.#sim = sim;
    this.#slot = slot;
  }

  get host() {
    return this.#sim.hostOf(this.#slot);
  }

  /** `onEnd` gets a reply, or an error. */
  start(task, onEnd) {
    if (this.#sim.grid.hasLink && this.peer === undefined) this.connect();
    this.#begin({ ...task, onEnd });
  }

  onHeld() {
    this.#pauseMs = 0;
  }

  /** The grid has taken the slot away. */
  stop() {
    this.runs.clear();
    this.#finish = undefined;
    this.cut();
  }

  connect() {
    const peer = this.#sim.addPeer(this);
    this.peer = peer;
    this.#askUpTo = undefined;
    this.#tell({ type: "peer-opened", host: this.host, instance: String(this.#slot) });
    for (const run of this.runs.values()) this.#report(run);
  }

  cut() {
    if (this.peer === undefined) return;
    this.#tell({ type: "peer-closed" });
    this.peer = undefined;
    for (const run of this.runs.values()) if (run.isLent) this.runs.delete(run.request.attempt);
    this.#finishIfIdle();
  }

  /** A message from the dispatcher. */
  receive(peer, message) {
    this.#deliver("down", peer, () => {
      if (peer !== this.peer) return;
      const run = this.runs.get(message.attempt);
      if (message.type === "ask") {
        this.#askUpTo = message.upTo;
        for (const each of this.runs.values()) if (each.request.attempt <= message.upTo) this.#report(each);
      } else if (message.type === "lend") {
        const lent = { ...message.task, isLent: true };
        if (this.runs.size > 0) this.#begin(lent);
        else this.#end(lent, { status: "turned-away", why: "not-lending" });
      } else if (message.type === "heard" && run) run.heard = message.count;
      else if (message.verdict === "kill" && run) this.#end(run, { status: "killed" });
      else if (run?.isAsking && message.verdict === "turn-away") this.#turnAway(run, "avoided");
      else if (run?.isAsking) this.#place(run);
    });
  }

  #deliver(direction, peer, action) {
    const sim = this.#sim;
    this.#arrivesAt[direction] = Math.max(this.#arrivesAt[direction], sim.now + sim.latency());
    sim.after(this.#arrivesAt[direction] - sim.now, () => {
      // TCP loses no message in the middle, so a link that has been blocked is broken.
      if (sim.grid.isLinkBlocked) this.#broken.add(peer);
      if (!this.#broken.has(peer)) action();
    });
  }

  #tell(stimulus) {
    const { peer } = this;
    if (peer !== undefined) this.#deliver("up", peer, () => this.#sim.handle({ ...stimulus, peer }));
  }

  #later(run, milliseconds, action) {
    this.#sim.after(milliseconds, () => this.runs.get(run.request.attempt) === run && action());
  }

  #report(run) {
    const { request, number, isAsking: asks, isWaiting, printed, heard } = run;
    const { attempt } = request;
    const clients = isWaiting ? [`client ${number}`] : undefined;
    this.#tell({
      type: "running",
      message: { type: "running", attempt, run: number, asks, isWaiting, clients },
    });
    if (printed.length <= heard) return;
    const message = {
      type: "output",
      attempt,
      run: number,
      from: heard,
      printed: [["stdout", printed.slice(heard)]],
    };
    this.#tell({ type: "output", message, isBehind: this.#sim.isBehind });
  }

  #begin(task) {
    const run = {
      host: this.host,
      ...task,
      number: this.#sim.newRunNumber(),
      printed: "",
      heard: 0,
      silentBeats: 0,
    };
    const { attempt, asks } = run.request;
    this.runs.set(attempt, run);
    const beat = () => {
      if (this.#broken.has(this.peer) && ++run.silentBeats > MISSED_HEARTBEATS) this.cut();
      this.#report(run);
      this.#later(run, HEARTBEAT_MS, beat);
    };
    if (this.#sim.grid.hasLink) this.#later(run, FIRST_REPORT_MS, beat);
    run.isAsking = this.peer !== undefined && !run.isLent && (asks || !(attempt > this.#askUpTo));
    if (!run.isAsking) return this.#place(run);
    this.#report(run);
    return this.#later(run, ASK_TIMEOUT_MS, () => run.isAsking && this.#place(run));
  }

  #place(run) {
    const sim = this.#sim;
    const { avoid, needs = ORDINARY, hasSlots, triesElsewhere } = run.request;
    const offers = sim.offersOf(this.host);
    run.isAsking = false;
    if (avoid?.includes(this.host)) return this.#turnAway(run, "avoided");
    if (this.#slot < sim.grid.sickSlots)
      return this.#later(run, 1000, () => this.#end(run, { status: "unavailable", reason: "no mount" }));
    const wanted = { cores: hasSlots || run.isLent ? 0 : needs.cores, gpus: needs.gpus };
    if (wanted.cores > offers.cores || wanted.gpus > offers.gpus) return this.#turnAway(run, "unfit");
    // As in placeLent, a lent run has its lenders' GPUs, and takes only those that it then lacks.
    const held = [...this.runs.values()].reduce((sum, { takes }) => sum + (takes?.gpus ?? 0), 0);
    if (run.isLent) wanted.gpus = Math.max(0, wanted.gpus - held);
    const others = sim.runsOn(this.host).filter((each) => each.takes);
    const used = (key) => others.reduce((sum, { takes }) => sum + takes[key], wanted[key]);
    const isWide = needs.cores > 1 || others.some(({ takes }) => takes.cores > 1);
    if ((isWide && used("cores") > offers.cores) || used("gpus") > offers.gpus)
      return triesElsewhere || run.isLent
        ? this.#turnAway(run, "busy")
        : this.#later(run, 20, () => this.#place(run));
    const [input] = run.request.calls[0];
    if (input.blob !== undefined) this.#kept.add(`${run.lane}/${input.id}`);
    else if (!this.#kept.has(`${run.lane}/${input.id}`))
      return this.#later(run, 1, () => this.#end(run, { status: "missing", ids: [input.id] }));
    run.takes = wanted;
    this.#pauseMs = 0;
    return this.#execute(run);
  }

  #turnAway(run, why) {
    run.isAsking = false;
    if (this.#sim.now - this.#turnedAwayAt > 1000) this.#pauseMs = 0;
    this.#turnedAwayAt = this.#sim.now;
    this.#later(run, this.#pauseMs, () => this.#end(run, { status: "turned-away", why }));
    this.#pauseMs = Math.min(2 * this.#pauseMs || 10, 500);
  }

  #execute(run) {
    const sim = this.#sim;
    const { id, job } = run;
    const fault = sim.grid.faults[this.host] ?? job.fault;
    sim.starts.push(id);
    sim.startHosts.push(this.host);
    const endWith = (runMs, result) =>
      this.#later(run, runMs, () => {
        const printed =
          run.printed.length > run.heard ? [["stdout", run.printed.slice(run.heard)]] : undefined;
        const answer = { status: "ran", results: [{ ...result, printed }], runMs, printedFrom: run.heard };
        this.#end(run, answer, [bytesOf(job.resultBytes ?? 1)]);
      });
    for (const [index, line] of (job.prints ?? []).entries())
      this.#later(run, index * 100, () => {
        run.printed += line;
        this.#report(run);
      });
    if (fault === "raises") return endWith(1, { ok: false, raised: "FileNotFoundError", mayBeHost: true });
    if (fault === "dies") {
      const death = { status: null, signal: "SIGILL" };
      return endWith(50, {
        ok: false,
        death,
        mayBeHost: true,
        fault: { code: "CALL_FAILED", message: "It died." },
      });
    }
    // The grid cannot fail a task that it does not have.
    if (job.error && !run.isLent) return this.#later(run, job.runMs ?? 10, () => this.#end(run, undefined));
    const finish = () => endWith(job.runMs ?? 10, { ok: !job.raises, raised: job.raises });
    if (!job.children) return finish();
    sim.submitChildren(id, `client ${run.number}`, job.children, (job.level ?? 0) + 1, finish);
    return this.#later(run, 20, () => {
      run.isWaiting = true;
      run.takes.cores = 0;
      this.#report(run);
    });
  }

  #end(run, answer, blobs = []) {
    const { attempt, needs } = run.request;
    const offers = needs && this.#sim.offersOf(this.host);
    const origin = {
      host: run.host ?? this.host,
      instance: String(this.#slot),
      runMs: 0,
      run: run.number,
      offers,
    };
    const opened = answer && { reply: { ...origin, ...answer }, blobs };
    this.runs.delete(attempt);
    if (opened && (run.isLent || this.runs.size > 0)) this.#tell({ type: "ended", attempt, opened });
    if (!run.isLent) this.#finish = () => run.onEnd(opened);
    this.#finishIfIdle();
  }

  #finishIfIdle() {
    const finish = this.#finish;
    if (this.runs.size > 0 || !finish) return;
    this.#finish = undefined;
    finish();
  }
}
