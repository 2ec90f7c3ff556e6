import fc from "fast-check";
import { expect, it } from "vitest";
import { MAX_CLIENTS, MAX_NAME_LENGTH, readUpward } from "../../src/dispatch/live/messages.js";
import { parseFrames } from "../../src/protocol/frames.js";
import { MAX_OUTPUT_LENGTH } from "../../src/protocol/live.js";
import { ByteReader } from "../../src/support/byte-reader.js";
import { frame, HELLO, lengthOf } from "../support/live-peers.js";

const RUNNING = {
  type: "running",
  attempt: 1,
  run: Number.MAX_SAFE_INTEGER,
  asks: true,
  isWaiting: false,
  clients: ["a"],
  label: "prix_é",
  cpuMs: 0.5,
  residentBytes: 1,
};
const OUTPUT = { type: "output", attempt: 1, run: 2, from: 0, printed: [["stderr", "\x1b[31m\n"]] };
const MESSAGES = [HELLO, RUNNING, OUTPUT, { type: "ended", attempt: 1 }];

it.each(MESSAGES)("rebuilds $type from the fields that it knows", (message) => {
  expect(readUpward({ ...message, sizes: [], later: 1 })).toStrictEqual(message);
});

it("refuses a value of another type in any field", () => {
  const typeOf = (value) => (Array.isArray(value) ? "array" : typeof value);
  const fields = MESSAGES.flatMap((message) => Object.keys(message).map((field) => [message, field]));
  fc.assert(
    fc.property(fc.jsonValue({ maxDepth: 2 }), (value) => {
      for (const [message, field] of fields)
        if (typeOf(value) !== typeOf(message[field]))
          expect(() => readUpward({ ...message, [field]: value })).toThrow(`bad ${field}`);
    }),
    { numRuns: 50 },
  );
});

it.each([
  [HELLO, "version", 2],
  [HELLO, "host", "x".repeat(MAX_NAME_LENGTH + 1)],
  [HELLO, "instance", "\n"],
  [RUNNING, "attempt", -1],
  [RUNNING, "run", 2 ** 53],
  [RUNNING, "cpuMs", JSON.parse("1e999")],
  [RUNNING, "residentBytes", -1],
  [RUNNING, "clients", [1]],
  [OUTPUT, "from", 0.5],
  [OUTPUT, "printed", [null]],
  [OUTPUT, "printed", [["stdout", ["x"]]]],
  [OUTPUT, "printed", Array(MAX_OUTPUT_LENGTH + 1).fill(["stdout", ""])],
  [OUTPUT, "printed", Array(2).fill(["stdout", "x".repeat(MAX_OUTPUT_LENGTH / 2 + 1)])],
])("refuses a value out of range, case %#", (message, field, value) => {
  expect(() => readUpward({ ...message, [field]: value })).toThrow(`bad ${field}`);
});

it("takes control characters out of names, and cuts what a task has too much of", () => {
  const hostile = "a\x1b[2J\n\x9b\u202eb";
  expect(readUpward({ ...HELLO, host: hostile, instance: hostile })).toMatchObject({
    host: "a[2Jb",
    instance: "a[2Jb",
  });
  expect(readUpward({ ...RUNNING, label: hostile }).label).toBe("a[2Jb");
  const kept = "x".repeat(MAX_NAME_LENGTH - 1);
  const clients = Array.from({ length: MAX_CLIENTS + 1 }, (_, at) => String(at));
  expect(readUpward({ ...RUNNING, label: `${kept}😀`, clients: [...clients, `${kept}xx`] })).toMatchObject({
    label: kept,
    clients: clients.slice(1),
  });
});

it.each([lengthOf(101), frame({ sizes: [11] }), frame({ sizes: [0.5] })])(
  "allocates nothing for a frame past its reader's limits, case %#",
  (bytes) => {
    const limits = { maxHeaderBytes: () => 100, allowsBlobs: (_, [size]) => size <= 10 };
    const reader = new ByteReader(parseFrames(expect.unreachable, limits), expect.unreachable);
    expect(() => reader.push(Buffer.concat([bytes, Buffer.from("x")]))).toThrow(/not a frame/);
  },
);
