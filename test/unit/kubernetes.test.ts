// What needs no control plane. The objects and the kubectl here are made up; test/slow has the real ones.
import { readFileSync, writeFileSync } from "node:fs";
import { delimiter, join } from "node:path";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { z } from "zod";
import { withRounds } from "../../src/capacity/daemon/assemble.js";
import { readConfig } from "../../src/capacity/daemon/config.js";
import { PodDemand } from "../../src/capacity/kubernetes/demand.js";
import { stateOfJob } from "../../src/capacity/kubernetes/job-states.js";
import { Kubectl } from "../../src/capacity/kubernetes/kubectl.js";
import { jobManifest } from "../../src/capacity/kubernetes/manifest.js";
import { hostPodSchema, jobSchema, waitingPodSchema } from "../../src/capacity/kubernetes/objects.js";
import { sizeOfPod, thousandths } from "../../src/capacity/kubernetes/quantities.js";
import { fillManifest } from "../../src/capacity/kubernetes/template.js";
import { plan } from "../../src/capacity/planner/plan.js";
import { parseSnapshot } from "../../src/capacity/planner/snapshot.js";
import { never, providerOf, requestOf } from "../support/batch.js";
import { World } from "../support/capacity-world.js";
import { fileOf, folderOf } from "../support/files.js";
import { QUIET } from "../support/hostfactory.js";
import { root } from "../support/processes.js";

const metadata = { name: "one", namespace: "risk", uid: "1" };
const jobWith = (container, spec = {}) => ({
  apiVersion: "batch/v1",
  kind: "Job",
  spec: { template: { spec: { containers: [container] } }, ...spec },
});

describe("requests", () => {
  test.each([
    ["1500m", 1500n],
    ["0.1", 100n],
    [".5", 500n],
    ["100u", 1n],
    ["2Gi", 2_147_483_648_000n],
    ["2G", 2_000_000_000_000n],
    ["1.5Ki", 1_536_000n],
    ["129e6", 129_000_000_000n],
    ["1E", 10n ** 21n],
    ["1E-3", 1n],
    ["1e999999", 10n ** 30n],
  ])("%s is %s thousandths", (quantity, amount) => expect(thousandths(quantity)).toBe(amount));

  test.each(["", "m", "2GB", "2K", "-1", "1 Gi"])("%j is an error, never a zero", (quantity) =>
    expect(() => thousandths(quantity)).toThrow(/Cannot read/),
  );

  test("a limit counts only where there is no request", () => {
    const resources = { requests: { cpu: "0.1" }, limits: { cpu: "4", memory: "1Gi", "hugepages-2Mi": "0" } };
    const size = sizeOfPod({ containers: [{ resources }, { resources }, { resources }] });
    expect(size).toEqual({ cores: 0.3, gpus: 0, memoryMiB: 3072, others: [] });
  });

  test.each([
    [0.1, 80, 1],
    [0.1, 81, 2],
    [1.5, 10, 2],
    [0.7, 110, 10],
  ])("pods of %s cores, %s of them, need %s hosts of 8", (cores, count, hosts) => {
    const snapshot = {
      hostTypes: [{ name: "c8", cores: 8 }],
      policy: { maxHosts: 100, batchSize: 100, scaleUpAfterSeconds: 0 },
      hosts: [{ name: "busy", type: "c8", usedCores: 0.25 }],
      pending: Array.from({ length: count }, (_, id) => ({ id, cores })),
    };
    const { decisions } = plan(parseSnapshot(JSON.stringify(snapshot), "snapshot.json", 0));
    expect(decisions).toMatchObject([{ action: "launch", count: hosts }]);
  });
});

describe("a pod that the scheduler keeps off our idle node", () => {
  test("stops counting after 10 minutes, and is tried again after an hour", async () => {
    vi.useFakeTimers({ toFake: ["Date"] });
    onTestFinished(() => void vi.useRealTimers());
    const verdict = {
      type: "PodScheduled",
      status: "False",
      reason: "Unschedulable",
      message: "1 Insufficient cpu",
    };
    const pods = ["8", "16"].map((cpu) =>
      waitingPodSchema.parse({
        metadata: { ...metadata, name: `c${cpu}`, uid: cpu },
        spec: { containers: [{ resources: { requests: { cpu } } }] },
        status: { conditions: [verdict] },
      }),
    );
    const source = new PodDemand({ list: async () => pods }, {}, () => false);
    const idle = [{ cores: 8, gpus: 0, memoryMiB: 1024 }];
    const ignoredAfter = async (seconds, hosts) => {
      vi.advanceTimersByTime(seconds * 1000);
      return (await source.read(never, hosts)).ignored;
    };
    const passedOver = [{ id: "risk/c8", reason: expect.stringMatching(/Insufficient cpu.*reserved_cores/) }];
    expect(await ignoredAfter(0, idle)).toEqual([]);
    expect(await ignoredAfter(500, [])).toEqual([]);
    expect(await ignoredAfter(1, idle)).toEqual([]);
    expect(await ignoredAfter(599, idle)).toEqual([]);
    expect(await ignoredAfter(1, idle)).toEqual(passedOver);
    expect(await ignoredAfter(3599, [])).toEqual(passedOver);
    expect(await ignoredAfter(1, [])).toEqual([]);
  });

  test("is found by the room that the daemon reports, which is that of its idle hosts", async () => {
    const world = new World();
    const { turn } = world.daemon({ type: { memoryMiB: 512 }, policy: { minHosts: 2, reservedCores: 1 } });
    await turn();
    world.startJobs();
    world.members.get("node-1").usedCores = 1;
    world.addMember("not-ours");
    await turn();
    const read = vi.fn((usual) => usual());
    world.instead.read = read;
    await turn();
    expect(read.mock.calls[0][2]).toMatchObject([{ cores: 1, gpus: 0, memoryMiB: 512 }]);
  });
});

test("a daemon adopts only the labelled Jobs that are named as its requests are", async () => {
  const found = ["risk-0123456789", "master"].map((name) => ({
    name,
    type: { name: "c2", cores: 2, gpus: 0 },
  }));
  const provider = { findOwn: async () => found, inspect: async () => new Map() };
  const { turn, state } = new World().daemon({ provider });
  await turn(2);
  expect(state.requests.map(({ name }) => name)).toEqual(["risk-0123456789"]);
});

describe("a manifest", () => {
  const values = new Map(Object.entries({ plain: "tcp://head:2345", odd: "a b; $(X) $&", number: "010" }));
  const filled = (container) =>
    fillManifest({ manifest: jobWith(container), file: "job.yaml" }, values).spec.template.spec.containers[0];

  test("takes values as text, with $ doubled only where Kubernetes expands it", () => {
    const container = {
      image: "{odd}",
      command: ["sh", "-c", "run {plain} $(X) {{braces}}", "sh", "{odd}"],
      env: [
        { name: "N", value: "{number}" },
        { name: "O", value: "{odd}" },
      ],
    };
    expect(filled(container)).toEqual({
      image: "a b; $(X) $&",
      command: ["sh", "-c", "run tcp://head:2345 $(X) {braces}", "sh", "a b; $$(X) $$&"],
      env: [
        { name: "N", value: "010" },
        { name: "O", value: "a b; $$(X) $$&" },
      ],
    });
  });

  test.each([
    [{ command: ["bash", "-ec"], args: ["echo {odd}"] }, /containers\[0\]\.args\[0\]: \{odd\} .* under env/],
    [{ command: ["bash", "-Eeuc", "echo {odd}"] }, /would not stay text/],
    [{ command: ["bash", "-ceuo", "pipefail", "echo {odd}"] }, /would not stay text/],
    [{ lifecycle: { preStop: { exec: { command: ["sh", "-c", "--", "{odd}"] } } } }, /would not stay text/],
    [{ image: "{plian}" }, /job\.yaml: spec.*image: \{plian\} has no value\. Did you mean plain/],
    [{ image: { plain: null } }, /Put "\{plain\}" in quotes/],
  ])("refuses %j", (container, message) => expect(() => filled(container)).toThrow(message));

  const type = { name: "g", cores: 8, gpus: 2, memoryMiB: 1024, walltimeSeconds: 600 };
  const made = (job) =>
    jobManifest(job, { name: "ours-1", type }, { file: "job.yaml", namespace: "risk", labels: {} });

  test("asks for its host type's size, unless it has its own figure", () => {
    const { spec } = made(jobWith({ resources: { requests: { cpu: "7500m" } } })).spec.template;
    const rest = { memory: "1024Mi", "nvidia.com/gpu": "2" };
    expect(spec).toEqual({
      hostname: "ours-1",
      restartPolicy: "Never",
      activeDeadlineSeconds: 600,
      containers: [{ resources: { requests: { cpu: "7500m", ...rest }, limits: rest } }],
    });
  });

  test.each([
    [jobWith({}, { parallelism: 4 }), /spec\.parallelism must be 1/],
    [jobWith({}, { podFailurePolicy: {} }), /spec\.podFailurePolicy must be left out/],
    [jobWith({}, { backoffLimit: 6 }), /spec\.backoffLimit must be 0/],
    [
      jobWith({}, { activeDeadlineSeconds: 60 }),
      /: spec\.activeDeadlineSeconds must be left out.*walltime_seconds/,
    ],
    [
      jobWith({}, { template: { spec: { containers: [{}], activeDeadlineSeconds: 60 } } }),
      /template\.spec\.activeDeadlineSeconds must be left out/,
    ],
    [{ ...jobWith({}), kind: "Deployment" }, /kind must be .*"Job"/],
  ])("must be a Job that gives one host: %#", (job, message) => expect(() => made(job)).toThrow(message));
});

describe("a Job", () => {
  const job = (...conditions) => jobSchema.parse({ metadata, status: { conditions } });
  const pod = (status, spec = { nodeName: "node", hostname: "ours-1" }) =>
    hostPodSchema.parse({ metadata, spec, status });
  const killed = { containerStatuses: [{ state: { terminated: { reason: "OOMKilled", exitCode: 137 } } }] };
  const badImage = { initContainerStatuses: [{ state: { waiting: { reason: "InvalidImageName" } } }] };
  const unschedulable = {
    conditions: [{ type: "PodScheduled", status: "False", message: "Insufficient cpu" }],
  };

  test.each([
    ["gone", undefined, [], [], { state: "absent" }],
    [
      "with a pod that waits",
      job(),
      [pod(unschedulable, {})],
      [],
      { state: "queued", waitsFor: "Insufficient cpu" },
    ],
    [
      "after a passing fault",
      job(),
      [],
      ["is forbidden: status unknown for quota", "timeout"],
      { failure: undefined },
    ],
    [
      "against a policy",
      job(),
      [],
      ["is forbidden: violates PodSecurity"],
      { failure: { noCapacity: false } },
    ],
    [
      "that is pulling",
      job(),
      [pod({ phase: "Pending" })],
      [],
      { state: "running", node: undefined, failure: undefined },
    ],
    [
      "with a bad image",
      job(),
      [pod({ phase: "Pending", ...badImage })],
      [],
      { failure: { reason: "InvalidImageName" } },
    ],
    [
      "deleted, whose pod lives",
      undefined,
      [pod({ phase: "Running" })],
      [],
      { state: "running", node: "ours-1" },
    ],
    [
      "on the node's network",
      job(),
      [pod({ phase: "Running" }, { nodeName: "node", hostNetwork: true })],
      [],
      { node: "node" },
    ],
    [
      "out of memory",
      job(),
      [pod({ phase: "Failed", ...killed })],
      [],
      { state: "ended", reason: "OOMKilled: exit code 137" },
    ],
    [
      "whose pod was deleted",
      job({ type: "Failed", status: "True", reason: "Limit" }),
      [],
      [],
      { state: "ended", reason: "Limit" },
    ],
  ])("%s", (_, listed, pods, events, state) =>
    expect(stateOfJob("ours-1", listed, pods, events)).toMatchObject(state),
  );
});

describe("kubectl", () => {
  function fakeKubectl(cases) {
    const folder = folderOf({
      current: "test",
      kubectl: `#!/bin/sh\ncd "\${0%/*}"\necho "$*" >>calls\ncase "$*" in\nconfig*) cat current;;\n${cases}\nesac\n`,
    });
    vi.stubEnv("PATH", [folder, process.env.PATH].join(delimiter));
    onTestFinished(() => void vi.unstubAllEnvs());
    return folder;
  }

  test("reads every page, and keeps to the context that it began with", async () => {
    const folder = fakeKubectl(`*continue=*) echo '{"metadata": {}, "items": [2]}';;
      *) echo '{"metadata": {"continue": "a+b"}, "items": [1]}';;`);
    const kubectl = await Kubectl.open({ timeoutSeconds: 600 });
    const list = () => kubectl.list("/things", z.number(), { labelSelector: "a in (b)" }, never);
    await list();
    writeFileSync(join(folder, "current"), "production");
    expect(await list()).toEqual([1, 2]);
    expect(readFileSync(join(folder, "calls"), "utf8").split("\n").at(-2)).toBe(
      "get --raw=/things?labelSelector=a%20in%20(b)&limit=500&continue=a%2Bb --context=test",
    );
  });

  test.each([
    ["the namespace", "test", 'namespace = "risk"', 'namespace = "rates"', /now namespace rates/],
    ["the current context", "production", "", "", /context "test".* now .*context "production"/],
    [
      "the demand's context",
      "test",
      "[demand]",
      '[demand]\ncontext = "other"',
      /for pods in kubernetes context "other"/,
    ],
  ])("a change of %s is refused while there are Jobs", async (_, current, from, to, message) => {
    const folder = fakeKubectl(`patch*) echo '${JSON.stringify(jobWith({}))}';;
      *) echo '{"metadata": {}, "items": []}';;`);
    const toml = `version = 1
      host_types = [{ name = "c1", cores = 1 }]
      policy = { min_hosts = 1, max_hosts = 1 }
      provider = { system = "kubernetes", namespace = "risk", template = "job.yaml", timeout_seconds = 600 }
      [demand]
      system = "kubernetes"
      timeout_seconds = 600`;
    const file = join(folderOf({ "job.yaml": "{}" }), "risk.toml");
    const run = async (text) => {
      writeFileSync(file, text);
      return withRounds(await readConfig(file), { log: QUIET, dryRun: false }, async (rounds) => {
        await rounds.next({ round: never, submissions: never });
        await rounds.requests.sent();
        return rounds.requests.live.length;
      });
    };
    expect(await run(toml)).toBe(1);
    writeFileSync(join(folder, "current"), current);
    await expect(run(toml.replace(from, to))).rejects.toThrow(message);
  });

  test.each([
    ["The connection to the server 127.0.0.1:6443 was refused", "refused"],
    ["error: You must be logged in to the server (Unauthorized)", "refused"],
    ["Error from server (Timeout): request did not complete", "unconfirmed"],
    ["error: unexpected EOF", "unconfirmed"],
  ])("%s: the Job is %s", async (words, outcome) => {
    fakeKubectl(`patch*) echo '${JSON.stringify(jobWith({}))}';;\n*) echo '${words}' >&2; exit 1;;`);
    const provider = await providerOf("kubernetes", "{}", { namespace: "risk", log_dir: undefined });
    expect(await provider.submit(requestOf(), never)).toMatchObject({ outcome });
  });
});

describe("the configuration", () => {
  const example = readFileSync(join(root, "examples/capacity/kubernetes.toml"), "utf8");
  const demand = /system = "scaler"\n.*/;
  test.each([
    ['namespace = "risk"', "", /provider\.namespace is needed for kubernetes/],
    ['namespace = "risk"', 'namespace = "../nodes"', /provider\.namespace must be one name/],
    ['namespace = "risk"', 'namespace = "risk"\nqueue = "a"', /provider\.queue is not for kubernetes/],
    [demand, 'system = "slurm"\nselector = "a"', /demand\.selector is only for kubernetes/],
    [demand, 'system = "kubernetes"\nnode_taints = ["a=b"]', /node_taints\[0\] must be a taint such as/],
    [demand, 'system = "kubernetes"\nnode_labels.made.up = "b"', /a key in quotes/],
  ])("refuses %s as %j", async (from, to, message) => {
    await expect(readConfig(fileOf("risk.toml", example.replace(from, to)))).rejects.toThrow(message);
  });
});
