// Made-up fleets for the planner's tests. Time is arithmetic.
import { FAILURE_OF, recordEvent } from "../../src/capacity/planner/history.js";
import { plan } from "../../src/capacity/planner/plan.js";
import { parseSnapshot } from "../../src/capacity/planner/snapshot.js";

export const types = (...sizes) => sizes.map((cores) => ({ name: `c${cores}`, cores }));
export const jobs = (...sizes) => sizes.map((cores, index) => ({ id: `j${index}`, cores }));
export const hostsUsing = (type, ...used) =>
  used.map((usedCores, index) => ({ name: `h${index}`, type, usedCores }));

/** Unless told otherwise, the time is 0, nothing waits, and the fleet grows at once. */
export function situationOf({ policy, ...rest }) {
  const snapshot = { hostTypes: types(4), pending: [], ...rest };
  return parseSnapshot(
    JSON.stringify({ ...snapshot, policy: { maxHosts: 10, scaleUpAfterSeconds: 0, ...policy } }),
    "test.json",
    0,
  );
}

export function summarise({ decisions, unplaceable }) {
  const all = (action) => decisions.filter((decision) => decision.action === action);
  return {
    launch: all("launch").flatMap(({ type, count }) => Array(count).fill(type)),
    release: all("release").map(({ host }) => host),
    retire: all("retire").map(({ host }) => host),
    reopen: all("reopen").map(({ host }) => host),
    holds: all("hold").map(({ cause }) => cause),
    unplaceable,
    decisions,
  };
}

export const decide = (snapshot) => summarise(plan(situationOf(snapshot)));

/** Carries out each round's decisions as a daemon would. A test sets `pending` and the hosts' `usedCores`. */
export class Simulation {
  launched = [];
  released = [];
  ROUND_SECONDS = 10;

  constructor(snapshot, { queueSeconds = 0, startSeconds = 0 } = {}) {
    this.situation = situationOf(snapshot);
    this.delays = { requested: queueSeconds, starting: startSeconds };
  }

  get hosts() {
    return this.situation.hosts;
  }

  set pending(pending) {
    this.situation.demand = situationOf({ pending }).demand;
  }

  run(rounds) {
    return Array.from({ length: rounds }, () => this.round());
  }

  round() {
    const { situation } = this;
    const answer = plan(situation);
    situation.memory = JSON.parse(JSON.stringify(answer.memory));
    situation.hosts = this.hosts.filter((host) => host.static || host.state !== "ending");
    for (const decision of answer.decisions) this.#apply(decision);
    situation.now += this.ROUND_SECONDS;
    for (const host of this.hosts) {
      if (host.static || !(situation.now - (host.since ?? 0) >= this.delays[host.state])) continue;
      if (host.state === "requested") host.startedAt = situation.now;
      this.#move(host, host.state === "requested" ? "starting" : "ready");
    }
    return summarise(answer);
  }

  #move(host, state) {
    Object.assign(host, { state, since: this.situation.now });
  }

  #apply({ action, type, count, host: name, cause }) {
    const { now, history, policy } = this.situation;
    const host = this.hosts.find((each) => each.name === name);
    if (action === "retire" || (action === "release" && host.state === "ready")) this.#move(host, "draining");
    else if (action === "reopen") this.#move(host, "ready");
    else if (action === "release") {
      this.#move(host, "ending");
      this.released.push(name);
      const outcome = FAILURE_OF[cause];
      if (outcome)
        this.situation.history = recordEvent(history, { type: host.type, outcome, at: now }, policy);
    }
    for (let made = 0; action === "launch" && made < count; made++) {
      this.hosts.push({
        name: `new${this.launched.length}`,
        type,
        state: "requested",
        since: now,
        usedCores: 0,
      });
      this.launched.push(type);
    }
  }
}
