import { expect, it } from "vitest";
import { fingerprint } from "../../src/pool/fingerprint.js";
import { encodeValue } from "../../src/protocol/values.js";

/** The date makes it a clone. */
const cloneOf = (value) => encodeValue([new Date(0), value], "value");
const printOf = (value) => fingerprint(cloneOf(value)).toString("hex");

it("is the same for equal values that V8 clones differently", () => {
  const doubles = [0.5, 2];
  doubles[0] = 1;
  const holey = new Array(2);
  holey[0] = 1;
  holey[1] = 2;
  const equal = [[1, 2], doubles, holey];
  expect(new Set(equal.map((value) => cloneOf(value).toString("hex"))).size).toBe(3);
  expect(new Set(equal.map(printOf)).size).toBe(1);
});

it("differs for all values that a function could tell apart", () => {
  const values = () => {
    const shared = {};
    const cycle = [];
    cycle.push(cycle);
    const error = (Class, properties = {}) => Object.assign(new Class("failed"), { stack: "" }, properties);
    return [
      ...[0, -0, 0n, "0", "0n", null, "null", undefined, Number.NaN, true, "\ud800", "\ud801"],
      ...[[], [undefined], new Array(1), new Array(2), [[]], cycle, [1, 2], [[1], 2], [[1, 2]], ["1,2"]],
      ...[
        Object.assign([1], { a: 2 }),
        Object.assign([1], { b: 2 }),
        Object.assign(new Array(1), { a: 1 }),
        [1],
      ],
      ...[{}, { a: 1, b: 1 }, { b: 1, a: 1 }, { a: 2, b: 1 }, [shared, shared], [{}, {}]],
      ...[new Map([[1, 2]]), new Map([[1, 3]]), new Set([[1, 2]]), new Set([1, 2]), new Set([2, 1])],
      ...[new Date(1), new Date(2), /a/, /a/g, /b/],
      ...[
        Buffer.of(0),
        Buffer.of(1),
        Uint8Array.of(0),
        Int8Array.of(0),
        new ArrayBuffer(1),
        new DataView(new ArrayBuffer(1)),
      ],
      ...[
        error(Error),
        error(TypeError),
        error(class Own extends Error {}),
        error(class Own extends TypeError {}),
      ],
      ...[error(Error, { message: "other" }), error(Error, { cause: 1 }), error(Error, { desk: 1 })],
      ...["a", "b"].map((end) => [end, "x".repeat(100_000), 1]),
    ];
  };
  const prints = values().map(printOf);
  expect(new Set(prints).size).toBe(prints.length);
  expect(values().map(printOf)).toEqual(prints);
});
