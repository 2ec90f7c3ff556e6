// Every command here is made up: Torque and PBS from their manuals and sources, and Slurm's and SGE's for what Debian's cannot show.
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

  test("the user's variables neither hide the script's directives nor our job", async () => {
    useFakePbs(system, { jobs: { "1.s": jobOf("Q", {}, { Job_Name: "ours-1" }) } });
    useEnvironment({ PBS_DPREFIX: "#MINE", PBS_QSTAT_EXECONLY: "1" });
    const provider = await providerOf(system, SLEEPER, { queue: "bach" });
    expect(await provider.submit(requestOf(), never)).toMatchObject({
      reason: expect.stringContaining("Unknown queue"),
      outcome: "refused",
    });
    expect(await provider.look({ name: "ours-1", jobId: "1.s" })).toEqual({ state: "queued", jobId: "1.s" });
  });

  test("other users' jobs, however odd or large, stop neither the provider nor the reading of demand", async () => {
    const theirs = (state, asked, Variable_List) => jobOf(state, asked, { owner: "other", Variable_List });
    useFakePbs(system, {
      jobs: {
        "1.s": theirs("Q", { ncpus: 2 }, "RATE=.5,URL=a&b<c,F=() {\n\techo\n    job_state = H\n}"),
        "2#.s": { ...theirs("R", {}, `BIG=${"x".repeat(100_000)}`), copies: 350 },
        "3.s": theirs("Q", { mem: "lots" }, ""),
        "4.s": jobOf("Q", {}, { Job_Name: "ours-1" }),
      },
    });
    expect(await (await providerOf(system)).look({ name: "ours-1" })).toEqual({
      state: "queued",
      jobId: "4.s",
    });
    const demand = await queueOf(system).demand();
    expect(sizes(demand)).toEqual([["1.s", 2, 0, 0, false]]);
    expect(demand.ignored[0]).toEqual({ id: "3.s", reason: 'Its request cannot be read: "lots".' });
  });

  test("a job that has moved to another server is followed and cancelled there", async () => {
    const there = jobOf("R", {}, { Job_Name: "ours-1", exec_host: "far1/0" });
    const moved = (movedTo) => ({ jobs: { "1.s": jobOf("M", {}, { Job_Name: "ours-1", movedTo }) } });
    const fake = useFakePbs(system, moved({ isDown: true }));
    const provider = await providerOf(system);
    const look = () => provider.look({ name: "ours-1", jobId: "1.s" });
    await expect(look()).rejects.toThrow("cannot connect");
    fake.set(moved(there));
    expect(await look()).toMatchObject({ state: "running", node: "far1" });
    await provider.cancel("1.s", never);
    if (system === "pbs") {
      expect(fake.read().jobs["1.s"].movedTo.job_state).toBe("F");
      fake.set({ jobs: { "1.s": jobOf("M", {}, { Job_Name: "ours-1", substate: 92 }) } });
    }
    expect(await look()).toMatchObject({ state: "ended", failed: false });
    await expect(queueOf(system, { queue: "batch@other" }).demand()).rejects.toThrow("PBS_DEFAULT");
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
      "12.s": jobOf("Q", { ncpus: 2, gres: "gpus:1" }),
      "13.s": jobOf(
        "Q",
        {},
        { req_information: { "task_count.0": 2, "lprocs.0": 4, "memory.0": "1048576kb", "gpus.0": 1 } },
      ),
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
    ["12.s", 2, 1, 0, false],
    ["13.s", 8, 2, 2048, true],
  ]);
  expect(demand.ignored.map(({ id }) => id)).toEqual(["2.s", "3.s", "4.s", "5.s"]);
  expect((await queue.members()).map(({ state, usedCores }) => [state, usedCores])).toEqual([
    ["open", 4],
    ["unavailable", 0],
    ["open", 8],
  ]);
});

test("PBS counts the tasks that an array may still start, and no job that waits for a licence", async () => {
  useFakePbs("pbs", {
    jobs: {
      "0[].s": jobOf("B", { ncpus: 1 }, { array_indices_remaining: "-" }),
      "1[].s": jobOf(
        "B",
        { ncpus: 2 },
        {
          array_indices_remaining: "4-800",
          array_state_count: "Queued:797 Running:3 Exiting:0 Expired:0 ",
          max_run_subjobs: 8,
        },
      ),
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
      "5[].s": jobOf(
        "Q",
        { ncpus: 3, nodect: 3, select: "2:ncpus=1:ngpus=2+ngpus=1" },
        { array_indices_remaining: "1-5:2" },
      ),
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
  const demand = await queue.demand();
  expect(demand.pending.map(({ count }) => count)).toEqual([5, 1, 1, 3]);
  expect(sizes(demand)).toEqual([
    ["1[].s", 2, 0, 0, false],
    ["3.s", 8, 2, 4096, true],
    ["4.s", 8, 0, 0, false],
    ["5[].s", 3, 5, 0, true],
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

describe("Open Cluster Scheduler", () => {
  function useArray(details, extra = "") {
    const job = `<job_list><JB_job_number>7</JB_job_number><JB_name>work</JB_name><state>qw</state><slots>1</slots><tasks>1-800:1</tasks>`;
    const listing = (start, middle, end) =>
      `echo '<job_info><queue_info/><job_info>${start}'; ${middle} echo '${end}</job_info></job_info>'`;
    useCommands({
      qconf: "echo 'max_aj_instances             200'",
      qstat: `case "$*" in -j*) printf 'job_number:   7\\n${details}\\n';; *prs) ${listing(job, extra, "</job_list>")};; *) ${listing("", "", "")};; esac`,
    });
    return queueOf("sge");
  }

  test("an array of 800 wants one host of 8 cores with -tc 8, and otherwise keeps to the cluster's limit", async () => {
    expect(await planFor(useArray("task_concurrency:                8"), 8, 1000)).toMatchObject({
      launched: 1,
    });
    expect((await useArray("").demand()).pending).toMatchObject([{ count: 200 }]);
  });

  test("a listing that dependencies swell beyond 32 MiB is read", async () => {
    const line = `      <predecessor_jobs>${"1".repeat(200)}</predecessor_jobs>`;
    const { pending } = await useArray("", `yes '${line}' | head -n 150000;`).demand();
    expect(pending).toMatchObject([{ id: "7.1-800:1" }]);
  });
});

/** An squeue that prints, in the format that it is given, the rows of the last key that is among its options. */
function useSqueue(rowsFor, more = {}) {
  const script = `const args = process.argv.slice(2);
    const rowsFor = ${JSON.stringify(rowsFor)};
    const fields = args.at(-1).slice("--Format=".length).split(",").map((field) => field.split(":"));
    for (const row of Object.entries(rowsFor).findLast(([option]) => args.includes(option))[1])
      console.log(fields.map(([name, end]) => (row[name] ?? "N/A") + end).join(""));`;
  useCommands({ squeue: `exec "${process.execPath}" "${fileOf("squeue.cjs", script)}" "$@"`, ...more });
}

test("a job is followed to the cluster of the federation that runs it", async () => {
  const row = (Name, JobID, State, BatchHost = "n/a") => ({ Name, JobID, State, BatchHost });
  const origin = [
    row("ours-away", 1, "REVOKED"),
    row("ours-ended", 2, "REVOKED"),
    row("ours-unseen", 3, "REVOKED"),
    row("ours-starting", 4, "PENDING"),
    row("ours-here", 5, "RUNNING", "near1"),
  ];
  const away = row("ours-away", 1, "RUNNING", "far1");
  const siblings = [
    row("ours-ended", 2, "CANCELLED"),
    row("ours-starting", 4, "RUNNING", "far2"),
    row("ours-here", 5, "REVOKED"),
  ];
  useSqueue({ "--all": origin, "--sibling": [away, ...origin, ...siblings] });
  const handles = origin.map(({ Name }) => ({ name: Name }));
  expect([...(await (await providerOf("slurm")).inspect(handles, never)).values()]).toMatchObject([
    { state: "running", node: "far1" },
    { state: "ended", failed: false },
    { state: "unconfirmed" },
    { state: "running", node: "far2" },
    { state: "running", node: "near1" },
  ]);
});

test("a job that Slurm or PBS has given up starting is a failure, and one that a person holds is not", async () => {
  const failures = async (system) => {
    const handles = [{ name: "ours-1" }, { name: "ours-2" }];
    return [...(await (await providerOf(system)).inspect(handles, never)).values()].map(
      ({ failure }) => failure?.reason,
    );
  };
  const reasons = ["launch failed requeued held", "JobHeldUser"];
  useSqueue({
    "--all": reasons.map((Reason, index) => ({
      JobID: index,
      Name: `ours-${index + 1}`,
      State: "PENDING",
      Reason,
    })),
  });
  expect(await failures("slurm")).toEqual(["Slurm gives the reason launch failed requeued held.", undefined]);
  const comment = "job held, too many failed attempts to run";
  useFakePbs("pbs", {
    jobs: {
      "1.s": jobOf("H", {}, { Job_Name: "ours-1", comment }),
      "2.s": jobOf("H", {}, { Job_Name: "ours-2" }),
    },
  });
  expect(await failures("pbs")).toEqual([`PBS says: ${comment}`, undefined]);
});

describe("what Slurm's waiting jobs share", () => {
  const waiting = (id, more) => ({
    JobArrayID: id,
    ArrayJobID: id,
    State: "PENDING",
    Reason: "Priority",
    NumNodes: 1,
    NumCPUs: 1,
    MinMemory: 0,
    ...more,
  });
  const scontrol = "echo 'LicenseName=aa Total=1 Used=0 Free=1'; echo 'LicenseName=bb Total=3 Used=1 Free=2'";

  test("ten jobs that take either of two licences count as far as there are free ones", async () => {
    useSqueue(
      { "--local": Array.from({ length: 10 }, (_, id) => waiting(id, { Licenses: "aa|bb" })) },
      { scontrol },
    );
    const { pending, ignored } = await queueOf("slurm").demand();
    expect(pending.map(({ id }) => id)).toEqual(["0", "1", "2"]);
    expect(ignored[0]).toEqual({ id: "3", reason: "It waits for the licence aa or bb." });
    useSqueue({ "--local": [waiting(1, { ArrayTaskID: "1-10", Licenses: "aa|bb:2" })] }, { scontrol });
    expect((await queueOf("slurm").demand()).pending).toMatchObject([{ count: 2 }]);
  });

  test("tasks that were put back in the queue are within their array's limit", async () => {
    const task = (ArrayTaskID, more) => waiting(`1_${ArrayTaskID}`, { ArrayJobID: 1, ArrayTaskID, ...more });
    useSqueue({ "--local": [task(1, { State: "RUNNING" }), task(2), task("3-99%3")] }, { scontrol });
    expect((await queueOf("slurm").demand()).pending.map(({ count }) => count)).toEqual([1, 1]);
  });
});

test.each([
  ["far", "far"],
  ["near,far", ""],
  ["all", ""],
])("SLURM_CLUSTERS=%s reaches every command as %j", async (value, seen) => {
  const body = 'echo "sbatch: <$SLURM_CLUSTERS>" >&2; exit 1';
  useCommands({ sbatch: body, squeue: body, scancel: body });
  useEnvironment({ SLURM_CLUSTERS: value });
  const provider = await providerOf("slurm");
  expect((await provider.submit(requestOf(), never)).reason).toContain(`<${seen}>`);
  await expect(provider.look(requestOf())).rejects.toThrow(`<${seen}>`);
  await expect(provider.cancel("1", never)).rejects.toThrow(`<${seen}>`);
});

describe.each(["slurm", "sge", "torque", "pbs"])("when the commands of %s go wrong", (system) => {
  const useAll = (body) =>
    useCommands(
      Object.fromEntries(
        ["sbatch", "squeue", "sinfo", "qsub", "qstat", "qselect", "pbsnodes"].map((name) => [name, body]),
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

test("a stop while the accounts are read is a stop, and not a job that has gone", async () => {
  const asked = join(
    useCommands({ squeue: "", sacct: 'echo >"$(dirname "$0")/asked"; exec sleep 600' }),
    "asked",
  );
  const stop = new AbortController();
  const inspection = (await providerOf("slurm")).inspect([requestOf()], stop.signal);
  await eventually(() => existsSync(asked)).toBe(true);
  stop.abort("SIGTERM");
  await expect(inspection).rejects.toMatchObject({ code: "ABORTED" });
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
