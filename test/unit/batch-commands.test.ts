// Every command here is made up: Torque and PBS from their manuals, and Slurm's and SGE's only to fail or to be large.
import { existsSync, mkdirSync, readdirSync, readFileSync, utimesSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { afterEach, describe, expect, test, vi } from "vitest";
import { never, planFor, providerOf, queueOf, requestOf, SLEEPER, useEnvironment } from "../support/batch.js";
import { eventually } from "../support/checks.js";
import { fileOf, folderOf } from "../support/files.js";
import { fixture } from "../support/processes.js";

afterEach(() => vi.unstubAllEnvs());

/** Leaves no other program on PATH, so that no real batch system is reached. */
function useCommands(scripts) {
  const files = Object.entries(scripts).map(([name, body]) => [
    name,
    `#!/bin/sh\nPATH=/bin:/usr/bin\n${body}\n`,
  ]);
  const folder = folderOf(Object.fromEntries(files));
  useEnvironment({ PATH: folder });
  return folder;
}

function useFakePbs(system, state = {}) {
  const file = fileOf("state.json", JSON.stringify({ system, jobs: {}, nodes: {}, ...state }));
  const script = (name) => [
    name,
    `exec "${process.execPath}" "${fixture("fake-pbs.js")}" "${file}" ${name} "$@"`,
  ];
  useCommands(Object.fromEntries(["qsub", "qstat", "qselect", "qdel", "pbsnodes"].map(script)));
  const read = () => JSON.parse(readFileSync(file, "utf8"));
  return { read, set: (changes) => writeFileSync(file, JSON.stringify({ ...read(), ...changes })) };
}

const jobOf = (job_state, Resource_List = {}, more = {}) => ({
  Job_Name: "work",
  queue: "batch",
  job_state,
  Resource_List,
  ...more,
});
const sizes = ({ pending }) =>
  pending.map((job) => [job.id, job.cores, job.gpus, job.memoryMiB, job.spansHosts]);

describe.each([
  ["torque", { start_time: 1_800_000_000 }],
  ["pbs", { stime: "Fri Jan 15 08:00:00 2027" }],
])("%s", (system, started) => {
  test("a job is submitted, followed and cancelled", async () => {
    const fake = useFakePbs(system);
    const provider = await providerOf(system);
    const request = requestOf();
    expect(await provider.look(request)).toEqual({ state: "absent" });
    expect(await provider.submit(request, never)).toEqual({ outcome: "accepted", jobId: "1.server" });
    expect(fake.read().script).toBe(provider.script(request).toString());
    fake.set({
      jobs: { "1.server": jobOf("R", {}, { Job_Name: request.name, exec_host: "n7/0-3+n8/0", ...started }) },
    });
    expect(await provider.look(request)).toEqual({
      state: "running",
      jobId: "1.server",
      node: "n7",
      startedAt: 1_800_000_000,
    });
    for (const id of ["1.server", "1.server", "9.server"]) await provider.cancel(id, never);
    expect(await provider.look(request)).toEqual({
      state: "ended",
      jobId: "1.server",
      failed: false,
      reason: "exit status 271",
    });
  });

  test("a refusal is told from a lost reply, and a server that is down from an empty one", async () => {
    const fake = useFakePbs(system, { losesReplies: true, keepsNoHistory: true });
    const provider = await providerOf(system);
    const request = requestOf();
    const queue = queueOf(system);
    const astray = await providerOf(system, SLEEPER, { queue: "bach" });
    expect(await astray.submit(request, never)).toMatchObject({ outcome: "refused", noCapacity: false });
    expect(await queue.demand()).toEqual({ pending: [], ignored: [] });
    expect(await queue.members()).toEqual([]);
    await expect(queueOf(system, { queue: "bach" }).demand()).rejects.toThrow("Unknown queue");
    expect(await provider.submit(request, never)).toMatchObject({ outcome: "unconfirmed" });
    expect(await provider.look(request)).toEqual({ state: "queued", jobId: "1.server" });
    expect(await provider.look({ name: "ours-gone", jobId: "1.server" })).toEqual({ state: "absent" });
    fake.set({ isDown: true });
    for (const ask of [
      queue.demand,
      queue.members,
      () => provider.look(request),
      () => provider.cancel("1.server", never),
    ]) {
      await expect(ask()).rejects.toThrow("cannot connect");
    }
  });

  test("a node is closed and opened", async () => {
    useFakePbs(system, { nodes: { n1: { state: "free", np: 4, resources_available: { ncpus: 4 } } } });
    const queue = queueOf(system);
    await queue.close("n1", never);
    expect(await queue.members()).toMatchObject([{ name: "n1", state: "closed", cores: 4, usedCores: 0 }]);
    await queue.open("n1", never);
    expect(await queue.members()).toMatchObject([{ state: "open" }]);
    await expect(queue.close("-a", never)).rejects.toThrow("not the name of one host");
  });
});

test("Torque's completed, held and licensed jobs add no demand", async () => {
  useFakePbs("torque", {
    jobs: {
      "1.s": jobOf("C", { nodes: "1:ppn=4" }),
      "2.s": jobOf("H"),
      "3.s": jobOf("Q", { software: "matlab" }),
      "4.s": jobOf("Q", {}, { Job_Name: "ours-1" }),
      "5.s": jobOf("W", {}, { Execution_Time: 9_999_999_999 }),
      "6.s": jobOf("Q", {}, { queue: "other" }),
      "7.s": jobOf("Q", { nodes: "2:ppn=4:gpus=1+n9:ppn=2", pmem: "1gb" }),
      "8[1].s": jobOf("T", { nodes: "1:ppn=3:fast", mem: "2097152kb" }),
      "9.s": jobOf("Q", { procs: 6 }),
    },
    nodes: {
      n1: { state: "free", np: 8, jobs: "0,2-3/10.s, 5/11.s" },
      n2: { state: "down,offline", np: 8 },
      n3: { state: "reserve", np: 8 },
    },
  });
  const queue = queueOf("torque", { queue: "batch" });
  const demand = await queue.demand();
  expect(sizes(demand)).toEqual([
    ["7.s", 10, 2, 10_240, true],
    ["8[1].s", 3, 0, 2048, false],
    ["9.s", 6, 0, 0, true],
  ]);
  expect(demand.ignored.map(({ id }) => id)).toEqual(["2.s", "3.s", "4.s", "5.s"]);
  expect((await queue.members()).map(({ state, usedCores }) => [state, usedCores])).toEqual([
    ["open", 4],
    ["unavailable", 0],
    ["open", 8],
  ]);
});

test("PBS counts an array's tasks and not the array, nor a job that waits for a licence", async () => {
  useFakePbs("pbs", {
    jobs: {
      "1[].s": jobOf("Q", { ncpus: 2 }),
      "1[1].s": jobOf("X", { ncpus: 2 }),
      "1[3].s": jobOf("Q", { ncpus: 2 }),
      "2.s": jobOf(
        "Q",
        { ncpus: 1 },
        { comment: "Not Running: Insufficient amount of server resource: abaqus" },
      ),
      "3.s": jobOf(
        "Q",
        { ncpus: 8, ngpus: 2, mem: "4gb", nodect: 2 },
        { comment: "Not Running: Insufficient amount of resource: ncpus" },
      ),
      "4.s": jobOf("Q", { ncpus: 8, nodect: 2, place: "pack:excl" }),
    },
    nodes: {
      n1: {
        state: "free",
        resources_available: { ncpus: 8 },
        resources_assigned: { ncpus: 3, ngpus: 1, mem: "1048576kb" },
      },
    },
  });
  const queue = queueOf("pbs");
  expect(sizes(await queue.demand())).toEqual([
    ["1[3].s", 2, 0, 0, false],
    ["3.s", 8, 2, 4096, true],
    ["4.s", 8, 0, 0, false],
  ]);
  expect(await queue.members()).toEqual([
    { name: "n1", state: "open", cores: 8, usedCores: 3, usedGpus: 1, usedMemoryMiB: 1024 },
  ]);
});

describe("SGE hosts are counted whole", () => {
  /** `hosts` are reserved/used/total slots with any state after them, and `waiting` the slots of each job. */
  function useListing(hosts, waiting) {
    const instances = hosts.map((slots, index) => {
      const [reserved, used, total, state = ""] = slots.split("/");
      return `<Queue-List><name>all.q@n${index}</name><slots_used>${used}</slots_used><slots_resv>${reserved}</slots_resv><slots_total>${total}</slots_total>${state && `<state>${state}</state>`}</Queue-List>`;
    });
    const jobs = waiting.map(
      (slots, index) =>
        `<job_list><JB_job_number>${index}</JB_job_number><JB_name>work</JB_name><state>qw</state><slots>${slots}</slots></job_list>`,
    );
    const listing = (queues, pending) =>
      `echo '<job_info><queue_info>${queues}</queue_info><job_info>${pending}</job_info></job_info>'`;
    useCommands({
      qstat: `case "$*" in *-f*) ${listing(instances.join(""), "")};; *ha) ${listing("", "")};; *) ${listing("", jobs.join(""))};; esac`,
    });
    return queueOf("sge");
  }

  test("two hosts of 2 slots that each run one job leave no room for a job of 2", async () => {
    expect(await planFor(useListing(["0/1/2", "0/1/2"], [2]), 2)).toMatchObject({ launched: 1 });
  });

  test("8 slots on three hosts are 3 busy hosts, and a reserved slot is busy too", async () => {
    const busy = async (hosts) =>
      (await useListing(hosts, []).members()).filter(({ usedCores }) => usedCores > 0).length;
    expect(await busy(["0/2/4", "0/4/4", "0/0/4", "0/2/4"])).toBe(3);
    expect(await busy(["1/0/4", "0/0/4"])).toBe(1);
  });

  test("a host whose queue is in error is still answering while its jobs run", async () => {
    const members = await useListing(["0/2/4/E", "0/0/4/E", "0/2/4/au"], []).members();
    expect(members.map(({ state }) => state)).toEqual(["closed", "unavailable", "unavailable"]);
  });

  test("with 5 slots pending those four hosts become 5, or stay 4 at that maximum", async () => {
    const queue = useListing(["0/2/4", "0/4/4", "0/0/4", "0/2/4"], [1, 1, 1, 1, 1]);
    expect(await planFor(queue, 4)).toMatchObject({ launched: 1 });
    expect(await planFor(queue, 4, 4)).toMatchObject({ launched: 0 });
  });
});

describe.each(["slurm", "sge", "torque", "pbs"])("when the commands of %s go wrong", (system) => {
  const useAll = (body) =>
    useCommands(
      Object.fromEntries(
        ["sbatch", "squeue", "sinfo", "qsub", "qstat", "pbsnodes"].map((name) => [name, body]),
      ),
    );

  test.each([
    ["exit 1", /exited with status 1/],
    ["kill -9 $$", /was killed/],
    ["echo Welcome to the cluster", /Cannot read what/],
    ["printf '<job_info><queue_info><Data><Job>'", /Cannot read what/],
    ["echo 'error: no server' >&2", /no server/],
    ["exec sleep 600", /Waited 0.05 s/],
  ])("%s is no empty queue, and leaves a submission unconfirmed", async (body, message) => {
    useAll(body);
    const limit = body.includes("sleep") ? { timeout_seconds: 0.05 } : {};
    const queue = queueOf(system, limit);
    const provider = await providerOf(system, SLEEPER, limit);
    for (const ask of [queue.demand, queue.members, () => provider.look(requestOf())])
      await expect(ask()).rejects.toThrow(message);
    expect(await provider.submit(requestOf(), never)).toMatchObject({ outcome: "unconfirmed" });
  });

  test("a submission that never began is refused, and one that was stopped is unconfirmed", async () => {
    const provider = await providerOf(system);
    useCommands({});
    expect(await provider.submit(requestOf(), never)).toMatchObject({
      outcome: "refused",
      reason: expect.stringContaining("on PATH"),
    });
    const calls = join(useAll('echo >>"$(dirname "$0")/calls"; exec sleep 600'), "calls");
    expect(await provider.submit(requestOf(), AbortSignal.abort())).toMatchObject({ outcome: "refused" });
    expect(await provider.submit({ ...requestOf(), name: "-x" }, never)).toMatchObject({
      outcome: "refused",
    });
    const stop = new AbortController();
    const submission = provider.submit(requestOf(), stop.signal);
    await eventually(() => existsSync(calls)).toBe(true);
    stop.abort();
    expect(await submission).toMatchObject({ outcome: "unconfirmed" });
    expect(readFileSync(calls, "utf8")).toBe("\n");
  });
});

test.each([
  [
    "slurm",
    "sbatch: error: Batch job submission failed: Socket timed out on send/recv operation",
    "unconfirmed",
  ],
  [
    "slurm",
    "sbatch: error: Batch job submission failed: Zero Bytes were transmitted or received",
    "unconfirmed",
  ],
  ["slurm", "sbatch: error: Batch job submission failed: Invalid account", "refused"],
  ["sge", "Unable to run job: failed receiving gdi request response for mid=1", "unconfirmed"],
])("%s saying %j is %s", async (system, words, outcome) => {
  const body = `echo '${words}' >&2; exit 1`;
  useCommands({ sbatch: body, qsub: body });
  expect(await (await providerOf(system)).submit(requestOf(), never)).toMatchObject({ outcome });
});

test("Slurm's accounts say how a job ended, once the queue has forgotten it", async () => {
  const rows = [
    "7|NODE_FAIL|n[1-2]|5|ours-a",
    "8|CANCELLED by 123|None assigned|None|ours-b",
    "9|RUNNING|n1|5|ours-c",
  ];
  useCommands({ squeue: "", sacct: `echo '${rows.join("\n")}'` });
  const handles = ["a", "b", "c"].map((letter) => ({ name: `ours-${letter}` }));
  expect([...(await (await providerOf("slurm")).inspect(handles, never)).values()]).toEqual([
    { state: "ended", jobId: "7", failed: true, reason: "NODE_FAIL" },
    { state: "ended", jobId: "8", failed: false, reason: "CANCELLED" },
    { state: "absent" },
  ]);
});

test("a submission removes month-old job logs from our own folder, and none from the user's", async () => {
  useCommands({ sbatch: "echo 7" });
  const state = folderOf({});
  useEnvironment({ XDG_STATE_HOME: state });
  const own = join(state, "soam-bridge", "job-logs");
  const named = folderOf({});
  const days = { "notes.log": 31, "ours-0123456789.log": 29, "ours-abcdef0123.log": 31 };
  for (const [folder, log_dir] of [
    [own, undefined],
    [named, named],
  ]) {
    mkdirSync(folder, { recursive: true });
    for (const [name, age] of Object.entries(days)) {
      writeFileSync(join(folder, name), "");
      utimesSync(join(folder, name), 0, Date.now() / 1000 - age * 86_400);
    }
    await (await providerOf("slurm", SLEEPER, { log_dir })).submit(requestOf(), never);
  }
  expect(readdirSync(own).sort()).toEqual(["notes.log", "ours-0123456789.log"]);
  expect(readdirSync(named).sort()).toEqual(Object.keys(days));
});
