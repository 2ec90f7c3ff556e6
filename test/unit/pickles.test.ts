import fc from "fast-check";
import { beforeAll, expect, it } from "vitest";
import { unwrapPickle } from "../../src/protocol/pickles.js";
import { succeed } from "../support/processes.js";

const pickled = async (values) =>
  (
    await succeed("python3", [
      "-c",
      `import os, pickle\nfor each in ${values}: print(pickle.dumps(*each).hex())`,
    ])
  )
    .trim()
    .split("\n")
    .map((line) => Buffer.from(line, "hex"));

const SIZES = [0, 255, 256, 70_000];
let replies: Buffer[];

beforeAll(async () => {
  replies = await pickled(
    `[(value, protocol) for protocol in (3, 4, 5) for size in ${JSON.stringify(SIZES)} for value in (b"." * size, ("result" if size else "ok", b"." * size))]`,
  );
});

it("takes the bytes out of either service's reply, in each protocol and at each size", () => {
  const expected = SIZES.flatMap((size) => [false, true].map((isTagged) => [".".repeat(size), isTagged]));
  expect(replies.map(unwrapPickle).map(({ envelope, isTagged }) => [String(envelope), isTagged])).toEqual(
    [expected, expected, expected].flat(),
  );
});

it("refuses any other pickle, with the words that it starts with", async () => {
  const [raised, unpicklable, ...others] = await pickled(
    '[(("exception", SyntaxError("too old")), 4), (("unserializable-exception", "a lock"), 4), (None, 4), ("result", 4), ((b"a", b"b"), 4), (("result", os.getpid), 4)]',
  );
  expect(() => unwrapPickle(raised)).toThrow(/\(exception builtins SyntaxError too old\)/);
  expect(() => unwrapPickle(unpicklable)).toThrow(/a lock/);
  for (const other of others) expect(() => unwrapPickle(other)).toThrow(/not the pickled result/);
});

it("refuses a reply that is cut short or has more after it", () => {
  fc.assert(
    fc.property(fc.constantFrom(...replies), fc.nat(), (reply, at) => {
      for (const changed of [reply.subarray(0, at % reply.length), Buffer.concat([reply, Buffer.of(at)])])
        expect(() => unwrapPickle(changed)).toThrow(/not the pickled result/);
    }),
    { seed: 20261225, numRuns: 500 },
  );
});
