// The store here is made up. Its objects have a length and no content, and their names give that length in MiB.

import { describe, expect, it } from "vitest";
import { InputFetcher } from "../../src/bridge/input-fetcher.js";
import { LEAST_FIRST_BYTES } from "../../src/dispatch/core/admission.js";

const MIB = 2 ** 20;
const CACHE_BYTES = 448 * MIB;

function open(canLimit = true, onHosts = new Set()) {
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
      {
        whole,
        maxBytes: LEAST_FIRST_BYTES,
        isOnHosts: (id) => onHosts.has(id),
        cacheBytes: CACHE_BYTES,
        isWanted: () => true,
      },
    );
  /** As the dispatcher does it. */
  const fetch = async (...names) => {
    const first = await attempt(names, false);
    return first.status === "large" ? attempt(names, true) : first;
  };
  const large = () => sent.flatMap(([name, length]) => (length > LEAST_FIRST_BYTES + 1 ? name : []));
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

  it("keeps two clients' shared inputs that fit together, but fewer that were used once", async () => {
    const { fetch, large } = open(canLimit);
    for (const name of ["200a", "200b", "200a", "200b"]) await fetch(name);
    expect(large()).toEqual(["200a", "200b"]);

    const other = open(canLimit);
    const once = ["100a", "100b", "100c", "100d"];
    for (const name of [...once, "100d", "100a"]) await other.fetch(name);
    expect(other.large()).toEqual([...once, "100a"]);
  });

  it("refuses a task as soon as the sum of its inputs is known, and the next such without a fetch", async () => {
    const { fetch, large } = open(canLimit);
    const names = ["0.01", ...Array.from({ length: 12 }, (_, index) => `128-${index}`)];
    for (let task = 0; task < 2; task++) {
      await expect(fetch(...names)).rejects.toMatchObject({ code: "LIMIT_EXCEEDED" });
      expect(large().length).toBeLessThanOrEqual(7 + task);
    }
  });

  it("does not fetch again what the hosts have, when two clients' inputs do not both fit", async () => {
    const onHosts = new Set();
    const { fetch, large } = open(canLimit, onHosts);
    const carried = [];
    for (const name of ["250a", "250b", "250a", "250b", "250a"]) {
      const [{ id, bytes }] = (await fetch(name)).inputs;
      onHosts.add(id);
      carried.push(bytes !== undefined);
    }
    expect([large(), carried]).toEqual([
      ["250a", "250b"],
      [true, true, false, true, false],
    ]);
  });

  it("only measures inputs that look too many, and fetches them again if they do fit", async () => {
    const { fetch, large } = open(canLimit);
    const names = ["300a", "300b", "1c", "1d"];
    expect((await fetch(...names)).inputs.map(({ bytes }) => bytes.length / MIB)).toEqual([300, 300, 1, 1]);
    expect(large()).toEqual([...names, "300b"]);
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
