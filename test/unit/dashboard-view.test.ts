// What the dashboard makes of made-up overviews.
import { describe, expect, it } from "vitest";
import { byCause } from "../../src/observe/activity/causes.js";
import { answerOf } from "../../src/observe/dashboard/answer.js";
import { averaged, extended } from "../../src/observe/dashboard/history.js";
import { viewOf } from "../../src/observe/dashboard/make-view.js";
import { merged } from "../../src/observe/dashboard/merge.js";
import {
  MOST_OUTPUT,
  MOST_PIECES,
  NO_OUTPUT,
  shownText,
  withMore,
} from "../../src/observe/dashboard/output.js";
import { TROUBLES } from "../../src/observe/status.js";
import { HOUR, MINUTE } from "../../src/support/durations.js";
import {
  causeRow,
  hostRow,
  NOW,
  overview,
  processInfo,
  progress,
  taskRow,
} from "../support/made-up-monitor.js";

const BUSY = { total: progress({ running: 4, waiting: 10, succeeded: 100 }), lastEndedAt: NOW };
const plain = (words) => words.map((word) => word.name ?? word).join("");

/** The last minute's samples, all alike. */
const minuteOf = (...sample) => Array.from({ length: 60 }, (_, at) => [NOW - 1000 * (59 - at), ...sample, 4]);

function answerTo(state, presence = "live") {
  const own = overview(state);
  const { level, headline, findings } = answerOf(
    [{ process: processInfo(), presence, overview: own }],
    merged([own], NOW),
  );
  const lines = findings.map(({ title, advice, command }) =>
    [plain(title), plain(advice), command].filter(Boolean).join(" | "),
  );
  return { level, headline, lines };
}

describe("the plain answer", () => {
  it.each([
    ["idle", "Ready, and waiting for tasks", {}],
    ["well", "All is well", BUSY],
    ["idle", "No task is left", { total: progress({ succeeded: 3, canceled: 1 }) }],
    ["well", "All is done", { total: progress({ succeeded: 3 }) }],
    ["well", "All is well", { ...BUSY, failures: [causeRow("OSError", "node1", 2, { retried: 2 })] }],
  ])("is %s: %s", (level, headline, state) => {
    expect(answerTo(state)).toEqual({ level, headline, lines: [] });
  });

  it("says that nothing is running", () => {
    expect(answerOf([], merged([], NOW))).toMatchObject({ level: "idle", headline: "Nothing is running" });
  });

  it.each(Object.entries(TROUBLES))("names the trouble %s, and is not well", (trouble, words) => {
    const { level, lines } = answerTo({ ...BUSY, trouble });
    expect(lines).toEqual([expect.stringContaining(`${words} | `)]);
    expect(level).not.toBe("well");
  });

  it("puts what stops all tasks first", () => {
    const { level, headline, lines } = answerTo({
      trouble: "unreachable",
      hosts: [hostRow("node1", { standing: "suspect" })],
    });
    expect([level, headline]).toEqual(["bad", "Tasks cannot run"]);
    expect(lines).toEqual([
      expect.stringMatching(/unusable.*soam-bridge doctor Risk$/),
      expect.stringMatching(/may be sick/),
    ]);
  });

  it("names a straggler, and the command that reads it", () => {
    const running = [taskRow("0123456789abcdef", { isStraggler: true, runMs: 45_000 })];
    expect(answerTo({ ...BUSY, running, stragglers: 1 })).toEqual({
      level: "warning",
      headline: "1 thing needs a look",
      lines: [
        expect.stringMatching(
          /price has run for 45 s on node1, and usually takes 1 s.* \| soam-bridge logs 0123456789ab --follow$/,
        ),
      ],
    });
  });

  it("gives any number of sick hosts one line, with a command that is safe in a shell", () => {
    const hosts = ["a; rm x", "b", "c", "d", "e"].map((name) =>
      hostRow(name, { standing: "suspect", reason: "3 failed." }),
    );
    expect(answerTo({ ...BUSY, hosts }).lines).toEqual([
      expect.stringMatching(
        /^a; rm x, b, c and 2 more may be sick .* soam-bridge quarantine add Risk 'a; rm x'$/,
      ),
    ]);
  });

  it("takes a person's quarantine as no fault, and the dispatcher's as one", () => {
    const by = (who) =>
      answerTo({ ...BUSY, hosts: [hostRow("node1", { standing: "quarantined", by: who })] });
    expect([by("person").level, by("dispatcher").level]).toEqual(["well", "warning"]);
  });

  it("blames a host that fails far more than others, but none when all fail", () => {
    const failing = (name) => hostRow(name, { failed: 30, succeeded: 10, lastFailedAt: NOW });
    expect(
      answerTo({ ...BUSY, hosts: [failing("node1"), hostRow("node2", { succeeded: 99, failed: 1 })] }).lines,
    ).toEqual([
      expect.stringMatching(/^node1 is failing far more.*30 of 40 tasks failed there, and 1% elsewhere/),
    ]);
    expect(answerTo({ ...BUSY, hosts: [failing("node1"), failing("node2")] }).lines).toEqual([]);
  });

  it("weighs failures by their share and their age", () => {
    const failed = (lastAt, seconds) =>
      answerTo({
        total: { ...BUSY.total, failed: 9 },
        seconds,
        failures: [
          causeRow("KeyError", "node2", 2, { lastAt }),
          causeRow("ValueError", "node1", 7, { lastAt }),
        ],
      });
    expect(failed(NOW, minuteOf(1, 3, 0, 4))).toMatchObject({ level: "bad", headline: "The job is failing" });
    expect(failed(NOW, minuteOf(3, 1, 0, 4))).toMatchObject({
      level: "warning",
      lines: ["9 tasks have failed | The commonest cause is ValueError, on node1. | soam-bridge logs f00d"],
    });
    expect(failed(NOW - HOUR, [])).toMatchObject({
      level: "well",
      lines: [expect.stringMatching(/^9 tasks have failed/)],
    });
  });

  it("sees tasks that wait while none runs, but not those that have just come", () => {
    const waiting = (seconds, more = {}) =>
      answerTo({ total: progress({ waiting: 5 }), seconds, ...more }).lines;
    const stuck = minuteOf(0, 0, 5, 0);
    expect(waiting(stuck)).toEqual([expect.stringMatching(/^5 tasks are waiting.*soam-bridge tasks Risk$/)]);
    expect(waiting(stuck.with(50, [stuck[50][0], 0, 0, 0, 0, 4]))).toEqual([]);
    expect(waiting(stuck, { linkProblem: "It is off." })).toEqual([expect.stringMatching(/cannot hear/)]);
  });

  it("does not say that all is done when a process has been killed", () => {
    expect(answerTo({ total: progress({ succeeded: 3 }) }, "gone").headline).toBe("No task is left");
  });

  it("does not take a silent process to be well", () => {
    expect(answerTo(BUSY, "silent")).toMatchObject({
      level: "warning",
      lines: [expect.stringMatching(/does not answer/)],
    });
  });
});

it("adds up processes, but not the slots that they share", () => {
  const one = (more, standing, seconds) => {
    const total = progress({ name: "price", waiting: 1, succeeded: 5, rate: 2, ...more });
    const hosts = [hostRow("node1", { busy: 1, succeeded: 5, standing })];
    return overview({
      total,
      functions: [total],
      hosts,
      seconds,
      failures: [causeRow("OSError", "node1", 2)],
    });
  };
  const a = one({ leftMs: 500 }, "ok", [[1000, 1, 0, 1, 1, 4]]);
  const b = one({ leftMs: 9000 }, "quarantined", [
    [1000, 2, 1, 1, 1, 4],
    [2000, 3, 0, 0, 0, 4],
  ]);
  const sum = { waiting: 2, succeeded: 10, rate: 4, leftMs: 9000 };
  expect(merged([a, b], NOW)).toMatchObject({
    total: sum,
    functions: [sum],
    slots: 4,
    hosts: [{ slots: 4, busy: 2, succeeded: 10, standing: "quarantined" }],
    failures: [{ count: 4, hosts: [{ host: "node1", count: 4 }] }],
    seconds: [
      [1000, 3, 1, 2, 2, 4],
      [2000, 3, 0, 0, 0, 4],
    ],
  });
  expect(merged([a, one({ leftMs: null }, "ok", [])], NOW).total.leftMs).toBeNull();
});

it("counts a cause on all of its hosts, and names those that have most", () => {
  const [row] = byCause(
    Array.from({ length: 1000 }, (_, at) => causeRow("OSError", `node${at}`, at === 500 ? 9 : 1)),
  );
  expect([row.count, row.hosts.length, row.hosts[0]]).toEqual([1008, 5, { host: "node500", count: 9 }]);
});

it("gives a task that stayed failed as a cause's example, before a later one that ran again", () => {
  const rows = [
    causeRow("OSError", "a", 1, { task: "lost", lastAt: 1 }),
    causeRow("OSError", "b", 1, { retried: 1, lastAt: 2 }),
  ];
  expect(byCause(rows)).toMatchObject([{ task: "lost", lastAt: 2 }]);
});

it("orders hosts as people count, and marks only failures that stand out", () => {
  const hosts = [
    hostRow("node10", { succeeded: 999, failed: 1, lastFailedAt: NOW - 2 * MINUTE }),
    hostRow("node9", { succeeded: 9, failed: 1, lastFailedAt: NOW - 2 * MINUTE }),
    hostRow("node11", { succeeded: 9, failed: 9, lastFailedAt: NOW }),
    hostRow("node12", { succeeded: 9, failed: 9, lastFailedAt: NOW - HOUR }),
  ];
  expect(viewOf([], overview({ hosts }))).toMatchObject({
    hostNames: ["node9", "node10", "node11", "node12"],
    hostMarks: ["failed", "ok", "failing", "ok"],
  });
});

it("replaces samples that come again, drops old ones, and draws a gap as idle", () => {
  const sample = (at, rate) => [at, rate, 0, 0, 0, 4];
  const old = {
    seconds: [sample(NOW - HOUR, 1), sample(NOW - 1000, 1), sample(NOW, 1)],
    minutes: [sample(NOW - HOUR, 1)],
  };
  expect(extended(old, { seconds: [sample(NOW, 2)], minutes: [] }, NOW)).toEqual({
    seconds: [sample(NOW - 1000, 1), sample(NOW, 2)],
    minutes: old.minutes,
  });
  expect(averaged([sample(0, 1), sample(1000, 3), sample(4000, 5)], 2000)).toEqual([
    sample(0, 2),
    [2000, 0, 0, 0, 0, null],
    sample(4000, 5),
  ]);
});

describe("a task's output", () => {
  const more = (printed, skipped = 0) => ({ printed, skipped });

  it("is joined, and after a gap starts again", () => {
    const joined = withMore(
      withMore(NO_OUTPUT, more([["stdout", "a"]])),
      more([
        ["stdout", "b"],
        ["stderr", "c"],
      ]),
    );
    expect(joined).toEqual({
      printed: [
        ["stdout", "ab"],
        ["stderr", "c"],
      ],
      isCut: false,
    });
    expect(withMore(joined, more([["stdout", "z"]], 5))).toEqual({ printed: [["stdout", "z"]], isCut: true });
  });

  it("is bounded in its length and its pieces", () => {
    const long = withMore(
      NO_OUTPUT,
      more([
        ["stderr", "lost"],
        ["stdout", `${"x".repeat(MOST_OUTPUT)}end`],
      ]),
    );
    expect(long).toEqual({ printed: [["stdout", `${"x".repeat(MOST_OUTPUT - 3)}end`]], isCut: true });
    const pieces = Array.from({ length: 3 * MOST_PIECES }, (_, at) => [at % 2 ? "stdout" : "stderr", "x"]);
    expect(withMore(NO_OUTPUT, more(pieces)).printed).toHaveLength(MOST_PIECES);
  });

  it("loses its colours and a progress bar's earlier states, and shows other controls", () => {
    expect(shownText("\x1b[31mred\x1b[0m\r\n1%\r99%\n\ta\u202Eb\x1b]0;")).toBe(
      "red\n99%\n\ta\\u{202e}b\\u{1b}]0;",
    );
  });
});
