// A made-up grid doubles each item.
import { join } from "node:path";
import { setImmediate } from "node:timers/promises";
import { expect, it, onTestFinished, vi } from "vitest";
import { Journal } from "../../src/checkpoint/journal.js";
import { resumeInBatches } from "../../src/pool/resuming.js";
import { deferred } from "../../src/support/waits.js";
import { scratch } from "../support/processes.js";

const range = (length) => Array.from({ length }, (_, index) => index);
const doubled = async (inputs) => ({
  host: "made-up",
  instance: "1",
  runMs: 0,
  results: inputs.map((input) => ({ ok: true, output: Buffer.from(String(2 * Number(input))) })),
});

/** A journal that has the results of `finished`. */
async function journalOf(finished) {
  const path = join(scratch("journal"), "tonight.journal");
  const first = await Journal.open(path);
  await collect(resume(first, finished));
  await first.close();
  const journal = await Journal.open(path);
  onTestFinished(() => journal.close());
  return journal;
}

function resume(journal, items, settings = {}, onFailure = expect.unreachable) {
  const usual = {
    encode: (item) => Buffer.from(String(item)),
    run: doubled,
    decode: ({ output }) => ({ status: "fulfilled", value: Number(output) }),
    concurrency: 256,
    isStream: true,
    signal: undefined,
  };
  const checkpoint = { journal, identity: Buffer.alloc(0), onResumed: () => {}, onFailure };
  return resumeInBatches(items, { ...usual, ...settings }, checkpoint);
}

async function collect(batches, values = []) {
  for await (const outcomes of batches) for (const { index, value } of outcomes) values[index] = value;
  return values;
}

it("runs only the missing items, and gives each outcome its own index", async () => {
  const items = range(10_000);
  const journal = await journalOf(items.filter((item) => item % 3));
  const run = vi.fn(doubled);
  expect(await collect(resume(journal, items, { run }))).toEqual(items.map((item) => 2 * item));
  expect(run.mock.calls.flatMap(([inputs]) => inputs.map(Number))).toEqual(
    items.filter((item) => item % 3 === 0),
  );
});

it("reads only a little ahead of its reader, lets the event loop run, and closes its source", async () => {
  const journal = await journalOf(range(20_000));
  const closed = deferred<number>();
  function* items() {
    let item = 0;
    try {
      for (;;) yield item++;
    } finally {
      closed.resolve(item);
    }
  }
  const batches = resume(journal, items());
  await batches.next();
  const turned = vi.fn();
  void setImmediate().then(turned);
  await batches.next();
  await batches.next();
  expect(turned).toHaveBeenCalled();
  await setImmediate();
  await batches.return();
  expect(await closed.promise).toBeLessThanOrEqual(8000);
});

it.each(["left early", "aborted"])("cancels what is on the grid when it is %s", async (how) => {
  const sent = deferred<AbortSignal>();
  const run = (_, signal) => new Promise(() => sent.resolve(signal));
  const controller = new AbortController();
  const batches = resume(await journalOf([1]), [0, 1], { run, signal: controller.signal });
  expect((await batches.next()).value).toEqual([{ index: 1, status: "fulfilled", value: 2 }]);
  const signal = await sent.promise;
  if (how === "left early") await batches.return();
  else {
    const next = batches.next();
    controller.abort();
    await expect(next).rejects.toMatchObject({ code: "ABORTED" });
  }
  expect(signal.aborted).toBe(true);
});

it("gives the items before a source's error first", async () => {
  function* items() {
    yield* [0, 1];
    throw new Error("no more");
  }
  const values = [];
  await expect(collect(resume(await journalOf([1]), items()), values)).rejects.toThrow("no more");
  expect(values).toEqual([0, 2]);
});

it("still gives the results that it cannot record, and says so", async () => {
  const journal = await journalOf([]);
  const full = new Error("The disk is full.");
  vi.spyOn(journal, "flush").mockImplementationOnce(() => {
    throw full;
  });
  const onFailure = vi.fn();
  expect(await collect(resume(journal, [1, 2], {}, onFailure))).toEqual([2, 4]);
  expect(onFailure.mock.calls).toEqual([[full]]);
});
