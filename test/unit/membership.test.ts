// The rules by which the bridge stays in Scaler's cluster, leaves it and comes back. The clock is a number.
import { describe, expect, it } from "vitest";
import { judgeEchoes, ManagerPolicy } from "../../src/bridge/manager-policy.js";
import { RejoinPolicy } from "../../src/bridge/rejoin-policy.js";
import { Liveness } from "../../src/scaler/liveness.js";
import { KEEP_MS } from "../../src/scaler/worker-count.js";

describe("a link to the scheduler", () => {
  /** The verdicts of a heartbeat every 2 s, for two minutes. */
  function verdicts(bytesAt) {
    const liveness = new Liveness(2000);
    return Array.from({ length: 60 }, (_, tick) => liveness.onTick(2000 * tick, bytesAt(tick)).type);
  }

  it("is given up after 60 s of silence", () => {
    expect(verdicts((tick) => 1 + Math.min(tick, 5)).indexOf("silent")).toBe(5 + 30);
  });

  it("is kept while anything arrives, though no echo does", () => {
    expect(verdicts((tick) => 1 + tick)).toEqual(["beat", ...Array(59).fill("wait")]);
  });

  it.each([
    [32_000, { type: "beat" }],
    [32_001, { type: "paused", forMs: 32_001 }],
  ])("after a gap of %i ms between heartbeats gives %j", (now, verdict) => {
    const liveness = new Liveness(2000);
    liveness.onTick(0, 1);
    liveness.onEcho(10);
    expect([liveness.onTick(now, 2), liveness.latencyMs]).toEqual([verdict, 5]);
  });
});

describe("joining", () => {
  function member(settings = {}) {
    const policy = new RejoinPolicy(settings, 0);
    policy.onJoined(0);
    return policy;
  }

  it("is tried at once after a cut, and then about every 2 s for ever", () => {
    const policy = member({ schedulerTimeoutMs: 1000 });
    expect(policy.onFailure(false, 5000)).toEqual({ type: "retry", pauseMs: 0, wasMember: true });
    const later = Array.from({ length: 24 }, (_, hour) => policy.onFailure(true, 3_600_000 * (hour + 1)));
    expect(later.filter(({ pauseMs, wasMember }) => wasMember || !(pauseMs <= 2000))).toEqual([]);
    expect(later.at(-1).pauseMs).toBeGreaterThanOrEqual(1500);
  });

  it("is tried at once again only after a membership that lasted", () => {
    const policy = member();
    policy.onFailure(false, 100);
    policy.onJoined(200);
    expect(policy.onLeft(300)).toBeGreaterThan(0);
    policy.onJoined(1000);
    expect(policy.onFailure(false, 100_000).pauseMs).toBe(0);
  });

  it.each([
    [{}, true, 1e9, "retry"],
    [{}, false, 0, "giveUp"],
    [{ schedulerTimeoutMs: 5000 }, true, 4999, "retry"],
    [{ schedulerTimeoutMs: 5000 }, true, 5000, "giveUp"],
    [{ schedulerTimeoutMs: 5000, deathTimeoutMs: 3000 }, true, 3000, "giveUp"],
  ])("for the first time, with %j, absent: %s, at %i ms: %s", (settings, isAbsent, now, type) => {
    expect(new RejoinPolicy(settings, 0).onFailure(isAbsent, now).type).toBe(type);
  });

  it("is given up a death timeout after the scheduler was lost, however long the bridge stood by", () => {
    const policy = member({ deathTimeoutMs: 3000 });
    policy.onLeft(1000);
    const types = [50_000, 52_999, 53_000].map((now) => policy.onFailure(true, now).type);
    expect(types).toEqual(["retry", "retry", "giveUp"]);
  });

  it("retires old identities, unless the scheduler has restarted", () => {
    const policy = member();
    policy.onUnconfirmedLeave("first", ["a", "b"]);
    policy.onUnconfirmedLeave("first", ["c"]);
    policy.onRetired("b");
    expect([policy.hasOldIdentities, policy.identitiesToRetire("first")]).toEqual([true, ["a", "c"]]);
    expect([policy.identitiesToRetire("second"), policy.hasOldIdentities]).toEqual([[], false]);
  });

  it("remembers only the latest old identities", () => {
    const policy = member();
    for (let n = 0; n < 1000; n++) policy.onUnconfirmedLeave("first", [String(n)]);
    const identities = policy.identitiesToRetire("first");
    expect([identities.length, identities.at(-1)]).toEqual([200, "999"]);
  });
});

describe("a manager", () => {
  function draining() {
    const policy = new ManagerPolicy(0);
    expect(policy.onTarget(0, 0)).toBe("drain");
    return policy;
  }

  it("drains once, when its target has been 0 for the whole cooldown", () => {
    const policy = new ManagerPolicy(30);
    const targets = { 0: 0, 29: 1, 40: 0, 69: 0, 70: 0, 71: 0 };
    const actions = Object.entries(targets).map(([now, target]) => policy.onTarget(target, Number(now)));
    expect(actions).toEqual([undefined, undefined, undefined, undefined, "drain", undefined]);
  });

  it("carries on if it is wanted while it drains", () => {
    const policy = draining();
    expect([policy.onTarget(1, 1), policy.onDrained(), policy.state]).toEqual([
      "resume",
      undefined,
      "serving",
    ]);
  });

  it.each([
    ["its target rises", (policy) => policy.onTarget(5, 2)],
    ["its link is lost", (policy) => policy.onLinkLost()],
  ])("stands by when it has drained, until %s", (_, event) => {
    const policy = draining();
    expect([policy.onDrained(), policy.onTarget(0, 1), policy.state]).toEqual([
      "standBy",
      undefined,
      "standingBy",
    ]);
    expect([event(policy), event(policy), policy.state]).toEqual(["resume", undefined, "serving"]);
  });

  it("offers the grid's slots, through a short dip, and none while the grid is unusable", () => {
    const policy = new ManagerPolicy(0);
    expect([
      policy.offer(8, true, 0),
      policy.offer(10_000, true, 1),
      policy.offer(2, true, 2),
      policy.offer(2, false, 3),
      policy.offer(2, true, KEEP_MS + 2),
    ]).toEqual([8, 10_000, 10_000, 0, 2]);
  });

  it.each([
    [0, 10_000, "heard"],
    [0, 10_001, "ignored"],
    [0, 1e6, "ignored"],
    [1, 60_000, "heard"],
    [1, 60_001, "silent"],
  ])("with %i echoes, and the next %i ms late, is %s", (echoes, overdueMs, verdict) => {
    expect(judgeEchoes(echoes, overdueMs)).toBe(verdict);
  });
});
