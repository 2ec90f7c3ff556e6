// Against the real API server, scheduler and Job controller. No kubelet runs: the nodes are made up, and the tests
// report pods' states, and run their commands as plain processes.
import { readFileSync, rmSync } from "node:fs";
import { delimiter, dirname, join } from "node:path";
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { openProvider, openWorkload, withRounds } from "../../src/capacity/daemon/assemble.js";
import { readConfig } from "../../src/capacity/daemon/config.js";
import { findProgram } from "../../src/support/programs.js";
import { never, requestOf, SLEEPER, useEnvironment } from "../support/batch.js";
import { needs } from "../support/batch-systems.js";
import { folderOf } from "../support/files.js";
import { startGrid } from "../support/grid.js";
import { installPlugIn } from "../support/hostfactory.js";
import { runContainer, startKubernetes, until } from "../support/kubernetes.js";
import { cli, command } from "../support/processes.js";
import { launch, programOf, startScaler } from "../support/scaler.js";
import { startSlurm } from "../support/slurm.js";

const JOB = `apiVersion: batch/v1
kind: Job
spec:
  template:
    spec:
      nodeSelector: { pool: lender }
      containers: [{ name: host, image: "{image}", args: ["--name={workerID}"] }]
`;
const ROOMY = { cpu: "64", memory: "64Gi" };

const container = (requests, more = {}) => ({
  name: "main",
  image: "made-up",
  resources: { requests },
  ...more,
});
const podOf = (spec = {}, metadata = {}) => ({
  metadata,
  spec: { containers: [container({ cpu: "1" })], ...spec },
});
const verdictOn = (pod) => pod.status.conditions?.find(({ type }) => type === "PodScheduled");

describe("Kubernetes", () => {
  const hasKubernetes = needs("kubernetes");
  let cluster: Awaited<ReturnType<typeof startKubernetes>>;
  beforeAll(async () => {
    if (!hasKubernetes) return;
    cluster = await startKubernetes();
    // With this preference, `kubectl delete` asks first.
    const home = folderOf({
      ".kube/kuberc": JSON.stringify({
        apiVersion: "kubectl.config.k8s.io/v1beta1",
        kind: "Preference",
        defaults: [{ command: "delete", options: [{ name: "interactive", default: "true" }] }],
      }),
    });
    useEnvironment({ ...cluster.env, HOME: home });
  });
  afterAll(() => cluster?.stop());

  const providerIn = (namespace, rest = 'template = "job.yaml"\nvalues.image = "made-up"') =>
    `[provider]\nsystem = "kubernetes"\nnamespace = "${namespace}"\n${rest}`;
  const podsIn = (namespace, rest = "") =>
    `[demand]\nsystem = "kubernetes"\nnamespace = "${namespace}"\n${rest}`;
  function fileWith(tables, { type = "", policy = "max_hosts = 1", job = JOB } = {}) {
    const toml = `version = 1
      name = "ours"
      interval_seconds = 0.5
      stop_seconds = 3600
      ${tables.join("\n")}
      [[host_types]]
      name = "c2"
      cores = 2
      ${type}
      [policy]
      scale_up_after_seconds = 0
      ${policy}`;
    return join(folderOf({ "capacity.toml": toml, "job.yaml": job, "job.sh": SLEEPER }), "capacity.toml");
  }

  function logOf() {
    const lines = [];
    const at = (level) => (fields, text) => lines.push(`${level}: ${text ?? fields}`);
    return {
      debug() {},
      info: at("info"),
      warn: at("warn"),
      error: at("error"),
      text: () => lines.join("\n"),
    };
  }
  const workloadOf = async (demand, log = logOf()) =>
    openWorkload(await readConfig(fileWith([demand])), { log });

  /** The daemon's rounds, made one at a time. */
  async function withDaemon(file, use) {
    const log = logOf();
    await withRounds(await readConfig(file), { log, dryRun: false }, (rounds) =>
      use(
        async () => {
          const succeeded = await rounds.next({ round: never, submissions: never });
          await rounds.requests.sent();
          expect(succeeded, log.text()).toBe(true);
        },
        log,
        rounds,
      ),
    );
  }

  const podsWhere = (space, count, holds) =>
    until(async () => {
      const pods = (await space.list("pods")).filter(holds);
      return pods.length >= count && pods;
    });
  const judged = (space, count) => podsWhere(space, count, verdictOn);
  const bound = (space, count) => podsWhere(space, count, (pod) => pod.spec.nodeName);
  const report = (space, pod, status) => space.patch("pods", `${pod.metadata.name}/status`, { status });
  const running = () => ({ phase: "Running", podIP: "10.1.2.3", startTime: new Date().toISOString() });
  const namesOf = (objects) => objects.map(({ metadata }) => metadata.name).sort();

  test("a pod's size is the least that the real scheduler accepts, to the millicore and the byte", async () => {
    const space = await cluster.namespace("sizes");
    const overhead = { podFixed: { cpu: "250m", memory: "120Mi" } };
    await cluster.create("runtimeclasses", "boxed", { handler: "boxed", overhead });
    const sidecar = { name: "sidecar", restartPolicy: "Always" };
    const small = container({ cpu: "500m", memory: "100M" });
    const large = container({ cpu: "2", memory: "1.5Gi" }, { name: "large" });
    const specs = {
      binary: { containers: [container({ cpu: "1500m", memory: "2Gi" })] },
      decimal: { containers: [container({ cpu: "0.1", memory: "2G" }), { ...large }] },
      init: { containers: [small], initContainers: [large] },
      before: { containers: [small], initContainers: [{ ...small, ...sidecar }, large] },
      after: { containers: [small], initContainers: [large, { ...small, ...sidecar }] },
      overhead: { containers: [small], runtimeClassName: "boxed" },
      limits: {
        containers: [{ ...small, resources: { limits: { cpu: "3", memory: "1e9", "nvidia.com/gpu": "2" } } }],
      },
      whole: { containers: [small], resources: { requests: { cpu: "4", memory: "1Gi" } } },
    };
    for (const [name, spec] of Object.entries(specs))
      await space.create("pods", name, podOf({ ...spec, nodeSelector: { [name]: "yes" } }));
    await judged(space, 8);
    const labels = Object.keys(specs).map((name) => `node_labels.${name} = "yes"`);
    const { pending } = await (await workloadOf(podsIn("sizes", labels.join("\n")))).demand.read(never);
    expect(pending).toHaveLength(8);
    expect(pending).toContainEqual(
      expect.objectContaining({ id: "sizes/binary", cores: 1.5, memoryMiB: 2048 }),
    );
    expect(pending).toContainEqual(expect.objectContaining({ id: "sizes/limits", cores: 3, gpus: 2 }));

    const roomFor = ({ cores, memoryMiB, gpus }, less) => ({
      cpu: `${Math.round(cores * 1000) - less}m`,
      memory: String(memoryMiB * 2 ** 20 - less),
      "nvidia.com/gpu": String(gpus),
    });
    // The pods are made again, so that the scheduler judges each with its node there.
    await space.delete("pods");
    for (const job of pending) {
      const name = job.id.split("/")[1];
      await cluster.addNode(name, roomFor(job, 1), { labels: { [name]: "yes" } });
    }
    for (const [name, spec] of Object.entries(specs))
      await space.create("pods", name, podOf({ ...spec, nodeSelector: { [name]: "yes" } }));
    await podsWhere(space, 8, (pod) => /Insufficient cpu.*Insufficient memory/.test(verdictOn(pod)?.message));
    for (const job of pending)
      await cluster.patch("nodes", `${job.id.split("/")[1]}/status`, {
        status: { allocatable: roomFor(job, 0) },
      });
    await bound(space, 8);
  });

  test("only the pods that a new node really starts are demand, and each other has its reason", async () => {
    const space = await cluster.namespace("mixed");
    const claim = (spec) => ({
      spec: { accessModes: ["ReadWriteOnce"], resources: { requests: { storage: "1Gi" } }, ...spec },
    });
    const using = (claimName) => ({ volumes: [{ name: "data", persistentVolumeClaim: { claimName } }] });
    const onNodes = (term) => ({ nodeSelectorTerms: [term] });
    const affinity = (term) => ({
      affinity: { nodeAffinity: { requiredDuringSchedulingIgnoredDuringExecution: onNodes(term) } },
    });
    const label = (key, operator, ...values) => ({ matchExpressions: [{ key, operator, values }] });
    await space.create("persistentvolumeclaims", "unbound", claim({ storageClassName: "" }));
    await cluster.create("storageclasses", "late", {
      provisioner: "made.up/disk",
      volumeBindingMode: "WaitForFirstConsumer",
    });
    await space.create("persistentvolumeclaims", "late", claim({ storageClassName: "late" }));
    for (const [name, term] of [
      ["near", label("pool", "In", "burst")],
      ["local", label("kubernetes.io/hostname", "In", "old")],
    ]) {
      const volume = {
        capacity: { storage: "1Gi" },
        accessModes: ["ReadWriteOnce"],
        local: { path: "/data" },
      };
      await cluster.create("persistentvolumes", name, {
        spec: { ...volume, nodeAffinity: { required: onNodes(term) } },
      });
      const metadata = { annotations: { "pv.kubernetes.io/bind-completed": "yes" } };
      await space.create("persistentvolumeclaims", name, { metadata, ...claim({ volumeName: name }) });
      await space.patch("persistentvolumeclaims", `${name}/status`, { status: { phase: "Bound" } });
    }
    const helped = {
      plain: {},
      pool: { nodeSelector: { pool: "burst", "kubernetes.io/os": "linux" } },
      elsewhere: affinity(label("kubernetes.io/hostname", "NotIn", "old")),
      newer: affinity(label("generation", "Gt", "4")),
      near: using("near"),
    };
    const beside = {
      topologyKey: "kubernetes.io/hostname",
      labelSelector: { matchLabels: { app: "cache" } },
    };
    const unhelped = {
      gated: [{ schedulingGates: [{ name: "made.up/quota" }] }, /scheduling gate made.up\/quota/],
      missing: [using("missing"), /claim missing, which does not exist/],
      unbound: [using("unbound"), /claim unbound, which has no volume/],
      local: [using("local"), /only other nodes reach/],
      ssd: [{ nodeSelector: { disk: "ssd" } }, /label disk=ssd.*node_labels/],
      older: [affinity(label("generation", "Lt", "4")), /node affinity/],
      pinned: [
        affinity({ matchFields: [{ key: "metadata.name", operator: "In", values: ["old"] }] }),
        /node affinity/,
      ],
      intolerant: [{ tolerations: [{ key: "dedicated", value: "other" }] }, /taint dedicated/],
      fpga: [
        { containers: [container({}, { resources: { limits: { "made.up/fpga": "1" } } })] },
        /made.up\/fpga/,
      ],
      beside: [
        { affinity: { podAffinity: { requiredDuringSchedulingIgnoredDuringExecution: [beside] } } },
        /beside other pods/,
      ],
      spread: [
        {
          topologySpreadConstraints: [
            { maxSkew: 1, topologyKey: "rack", whenUnsatisfiable: "DoNotSchedule" },
          ],
        },
        /label rack/,
      ],
    };
    const add = (name, spec, labels = { desk: "risk" }) =>
      space.create(
        "pods",
        name,
        podOf({ tolerations: [{ key: "dedicated", value: "risk" }], ...spec }, { labels }),
      );
    for (const [name, [spec]] of Object.entries(unhelped)) await add(name, spec);
    for (const [name, spec] of Object.entries({ ...helped, late: using("late") })) await add(name, spec);
    await add("unselected", {}, { desk: "other" });
    await judged(space, 18);
    await add("untried", { schedulerName: "absent" });

    const { demand } = await workloadOf(`[demand]
      system = "kubernetes"
      selector = "desk in (risk, rates)"
      node_labels = { pool = "burst", generation = "5" }
      node_taints = ["dedicated=risk:NoSchedule"]`);
    const { pending, ignored } = await demand.read(never);
    const nameIn = ({ id }) => id.replace("mixed/", "");
    expect(pending.map(nameIn).sort()).toEqual([...Object.keys(helped), "late"].sort());
    expect(Object.fromEntries(ignored.map((each) => [nameIn(each), each.reason]))).toEqual(
      Object.fromEntries(
        Object.entries(unhelped).map(([name, [, why]]) => [name, expect.stringMatching(why)]),
      ),
    );

    const taints = [{ key: "dedicated", value: "risk", effect: "NoSchedule" }];
    await cluster.addNode("new", ROOMY, { labels: { pool: "burst", generation: "5" }, taints });
    expect(namesOf(await bound(space, 6))).toEqual([...Object.keys(helped), "unselected"].sort());
    // No provisioner runs, but the scheduler asks one for a volume on the new node.
    await until(async () =>
      Object.values((await space.get("persistentvolumeclaims", "late")).metadata.annotations ?? {}).includes(
        "new",
      ),
    );
  });

  test("a query that fails is an error, and never an empty queue", async () => {
    const read = async (demand) => (await workloadOf(demand)).demand.read(never);
    await expect(read(podsIn("misspelt"))).rejects.toThrow(/no namespace misspelt/);
    await expect(read(podsIn("default", 'selector = "a in b"'))).rejects.toThrow(
      /kubectl exited.*unable to parse/,
    );
    const log = logOf();
    const { demand, membership } = await workloadOf(podsIn("default", 'context = "nobody"'), log);
    await expect(demand.read(never)).rejects.toThrow(/"nobody" cannot list resource "pods"/);
    await membership.checkPermission(never);
    expect(log.text()).toMatch(/^warn: This logon may not cordon nodes/);
  });

  test("waiting pods borrow a node, which is cordoned and drained before it goes, and no other node is touched", async () => {
    const space = await cluster.namespace("grow");
    const neighbours = await cluster.namespace("neighbours");
    await cluster.addNode("lender", ROOMY, { labels: { pool: "lender" } });
    await cluster.addNode("idle", ROOMY);
    const burst = { nodeSelector: { pool: "burst" } };
    for (let index = 0; index < 10; index++)
      await space.create(
        "pods",
        `work-${index}`,
        podOf({ ...burst, containers: [container({ cpu: "200m" })] }),
      );
    await judged(space, 10);
    const tables = [podsIn("grow", 'node_labels.pool = "burst"'), providerIn("grow")];
    const file = fileWith(tables, {
      type: "walltime_seconds = 36000",
      policy: "max_hosts = 5\nidle_seconds = 0",
    });
    let name: string;
    await withDaemon(file, async (round, log) => {
      await round();
      expect(log.text()).toMatch(/Requesting 1 host of type c2\. Work for 2 cores waits/);
      const [pod] = await bound(space, 1);
      name = pod.spec.hostname;
      expect(pod.spec).toMatchObject({
        activeDeadlineSeconds: 36000,
        containers: [{ resources: { requests: { cpu: "2" } } }],
      });
      await report(space, pod, running());
      await cluster.addNode(name, { cpu: "2" }, { labels: { pool: "burst" } });
      await bound(space, 11);
      await round();
      expect(log.text()).toContain(`${name} has joined.`);

      // Another namespace's pod keeps the node, though it requests nothing. A DaemonSet's does not.
      const owner = { apiVersion: "apps/v1", kind: "DaemonSet", name: "agent", uid: "made-up" };
      await space.create("pods", "agent", podOf({ nodeName: name }, { ownerReferences: [owner] }));
      const stranger = await neighbours.create(
        "pods",
        "stranger",
        podOf({ nodeName: name, containers: [container({})] }),
      );
      await report(neighbours, stranger, running());
      for (let index = 0; index < 10; index++)
        await space.patch("pods", `work-${index}/status`, { status: { phase: "Succeeded" } });
      await round();
      expect(log.text()).not.toMatch(/Closing|warn/);
    });

    // For this daemon the walltime is near already.
    const near =
      "max_hosts = 0\nretire_before_seconds = 35999.99\nretire_stagger_seconds = 0\nreclaim_before_seconds = 35999.9";
    const state = `state = "${dirname(file)}/capacity.state.json"`;
    await withDaemon(fileWith([state, ...tables], { policy: near }), async (round) => {
      await round();
      await round();
      expect((await cluster.get("nodes", name)).spec.unschedulable).toBe(true);
      expect((await neighbours.get("pods", "stranger")).status.conditions).toContainEqual(
        expect.objectContaining({ reason: "EvictionByEvictionAPI" }),
      );
      expect(namesOf(await space.list("jobs"))).toEqual([name]);
      await neighbours.delete("pods", "stranger");
      await round();
    });
    expect(await space.list("jobs")).toEqual([]);
    expect((await space.get("pods", "agent")).metadata.deletionTimestamp).toBeUndefined();
    const nodes = await cluster.list("nodes");
    expect(nodes.map(({ metadata, spec }) => [metadata.name, spec.unschedulable])).toEqual([
      ["idle", undefined],
      ["lender", undefined],
    ]);
  });

  describe("with Slurm as the provider", () => {
    needs("slurm");

    test("an idle node is cordoned, a pod that reached it first is left to finish, and then its job goes", async () => {
      const slurm = await startSlurm();
      const [commands] = slurm.env.PATH.split(delimiter);
      useEnvironment({ ...slurm.env, PATH: [commands, cluster.env.PATH].join(delimiter) });
      onTestFinished(() => {
        useEnvironment(cluster.env);
        return slurm.stop();
      });
      const jobs = () => slurm.run("squeue", "-h", "-o", "%T %j");
      const space = await cluster.namespace("idle");
      await space.create("pods", "work", podOf());
      await judged(space, 1);
      const provider = '[provider]\nsystem = "slurm"\ntemplate = "job.sh"\nlog_dir = "."';
      const policy = "max_hosts = 1\nidle_seconds = 0";
      await withDaemon(fileWith([podsIn("idle"), provider], { policy }), async (round, _, rounds) => {
        await round();
        const [, name] = await until(async () => /^RUNNING (\S+)$/.exec(await jobs()));
        await space.delete("pods", "work");
        await cluster.addNode(name, { cpu: "2" });
        await round();
        expect((await cluster.get("nodes", name)).spec.unschedulable).toBe(true);

        // As if the scheduler had bound it just before the cordon. With no controller, it would never run again.
        await report(space, await space.create("pods", "late", podOf({ nodeName: name })), running());
        await rounds.handBack(never, false);
        expect((await space.get("pods", "late")).metadata.deletionTimestamp).toBeUndefined();
        expect(await jobs()).toBe(`RUNNING ${name}`);
        await space.delete("pods", "late");
        await round();
      });
      expect(await cluster.list("nodes")).toEqual([]);
      await until(async () => (await jobs()) === "");
    });
  });

  test("a drain keeps to disruption budgets, and a node that is named after its machine is left defined", async () => {
    const space = await cluster.namespace("kept");
    await cluster.addNode("rack-7", ROOMY);
    for (const name of ["guarded", "plain"]) {
      const pod = await space.create("pods", name, podOf({ nodeName: "rack-7" }, { labels: { app: name } }));
      await report(space, pod, { ...running(), conditions: [{ type: "Ready", status: "True" }] });
    }
    await space.create("poddisruptionbudgets", "one", {
      spec: { minAvailable: 1, selector: { matchLabels: { app: "guarded" } } },
    });
    await space.patch("poddisruptionbudgets", "one/status", {
      status: { observedGeneration: 1, currentHealthy: 1, desiredHealthy: 1 },
    });
    const { membership } = await workloadOf(podsIn("kept"));
    await expect(membership.reclaim("rack-7", never)).rejects.toThrow(/disruption budget/);
    expect(namesOf((await space.list("pods")).filter(({ metadata }) => metadata.deletionTimestamp))).toEqual([
      "plain",
    ]);
    await space.delete("pods");
    await membership.remove("rack-7", never);
    await membership.remove("ours-0123456789", never);
    expect(await membership.list(never)).toMatchObject([{ name: "rack-7", state: "closed", cores: 64 }]);
    await membership.open("rack-7", never);
    expect((await cluster.get("nodes", "rack-7")).spec.unschedulable).toBeUndefined();
  });

  /** Waits until it would refuse the object. */
  const quota = async (space, hard, kind, object) => {
    await space.create("resourcequotas", "small", { spec: { hard } });
    await until(async () => (await space.refusalOf(kind, object)).includes("exceeded quota"));
  };
  test.each([
    {
      namespace: "job-quota",
      before: (space) =>
        quota(space, { "count/jobs.batch": "0" }, "jobs", {
          spec: { template: podOf({ restartPolicy: "Never" }) },
        }),
      meanwhile: () => {},
      barred: /had no capacity.*exceeded quota: small, requested: count\/jobs.batch=1/,
    },
    {
      namespace: "cpu-quota",
      before: (space) => quota(space, { "requests.cpu": "500m" }, "pods", podOf()),
      meanwhile: (space) => until(async () => (await space.list("events")).length),
      barred: /had no capacity.*exceeded quota: small, requested: requests.cpu=2/,
    },
    {
      namespace: "no-image",
      before: () => cluster.addNode("lender", ROOMY, { labels: { pool: "lender" } }),
      meanwhile: async (space) => {
        const waiting = { reason: "ImagePullBackOff", message: 'Back-off pulling image "made-up"' };
        const [pod] = await bound(space, 1);
        await report(space, pod, { containerStatuses: [{ name: "host", state: { waiting } }] });
      },
      barred: /failed to start.*ImagePullBackOff: Back-off pulling image "made-up"/,
    },
  ])(
    "$namespace counts toward the back-off with its reason, and leaves no Job",
    async ({ namespace, before, meanwhile, barred }) => {
      const space = await cluster.namespace(namespace);
      await before(space);
      const policy = "min_hosts = 1\nmax_hosts = 2\nback_off_after_failures = 1";
      await withDaemon(
        fileWith([podsIn(namespace), providerIn(namespace)], { policy }),
        async (round, log) => {
          await round();
          await meanwhile(space);
          await round();
          expect(log.text()).toMatch(barred);
          expect(log.text().match(/Requesting/g)).toHaveLength(1);
        },
      );
      expect(await space.list("jobs")).toEqual([]);
    },
  );

  test("values reach the pod as text, and a template's faults are refused", async () => {
    const space = await cluster.namespace("text");
    const value = `no" }]\n  hostNetwork: true # $(HOME) $$ '{image}' 010`;
    const providerOf = async (job) => {
      const rest = `template = "job.yaml"\nvalues = { image = "made-up", note = ${JSON.stringify(value)} }`;
      return openProvider(await readConfig(fileWith([providerIn("text", rest)], { job })));
    };
    const echo = JOB.replace('args: ["--name={workerID}"]', 'command: [printf, "%s", "{note}"]');
    expect(await (await providerOf(echo)).submit(requestOf(), never)).toMatchObject({ outcome: "accepted" });
    const [pod] = await judged(space, 1);
    expect(pod.spec.hostNetwork).toBeUndefined();
    expect((await runContainer(pod, {}).finished).stdout).toBe(value);

    const misspelt = await providerOf(JOB.replace("nodeSelector", "nodeSelecter"));
    expect(await misspelt.submit(requestOf(), never)).toMatchObject({
      outcome: "refused",
      reason: expect.stringMatching(/unknown field.*nodeSelecter/),
    });
    await expect(providerOf(JOB.replace('"{image}"', "{image}:1"))).rejects.toThrow(
      /job\.yaml.*line \d.*in quotes/,
    );
    await expect(providerOf(`${JOB}---\n${JOB}`)).rejects.toThrow(/more than one object/);
  });

  test("after kill -9, with its state or without, the daemon adopts its Job, whose pod joins Symphony and leaves it", async () => {
    const space = await cluster.namespace("symphony");
    await cluster.addNode("lender", ROOMY);
    const grid = await startGrid({ hosts: 1, slots: 1 });
    try {
      await grid.registerService("Risk");
      const tables = [
        '[demand]\nsystem = "symphony"\napplication = "Risk"',
        providerIn(
          "symphony",
          `template = "symphony-host"\nvalues = { image = "made-up", egoTop = "${grid.home}" }`,
        ),
      ];
      const file = fileWith(tables, { policy: "min_hosts = 1\nmax_hosts = 1" });
      const env = { ...grid.env, SOAM_BRIDGE_LOG_LEVEL: "info" };
      const once = (config, more = {}) =>
        cli(["capacity", "run", config, "--once"], { env: { ...env, ...more } });
      const killing = folderOf({
        kubectl: `#!/bin/sh\n${findProgram("kubectl")} "$@" || exit\n[ "$1" != create ] || kill -9 $PPID\n`,
      });
      expect(await once(file, { PATH: [killing, env.PATH].join(delimiter) })).toMatchObject({
        signal: "SIGKILL",
      });
      const [pod] = await bound(space, 1);
      const name = pod.spec.hostname;
      expect((await once(file)).stderr).toContain(`Found ${name} as job ${name}.`);

      // Another daemon of the same name takes nothing of this one's.
      expect((await cli(["capacity", "release", fileWith(tables)], { env })).stderr).not.toContain(name);

      const host = runContainer(pod, grid.env);
      await report(space, pod, running());
      const hosts = async () => (await grid.state()).hosts.map((each) => each.name);
      await until(async () => (await hosts()).includes(name));
      const stateFile = join(dirname(file), "capacity.state.json");
      rmSync(stateFile);
      const daemon = launch({ env }, process.execPath, command, "capacity", "run", file);
      await daemon.printed(new RegExp(`Found ${name}.*${name} has joined`, "s"));
      expect(namesOf(await space.list("jobs"))).toEqual([name]);

      const stopped = daemon.stop();
      await podsWhere(space, 1, ({ metadata }) => metadata.deletionTimestamp);
      expect(await hosts()).toEqual(["local-01"]);
      expect(await host.stop()).toMatchObject({ status: 0 });
      await space.delete("pods");
      expect(await stopped).toMatchObject({ status: 0 });
      expect(JSON.parse(readFileSync(stateFile, "utf8")).requests).toEqual([]);
    } finally {
      await grid.stop();
    }
  });

  test("HostFactory borrows a pod, and the shipped Scaler worker in it runs tasks under the Job's name", async () => {
    const space = await cluster.namespace("scaler");
    await cluster.addNode("lender", ROOMY);
    const scaler = await startScaler("newest");
    const values = `values = { image = "made-up", schedulerAddress = "${scaler.address}" }`;
    const toml = `host_types = [{ name = "c1", cores = 1, memory_mib = 512 }]
      policy.max_hosts = 1
      ${providerIn("scaler", `template = "scaler-worker"\n${values}`)}`;
    const { call } = await installPlugIn("provider", toml, cluster.env);
    const { requestId } = await call("requestMachines", { template: { templateId: "c1", machineCount: 1 } });
    const [pod] = await bound(space, 1);
    const name = pod.spec.hostname;
    const worker = runContainer(pod, { PATH: [programOf("newest", ""), process.env.PATH].join(delimiter) });
    await report(space, pod, running());
    expect(await call("getRequestStatus", { requests: [{ requestId }] })).toMatchObject({
      requests: [{ status: "complete", machines: [{ name, privateIpAddress: "10.1.2.3" }] }],
    });
    expect(await scaler.client("show(client.submit(abs, -7).result())").shown()).toEqual([7]);
    const { demand, membership } = await workloadOf(
      `[demand]\nsystem = "scaler"\nmonitor = "${scaler.monitor}"`,
    );
    await until(async () => (await membership.list(never)).some((member) => member.name === name)).finally(
      () => demand.close(),
    );
    await worker.stop();
  });
});
