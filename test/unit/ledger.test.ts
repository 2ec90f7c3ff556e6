import fc from "fast-check";
import { expect, it } from "vitest";
import { Ledger } from "../../src/bridge/ledger.js";

const id = (name) => Buffer.from(name);
const task = (name, priority = 0) => ({ id: id(name), priority });
const outcome = (text) => ({ ok: true, printed: [], result: Buffer.from(text) });
const nameOf = (attempt) => attempt?.task.id.toString();

function holding(...names) {
  const ledger = new Ledger();
  for (const name of names) ledger.add(task(name));
  return ledger;
}

function running(ledger) {
  const attempt = ledger.start();
  ledger.markOnGrid(attempt);
  return attempt;
}

/** What would be sent to the scheduler now. */
function answers(ledger) {
  const sent = [];
  for (let next = ledger.takeFinished(); next; next = ledger.takeFinished())
    if (ledger.answered(next.attempt, next.outcome))
      sent.push(`${nameOf(next.attempt)}=${next.outcome.result}`);
  return sent;
}

it("starts tasks by priority and then in order, and a repeated one once", () => {
  const ledger = holding("a", "b", "a");
  ledger.add(task("child", 1));
  ledger.add(task("grandchild", 2));
  expect(Array.from({ length: 5 }, () => nameOf(ledger.start()))).toEqual([
    "grandchild",
    "child",
    "a",
    "b",
    undefined,
  ]);
});

it.each([true, false])("cancels a queued task, with force %s", (force) => {
  const ledger = holding("a", "b", "c");
  expect(ledger.cancel(id("b"), force)).toBe("canceled");
  expect([nameOf(ledger.start()), nameOf(ledger.start()), ledger.queued]).toEqual(["a", "c", 0]);
});

it("lets the scheduler move a task that is still fetching its inputs, and then take it back", () => {
  const ledger = holding("a");
  const first = ledger.start();
  expect(ledger.cancel(id("a"), false)).toBe("canceled");
  ledger.add(first.task);
  const second = running(ledger);
  expect(() => ledger.markOnGrid(first)).toThrow();
  ledger.finish(first, outcome("stale"));
  ledger.finish(second, outcome("fresh"));
  expect(answers(ledger)).toEqual(["a=fresh"]);
});

it("keeps a running task unless the cancel is forced, and then drops its result", () => {
  const ledger = holding("a");
  const attempt = running(ledger);
  expect([ledger.cancel(id("a"), false), ledger.cancel(id("a"), true)]).toEqual(["failed", "canceled"]);
  ledger.finish(attempt, outcome("late"));
  expect([answers(ledger), ledger.started]).toEqual([[], 0]);
});

it("counts a task as running until its result is sent, and then confirms a cancel that crossed it", () => {
  const ledger = holding("a");
  ledger.finish(running(ledger), outcome("1"));
  const storing = ledger.takeFinished();
  expect(ledger.cancel(id("a"), false)).toBe("failed");
  expect(ledger.answered(storing.attempt, storing.outcome)).toBe(true);
  expect([ledger.cancel(id("a"), true), ledger.cancel(id("a"), false), ledger.cancel(id("z"), true)]).toEqual(
    ["canceled", "canceled", "notFound"],
  );
});

it("answers tasks that come back after a leave from the work that was done for them", () => {
  const ledger = holding("sent", "unsent", "early", "late", "gone", "queued");
  const [sent, unsent, early, late, gone] = Array.from({ length: 5 }, () => running(ledger));
  ledger.finish(sent, outcome("1"));
  answers(ledger);
  ledger.finish(unsent, outcome("2"));
  ledger.handBack();
  ledger.finish(early, outcome("3"));
  expect([answers(ledger), ledger.queued, ledger.started]).toEqual([[], 0, 0]);

  for (const name of ["sent", "unsent", "early", "late", "queued"]) ledger.add(task(name));
  ledger.finish(late, outcome("4"));
  ledger.finish(gone, outcome("5"));
  expect([answers(ledger), nameOf(ledger.start()), ledger.queued]).toEqual([
    ["sent=1", "unsent=2", "early=3", "late=4"],
    "queued",
    0,
  ]);
});

it("owes each delivery exactly one answer, in any order of events", () => {
  const step = fc.tuple(
    fc.constantFrom("add", "add", "start", "send", "finish", "putBack", "answer", "cancel", "force", "leave"),
    fc.nat(3),
  );
  fc.assert(
    fc.property(fc.array(step, { maxLength: 80, size: "max" }), (steps) => {
      const ledger = new Ledger();
      const owed = new Set();
      const attempts = [];
      const answer = () => {
        for (const sent of answers(ledger)) expect(owed.delete(sent[0])).toBe(true);
      };
      for (const [event, n] of steps) {
        const name = String(n);
        const index = n % Math.max(attempts.length, 1);
        if (event === "add") owed.add(name) && ledger.add(task(name, n % 2));
        else if (event === "start" && ledger.queued > 0) attempts.push(ledger.start());
        else if (event === "send" && attempts[index]?.signal.aborted === false)
          ledger.markOnGrid(attempts[index]);
        else if (event === "finish" && attempts[index])
          ledger.finish(attempts.splice(index, 1)[0], outcome("x"));
        else if (event === "putBack" && attempts[index]) ledger.putBack(attempts.splice(index, 1)[0]);
        else if (event === "answer") answer();
        else if (event === "leave") owed.clear() ?? ledger.handBack();
        else if ((event === "cancel" || event === "force") && owed.has(name)) {
          const confirm = ledger.cancel(id(name), event === "force");
          expect(confirm).toMatch(event === "force" ? /canceled/ : /canceled|failed/);
          if (confirm === "canceled") owed.delete(name);
        }
        expect(ledger.queued + ledger.started).toBe(owed.size);
      }
      while (ledger.queued > 0) attempts.push(ledger.start());
      for (const attempt of attempts) ledger.finish(attempt, outcome("x"));
      answer();
      expect(owed.size).toBe(0);
    }),
    { seed: 20261225, numRuns: 1000 },
  );
});
