import { expect, it } from "vitest";
import { Ledger } from "../../src/cluster/ledger.js";

const id = (name) => Buffer.from(name);

function holding(...names) {
  const ledger = new Ledger();
  for (const name of names) ledger.add({ id: id(name) });
  return ledger;
}

it("starts tasks in order, and a repeated one once", () => {
  const ledger = holding("a", "b", "a");
  expect(
    [ledger.start(), ledger.start(), ledger.start()].map((started) => started?.task.id.toString()),
  ).toEqual(["a", "b", undefined]);
});

it.each([true, false])("cancels a queued task, with force %s", (force) => {
  const ledger = holding("a", "b", "c");
  expect(ledger.cancel(id("b"), force)).toBe("canceled");
  expect([ledger.start().task.id, ledger.start().task.id, ledger.queued]).toEqual([id("a"), id("c"), 0]);
});

it("lets the scheduler move a task that is still fetching its inputs, and then take it back", () => {
  const ledger = holding("a");
  const first = ledger.start();
  expect(ledger.cancel(id("a"), false)).toBe("canceled");
  ledger.add(first.task);
  const second = ledger.start();
  expect(() => ledger.markOnGrid(first)).toThrow();
  expect([ledger.finish(first), ledger.started, ledger.finish(second)]).toEqual([false, 1, true]);
});

it("keeps a running task unless the cancel is forced, and then drops its result", () => {
  const ledger = holding("a");
  const started = ledger.start();
  ledger.markOnGrid(started);
  expect(ledger.cancel(id("a"), false)).toBe("failed");
  expect(ledger.cancel(id("a"), true)).toBe("canceled");
  expect([ledger.finish(started), ledger.started]).toEqual([false, 0]);
});

it("confirms a client's cancel that crossed the result, but not a move", () => {
  const ledger = holding("a");
  ledger.finish(ledger.start());
  expect([ledger.cancel(id("a"), true), ledger.cancel(id("a"), false), ledger.cancel(id("z"), true)]).toEqual(
    ["canceled", "notFound", "notFound"],
  );
});
