// The grid here is arithmetic, and so is the time. scripts/bench-sizing measures the real thing.
import { describe, expect, it } from "vitest";
import { roomFor, Steering } from "../../src/dispatch/core/steering.js";
import { BackOff } from "../../src/support/back-off.js";

const sampleOf = (limit, slots) => ({
  running: Math.min(limit, slots),
  pending: Math.max(limit - slots, 0),
  othersPending: 0,
  othersRunning: 0,
});

const SOURCES = {
  soamview: (steering, slots, now) => steering.steer(sampleOf(steering.limit, slots), now),
  "round trips": (steering, slots, now) => {
    const { limit } = steering;
    for (let done = 0; done < 5 * Math.min(limit, slots); done++)
      steering.onCompletion({
        runMs: 200,
        roundTripMs: 2 + 200 * Math.max(limit / slots, 1),
        inFlight: limit,
      });
    steering.steer(undefined, now);
  },
};

it("tells the slots apart from the limit, and goes back to the first size while no task waits", () => {
  const steering = new Steering(16, 0);
  steering.steer(sampleOf(16, 8), 1);
  expect(steering.slots).toBe(8);
  steering.onSlack(2);
  expect(steering.slots).toBe(16);
  steering.steer(sampleOf(30, 24), 3);
  expect([steering.slots, steering.limit > 24]).toEqual([24, true]);
});

describe.each(Object.entries(SOURCES))("by %s", (_, observe) => {
  it.each([[[4, 32, 8]], [[1, 2, 1]], [[100, 3, 1000]]])(
    "keeps a margin, and under twice the slots, as they go %j",
    (sizes) => {
      const steering = new Steering(sizes[0], 0);
      let now = 0;
      for (const slots of sizes) {
        for (let look = 0; look < 16; look++) {
          now += 1000;
          observe(steering, slots, now);
        }
        expect(steering.limit).toBeGreaterThan(slots);
        expect(steering.limit).toBeLessThanOrEqual(2 * slots);
      }
    },
  );
});

it("doubles while all that it asks is granted, but not with long tasks or while another session waits", () => {
  const limitAfter = (runMs, othersPending) => {
    const steering = new Steering(8, 0);
    steering.onCompletion({ runMs, roundTripMs: runMs, inFlight: 8 });
    steering.steer({ running: 8, pending: 0, othersPending }, 1);
    return steering.limit;
  };
  expect([limitAfter(200, 0), limitAfter(60_000, 0), limitAfter(200, 3)]).toEqual([16, 12, 11]);
});

it("doubles while the application gains slots, but not when it only wins back or shifts what it had", () => {
  const limitAfter = (...looks) => {
    const steering = new Steering(1, 0);
    for (const [index, [running, othersRunning]] of looks.entries()) {
      steering.onCompletion({ runMs: 200, roundTripMs: 200, inFlight: running });
      steering.steer({ running, othersRunning, pending: 2, othersPending: 2 }, 500 * index);
    }
    return steering.limit;
  };
  expect(limitAfter([4, 4], [8, 4])).toBe(16);
  expect(limitAfter([4, 8], [8, 4])).toBe(11);
  expect(limitAfter([8, 4], [6, 4], [8, 4])).toBe(11);
});

it("does not fall while instances start, while nothing is pending, or while nothing is known", () => {
  const steering = new Steering(32, 0);
  steering.steer({ running: 0, pending: 32, othersPending: 0 }, 1000);
  steering.steer({ running: 1, pending: 0, othersPending: 0 }, 60_000);
  steering.steer(undefined, 120_000);
  steering.onSlack(180_000);
  expect(steering.limit).toBe(32);
});

it("adds the tasks that are travelling, where travel takes longer than work", () => {
  const steering = new Steering(1, 0);
  for (let done = 0; done < 1000; done++) steering.onCompletion({ runMs: 1, roundTripMs: 21, inFlight: 20 });
  steering.steer({ running: 1, pending: 1, othersPending: 0 }, 1000);
  expect(steering.limit).toBe(22);
});

it("keeps one slot free for each level of nesting, and never goes over the limit", () => {
  expect([-1, 0, 1, 2, 3].map((priority) => roomFor(priority, 5, 2))).toEqual([3, 3, 4, 5, 5]);
});

it("retries at once, then ever more slowly up to a limit, and afresh after a recovery", () => {
  const backOff = new BackOff(1000);
  const longest = [0, 250, 500, 1000, 1000];
  for (const most of longest) expect(backOff.next()).toSatisfy((wait) => wait >= 0.75 * most && wait <= most);
  expect(backOff.next(60_000)).toBe(0);
});
