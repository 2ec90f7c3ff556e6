// The parts of the Node runner that need no grid.
import { afterEach, beforeEach, describe, expect, it, vi } from "vitest";
import { Backlog } from "../../src/host/backlog.js";
import { InterpreterPool } from "../../src/host/interpreter-pool.js";
import { RunOutput } from "../../src/host/run-output.js";
import { TurnAways } from "../../src/host/turn-aways.js";

beforeEach(() => void vi.useFakeTimers());
afterEach(() => vi.useRealTimers());

const MIB = 2 ** 20;
const note = (count) => `\n[soam-bridge dropped ${count} more characters of this task's output]\n`;

describe("a backlog", () => {
  it("keeps the order of streams, and forgets what was heard even in the middle of a piece", () => {
    const backlog = new Backlog();
    for (const [stream, text] of [
      ["stdout", "a"],
      ["stdout", "b"],
      ["stderr", "cd"],
      ["stdout", "e"],
    ])
      backlog.add(stream, text);
    expect(backlog.peek(3)).toEqual([
      ["stdout", "ab"],
      ["stderr", "c"],
    ]);
    expect([backlog.forget(3), backlog.forget(3), backlog.forget(1)]).toEqual([true, false, false]);
    expect([backlog.from, backlog.rest()]).toEqual([
      3,
      [
        ["stderr", "d"],
        ["stdout", "e"],
      ],
    ]);
    backlog.forget(99);
    expect([backlog.from, backlog.rest()]).toEqual([5, []]);
  });

  it("never cuts a surrogate pair", () => {
    const backlog = new Backlog();
    backlog.add("stdout", `a${"😀".repeat(MIB / 2)}`);
    expect(backlog.peek(2)).toEqual([["stdout", "a"]]);
    const [[, text], last] = backlog.rest();
    expect([text.length, last]).toEqual([MIB - 1, ["stderr", note(2)]]);
  });

  it("bounds its pieces, and goes on after a note once half has been heard", () => {
    const backlog = new Backlog();
    for (let piece = 0; piece < 10_003; piece++) backlog.add(piece % 2 ? "stdout" : "stderr", "x");
    backlog.forget(100);
    backlog.add("stdout", "lost");
    backlog.forget(10_000);
    backlog.add("stdout", "kept");
    expect(backlog.rest()).toEqual([
      ["stderr", note(7)],
      ["stdout", "kept"],
    ]);
  });
});

describe("a run's output", () => {
  function open() {
    const seen = { isUp: true, isSlowed: false, sent: [] };
    const output = new RunOutput({
      isUp: () => seen.isUp,
      slow: (isSlowed) => Object.assign(seen, { isSlowed }),
      send: (from, printed) => seen.sent.push([from, printed[0][1]]),
    });
    const sentAfter = (ms) => {
      vi.advanceTimersByTime(ms);
      return seen.sent.splice(0);
    };
    return { seen, output, sentAfter, write: (text) => output.write("stdout", Buffer.from(text)) };
  }

  it("goes at once, then gathered, one message at a time, and again if it was not taken", () => {
    const { output, write, sentAfter } = open();
    write("a");
    expect(sentAfter(1)).toEqual([[0, "a"]]);
    output.onHeard(1);
    write("b");
    expect(sentAfter(40)).toEqual([]);
    write("c");
    expect(sentAfter(10)).toEqual([[1, "bc"]]);
    write("d");
    expect(sentAfter(1000)).toEqual([]);
    output.onHeard(1);
    expect([sentAfter(249), sentAfter(1)]).toEqual([[], [[1, "bcd"]]]);
    expect(output.close()).toEqual({ from: 1, printed: [["stdout", "bcd"]] });
  });

  it("joins a character that was written in parts", () => {
    const { output, write } = open();
    for (const byte of Buffer.from("😀")) write([byte]);
    expect(output.close().printed).toEqual([["stdout", "😀"]]);
  });

  it("slows its task only while the link makes progress", () => {
    const { seen, output, write, sentAfter } = open();
    write("x".repeat(MIB + 10));
    sentAfter(4000);
    output.onHeard(1);
    sentAfter(4000);
    expect(seen.isSlowed).toBe(true);
    sentAfter(1000);
    write("lost");
    expect([seen.isSlowed, output.close().printed.at(-1)]).toEqual([false, ["stderr", note(4)]]);
  });

  it("waits a second at most for the last of it to be heard", async () => {
    const { output, write } = open();
    write("a");
    const flushed = vi.fn();
    output.flush().then(flushed);
    await vi.advanceTimersByTimeAsync(999);
    expect(flushed).not.toHaveBeenCalled();
    await vi.advanceTimersByTimeAsync(1);
    expect(flushed).toHaveBeenCalled();
  });
});

it("pauses longer for each task that is turned away, until a quiet second or a reset", () => {
  const turnAways = new TurnAways();
  let now = 5000;
  const next = (gapMs = 1) => {
    const pauseMs = turnAways.pauseMs(now + gapMs);
    now += gapMs + pauseMs;
    return pauseMs;
  };
  expect(Array.from({ length: 9 }, () => next())).toEqual([0, 10, 20, 40, 80, 160, 320, 500, 500]);
  expect([next(999), next(1000), next()]).toEqual([500, 0, 10]);
  turnAways.reset();
  expect(next()).toBe(0);
});

describe("a pool of interpreters", () => {
  const ONE = { cores: 1, gpus: [] };
  const open = () =>
    new InterpreterPool(() => {
      const interpreter = { alive: true, stop: async () => Object.assign(interpreter, { alive: false }) };
      return { interpreter };
    });
  const alive = (items) => items.map(({ interpreter }) => interpreter.alive);

  it("never gives one another GPU, and ends those whose GPU has gone", async () => {
    const pool = open();
    const use = (gpus) => {
      const item = pool.take({ cores: 1, gpus });
      pool.giveBack(item);
      return item;
    };
    const items = [use(["0"]), use(["1"]), use(["0", "1"]), use([])];
    expect([new Set(items).size, use(["1"]) === items[1]]).toEqual([4, true]);
    await pool.stopIdleWith(["0"]);
    expect(alive(items)).toEqual([false, true, false, true]);
  });

  it("keeps eight idle ones for half a minute, and the last that was used for ever", () => {
    const pool = open();
    const items = Array.from({ length: 10 }, () => pool.take(ONE));
    for (const item of items) {
      vi.advanceTimersByTime(1);
      pool.giveBack(item);
    }
    vi.advanceTimersByTime(29_000);
    expect(alive(items)).toEqual([false, false, ...Array(8).fill(true)]);
    vi.advanceTimersByTime(3_600_000);
    expect([alive(items), vi.getTimerCount()]).toEqual([[...Array(9).fill(false), true], 0]);
  });
});
