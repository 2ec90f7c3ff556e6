/** A made-up Symphony on the test's clock, whose closed hosts keep their slots for as long as tasks are pending. */
export class SlotGrid {
  pending = Number.POSITIVE_INFINITY;
  /** How long the nth task to start takes. */
  secondsOf = (_nth) => 3;
  graceSeconds = 0;
  /** Whether tasks' hosts cannot be seen, and then whether every host counts as busy. */
  hidden = undefined;
  /** The calls that fail. */
  failing = [];
  hosts = new Map();
  /** Such as "1190 reclaim a". */
  changes = [];
  /** For each task that a reclaim put back, the seconds that it had run. */
  wasted = [];
  /** Tasks that went down with their host. */
  lost = 0;
  #started = 0;
  #clock;
  #at;

  constructor(clock) {
    this.#clock = clock;
    this.#at = clock.now;
  }

  join(name) {
    this.#advance();
    this.hosts.set(name, { state: "open", slots: 2, tasks: [] });
    this.#fill(this.hosts.get(name));
  }

  vanish(name) {
    this.#advance();
    this.lost += this.hosts.get(name)?.tasks.length ?? 0;
    this.hosts.delete(name);
  }

  /** Changes the backlog or the like from now on. */
  set(settings) {
    this.#advance();
    Object.assign(this, settings);
  }

  get membership() {
    const call = (verb, work) => async (name) => {
      this.#advance();
      if (this.failing.includes(verb)) throw new Error(`cannot ${verb}`);
      if (verb !== "list") this.changes.push(`${this.#at} ${verb} ${name}`);
      return work(this.hosts.get(name), name);
    };
    return {
      list: call("list", () => [...this.hosts].map(([name, host]) => this.#memberOf(name, host))),
      close: call("close", (host) => Object.assign(host, { state: "closed" })),
      open: call("open", (host) => Object.assign(host, { state: "open" })),
      reclaim: call("reclaim", (host) => {
        Object.assign(host, { state: "closed", slots: 0, graceEndsAt: this.#at + this.graceSeconds });
        this.#fill(host);
      }),
      remove: call("remove", (_, name) => this.vanish(name)),
    };
  }

  #memberOf(name, { state, tasks }) {
    if (this.hidden) return { name, state, cores: 2, usedCores: this.hidden === "busy" ? 2 : 0 };
    return { name, state, cores: 2, usedCores: tasks.length, tasks: tasks.map(({ id }) => id) };
  }

  #advance() {
    while (this.#at < this.#clock.now) {
      this.#at++;
      for (const host of this.hosts.values()) this.#fill(host);
    }
  }

  #fill(host) {
    const now = this.#at;
    host.tasks = host.tasks.filter(({ endsAt }) => endsAt > now);
    if (host.state === "open") Object.assign(host, { slots: 2, graceEndsAt: undefined });
    if (host.graceEndsAt <= now) this.wasted.push(...host.tasks.splice(0).map(({ at }) => now - at));
    for (; this.pending > 0 && host.tasks.length < host.slots; this.pending--) {
      const nth = this.#started++;
      host.tasks.push({ id: `Risk:1:${nth}`, at: now, endsAt: now + this.secondsOf(nth) });
    }
    host.slots = Math.min(host.slots, host.tasks.length);
  }
}
