// The store here is made up. Its objects have a length and no content, and their names give that length in MiB.
import { describe, expect, it } from "vitest";
import { InputFetcher, SMALL_BYTES } from "../../src/bridge/input-fetcher.js";

const MIB = 2 ** 20;
const CACHE_BYTES = 384 * MIB;

function open(canLimit = true) {
  const sent = [];
  const store = {
    canLimit,
    async get(objectId, maxBytes, onSize) {
      const name = objectId.toString();
      if (name === "missing") return undefined;
      const size = Math.round(Number.parseFloat(name) * MIB);
      const length = canLimit ? Math.min(size, maxBytes) : size;
      await null;
      onSize?.(length);
      await new Promise(setImmediate);
      sent.push([name, length]);
      return { length };
    },
  };
  const fetcher = new InputFetcher(store);
  const attempt = (names, whole) =>
    fetcher.fetch(
      names.map((name) => Buffer.from(name)),
      { whole, cacheBytes: CACHE_BYTES, isWanted: () => true },
    );
  /** As the dispatcher does it. */
  const fetch = async (...names) => {
    const first = await attempt(names, false);
    return first.status === "large" ? attempt(names, true) : first;
  };
  const large = () => sent.flatMap(([name, length]) => (length > SMALL_BYTES + 1 ? name : []));
  return { fetcher, attempt, fetch, sent, large };
}

describe.each([true, false])("where the store can limit a fetch: %s", (canLimit) => {
  it.each(["300", "900"])("fetches a shared input of %s MiB once", async (name) => {
    const { fetch, large } = open(canLimit);
    const fresh = [];
    for (const other of ["0.01a", "0.01b", "0.01c"]) fresh.push((await fetch(name, other, name)).bytes);
    expect([large(), fresh.map((bytes) => Math.round(bytes / MIB))]).toEqual([[name], [Number(name), 0, 0]]);
  });

  it("brings no large input for a burst of tasks until each has its turn", async () => {
    const { attempt, large } = open(canLimit);
    const results = await Promise.all(
      Array.from({ length: 40 }, (_, task) => attempt([`24-${task}`], false)),
    );
    expect([new Set(results.map(({ status }) => status)), large()]).toEqual([new Set(["large"]), []]);
  });

  it("keeps only as much as it may, dropping what was used the longest ago", async () => {
    const { fetch, large } = open(canLimit);
    for (const name of ["150a", "150b", "150a", "150c", "150a", "150b"]) await fetch(name);
    expect(large()).toEqual(["150a", "150b", "150c", "150b"]);
  });

  it("refuses a task as soon as the sum of its inputs is known, and the next such without a fetch", async () => {
    const { fetch, large } = open(canLimit);
    const names = ["0.01", ...Array.from({ length: 12 }, (_, index) => `128-${index}`)];
    for (let task = 0; task < 2; task++) {
      await expect(fetch(...names)).rejects.toMatchObject({ code: "LIMIT_EXCEEDED" });
      expect(large().length).toBeLessThanOrEqual(7 + task);
    }
  });

  it("says which input is missing", async () => {
    expect(await open(canLimit).fetch("0.01", "missing")).toEqual({
      status: "missing",
      inputId: Buffer.from("missing").toString("hex"),
    });
  });
});

it("asks once for a small input that many tasks want together, and again once it is deleted", async () => {
  const { fetcher, fetch, sent } = open();
  await Promise.all([fetch("0.01"), fetch("0.01")]);
  await fetch("0.01");
  expect(sent).toHaveLength(1);
  fetcher.forget([Buffer.from("0.01")]);
  await fetch("0.01");
  expect(sent).toHaveLength(2);
});

it("does not fetch an input again for a task that was moved while it came", async () => {
  const { attempt, large } = open();
  await attempt(["300"], false);
  const first = attempt(["300"], true);
  await new Promise(process.nextTick);
  await Promise.all([first, attempt(["300"], true)]);
  expect(large()).toEqual(["300"]);
});
