import fc from "fast-check";
import { describe, expect, it } from "vitest";
import { batchSize, nextEstimate, runInBatches } from "../../src/runner/batching.js";
import { decodeValue, encodeThrown, encodeValue } from "../../src/runner/values.js";

const seed = 20261225;
const trip = (value) => decodeValue(encodeValue(value, "value"));

describe("values", () => {
  it("come back as they went", () => {
    const anything = fc.anything({
      withBigInt: true,
      withDate: true,
      withMap: true,
      withSet: true,
      withTypedArray: true,
      withSparseArray: true,
    });
    fc.assert(
      fc.property(anything, (value) => void expect(trip(value)).toEqual(value)),
      { seed, numRuns: 500 },
    );
  });

  it("lose nothing that JSON would, however small", () => {
    const shared = { a: 1 };
    const awkward = [
      -0,
      Number.NaN,
      1 / 0,
      undefined,
      "\ud800",
      new Array(1),
      { a: undefined },
      { toJSON: 1 },
    ];
    for (const value of [...awkward, Object.assign([1], { unit: "bp" }), JSON.parse('{"__proto__":1}')])
      expect(trip([value])).toStrictEqual([value]);
    const [one, other] = trip([shared, shared]);
    expect(one).toBe(other);
    expect(String(encodeValue([{ strike: 1.5, call: true }], "value"))).toBe('[{"strike":1.5,"call":true}]');
  });

  it("keep errors whole wherever they are, also in a loop", () => {
    class Late extends Error {
      name = "Overdue";
    }
    const late = Object.assign(new Late("by a day"), { code: "E_LATE", inner: new SyntaxError("deep") });
    late.cause = late;
    const back = trip(
      new Map([["all", new AggregateError([late, new DOMException("stop", "AbortError")], "both")]]),
    ).get("all");
    expect(back).toBeInstanceOf(AggregateError);
    const [first, second] = back.errors;
    expect([first.constructor.name, first.name, first.code, first.stack, first.cause === first]).toEqual([
      "Late",
      "Overdue",
      "E_LATE",
      late.stack,
      true,
    ]);
    expect(late.cause).toBe(late);
    expect(first.inner).toBeInstanceOf(SyntaxError);
    expect([second instanceof Error, second.name, second.message]).toEqual([true, "AbortError", "stop"]);
  });

  it("give up only the part of a thrown error that cannot travel", () => {
    const back = decodeValue(
      encodeThrown(new (class Odd extends TypeError {})("odd", { cause: function why() {} })),
    );
    expect([back.name, back instanceof TypeError, back.message, back.cause]).toEqual([
      "Odd",
      true,
      "odd",
      "[Function: why]",
    ]);
    expect(decodeValue(encodeThrown(Symbol("s"))).message).toBe("The call threw Symbol(s)");
  });

  it.each([
    [new Map([["k", [Promise.resolve()]]]), "value.get(k)[0] is an instance of Promise"],
    [{ seen: new WeakSet() }, "value.seen is an instance of WeakSet"],
    [new Set([new URL("tcp://a:1")]), "value.(a member) is an instance of URL"],
    [new (class Book extends Map {})(), "value is an instance of Book"],
    [[new Proxy({}, {})], "value[0] is a Proxy"],
  ])("are refused by name", (value, message) => {
    expect(() => trip(value)).toThrow(message);
  });
});

describe("batches", () => {
  it("hold about 50 ms of work, and shrink at once when calls slow down", () => {
    expect([undefined, 1000, 50, 5, 0].map(batchSize)).toEqual([1, 1, 1, 10, 2000]);
    expect([nextEstimate(1, 100), nextEstimate(100, 2)]).toEqual([100, 51]);
  });

  it("give each item one outcome, whatever the runner leaves unstarted, within the concurrency", async () => {
    const shares = fc.array(fc.double({ min: 0, max: 1, noNaN: true }), { minLength: 1 });
    await fc.assert(
      fc.asyncProperty(
        fc.nat(300),
        fc.integer({ min: 1, max: 5 }),
        shares,
        async (length, concurrency, started) => {
          let [turn, running, most] = [0, 0, 0];
          const run = async (inputs) => {
            most = Math.max(most, ++running);
            await new Promise(setImmediate);
            running--;
            const share = started[turn++ % started.length];
            const settled = inputs
              .slice(0, Math.max(1, share * inputs.length))
              .map((input) => ({ status: "fulfilled", value: Number(input) }));
            return { settled, runMs: 20 * share };
          };
          const items = Array.from({ length }, (_, index) => index);
          const seen = [];
          for await (const outcomes of runInBatches(items, {
            encode: (item) => Buffer.from(String(item)),
            run,
            concurrency,
          }))
            seen.push(...outcomes);
          expect(seen.sort((a, b) => a.index - b.index).map(({ value }) => value)).toEqual(items);
          expect(most).toBeLessThanOrEqual(concurrency);
        },
      ),
      { seed },
    );
  });
});
