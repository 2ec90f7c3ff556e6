// The grid, the clock and HostFactory's input are made up.
import { describe, expect, it } from "vitest";
import { requestorInput } from "../../src/capacity/hostfactory/contract.js";
import { Requestor } from "../../src/capacity/hostfactory/requestor.js";
import { REQUESTOR_FORMAT } from "../../src/capacity/hostfactory/requestor-state.js";
import { backlogOf } from "../../src/capacity/sources/backlog.js";
import { NEVER } from "../support/capacity-world.js";
import { configOf, PROMPT_POLICY, QUIET, storeOnDisk } from "../support/hostfactory.js";

async function startSite({ top = "", type = "", more = "" } = {}) {
  const config = await configOf(`${top}
[hostfactory]\nprovider = "cloud"\n[policy]\nmax_hosts = 5\nidle_seconds = 20\n${PROMPT_POLICY}
[[host_types]]\nname = "c4"\ncores = 4\n${type}\n${more}`);
  const open = storeOnDisk(REQUESTOR_FORMAT);
  const site = {
    now: 1000,
    waiting: 0,
    members: [],
    changes: [],
    failing: [],
    input: { allocated_hosts: [] },
  };
  const unlessFailing = (verb, work) => async (name) => {
    if (site.failing.includes(verb)) throw new Error(`cannot ${verb}`);
    return work(site.members.find((member) => member.name === name));
  };
  const change = (verb, apply) =>
    unlessFailing(verb, (member) => {
      site.changes.push(`${verb} ${member.name}`);
      apply(member);
    });
  const demand = {
    read: unlessFailing("read", () => backlogOf("tasks", site.waiting, { cores: 1, gpus: 0, memoryMiB: 0 })),
  };
  const membership = {
    list: unlessFailing("list", () => structuredClone(site.members)),
    close: change("close", (member) => Object.assign(member, { state: "closed" })),
    open: change("open", (member) => Object.assign(member, { state: "open" })),
    remove: change("remove", (member) => site.members.splice(site.members.indexOf(member), 1)),
  };
  const call = (operation) => {
    site.now += 10;
    const settings = { config, demand, membership, store: open(), log: QUIET, now: site.now, signal: NEVER };
    return new Requestor(settings, requestorInput.parse(site.input))[operation]();
  };
  return Object.assign(site, {
    demand: async () => (await call("getDemandRequests")).demand_hosts,
    wanted: async () => (await site.demand()).reduce((sum, { ninstances }) => sum + ninstances, 0),
    /** The hosts named by the last of several calls. */
    async returns(calls = 1) {
      const { return_hosts } = await call("getReturnRequests");
      return calls > 1 ? site.returns(calls - 1) : return_hosts.map(({ hostname }) => hostname);
    },
    join: (name, usedCores = 0) =>
      site.members[site.members.push({ name, state: "open", cores: 4, usedCores }) - 1],
    grant: (hostname) =>
      site.input.allocated_hosts.push({ hostname, ncpus: "2", ncores: "2", launchtime: site.now }),
  });
}

const underWay = (ninstances) => [{ ninstances, ncpus: 1, ncores: 4 }];

describe("demand", () => {
  it("is an increment over what is queued, in progress, and granted but yet to join", async () => {
    const site = await startSite();
    site.waiting = 16;
    site.grant("a");
    Object.assign(site.input, {
      demand_requests_pending: underWay("1"),
      demand_requests_inprogress: underWay(1),
    });
    expect(await site.demand()).toEqual([{ prov_name: "cloud", template_name: "c4", ninstances: 1 }]);
  });

  it("is asked for once, from before HostFactory shows the request until its hosts join", async () => {
    const site = await startSite();
    site.waiting = 8;
    const asked = [await site.wanted(), await site.wanted()];
    site.input.demand_requests_pending = underWay(2);
    asked.push(await site.wanted());
    site.input.demand_requests_pending = null;
    for (const name of ["a", "b"]) site.grant(name);
    asked.push(await site.wanted());
    for (const name of ["a", "b"]) site.join(name, 4);
    site.waiting = 1000;
    asked.push(await site.wanted(), await site.wanted());
    expect(asked).toEqual([2, 0, 0, 0, 3, 0]);
  });

  it("is asked for again if HostFactory never shows it", async () => {
    const site = await startSite();
    site.waiting = 1;
    await site.wanted();
    site.now += 280;
    expect([await site.wanted(), await site.wanted()]).toEqual([0, 1]);
  });

  it("turns to another provider's template when requests keep being dropped", async () => {
    const more =
      '[[host_types]]\nname = "spare"\ncores = 4\n[hostfactory.templates.spare]\nprovider = "other"\ntemplate = "On Demand"';
    const site = await startSite({ more });
    site.waiting = 1;
    for (let failures = 0; failures < 5; failures++) {
      expect(await site.demand()).toMatchObject([{ template_name: "c4" }]);
      site.input.demand_requests_inprogress = underWay(1);
      await site.demand();
      site.input.demand_requests_inprogress = [];
    }
    expect(await site.demand()).toEqual([{ prov_name: "other", template_name: "On Demand", ninstances: 1 }]);
  });

  it("is met first by an idle static host", async () => {
    const site = await startSite({ top: 'static_hosts = ["own*"]' });
    site.join("own1");
    site.waiting = 5;
    expect(await site.wanted()).toBe(1);
  });
});

describe("returning hosts", () => {
  async function withHost(options) {
    const site = await startSite(options);
    site.grant("a.cloud.example");
    return Object.assign(site, { member: site.join("a") });
  }

  it("closes an idle host, looks again, removes it, and only then names it, for as long as it is listed", async () => {
    const site = await withHost();
    site.join("not-granted");
    expect([await site.returns(3), site.changes]).toEqual([[], ["close a"]]);
    expect([await site.returns(), site.changes]).toEqual([["a.cloud.example"], ["close a", "remove a"]]);
    expect(await site.returns(10)).toEqual(["a.cloud.example"]);
    expect(site.changes).toHaveLength(2);
  });

  it("does not take a new host for the returned one whose name it has", async () => {
    const site = await withHost();
    await site.returns(4);
    site.input.allocated_hosts = [];
    site.grant("a.cloud.example");
    expect(await site.returns()).toEqual([]);
  });

  it("reopens a host on which work landed as it was closed", async () => {
    const site = await withHost();
    await site.returns(3);
    site.member.usedCores = 1;
    expect([await site.returns(10), site.changes]).toEqual([[], ["close a", "open a"]]);
  });

  it.each(["close", "remove"])("keeps a host for as long as it cannot %s it", async (verb) => {
    const site = await withHost();
    site.failing = [verb];
    expect(await site.returns(10)).toEqual([]);
    site.failing = [];
    expect(await site.returns()).toHaveLength(1);
  });

  it.each(["read", "list"])("fails, and changes nothing, if it cannot %s", async (verb) => {
    const site = await withHost();
    await site.returns();
    Object.assign(site, { now: 9000, failing: [verb] });
    await expect(site.returns()).rejects.toThrow(`cannot ${verb}`);
    await expect(site.demand()).rejects.toThrow(`cannot ${verb}`);
    expect(site.changes).toEqual([]);
  });

  it("does not reopen a host that somebody else closed, and returns it when its work ends", async () => {
    const site = await withHost();
    Object.assign(site.member, { state: "closed", usedCores: 1 });
    site.waiting = 4;
    expect([await site.returns(5), await site.wanted()]).toEqual([[], 1]);
    site.member.usedCores = 0;
    expect([await site.returns(), site.changes]).toEqual([["a.cloud.example"], ["remove a"]]);
  });

  it("closes a busy host before its walltime, and returns it when its work ends", async () => {
    const site = await withHost({ type: "walltime_seconds = 1000" });
    site.member.usedCores = 1;
    site.now += 900;
    expect([await site.returns(3), site.changes]).toEqual([[], ["close a"]]);
    site.member.usedCores = 0;
    expect(await site.returns()).toHaveLength(1);
  });

  it("returns a host that never joins, after the start-up timeout", async () => {
    const site = await startSite();
    site.grant("a");
    expect(await site.returns(90)).toEqual([]);
    expect(await site.returns()).toEqual(["a"]);
  });

  it("never returns a static host, even if it is listed as granted", async () => {
    const site = await withHost({ top: 'static_hosts = ["a"]' });
    expect([await site.returns(10), site.changes]).toEqual([[], []]);
  });
});
