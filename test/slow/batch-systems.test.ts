// Against Debian's real Slurm and Grid Engine.
import { existsSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { afterAll, afterEach, beforeAll, describe, expect, onTestFinished, test, vi } from "vitest";
import {
  never,
  planFor,
  providerOf,
  queueOf,
  requestOf,
  SLEEPER,
  SMALL,
  useEnvironment,
} from "../support/batch.js";
import { needs } from "../support/batch-systems.js";
import { eventually, logRecords } from "../support/checks.js";
import { fileOf, folderOf } from "../support/files.js";
import { openGate } from "../support/gate.js";
import { pythonOf, startGrid } from "../support/grid.js";
import { command, scratch, start, succeed } from "../support/processes.js";
import { launch, programOf } from "../support/scaler.js";
import { freshService } from "../support/services.js";
import { startSge } from "../support/sge.js";
import { startSlurm } from "../support/slurm.js";

const contentOf = (file) => (existsSync(file) ? readFileSync(file, "utf8") : "");
const counts = ({ pending }) => Object.fromEntries(pending.map(({ id, count }) => [id, count]));
const reasons = ({ ignored }) => Object.fromEntries(ignored.map(({ id, reason }) => [id, reason]));
const sizeOf = ({ pending }, id) => {
  const { cores, gpus, memoryMiB, spansHosts } = pending.find((job) => job.id === id);
  return [cores, gpus, memoryMiB, spansHosts];
};

/** One cluster for the block, emptied after each test. Its `localhost` has 4 cores. */
function shareCluster(system, begin, empty) {
  const cluster = { queue: queueOf(system) };
  if (!needs(system)) return cluster;
  beforeAll(async () => {
    Object.assign(cluster, await begin());
    useEnvironment(cluster.env);
  });
  afterEach(async () => {
    await empty(cluster);
    const local = (await cluster.queue.members()).find(({ name }) => name === "localhost");
    if (local.state !== "open") await cluster.queue.open("localhost", never);
  });
  afterAll(() => {
    vi.unstubAllEnvs();
    return cluster.stop?.();
  });
  return cluster;
}

function testHosts(system, cluster, { submitter, awkward }) {
  const local = async () => (await cluster.queue.members()).find(({ name }) => name === "localhost");

  test("its only network is loopback", () => {
    expect(
      cluster.interfaces().filter((name) => !/^(sit|tunl|ip6tnl|gre|erspan|ip6?_vti|ip6gre)/.test(name)),
    ).toEqual(["lo"]);
  });

  test("a job waits while its node is closed, runs with its values as text, and is cancelled", async () => {
    const value = `it's "$(touch x)" \`a\` \\ #{nNode}; é`;
    const text = `#!/bin/sh\n{resourceDirectives}\nprintf '%s|' {v} "{v}" "\${NOT_SET:-y}" "$SOAM_PASSWORD"\nexec sleep 600\n`;
    const logs = join(scratch(), awkward);
    const provider = await providerOf(system, text, { values: { v: value }, log_dir: logs });
    const request = requestOf({ ...SMALL, cores: 2, memoryMiB: 20, walltimeSeconds: 600 });
    // Neither may reach a job, or hide one.
    useEnvironment({ SOAM_PASSWORD: "secret", SQUEUE_NAMES: "other" });
    onTestFinished(() => useEnvironment({ SOAM_PASSWORD: undefined, SQUEUE_NAMES: undefined }));
    for (const _ of [1, 2]) await cluster.queue.close("localhost", never);
    const submittedAt = Math.floor(Date.now() / 1000);
    const { outcome, jobId } = await provider.submit(request, never);
    expect(outcome).toBe("accepted");
    const handle = { name: request.name, jobId };
    expect(await provider.look(handle)).toEqual({ state: "queued", jobId });
    // For a moment after it is opened, Slurm has a node as not responding.
    await eventually(local).toMatchObject({ state: "closed", cores: 4, usedCores: 0 });
    expect(await cluster.queue.demand()).toEqual({
      pending: [],
      ignored: [{ id: jobId, reason: expect.stringContaining("our own") }],
    });

    for (const _ of [1, 2]) await cluster.queue.open("localhost", never);
    await eventually(() => contentOf(join(logs, `${request.name}.log`))).toBe(`${value}|${value}|y||`);
    const job = await provider.look(handle);
    expect(job).toMatchObject({ state: "running", jobId, node: "localhost" });
    expect(job.startedAt).toBeGreaterThanOrEqual(submittedAt);
    expect(job.startedAt).toBeLessThanOrEqual(Date.now() / 1000);
    expect(await local()).toMatchObject({ state: "open", usedCores: 2 });
    expect((await cluster.queue.demand()).latestStartAt).toBeGreaterThanOrEqual(submittedAt);
    expect(await provider.look({ name: "ours-other", jobId })).toEqual({ state: "absent" });

    await provider.cancel(jobId, never);
    await eventually(() => provider.look(handle)).toMatchObject({ state: "ended", failed: false });
    for (const id of [jobId, "99999"]) await provider.cancel(id, never);
  });

  test("a job whose id was lost is found by name, to its failure", async () => {
    const provider = await providerOf(system, "#!/bin/sh\n{resourceDirectives}\nexit 3\n");
    const request = requestOf();
    const { PATH } = cluster.env;
    useEnvironment({
      PATH: folderOf({
        [submitter]: `#!/bin/sh\nPATH='${PATH}'\n${submitter} "$@" >/dev/null\nkill -9 $$\n`,
      }),
    });
    const submission = await provider.submit(request, never);
    useEnvironment({ PATH });
    expect(submission).toMatchObject({ outcome: "unconfirmed" });
    await eventually(() => provider.look(request)).toMatchObject({ state: "ended", failed: true });
  });

  test("a misspelt queue is refused, and is not an empty queue", async () => {
    const provider = await providerOf(system, SLEEPER, { queue: "nope" });
    expect(await provider.submit(requestOf(), never)).toEqual({
      outcome: "refused",
      noCapacity: false,
      reason: expect.stringContaining("nope"),
    });
    await expect(queueOf(system, { queue: "nope" }).demand()).rejects.toThrow("nope");
  });

  test("the Scaler template's workers do tasks, and leave when the job is cancelled", async () => {
    const [enter, ...inside] = cluster.enter;
    const storage = "tcp://127.0.0.1:2346";
    const schedulerAddress = "tcp://127.0.0.1:2345";
    const serve = (name, ...args) => {
      const server = start(enter, [...inside, programOf("newest", name), ...args], { detached: true });
      onTestFinished(() => process.kill(-server.child.pid, "SIGKILL") && server.finished);
      return server;
    };
    serve("scaler_object_storage_server", storage);
    const scheduler = serve(
      "scaler_scheduler",
      schedulerAddress,
      "-osa",
      storage,
      "--worker-timeout-seconds",
      "3600",
    );
    const values = { schedulerAddress, scalerBin: dirname(pythonOf("newest")) };
    const provider = await providerOf(system, "", { template: "scaler-worker", values });
    const request = requestOf({ ...SMALL, cores: 2 });
    const { jobId } = await provider.submit(request, never);
    const said = (word) =>
      new Set(scheduler.output.stdout.match(new RegExp(`${request.name}\\|\\S+ ${word}`, "g"))).size;
    await eventually(() => said("connected")).toBe(2);
    const client = `import scaler\nwith scaler.Client("${schedulerAddress}") as client: print("=>", client.submit(pow, 2, 10).result())`;
    expect(await succeed(enter, [...inside, pythonOf("newest"), "-c", client])).toContain("=> 1024");
    await provider.cancel(jobId, never);
    await eventually(() => said("disconnected")).toBe(2);
    await eventually(() => provider.look(request)).toMatchObject({ state: "ended", failed: false });
  });

  test("the Symphony template adds a host to the local grid until the job is cancelled", async () => {
    const grid = await startGrid({ hosts: 1 });
    onTestFinished(() => grid.stop());
    const provider = await providerOf(system, "", {
      template: "symphony-host",
      values: { egoTop: grid.home },
    });
    const request = requestOf();
    const { jobId } = await provider.submit(request, never);
    const hosts = () => grid.command("egosh", "resource", "list", "-ll");
    await eventually(hosts).toContain(`"${request.name}","ok"`);
    await provider.cancel(jobId, never);
    await eventually(() => provider.look(request)).toMatchObject({ state: "ended", failed: false });
    expect(await hosts()).not.toContain(`"${request.name}","ok"`);
  });
}

describe("Slurm", () => {
  // No daemon runs for the far nodes. They are drained, and let jobs ask for GPUs and for two nodes.
  const settings = [
    "Licenses=lic:2",
    "GresTypes=gpu,shard",
    "NodeName=far[1-2] NodeAddr=127.0.0.3,127.0.0.4 Sockets=2 CoresPerSocket=4 RealMemory=16000 Gres=gpu:a100:4,shard:8",
    "PartitionName=far Nodes=far[1-2]",
    "MaxNodeCount=8",
    "PrivateData=cloud",
    "NodeSet=joining Feature=joins",
    "PartitionName=dynamic Nodes=joining MaxNodes=2",
  ];
  const slurm = shareCluster(
    "slurm",
    async () => {
      const cluster = await startSlurm({ cpus: 4, settings });
      await cluster.run("scontrol", "update", "nodename=far[1-2]", "state=drain", "reason=unreal");
      return cluster;
    },
    async ({ run }) => {
      await run("scancel", "--user=root");
      await eventually(() => run("squeue", "-h")).toBe("");
    },
  );
  const submit = (flags, ...more) =>
    slurm.run("sbatch", "--parsable", "-o", "/dev/null", ...flags.split(" "), ...more, "--wrap", "sleep 600");
  const debug = queueOf("slurm", { queue: "debug" });
  const fillNode = async (flags = "") => {
    const id = await submit(`-c4${flags}`);
    await eventually(() => slurm.run("squeue", "-h", "-j", id, "-o", "%T")).toBe("RUNNING");
    return id;
  };

  testHosts("slurm", slurm, { submitter: "sbatch", awkward: `a "b' #$c` });

  test("a value stays text in a directive", async () => {
    const value = `a b --hold "c' \\ #d`;
    const text = "#!/bin/sh\n{resourceDirectives}\n#SBATCH --comment={v}/\"{v}\"/'{v}' --nice=7\nsleep 600\n";
    const { jobId } = await (await providerOf("slurm", text, { values: { v: value } })).submit(
      requestOf(),
      never,
    );
    expect(await slurm.run("squeue", "-h", "-j", jobId, "-o", "%k|%y")).toBe(`${value}/${value}/${value}|7`);
  });

  test("SBATCH_ variables fill in only where and for whom a job runs, and never outrank the configuration", async () => {
    const variables = {
      SBATCH_PARTITION: "far",
      SBATCH_ACCOUNT: "their account",
      SBATCH_TIMELIMIT: "10",
      SBATCH_MEM_PER_NODE: "7",
      SBATCH_GRES: "gpu:1",
    };
    useEnvironment(variables);
    onTestFinished(() => useEnvironment(Object.fromEntries(Object.keys(variables).map((name) => [name]))));
    const submitted = async (settings, type) => {
      const { jobId } = await (await providerOf("slurm", SLEEPER, settings)).submit(requestOf(type), never);
      return slurm.run("squeue", "-h", "-j", jobId, "-o", "%P|%a|%l|%m|%b");
    };
    const type = { ...SMALL, memoryMiB: 20, walltimeSeconds: 4 * 3600 };
    expect(await submitted({ queue: "debug", account: "ours" }, type)).toBe("debug|ours|4:00:00|20M|N/A");
    expect(await submitted({}, SMALL)).toBe("far|their account|UNLIMITED|0|N/A");
  });

  test("the Symphony template leaves alone a node where EGO already runs", async () => {
    const egoTop = folderOf({ "profile.platform": "echo sourced" });
    const lim = "#!/bin/sh\n{resourceDirectives}\nprintf lim >/proc/$$/comm\necho up\nsleep 600\n";
    const other = await providerOf("slurm", lim);
    const provider = await providerOf("slurm", "", { template: "symphony-host", values: { egoTop } });
    const first = requestOf({ ...SMALL, memoryMiB: 20 });
    const second = requestOf({ ...SMALL, memoryMiB: 20 });
    await other.submit(first, never);
    await eventually(() => contentOf(join(other.folder, `${first.name}.log`))).toBe("up\n");
    await provider.submit(second, never);
    await eventually(() => provider.look(second)).toMatchObject({ state: "ended", failed: true });
    expect(contentOf(join(provider.folder, `${second.name}.log`))).toMatch(/^EGO already runs on .*\n$/);
  });

  test("too much memory is refused for lack of capacity", async () => {
    const submission = await (await providerOf("slurm")).submit(
      requestOf({ ...SMALL, memoryMiB: 99_000 }),
      never,
    );
    expect(submission).toMatchObject({ outcome: "refused", noCapacity: true });
  });

  test("only jobs that a host would start are demand, each with its size", async () => {
    const first = await fillNode();
    const held = await submit("-H");
    const dependent = await submit(`-d afterok:${first}`);
    const later = await submit("--begin now+1hour");
    const large = await submit("-c8");
    const stepped = await submit("-a 1-5:2");
    const throttled = await submit("-a 1-200:2%2");
    const odd = await submit("-c2 --mem-per-cpu 300", "-J", "a|b\nc\x1e\nd");
    const typed = await submit("-p far --gres gpu:a100:2 --mem 2G");
    const wide = await submit("-p far -N2 -n12 --gpus-per-node 1");
    const perTask = await submit("-p far -n2 --gpus-per-task 1");
    const perSocket = await submit("-p far -N2 --sockets-per-node 2 --gpus-per-socket a100:2");
    const perGpu = await submit("-p far -G2 --cpus-per-gpu 3 --mem-per-gpu 1G");
    const shared = await submit("-p far --gres shard:2");
    const byTasks = await submit("-p far -N1 -n6 --ntasks-per-gpu 2");
    await eventually(async () => reasons(await debug.demand())).toMatchObject({
      [held]: expect.stringContaining("JobHeld"),
      [dependent]: expect.stringContaining("Dependency"),
      [later]: "It waits for its start time.",
      [large]: expect.stringContaining("PartitionConfig"),
    });
    const near = await debug.demand();
    const tasksOf = (array) =>
      near.pending.filter(({ id }) => id.startsWith(`${array}_`)).reduce((sum, job) => sum + job.count, 0);
    expect([tasksOf(stepped), tasksOf(throttled), near.pending.length]).toEqual([3, 2, 3]);
    const demand = await slurm.queue.demand();
    expect(
      [odd, typed, wide, perTask, perSocket, perGpu, shared, byTasks].map((id) => sizeOf(demand, id)),
    ).toEqual([
      [2, 0, 600, false],
      [1, 2, 2048, false],
      [12, 2, 0, true],
      [2, 2, 0, false],
      [4, 8, 0, true],
      [6, 2, 2048, false],
      [1, 1, 0, false],
      [6, 3, 0, false],
    ]);
  });

  test("a partition that awaits dynamic nodes grows, for jobs within its limits", async () => {
    const dynamic = queueOf("slurm", { queue: "dynamic" });
    const ids = [];
    for (const flags of ["-c4", "-N2 -c4", "-c4 -G1", "-N3"]) ids.push(await submit(`-p dynamic ${flags}`));
    const [whole, pair, withGpu, beyond] = ids;
    const areJudged = () =>
      eventually(() => slurm.run("squeue", "-h", "-o", "%r")).toMatch(/^(Partition\w+\s*){4}$/);
    await areJudged();
    const demand = await dynamic.demand();
    expect([counts(demand), Object.keys(reasons(demand))]).toEqual([
      { [whole]: 1, [pair]: 1, [withGpu]: 1 },
      [beyond],
    ]);
    expect(await planFor(dynamic, 4)).toMatchObject({ launched: 3, unplaceable: [{ id: withGpu }] });

    // One small node is not enough for any of them.
    await slurm.run(
      "scontrol",
      "create",
      "nodename=new1",
      "nodeaddr=127.0.0.5",
      "cpus=2",
      "feature=joins",
      "state=cloud",
    );
    onTestFinished(() => slurm.run("scontrol", "delete", "nodename=new1"));
    await areJudged();
    expect(await dynamic.members()).toMatchObject([{ name: "new1" }]);
    expect(counts(await dynamic.demand())).toEqual(counts(demand));
  });

  test("four jobs of 1 core need one host, and four of 3 cores need four", async () => {
    await fillNode();
    await submit("-c1 -a 1-4 -J small");
    expect(await planFor(debug, 4)).toMatchObject({ launched: 1 });
    await slurm.run("scancel", "--name=small");
    await submit("-c3 -a 1-4");
    expect(await planFor(debug, 4)).toMatchObject({ launched: 4 });
  });

  test("jobs that wait for licences buy no hosts, though Slurm blames the nodes (aws-parallelcluster 541)", async () => {
    await fillNode(" -L lic");
    await slurm.queue.close("localhost", never);
    const lucky = await submit("-L lic");
    const unlucky = await submit("-L lic:1");
    await eventually(() => slurm.run("squeue", "-h", "-j", unlucky, "-o", "%r")).toMatch(
      /Nodes required|ReqNodeNotAvail|Priority|Resources/,
    );
    const demand = await debug.demand();
    expect([counts(demand), reasons(demand)]).toEqual([
      { [lucky]: 1 },
      { [unlucky]: "It waits for the licence lic." },
    ]);
  });

  test("a node that is marked to fail is closed, and busy while its job runs", async () => {
    await fillNode();
    await slurm.run("scontrol", "update", "nodename=localhost", "state=fail", "reason=made up");
    onTestFinished(async () => {
      // Slurm refuses to resume it straight from fail.
      await debug.close("localhost", never);
      await debug.open("localhost", never);
    });
    expect(await debug.members()).toMatchObject([{ name: "localhost", state: "closed", usedCores: 4 }]);
  });

  test("a reserved node is busy", async () => {
    await slurm.run(
      "scontrol",
      "create",
      "reservation=r",
      "starttime=now",
      "duration=10",
      "nodes=localhost",
      "users=root",
    );
    onTestFinished(() => slurm.run("scontrol", "delete", "reservation=r"));
    await eventually(debug.members).toMatchObject([{ name: "localhost", usedCores: 4 }]);
  });
});

describe("SGE", () => {
  const sge = shareCluster(
    "sge",
    async () => {
      const cluster = await startSge({ slots: 4 });
      const file = join(scratch(), "complexes");
      writeFileSync(
        file,
        `${await cluster.run("qconf", "-sc")}\nlicence lic INT <= YES JOB 0 0\ngpu gpu INT <= YES YES 0 0\nNVIDIA_GPUS nv INT <= YES JOB 0 0\n`,
      );
      await cluster.run("qconf", "-Mc", file);
      await cluster.run("qconf", "-mattr", "exechost", "complex_values", "licence=2", "global");
      return cluster;
    },
    async ({ run }) => {
      if (await run("qstat")) await run("qdel", "-u", "root");
      await eventually(() => run("qstat")).toBe("");
    },
  );
  const submit = async (flags) =>
    (
      await sge.submit("qsub", ["-terse", "-o", "/dev/null", "-j", "y", ...flags.split(" ")], "sleep 600")
    ).split(".")[0];
  const runs = (id) => eventually(() => sge.run("qstat")).toMatch(new RegExp(`^ *${id} .* r `, "m"));

  /** Writes one of the cluster's files of default options. */
  function useDefaults(name, text) {
    const file = join(sge.env.SGE_ROOT, "default", "common", name);
    writeFileSync(file, `# -t 1-2 -q none\n${text}\n`);
    return () => rmSync(file, { force: true });
  }

  testHosts("sge", sge, { submitter: "qsub", awkward: "a b;`c` -h é" });

  test("the daemon borrows hosts for a backlog, and gives each back once its tasks have ended", async () => {
    const grid = await startGrid({ hosts: 1, slots: 1 });
    onTestFinished(() => grid.stop());
    useEnvironment({ SOAM_HOME: grid.home });
    const { name: application, open } = await freshService(grid);
    const gate = await openGate();
    // With no retries, a task that went down with its host would fail.
    const { ask } = await open({ type: "NoRetries" });
    const labels = [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11];
    const answers = Promise.all(labels.map((label) => ask("hold", { port: gate.port, label })));
    const config = fileOf(
      "capacity.toml",
      `version = 1
      name = "whole"
      interval_seconds = 0.3
      demand = { system = "symphony", application = "${application}" }
      provider = { system = "sge", queue = "all.q", template = "symphony-host", log_dir = ".", values.egoTop = "${grid.home}" }
      host_types = [{ name = "c2", cores = 2, walltime_seconds = 14400 }]
      policy = { min_hosts = 0, max_hosts = 3, scale_up_after_seconds = 0, idle_seconds = 1 }`,
    );
    const env = { ...grid.env, ...sge.env, SOAM_BRIDGE_LOG_LEVEL: "info" };
    const startDaemon = () => launch({ env }, process.execPath, command, "capacity", "run", config);
    const jobs = async () =>
      [...(await sge.run("qstat", "-xml")).matchAll(/<JB_name>(.*?)<.*?<state>(.*?)</gs)].map(
        ([, name, state]) => ({ name, state }),
      );
    const hosts = async () => (await grid.state()).hosts.map(({ name }) => name);

    // The cluster has room for two hosts, so the third job waits.
    const first = startDaemon();
    const [running] = await Promise.all([
      gate.several(5),
      first.printed(/has joined.*has joined/s),
      first.printed(/(Submitted.*){3}/s),
    ]);
    await eventually(jobs).toMatchObject([{ state: "r" }, { state: "r" }, { state: "qw" }]);
    const [busy, idle] = (await jobs()).map(({ name }) => name);
    expect(running.map(({ host }) => host).sort()).toEqual(["local-01", busy, busy, idle, idle].sort());

    await first.stop("SIGKILL");
    const daemon = startDaemon();
    await daemon.printed(/has 3 requests/);
    const slow = running.find(({ host }) => host === busy);
    for (const task of running) if (task !== slow) task.release();
    for (let left = labels.length - running.length; left > 0; left--) (await gate.next()).release();
    await eventually(jobs).toEqual([{ name: busy, state: "r" }]);
    await eventually(hosts).toEqual(["local-01", busy]);
    slow.release();
    expect(await answers).toEqual(labels);

    await daemon.printed(/(Released.*){3}/s);
    expect([await jobs(), await hosts(), gate.arrivals()]).toEqual([[], ["local-01"], labels.length]);
    const { status, stderr } = await daemon.stop();
    expect(status).toBe(0);
    expect(logRecords(stderr).filter(({ level }) => level !== "info")).toEqual([]);
  });

  test("a job in error is a failure to start, with its cause", async () => {
    const provider = await providerOf(
      "sge",
      "#!/bin/sh\n{resourceDirectives}\n#$ -wd /no/such/folder\ntrue\n",
    );
    const request = requestOf();
    await provider.submit(request, never);
    await eventually(() => provider.look(request)).toMatchObject({
      state: "queued",
      failure: { reason: expect.stringMatching(/^Grid Engine has it in error: .*\/no\/such\/folder/) },
    });
  });

  test("default requests never outrank the configuration", async () => {
    await sge.queue.close("localhost", never);
    onTestFinished(useDefaults("sge_request", "-l h_rt=600,s_rt=590 -A theirs -now y -m n"));
    const provider = await providerOf("sge", SLEEPER, { account: "ours" });
    const { jobId } = await provider.submit(requestOf({ ...SMALL, walltimeSeconds: 4 * 3600 }), never);
    const details = await sge.run("qstat", "-j", jobId);
    expect(details.match(/\w_rt=\d+/g).sort()).toEqual(["h_rt=14400", "s_rt=14400"]);
    expect(details).toMatch(/^account: +ours$/m);
    for (const option of ["-t 1-3", "-sync y"]) {
      useDefaults("sge_request", option);
      await expect(providerOf("sge")).rejects.toThrow(/sge_request has the default option -(t|sync y),/);
    }
  });

  test("default options of qstat never make a job seem to have gone, nor lift an array's limit", async () => {
    await sge.queue.close("localhost", never);
    const provider = await providerOf("sge");
    const request = requestOf();
    await provider.submit(request, never);
    await submit("-t 1-10 -tc 2");
    const remove = useDefaults("sge_qstat", "-s r -u nobody -g d");
    try {
      expect(await provider.look(request)).toMatchObject({ state: "queued" });
      expect(Object.values(counts(await sge.queue.demand()))).toEqual([1, 1]);
      for (const option of ["-q other.q", "-l arch=none", "-g c"]) {
        useDefaults("sge_qstat", option);
        for (const ask of [() => provider.look(request), sge.queue.members, () => providerOf("sge")])
          await expect(ask()).rejects.toThrow("sge_qstat has the default option");
      }
    } finally {
      remove();
    }
  });

  test("only jobs that a host would start are demand, each with its size", async () => {
    await sge.queue.close("localhost", never);
    const held = await submit("-h");
    const dependent = await submit(`-hold_jid ${held}`);
    const later = await submit("-a 203701010000");
    const stepped = await submit("-t 1-5:2");
    const throttled = await submit("-t 1-10 -tc 2");
    const whole = await submit("-pe sm* 2 -l gpu=1,h_vmem=1G");
    const wide = await submit("-pe mpi 6-8 -q all.q -l mf=512M");
    const odd = [];
    for (const memory of [".5G", "1e9", "0x200000", "1000m"])
      odd.push(await submit(`-N a<b&c -l h_vmem=${memory},NVIDIA_GPUS=2`));
    const demand = await queueOf("sge", { queue: "all.q" }).demand();
    expect(odd.map((id) => sizeOf(demand, id))).toEqual(
      [512, 954, 2, 954].map((memoryMiB) => [1, 2, memoryMiB, false]),
    );
    expect(counts(demand)).toEqual({
      [`${stepped}.1-5:2`]: 3,
      [`${throttled}.1-10:1`]: 2,
      [whole]: 1,
      [wide]: 1,
      ...Object.fromEntries(odd.map((id) => [id, 1])),
    });
    expect(reasons(demand)).toMatchObject({
      [held]: expect.stringContaining("held"),
      [dependent]: expect.stringContaining("another job"),
      [later]: expect.stringContaining("start time"),
    });
    expect([sizeOf(demand, whole), sizeOf(demand, wide)]).toEqual([
      [2, 2, 2048, false],
      [6, 0, 512, true],
    ]);
  });

  test("a job of 6 slots buys no 4-slot host, unless it may span two", async () => {
    await runs(await submit("-pe smp 4"));
    const id = await submit("-pe smp 6");
    expect(await planFor(sge.queue, 4)).toEqual({
      launched: 0,
      unplaceable: [{ id, reason: expect.stringContaining("6 cores") }],
    });
    await submit("-pe mpi 6");
    expect(await planFor(sge.queue, 4)).toMatchObject({ launched: 2 });
  });

  test("jobs that wait for licences buy no hosts (aws-parallelcluster 541)", async () => {
    await runs(await submit("-pe smp 4 -l lic=2"));
    const id = await submit("-l lic=1");
    expect(reasons(await sge.queue.demand())).toEqual({ [id]: "It waits for the licence licence." });
    expect(await planFor(sge.queue, 4)).toMatchObject({ launched: 0 });
  });

  test("reserved slots are busy", async () => {
    const [id] = /\d+/.exec(await sge.run("qrsub", "-d", "600", "-pe", "smp", "3"));
    onTestFinished(() => sge.run("qrdel", id));
    await eventually(sge.queue.members).toMatchObject([{ name: "localhost", usedCores: 3 }]);
  });

  test("a requeued job is demand (aws-parallelcluster 90)", async () => {
    const id = await submit("-r y");
    await runs(id);
    await sge.queue.close("localhost", never);
    await sge.run("qmod", "-rj", id);
    await eventually(() => sge.run("qstat")).toContain(" Rq ");
    expect(counts(await sge.queue.demand())).toEqual({ [id]: 1 });
  });
});
