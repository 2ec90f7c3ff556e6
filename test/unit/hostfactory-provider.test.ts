// The batch system, the clock and HostFactory's input are made up.
import { describe, expect, it } from "vitest";
import { Provider } from "../../src/capacity/hostfactory/provider.js";
import { PROVIDER_FORMAT } from "../../src/capacity/hostfactory/provider-state.js";
import { NEVER } from "../support/capacity-world.js";
import { configOf, QUIET, storeOnDisk } from "../support/hostfactory.js";

async function startSite(policy = "") {
  const config = await configOf(`[policy]\nmax_hosts = 3\n${policy}
[[host_types]]\nname = "c4"\ncores = 4\nmemory_mib = 8000\nwalltime_seconds = 3600`);
  const open = storeOnDisk(PROVIDER_FORMAT);
  const site = {
    now: 1000,
    jobs: [],
    cancelled: [],
    isDown: false,
    isDead: false,
    answer: (accept) => accept(),
  };
  const provider = {
    submit: async ({ name }) =>
      site.answer(() => {
        const jobId = String(site.jobs.length);
        site.jobs.push({ name, jobId, state: "queued" });
        return { outcome: "accepted", jobId };
      }),
    async inspect(handles) {
      if (site.isDown) throw new Error("no answer");
      return new Map(
        handles.map(({ name }) => [name, site.jobs.find((job) => job.name === name) ?? { state: "absent" }]),
      );
    },
    async cancel(jobId) {
      site.cancelled.push(jobId);
      site.end(jobId);
    },
  };
  const plugIn = () => {
    const { state, save } = open();
    const store = { state, save: () => site.isDead || save() };
    const addressOf = async () => "192.0.2.7";
    return new Provider({
      config,
      provider,
      store,
      log: QUIET,
      now: () => site.now,
      signal: NEVER,
      addressOf,
    });
  };
  return Object.assign(site, {
    plugIn,
    state: () => open().state,
    run: (jobId, node) => Object.assign(site.jobs[jobId], { state: "running", node, startedAt: site.now }),
    end: (jobId) => Object.assign(site.jobs[jobId], { state: "ended", reason: "made up" }),
    request: async (count) => (await plugIn().requestMachines("c4", count)).requestId,
    giveBack: async (...machines) => (await plugIn().requestReturnMachines(machines)).requestId,
    status: async (id) => (await plugIn().getRequestStatus([id])).requests[0],
    reclaimed: async (known) => (await plugIn().getReturnRequests(known)).requests,
    async obtain(node) {
      const id = await site.request(1);
      site.run(site.jobs.length - 1, node);
      return (await site.status(id)).machines[0];
    },
  });
}

describe("requesting machines", () => {
  it("offers each host type, with the room that is left", async () => {
    const site = await startSite();
    await site.obtain("n1");
    const numeric = (text) => ["Numeric", text];
    const attributes = {
      type: ["String", "X86_64"],
      ncpus: numeric("1"),
      ncores: numeric("4"),
      nram: numeric("8000"),
    };
    expect(site.plugIn().getAvailableTemplates()).toEqual({
      templates: [
        { templateId: "c4", maxNumber: 3, availableNumber: 2, requestedMachines: ["n1"], attributes },
      ],
    });
  });

  it("runs until every job has started or failed, and says why one failed", async () => {
    const site = await startSite();
    const id = await site.request(2);
    site.run(0, "n1");
    expect(await site.status(id)).toMatchObject({
      status: "running",
      machines: [{ result: "succeed" }, { result: "executing" }],
    });
    site.end(1);
    expect(await site.status(id)).toMatchObject({
      status: "complete_with_error",
      machines: [
        {
          machineId: site.jobs[0].name,
          name: "n1",
          status: "running",
          privateIpAddress: "192.0.2.7",
          launchtime: 1000,
        },
        { result: "fail", message: expect.stringContaining("made up") },
      ],
    });
  });

  it("grants no more than the maximum, counting jobs that are still queued", async () => {
    const site = await startSite();
    await site.request(2);
    expect((await site.status(await site.request(2))).message).toBe(
      "Only 1 of 2 were requested: max_hosts is 3.",
    );
    await expect(site.request(1)).rejects.toThrow("max_hosts is 3");
    expect(site.jobs).toHaveLength(3);
  });

  it("fails if every job is refused, and backs off from the type", async () => {
    const site = await startSite("back_off_after_failures = 2");
    site.answer = () => ({ outcome: "refused", reason: "no such account", noCapacity: false });
    await expect(site.request(2)).rejects.toThrow("no such account");
    await expect(site.request(1)).rejects.toThrow("c4 failed to start 2 times");
    expect(site.plugIn().getAvailableTemplates().templates[0].availableNumber).toBe(0);
  });

  it("never sends an unconfirmed job again, and adopts it when it appears", async () => {
    const site = await startSite();
    const late = [];
    site.answer = (accept) => late.push(accept) && { outcome: "unconfirmed", reason: "timed out" };
    const id = await site.request(1);
    for (let polls = 0; polls < 5; polls++) expect((await site.status(id)).status).toBe("running");
    late[0]();
    site.run(0, "n1");
    expect([(await site.status(id)).status, late.length]).toEqual(["complete", 1]);
  });

  it("cancels the jobs of a call that died before it could answer", async () => {
    const site = await startSite();
    site.answer = (accept) => Object.assign(site, { isDead: true }) && accept();
    await site.request(3);
    site.isDead = false;
    site.jobs.length = 1;
    await site.status("another");
    expect([site.jobs.length, site.cancelled]).toEqual([1, ["0"]]);
  });

  it("cancels the jobs of an answer that HostFactory never follows up, but not for its downtime", async () => {
    const site = await startSite();
    await site.obtain("n1");
    await site.request(2);
    site.run(1, "n2");
    const callEvery = async (seconds, calls) => {
      for (let call = 0; call < calls; call++) {
        site.now += seconds;
        await site.reclaimed();
      }
    };
    await callEvery(86_400, 1);
    await callEvery(60, 27);
    expect(site.cancelled).toEqual([]);
    await callEvery(60, 1);
    expect(site.cancelled).toEqual(["1", "2"]);
    expect(site.plugIn().getAvailableTemplates().templates[0].requestedMachines).toEqual(["n1"]);
  });

  it("gives up a job that outstays the queue timeout", async () => {
    const site = await startSite("queue_timeout_seconds = 100");
    const id = await site.request(1);
    site.now += 100;
    expect([(await site.status(id)).status, site.cancelled]).toEqual(["complete_with_error", ["0"]]);
  });

  it("takes a failed query for no news", async () => {
    const site = await startSite();
    await site.obtain("n1");
    const id = await site.request(1);
    site.isDown = true;
    expect(await site.status(id)).toMatchObject({
      status: "running",
      message: expect.stringContaining("no answer"),
    });
    await expect(site.reclaimed()).rejects.toThrow("no answer");
    await expect(site.request(1)).rejects.toThrow("no answer");
    expect([site.jobs.length, site.cancelled]).toEqual([2, []]);
  });

  it("ends a request that it does not know", async () => {
    expect(await (await startSite()).status("r-1")).toMatchObject({
      requestId: "r-1",
      status: "complete_with_error",
      machines: [],
    });
  });
});

describe("returning machines", () => {
  it("is complete only once the job is seen to have gone, and may be repeated", async () => {
    const site = await startSite();
    const machine = await site.obtain("n1");
    site.isDown = true;
    const id = await site.giveBack(machine);
    site.isDown = false;
    expect(await site.status(id)).toMatchObject({
      status: "running",
      machines: [{ status: "shutting-down" }],
    });
    expect(await site.status(id)).toMatchObject({
      status: "complete",
      machines: [{ result: "succeed", status: "terminated" }],
    });
    await site.obtain("n1");
    expect((await site.status(await site.giveBack(machine))).status).toBe("complete");
    expect([site.cancelled, await site.reclaimed()]).toEqual([["0"], []]);
  });

  it("cancels only what it obtained, by id or else by name", async () => {
    const site = await startSite();
    await site.obtain("n1");
    const strangers = [{ name: "n2" }, { name: "n1", machineId: "0" }];
    expect(await site.status(await site.giveBack(...strangers))).toMatchObject({
      status: "complete_with_error",
      machines: Array(2).fill({
        result: "fail",
        message: expect.stringContaining("not obtained by this provider"),
      }),
    });
    expect(site.cancelled).toEqual([]);
    await site.giveBack({ name: "N1.site.example" });
    expect(site.cancelled).toEqual(["0"]);
  });

  it("forgets a request a week after its last job, and no sooner", async () => {
    const site = await startSite();
    await site.obtain("n1");
    for (const orders of [1, 0]) {
      site.now += 8 * 86_400;
      await site.reclaimed();
      expect(site.state().orders).toHaveLength(orders);
      site.end(0);
    }
  });
});

describe("machines that the batch system takes back", () => {
  it("are announced before their walltime, and again when they have gone, until they are returned", async () => {
    const site = await startSite();
    const machine = await site.obtain("n1");
    expect(await site.reclaimed()).toEqual([]);
    site.now += 3300;
    expect(await site.reclaimed([machine])).toEqual([{ machine: "n1", gracePeriod: 120 }]);
    expect(await site.reclaimed([{ name: "n2", machineId: "i-1" }])).toEqual([]);
    site.end(0);
    expect(await site.reclaimed()).toEqual([{ machine: "n1", gracePeriod: 0 }]);
    await site.giveBack(machine);
    expect(await site.reclaimed()).toEqual([]);
  });

  it("include one whose job was put back in the queue, which is cancelled", async () => {
    const site = await startSite();
    await site.obtain("n1");
    site.jobs[0].state = "queued";
    expect([await site.reclaimed(), site.cancelled]).toEqual([[{ machine: "n1", gracePeriod: 0 }], ["0"]]);
  });

  it("do not include a name that a later machine has", async () => {
    const site = await startSite();
    await site.obtain("n1");
    site.end(0);
    await site.obtain("n1");
    expect(await site.reclaimed()).toEqual([]);
  });
});
