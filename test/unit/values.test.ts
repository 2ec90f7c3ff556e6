import { parse } from "node:querystring";
import { runInNewContext } from "node:vm";
import fc from "fast-check";
import { describe, expect, it } from "vitest";
import { decodeValue, encodeThrown, encodeValue, markWithHost } from "../../src/protocol/values.js";
import { decodeMsgpack, encodeMsgpack } from "../../src/soam/msgpack.js";

const seed = 20261225;
const trip = (value) => decodeValue(encodeValue(value, "value"));

it("marks a thrown error with its host, and changes nothing else of what was thrown", () => {
  const marked = (thrown) => markWithHost(decodeValue(encodeThrown(thrown)), "node-7");
  const error = marked(new TypeError("no"));
  expect([error.name, error.message, error.host, Object.keys(error)]).toEqual([
    "TypeError",
    "no",
    "node-7",
    [],
  ]);
  expect(error.stack).toMatch(/^TypeError: no\n.*values\.test.*\n {4}on the compute host node-7$/s);
  expect(marked(Object.assign(new Error("refused"), { host: "db" }))).toMatchObject({
    host: "db",
    stack: expect.stringMatching(/node-7$/),
  });
  expect([marked("text"), marked(null), marked({ code: 1 })]).toEqual(["text", null, { code: 1 }]);
});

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

describe("built-ins", () => {
  const makers = [
    [Date, 5],
    [RegExp, "a"],
    [Map],
    [Set],
    [ArrayBuffer, 8],
    [DataView, new ArrayBuffer(8)],
    [Uint8Array, 2],
    [Uint8Array, 1000],
    [Float64Array, 1000],
    [BigInt64Array, 2],
  ];

  it.each([...makers, [Array, 2], [Object]])(
    "refuse a subclass of %o, whatever its name",
    (Base, argument) => {
      class Special extends Base {}
      expect(() => trip({ at: new Special(argument) })).toThrow("value.at is an instance of Special");
      const Namesake = Object.defineProperty(class extends Base {}, "name", { value: Base.name });
      expect(() => trip([new Namesake(argument)])).toThrow("value[0] is an instance of");
    },
  );

  it.each(makers)("refuse a property on %o", (Base, argument) => {
    expect(trip(new Base(argument))).toStrictEqual(new Base(argument));
    expect(() => trip([Object.assign(new Base(argument), { unit: "bp" })])).toThrow(
      "value[0].unit is a property added to",
    );
  });

  const trade = new (class Trade {})();
  it.each([
    [Object.assign([1], { trade }), "value.trade is an instance of Trade"],
    [Object.assign(Array(1000).fill(0), { trade }), "value.trade is an instance of Trade"],
    [Object.assign(Buffer.alloc(1000), { unit: 1 }), "value.unit is a property added to"],
    [Object.assign(new Error("no"), { trade }), "value.trade is an instance of Trade"],
    [{ [Symbol("id")]: 1 }, "value is an object with the key Symbol(id)"],
    [Object.create({ __proto__: null, rate: 1 }), "value is an instance of a class"],
    [Object.assign(/a/g, { lastIndex: 1 }), "value is a RegExp whose lastIndex"],
  ])("refuse what else would be stripped: %#", (value, message) => {
    expect(() => trip(value)).toThrow(message);
  });

  it("travel from another realm, as do dictionaries and the properties of an array", () => {
    const source = "[{ a: [1] }, new Date(5), new Map([[1, /a/]]), new Float32Array(99)]";
    expect(trip(runInNewContext(source))).toStrictEqual([
      { a: [1] },
      new Date(5),
      new Map([[1, /a/]]),
      new Float32Array(99),
    ]);
    expect(trip([parse("a=1"), Object.assign(Array(99).fill(1), { at: new Date(5) })])).toMatchObject([
      { a: "1" },
      { length: 99, at: new Date(5) },
    ]);
  });
});

describe("msgpack", () => {
  const through = (value) => decodeMsgpack(encodeMsgpack(value));

  it("gives back the same value", () => {
    const awkward = JSON.parse('{"__proto__":{"a":1},"constructor":1,"toJSON":2,"hasOwnProperty":3}');
    expect(JSON.stringify(through(awkward))).toBe(JSON.stringify(awkward));
    const text = fc.string({ unit: "grapheme", maxLength: 100 });
    const values = [
      text,
      fc.double(),
      fc.maxSafeInteger(),
      fc.date({ noInvalidDate: true }),
      fc.constant(-0),
    ];
    fc.assert(
      fc.property(fc.anything({ values, key: text }), (value) => void expect(through(value)).toEqual(value)),
      { seed, numRuns: 300 },
    );
  });

  it.each([
    [1_700_000_000_000, "d30000018bcfe56800"],
    [-(2 ** 31) - 1, "d3ffffffff7fffffff"],
    [2 ** 32 - 1, "ceffffffff"],
    [2 ** 53, "cb4340000000000000"],
    [[-0, 0], "92cb800000000000000000"],
  ])("writes %o as other languages expect", (value, hex) => {
    expect(encodeMsgpack(value).toString("hex")).toBe(hex);
    expect(through(value)).toEqual(value);
  });

  it.each([
    [{ name: ["\ud800"] }, "value.name[0] is text with a lone surrogate"],
    [[{ "\udc00": 1 }], "value[0] is an object with a lone surrogate in a key"],
    [["\ufeffid,price"], '"id,price" starts with a byte-order mark'],
    [{ at: new Date(Number.NaN) }, "value.at is an invalid Date"],
    [Object.assign([1], { unit: "bp" }), "value.unit is a property added to"],
    [new (class Day extends Date {})(), "value is an instance of Day"],
    [new Float64Array(1), "value is an instance of Float64Array"],
  ])("refuses what it would change: %#", (value, message) => {
    expect(() => encodeMsgpack(value)).toThrow(message);
  });

  it("reads a number as a key, unless an entry would be lost", () => {
    expect(decodeMsgpack(Buffer.from("810102", "hex"))).toEqual({ 1: 2 });
    expect(() => decodeMsgpack(Buffer.from("820102a13103", "hex"))).toThrow(/key "1" is not unique/);
  });
});
