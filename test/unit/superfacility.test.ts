// Against a made-up API on loopback. Nothing here has met NERSC's own.
import { chmodSync, writeFileSync } from "node:fs";
import { expect, test } from "vitest";
import { never, providerOf, requestOf, SLEEPER } from "../support/batch.js";
import { newKeys, startSuperfacility } from "../support/fake-superfacility.js";

async function setUp(more = {}, template = SLEEPER) {
  const nersc = await startSuperfacility();
  const provider = await providerOf("superfacility", template, { ...nersc.settings, ...more });
  const request = requestOf();
  const posts = () => nersc.calls.filter((call) => call === "POST compute").length;
  return { nersc, provider, request, posts, submit: () => provider.submit(request, never) };
}

const taskOf = (status, result) => () => [200, { status, result: result && JSON.stringify(result) }];

test("a job is submitted under our name, followed, and cancelled", async () => {
  const template = "#!/bin/sh\n{resourceDirectives}\n#SBATCH --job-name=theirs\nsleep 600\n";
  const { nersc, provider, request, submit } = await setUp(
    { queue: "regular", constraint: "cpu&hbm" },
    template,
  );
  expect(nersc.calls).toEqual([]);
  expect(await submit()).toEqual({ outcome: "accepted", jobId: "100" });
  expect(nersc.scripts[0]).toContain('#SBATCH --qos=regular\n#SBATCH --constraint="cpu&hbm"\n');
  expect(await provider.look({ name: request.name })).toEqual({ state: "queued", jobId: "100" });

  Object.assign(nersc.jobs[0], { state: "RUNNING", nodelist: "nid[004567-004568]", time: "1-02:03:04" });
  const handle = { name: request.name, jobId: "100" };
  const before = Date.now();
  const job = await provider.look(handle);
  const after = Date.now();
  expect(job).toMatchObject({ state: "running", node: "nid004567" });
  expect(job.startedAt + 93_784).toBeGreaterThanOrEqual(Math.floor(before / 1000));
  expect(job.startedAt + 93_784).toBeLessThanOrEqual(after / 1000);

  await provider.cancel("100", never);
  await provider.cancel("999", never);
  expect(await provider.look(handle)).toEqual({
    state: "ended",
    jobId: "100",
    failed: false,
    reason: "CANCELLED",
  });
  for (const state of ["NODE_FAIL", "BOOT_FAIL", "DEADLINE", "OUT_OF_MEMORY"]) {
    nersc.jobs[0].state = state;
    expect(await provider.look({ name: request.name })).toMatchObject({ state: "ended", failed: true });
  }
  expect(await provider.look({ name: "ours-other", jobId: "100" })).toEqual({ state: "absent" });
  expect(nersc.tokens).toHaveLength(1);
});

test("five `new` replies leave it unconfirmed, with its task, and a later job id is adopted", async () => {
  const { nersc, provider, request, posts, submit } = await setUp();
  nersc.completesTasks = false;
  expect(await submit()).toMatchObject({ outcome: "unconfirmed", ticket: "0" });
  expect(nersc.calls.filter((call) => call === "GET tasks")).toHaveLength(5);
  const handle = { name: request.name, ticket: "0" };
  expect(await provider.look(handle)).toEqual({ state: "unconfirmed" });
  nersc.complete(0);
  expect(await provider.look(handle)).toEqual({ state: "queued", jobId: "100" });
  // Even before Slurm lists it.
  nersc.jobs.length = 0;
  expect(await provider.look(handle)).toEqual({ state: "queued", jobId: "100" });
  nersc.tasks[0] = { status: "failed", result: "no such account" };
  expect(await provider.look(handle)).toMatchObject({ state: "ended", failed: true });
  expect(posts()).toBe(1);
});

test.each([
  ["HTTP", "POST compute", () => [403, { detail: "not a red client" }], /HTTP 403.*not a red client/, false],
  ["HTTP, for load", "POST compute", () => [429, {}], /HTTP 429/, true],
  [
    "its status",
    "POST compute",
    () => [200, { task_id: "", status: "ERROR", error: "bad script" }],
    /bad script/,
    false,
  ],
  ["its task", "GET tasks", taskOf("failed", null), /task 0 failed/, false],
  [
    "its result",
    "GET tasks",
    taskOf("completed", { status: "error", error: "QOSMaxSubmitJobPerUserLimit" }),
    /QOSMax/,
    true,
  ],
  ["getting a token", "POST token", () => [503, {}], /No token.*HTTP 503/, false],
  ["the machine's health", "GET status", () => [200, { status: "unavailable" }], /unavailable/, true],
])("a submission that fails in %s is refused", async (_, route, answer, reason, noCapacity) => {
  const { nersc, submit } = await setUp();
  nersc.overrides[route] = answer;
  expect(await submit()).toEqual({ outcome: "refused", reason: expect.stringMatching(reason), noCapacity });
});

test.each([
  ["a 503", "POST compute", [503, {}]],
  ["a redirect", "POST compute", [307, {}, { location: "/api/v1.2/compute/jobs/perlmutter" }]],
  ["a page of text", "POST compute", [200, "Welcome"]],
  ["a 403 for its task", "GET tasks", [403, {}]],
  [
    "sbatch's own timeout",
    "GET tasks",
    taskOf("completed", { status: "error", error: "Socket timed out" })(),
  ],
  ["silence", "POST compute", undefined],
])("after %s it is unconfirmed, sent once, and found by name", async (_, route, answer) => {
  const { nersc, provider, request, posts } = await setUp();
  const stop = new AbortController();
  nersc.overrides[route] = (usual) => usual() && (answer ?? stop.abort());
  expect(await provider.submit(request, stop.signal)).toMatchObject({ outcome: "unconfirmed" });
  expect(await provider.look({ name: request.name })).toEqual({ state: "queued", jobId: "100" });
  expect(posts()).toBe(1);
});

test("a query that fails says nothing about the job", async () => {
  const { nersc, provider, request, submit } = await setUp();
  await submit();
  const handle = { name: request.name, jobId: "100" };
  for (const answer of [
    [503, {}],
    [200, { status: "ERROR", error: "slurm_load_jobs", output: [] }],
    [200, {}],
  ]) {
    nersc.overrides["GET compute"] = () => answer;
    await expect(provider.look(handle)).rejects.toThrow(
      /HTTP 503|slurm_load_jobs|not the Superfacility API's/,
    );
  }
  nersc.overrides["GET compute"] = () => undefined;
  const impatient = await providerOf("superfacility", SLEEPER, { ...nersc.settings, timeout_seconds: 0.1 });
  await expect(impatient.look(handle)).rejects.toThrow("Waited 0.1 s");
  nersc.overrides = {};
  expect(await provider.look(handle)).toEqual({ state: "queued", jobId: "100" });
});

test("a token is renewed 30 s early or when refused, from the key file as it then is", async () => {
  const { nersc, provider, submit } = await setUp();
  nersc.tokenSeconds = 30;
  await submit();
  nersc.client = { id: "madeupclient2", ...newKeys() };
  expect(await submit()).toMatchObject({
    outcome: "refused",
    reason: expect.stringContaining("has not expired"),
  });
  writeFileSync(
    nersc.settings.key_file,
    `madeupclient2\r\n${JSON.stringify(nersc.client.privateKey.export({ format: "jwk" }))}`,
  );
  nersc.tokenSeconds = 600;
  expect(await submit()).toMatchObject({ outcome: "accepted" });

  nersc.tokens.length = 0;
  await expect(provider.look({ name: "ours-x" })).rejects.toThrow("HTTP 401");
  expect(await provider.look({ name: "ours-x" })).toEqual({ state: "absent" });
});

test.each([
  ["a JWK", (key) => key.export({ format: "jwk" })],
  ["a JWK as text", (key) => JSON.stringify(key.export({ format: "jwk" }))],
  ["PEM", (key) => key.export({ format: "pem", type: "pkcs1" })],
])("sfapi_client's JSON gives the client and its key, where the secret is %s", async (_, secretOf) => {
  const nersc = await startSuperfacility();
  const { id, privateKey } = nersc.client;
  const saved = { client_id: `${id} `, secret: secretOf(privateKey) };
  writeFileSync(nersc.settings.key_file, JSON.stringify(saved, null, 2));
  const provider = await providerOf("superfacility", SLEEPER, { ...nersc.settings, client_id: undefined });
  expect(await provider.submit(requestOf(), never)).toMatchObject({ outcome: "accepted" });
});

test("a bad key file or address is refused at the start", async () => {
  const { settings, calls, client } = await startSuperfacility();
  const create = (more) => providerOf("superfacility", SLEEPER, { ...settings, ...more });
  await expect(create({ client_id: undefined })).rejects.toThrow("names no client");
  await expect(create({ user: undefined })).rejects.toThrow("user is needed");
  await expect(create({ token_url: undefined })).rejects.toThrow("change both addresses");
  await expect(create({ api_url: settings.api_url.replace("http", "ftp") })).rejects.toThrow(
    "must be an https://",
  );
  chmodSync(settings.key_file, 0o640);
  await expect(create()).rejects.toThrow(/mode 640.*chmod 600/);
  chmodSync(settings.key_file, 0o600);
  const secret = client.privateKey.export({ format: "jwk" });
  for (const [text, cause] of [
    ['{"d": hidden}', "is not valid JSON"],
    ['{"client_id": "a", "secret": "hidden"}', "holds no RSA private key"],
    ['{"secret": null}', "holds no RSA private key"],
    [JSON.stringify({ client_id: "hidden.", secret }), "more than letters and digits"],
  ]) {
    writeFileSync(settings.key_file, text);
    await expect(create()).rejects.toThrow(new RegExp(`^(?!.*hidden).*${cause}`));
  }
  expect(calls).toEqual([]);
});
