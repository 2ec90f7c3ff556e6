// A made-up batch system, grid and disk in one process, with a clock that the test moves.
import { Rounds } from "../../src/capacity/daemon/rounds.js";
import { STATE_FORMAT } from "../../src/capacity/daemon/state.js";
import { policySchema } from "../../src/capacity/planner/policy.js";
import { backlogOf } from "../../src/capacity/sources/backlog.js";
import { AbortError } from "../../src/errors.js";

const PROMPT = { maxHosts: 3, scaleUpAfterSeconds: 0, scaleDownAfterSeconds: 0, idleSeconds: 20 };
export const NEVER = new AbortController().signal;

export class World {
  now = 1000;
  waiting = 0;
  jobs = [];
  members = new Map();
  /** All that was asked to change, such as "close node-1". */
  changes = [];
  /** Hosts that were removed, or whose jobs were cancelled, while they were open or busy. */
  harmed = [];
  logged = [];
  /** By the name of a call: runs in its place, and is given the call itself. */
  instead = {};
  disk = undefined;

  get liveJobs() {
    return this.jobs.filter(({ state }) => state !== "ended");
  }

  get log() {
    return this.logged.join("\n");
  }

  addJob(name) {
    const job = { name, jobId: String(this.jobs.length + 1), state: "queued" };
    this.jobs.push(job);
    return { outcome: "accepted", jobId: job.jobId };
  }

  run(job, node = `node-${job.jobId}`) {
    Object.assign(job, { state: "running", node, startedAt: this.now });
  }

  addMember(name, usedCores = 0) {
    this.members.set(name, { name, state: "open", cores: 2, usedCores });
    return this.members.get(name);
  }

  /** Every queued job starts, and its host joins. */
  startJobs() {
    for (const job of this.jobs.filter(({ state }) => state === "queued")) {
      this.run(job);
      this.addMember(job.node);
    }
  }

  end(job) {
    Object.assign(job, { state: "ended", failed: true, reason: "made up" });
    if (this.members.has(job.node)) this.members.get(job.node).state = "unavailable";
  }

  /** Before and after each call there is a point at which it may be killed. From `dieAt` on, it can do nothing. */
  daemon({
    policy = {},
    type = {},
    dieAt = Number.POSITIVE_INFINITY,
    membership = this.#membership(),
    ...settings
  } = {}) {
    const life = { points: 0, isDead: false };
    const pass = () => {
      life.isDead ||= life.points++ >= dieAt;
      if (life.isDead) throw new AbortError("killed");
    };
    const guarded = (calls) =>
      Object.fromEntries(
        Object.entries(calls).map(([name, call]) => [
          name,
          async (...args) => {
            pass();
            const answer = await (this.instead[name] ?? ((usual) => usual()))(() => call(...args), ...args);
            pass();
            return answer;
          },
        ]),
      );
    const state = this.disk ? STATE_FORMAT.schema.parse(JSON.parse(this.disk)) : STATE_FORMAT.empty();
    const save = () => {
      pass();
      this.instead.save?.();
      this.disk = JSON.stringify(state);
      pass();
    };
    const logAt = (level) => (fields, text) => this.logged.push(`${level}: ${text ?? fields}`);
    const log = { debug() {}, info: logAt("info"), warn: logAt("warn"), error: logAt("error") };
    const rounds = new Rounds({
      name: "risk",
      hostTypes: [{ name: "c2", cores: 2, gpus: 0, ...type }],
      policy: policySchema.parse({ ...PROMPT, ...policy }),
      staticHosts: [],
      intervalSeconds: 10,
      unconfirmedSeconds: 100,
      dryRun: false,
      demand: guarded({ read: () => backlogOf("tasks", this.waiting, ONE_CORE) }),
      provider: guarded(this.#provider()),
      // A real one has no plain calls to wrap.
      membership: membership.constructor === Object ? guarded(membership) : membership,
      store: { state, save: settings.dryRun ? () => {} : save },
      now: () => this.now,
      log,
      ...settings,
    });
    const begin = () => {
      this.now += 10;
      return rounds.next({ round: NEVER, submissions: NEVER }).catch((error) => {
        if (!life.isDead) throw error;
      });
    };
    /** Rounds are 10 s apart. Returns whether the last went well. */
    const turn = async (times = 1) => {
      const succeeded = await begin();
      await rounds.requests.sent();
      return times > 1 ? turn(times - 1) : succeeded;
    };
    return { rounds, state, life, log, begin, turn };
  }

  #noteHarm(name) {
    const member = this.members.get(name);
    if (member && (member.state === "open" || member.usedCores > 0)) this.harmed.push(name);
  }

  #provider() {
    const find = (name) => this.jobs.find((job) => job.name === name);
    return {
      submit: ({ name }) => {
        this.changes.push("submit");
        return this.addJob(name);
      },
      inspect: (handles) => new Map(handles.map(({ name }) => [name, { state: "absent", ...find(name) }])),
      cancel: (jobId) => {
        this.changes.push(`cancel ${jobId}`);
        const job = this.jobs[Number(jobId) - 1];
        this.#noteHarm(job.node);
        this.end(job);
      },
    };
  }

  #membership() {
    const change = (verb, apply) => (name) => {
      this.changes.push(`${verb} ${name}`);
      if (this.members.has(name)) apply(this.members.get(name));
    };
    return {
      list: () => structuredClone([...this.members.values()]),
      close: change("close", (member) => Object.assign(member, { state: "closed" })),
      open: change("open", (member) => Object.assign(member, { state: "open" })),
      remove: change("remove", ({ name }) => {
        this.#noteHarm(name);
        this.members.delete(name);
      }),
    };
  }
}

export const ONE_CORE = { cores: 1, gpus: 0, memoryMiB: 0 };
export const waitingIn = (source) => async () => (await source.read(NEVER)).pending[0]?.count ?? 0;
