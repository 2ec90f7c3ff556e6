// How a dispatcher makes way for a deploy, on the simulated grid.
import { readdirSync, utimesSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, it, onTestFinished, vi } from "vitest";
import { QUIET_BEFORE_DEPLOY_MS } from "../../src/dispatch/core/lanes.js";
import { DeployNotices, LAPSE_MS } from "../../src/dispatch/deploy-notices.js";
import { scratch } from "../support/processes.js";
import { AS_BRIDGE, AS_POOL, HOUR, SECOND, Simulation } from "../support/simulated-grid.js";

describe.each([
  ["a bridge", AS_BRIDGE],
  ["a Pool", AS_POOL],
])("%s", (_, defaults) => {
  function sessionsWhenAsked(sim) {
    sim.handle({ type: "deploy-waiting" });
    sim.run(100);
    return sim.grid.sessions.size;
  }

  it("closes every session when idle, stays healthy, and runs what came meanwhile once the deploy is over", () => {
    const sim = new Simulation({}, defaults);
    sim.submit("wide", { cores: 2 });
    sim.run(QUIET_BEFORE_DEPLOY_MS + SECOND);
    expect([sim.grid.sessions.size, sessionsWhenAsked(sim)]).toEqual([2, 0]);
    sim.submit("during");
    sim.submit("wide during", { cores: 2 });
    sim.run(600 * SECOND);
    expect([sim.grid.sessions.size, sim.answered, sim.health]).toEqual([0, ["wide=ok"], { state: "ready" }]);
    sim.handle({ type: "deploy-over" });
    sim.run(2 * SECOND);
    expect(sim.answered.sort()).toEqual(["during=ok", "wide during=ok", "wide=ok"]);
  });

  it("keeps its session while it has a task", () => {
    const sim = new Simulation({}, defaults);
    sim.submit("long", { runMs: HOUR });
    sim.run(30 * SECOND);
    expect(sessionsWhenAsked(sim)).toBe(1);
  });

  it("keeps its session between the stages of a run", () => {
    const sim = new Simulation({}, defaults);
    for (const stage of ["first", "second", "third"]) {
      sim.submit(stage);
      sim.run(QUIET_BEFORE_DEPLOY_MS - SECOND);
      expect(sessionsWhenAsked(sim)).toBe(1);
    }
    sim.run(2 * SECOND);
    expect(sessionsWhenAsked(sim)).toBe(0);
  });
});

it("forgets the notice of a deploy that was killed", async () => {
  const folder = scratch();
  vi.stubEnv("SOAM_BRIDGE_STATE", folder);
  onTestFinished(() => void vi.unstubAllEnvs());
  const notices = new DeployNotices({ home: "/made/up" }, "Risk");
  const notice = notices.post("deploy");
  onTestFinished(() => notice.withdraw());
  await notice.posted;
  expect(await notices.list("deploy")).toHaveLength(1);
  expect(await new DeployNotices({ home: "/made/up" }, "Other").list("deploy")).toEqual([]);
  const then = new Date(Date.now() - LAPSE_MS);
  utimesSync(join(folder, readdirSync(folder)[0]), then, then);
  expect([await notices.list("deploy"), readdirSync(folder)]).toEqual([[], []]);
});
