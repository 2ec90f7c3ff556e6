// What a Python service makes of an envelope's placement. The Python runner has the same code.
import { beforeAll, expect, it } from "vitest";
import { folderOf } from "../support/files.js";
import { JSON_RESULTS, pickles, SERVE, startService } from "../support/made-up-service.js";

let blobs: Buffer[];

beforeAll(async () => {
  const tasks = ['lambda: os.environ["MKL_NUM_THREADS"]', 'lambda: open("/no/such/file")', 'lambda: int("")'];
  blobs = await pickles(JSON_RESULTS, ...tasks, "lambda: os._exit(3)");
});

/** Its pauses take no time, and are written to its stderr. */
async function open() {
  const pauses = 'import os, time\ntime.sleep = lambda seconds: os.write(2, b"<%d>" % (seconds * 1000))';
  const env = { SOAM_BRIDGE_HOST: "one.example", SOAM_BRIDGE_CORES: "2", MKL_NUM_THREADS: undefined };
  const service = await startService(folderOf({ "service.py": pauses + SERVE }), env);
  const run = (placement, blob = 1) =>
    service.ask({ op: "run", kind: "scaler", calls: [[{ blob: 0 }, { blob }]], ...placement }, blobs);
  return { ...service, run };
}

it("turns away what avoids its host, with pauses that a hold or a task resets", async () => {
  const { run, ask, stop } = await open();
  const avoid = async (times) => {
    for (let sent = 0; sent < times; sent++)
      expect((await run({ avoid: ["ONE"] })).body).toMatchObject({ status: "turned-away", why: "avoided" });
  };
  await avoid(2);
  for (const hosts of [["two"], ["one.example"]])
    expect((await ask({ op: "hold", hosts, holdMs: 777 })).body.status).toBe("held");
  await avoid(1);
  expect((await run({ avoid: ["one.other"] })).body.status).toBe("ran");
  await avoid(1);
  expect((await stop()).stderr).toMatch(/^\[task unknown\] <0><(10|0)><777><0><0>$/);
});

it("runs only what its host has the cores for, and no task that needs a GPU", async () => {
  const { run } = await open();
  const offers = { cores: 2, gpus: 0 };
  const needs = { cores: 3, gpus: 0 };
  expect((await run({ needs })).body).toMatchObject({ why: "unfit", offers });
  const live = { host: "127.0.0.1", port: 1, key: Buffer.alloc(32) };
  const reply = await run({ needs, hasSlots: true, attempt: 1, live });
  expect([reply.body.offers, reply.blobs[0].toString()]).toEqual([offers, '"3"']);
  expect((await run({ needs: { cores: 1, gpus: 1 } })).body).toMatchObject({
    status: "refused",
    reason: expect.stringContaining("takes the Node runner"),
  });
});

it("says which failures may be its host's fault, and outlives a death that it reports", async () => {
  const { run } = await open();
  const resultOf = async (blob) => (await run({ reportsDeath: true }, blob)).body.results[0];
  expect(await resultOf(4)).toEqual({
    ok: false,
    mayBeHost: true,
    death: { status: 3, signal: null },
    fault: { code: "CALL_FAILED", message: expect.stringMatching(/^\S+ exited with status 3\.$/) },
  });
  expect(await resultOf(2)).toMatchObject({ raised: "FileNotFoundError", mayBeHost: true });
  expect(await resultOf(3)).not.toHaveProperty("mayBeHost");
});
