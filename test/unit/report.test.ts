// Every record here is made up.
import { readFileSync, symlinkSync } from "node:fs";
import { gzipSync } from "node:zlib";
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { madeUpLog } from "../../bench/made-up-log.js";
import { parseLine } from "../../src/observe/read-log/parse.js";
import { readLog } from "../../src/observe/read-log/read-log.js";
import { SeenRecords } from "../../src/observe/read-log/seen-records.js";
import { MOST_GROUPS } from "../../src/observe/report/groups.js";
import { OTHERS } from "../../src/observe/report/names.js";
import { renderPage } from "../../src/observe/report/page/page.js";
import { MOST_CAUSES, MOST_HOSTS, Summarizer } from "../../src/observe/report/summary.js";
import { DAY, HOUR } from "../../src/support/durations.js";
import { logRecords, soleError } from "../support/checks.js";
import { fileOf } from "../support/files.js";
import { cli, command, fixture, run } from "../support/processes.js";

const [record] = madeUpLog({ tasks: 1, hosts: 1, batches: 1, batchMinutes: 1 });
const line = (changes = {}) => `${JSON.stringify({ ...record, ...changes })}\n`;
const [task] = parseLine(line()).tasks;
const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);

async function read(content) {
  const tasks = [];
  return { tasks, ...(await readLog(fileOf("tasks.jsonl", content), (each) => tasks.push(each))) };
}

function summarize(changes) {
  const summarizer = new Summarizer();
  for (const change of changes) summarizer.add({ ...task, ...change });
  return summarizer.finish();
}

describe("reading", () => {
  // Long enough for chunks to end inside lines and letters.
  const host = "é漢😀".repeat(25);
  const text = line({ host }).repeat(600);
  const utf16 = (content) => Buffer.from(content, "utf16le");

  test.each([
    ["CRLF and a BOM", `\uFEFF${text.replaceAll("\n", "\r\n")}`],
    ["no last line end", text.trimEnd()],
    ["UTF-16LE", utf16(`\uFEFF${text}`)],
    ["UTF-16BE", utf16(`\uFEFF${text}`).swap16()],
    ["gzipped UTF-16", gzipSync(utf16(`\uFEFF${text}`))],
    ["joined gzip files", Buffer.concat([gzipSync(text.slice(0, 9)), gzipSync(text.slice(9))])],
  ])("%s", async (_, content) => {
    const { tasks, lines } = await read(content);
    expect([tasks.map((each) => each.host), lines]).toEqual([Array(600).fill(host), 0]);
  });

  test("keeps the record that follows a cut, wherever the cut is", () => {
    const cut = line({ client: '{"version":1}{' });
    for (let at = 1; at < cut.length - 1; at++) {
      expect(parseLine(cut.slice(0, at) + line())).toMatchObject({ tasks: [task], isDamaged: true });
    }
  });

  test("keeps the records round one that was cut within a letter", async () => {
    const whole = Buffer.from(line({ host }));
    const cut = whole.subarray(0, whole.indexOf("漢") + 1);
    const found = await read(Buffer.concat([whole, cut, whole, cut, Buffer.from("\n"), whole, cut]));
    expect([found.tasks.map((each) => each.host), found.firstLines]).toEqual([
      [host, host, host],
      [2, 3, 5],
    ]);
  });

  test("names a line that is not UTF-8, and guesses no encoding", async () => {
    const found = await read(Buffer.from(line() + line({ host: "Zürich" }), "latin1"));
    expect(found).toMatchObject({ tasks: { length: 2 }, undecodedLine: 2 });
    await expect(read(utf16(line()))).rejects.toThrow(/line 1 has zero bytes, as in UTF-16/);
  });

  test("counts damage, but not blank lines or unknown fields", async () => {
    const wrong = [
      { runMs: -1 },
      { runMs: 1e300 },
      { host: 7 },
      { ended: "2026-03-02T09:00:00" },
      { outcome: "" },
    ];
    const zeros = "\0".repeat(3e6);
    const found = await read(
      [line({ more: { a: 1 } }), "\nnull\n", ...wrong.map(line), zeros, line()].join(""),
    );
    expect(found).toEqual({ tasks: [task, task], lines: 7, firstLines: [3, 4, 5, 6, 7], endsEarly: false });
  });

  test.each([
    ["version", 0],
    ["task", 7],
    ["client", null],
    ["application", undefined],
    ["host", 7],
    ["package", {}],
    ["sent", ""],
    ["ended", "2026-02-30T09:00:00Z"],
    ["runMs", "5"],
    ["cpuMs", -1],
    ["peakMemoryBytes", 2 ** 53],
    ["attempts", null],
    ["outcome", "lost"],
    ["cause", false],
    ["function", 7],
    ["cores", 1.5],
    ["gpus", -1],
    ["calls", 0],
    ["succeededCalls", "1"],
    ["failedCalls", [["KeyError"]]],
  ])("names a wrong %s", (field, value) => {
    expect(parseLine(line({ [field]: value }))).toEqual({ tasks: [], isDamaged: true, wrongField: field });
  });

  test("needs only a few fields, and reads a time in any zone", () => {
    const least = { task: "t", client: "c", application: "a", attempts: 0, outcome: "canceled" };
    const text = JSON.stringify({ version: 1, ...least, ended: "1970-01-01T01:00:00.25+01:00", session: 7 });
    const absent = [
      "function",
      "cores",
      "gpus",
      "batch",
      "host",
      "package",
      "cause",
      "sent",
      "runMs",
      "cpuMs",
      "peakMemoryBytes",
    ];
    expect(parseLine(text).tasks).toEqual([
      {
        ...least,
        ended: 250,
        gridTask: "",
        calls: 1,
        ...Object.fromEntries(absent.map((field) => [field, null])),
      },
    ]);
  });

  test("reads a cut gzip file as far as it goes", async () => {
    const { tasks, endsEarly } = await read(gzipSync(text).subarray(0, -40));
    expect([tasks.length > 300, endsEarly]).toEqual([true, true]);
  });

  test("cuts long names, and keeps them apart", async () => {
    const { tasks } = await read(["a", "b"].map((end) => line({ host: "x".repeat(9000) + end })).join(""));
    expect(tasks[0].host).toHaveLength(120);
    expect(tasks[0].host).not.toBe(tasks[1].host);
  });
});

describe("copies", () => {
  test("are told from other tasks, and from other runs of one task", () => {
    const changes = [
      {},
      { task: "0" },
      { client: "c" },
      { application: "a" },
      { session: "9" },
      { symphonyTask: "9" },
      { host: "h" },
      { outcome: "canceled" },
      { ended: "2026-03-03T00:00:00Z" },
    ];
    const tasks = changes.flatMap((change) => parseLine(line(change)).tasks);
    for (let index = 1; index <= 50_000; index++) tasks.push({ ...task, task: index.toString(16) });
    const seen = new SeenRecords();
    expect([tasks.every((each) => seen.add(each)), tasks.some((each) => seen.add(each))]).toEqual([
      true,
      false,
    ]);
  });

  test("are still told once memory is full, of the records before that", () => {
    const seen = new SeenRecords(2);
    expect([..."abcac"].map((id) => seen.add({ ...task, task: id }))).toEqual([
      true,
      true,
      true,
      false,
      true,
    ]);
    expect(seen).toMatchObject({ copies: 1, forgotten: 2 });
  });

  test("leave the page as the whole log gives it", async () => {
    const records = [...madeUpLog({ tasks: 90, hosts: 3, batches: 1, batchMinutes: 1 })];
    const lines = records.map((each) => line(each));
    const respaced = lines.slice(30).map((each) => each.replaceAll('":', '": ').replace("\n", "\r\n"));
    const report = (some) => cli(["report", fileOf("tasks.jsonl", some.join(""))]);
    const overlapping = await report([...lines.slice(0, 60), ...respaced]);
    expect(overlapping.stdout).toBe((await report(lines)).stdout);
    expect(overlapping.stderr).toContain("Left out 30 repeated records");
  });
});

describe("summing", () => {
  test("agrees with a direct count, for any times in any order", () => {
    const tasksWithin = (span) =>
      fc.array(
        fc.record({
          ended: fc.tuple(fc.nat(2), fc.nat(span)).map(([batch, ms]) => task.ended + batch * 50 * span + ms),
          runMs: fc.integer({ min: 1, max: span / 4 }),
          host: fc.constantFrom("a", "b", null),
          outcome: fc.constantFrom("succeeded", "failed", "canceled"),
        }),
        { minLength: 1, maxLength: 500, size: "max" },
      );
    const check = (tasks) => {
      const { axis, throughput, hosts, hostCells, slowest } = summarize(tasks);
      const edges = ({ first, width }) => [first * axis.stepMs, (first + width) * axis.stepMs];
      const endedIn = (some, [from, to]) => some.filter(({ ended }) => ended >= from && ended < to).length;
      for (const outcome of ["succeeded", "failed", "canceled"]) {
        const own = tasks.filter((each) => each.outcome === outcome);
        const counts = throughput.map((column) => column[outcome]);
        expect(counts).toEqual(throughput.map((column) => endedIn(own, edges(column))));
        expect(sum(counts)).toBe(own.length);
      }
      for (const { name, running, failures } of hosts) {
        const own = tasks.filter(({ host }) => host === name);
        const failed = own.filter(({ outcome }) => outcome === "failed");
        const mean = ([from, to]) =>
          sum(
            own.map(({ ended, runMs }) => Math.max(0, Math.min(to, ended) - Math.max(from, ended - runMs))),
          ) /
          (to - from);
        expect(running).toEqual(hostCells.map(edges).map(mean));
        expect(failures).toEqual(hostCells.map((cell) => endedIn(failed, edges(cell))));
      }
      const times = tasks.map(({ runMs }) => runMs).sort((a, b) => b - a);
      expect(slowest.map(({ tookMs }) => tookMs)).toEqual(times.slice(0, 50));
    };
    fc.assert(fc.property(fc.constantFrom(40, 4000, HOUR, 20 * DAY).chain(tasksWithin), check), {
      numRuns: 60,
    });
  });

  test("folds idle months, but not the time of one long task", () => {
    const bursts = [0, 1000, 90 * DAY, 90 * DAY + 1000].map((ms) => ({ ended: task.ended + ms, runMs: 5 }));
    expect(summarize(bursts).axis).toMatchObject({ stepMs: 50, stretches: { length: 2 } });
    expect(summarize([...bursts, { ...bursts[3], runMs: 90 * DAY }]).axis.stretches).toHaveLength(1);
  });

  test("gives quantiles within 1%, and ranks an untimed failure by its time on the grid", () => {
    const untimed = ["failed", "canceled"].map((outcome) => ({
      outcome,
      runMs: null,
      sent: task.ended - 5000,
    }));
    const { runMs, slowest } = summarize([
      ...Array.from({ length: 1000 }, (_, ms) => ({ runMs: ms })),
      ...untimed,
    ]);
    expect(Math.abs(runMs.median - 499)).toBeLessThan(5);
    expect(Math.abs(runMs.p99 - 989)).toBeLessThan(10);
    expect(slowest.slice(0, 2)).toMatchObject([{ outcome: "failed", tookMs: 5000 }, { tookMs: 999 }]);
  });

  test("loses no task beyond its limits, and keeps the page small", () => {
    const failure = (_, n) => ({
      host: `h${n}`,
      function: `f${n}`,
      cause: `c${n}`,
      outcome: "failed",
      ended: task.ended + n,
    });
    const summary = summarize(Array.from({ length: MOST_HOSTS + 7 }, failure));
    expect(summary.hosts.at(-1)).toMatchObject({ name: OTHERS, calls: 7, failed: 7 });
    expect(summary.causes.get(OTHERS)).toBe(MOST_HOSTS + 7 - MOST_CAUSES);
    expect(summary.groups.functions[0]).toMatchObject({ name: OTHERS, failed: MOST_HOSTS + 7 - MOST_GROUPS });
    const page = renderPage(summary, "made-up", []);
    expect(page).toContain("Not listed: 801 more functions, with 801 tasks.");
    expect(page).toContain("Not listed: 9,801 more hosts, with 9,801 failures.");
    expect(page.length).toBeLessThan(2.5e6);
  });
});

describe("groups", () => {
  const rowsOf = (page, heading) =>
    [...page.match(new RegExp(`<h3>${heading}</h3>.*?</table>`))[0].matchAll(/<tr>(.*?)<\/tr>/g)].map(
      ([, row]) => row.replace(/<\/t[dh]><t[dh][^>]*>/g, " | ").replace(/<[^>]+>/g, ""),
    );
  const pageOf = async (content) => renderPage(summarize((await read(content)).tasks), "made-up", []);
  const released = readFileSync(fixture("task-log-0.1.0.jsonl"), "utf8");
  const batch = (calls, succeededCalls, failedCalls, more) =>
    line({
      function: "price",
      cores: 1,
      client: "job.py[7]",
      host: "h",
      calls,
      succeededCalls,
      failedCalls,
      ...more,
    });

  test("count the calls of batches, and what their cores and GPUs cost", async () => {
    const page = await pageOf(
      batch(
        1000,
        997,
        [
          ["KeyError", 2],
          [null, 1],
        ],
        { runMs: 1000, outcome: "failed", cause: "KeyError" },
      ) +
        batch(10, 0, [], { runMs: null, outcome: "canceled" }) +
        batch(0, 0, [], { runMs: null, outcome: "failed", cause: "failed by the grid" }) +
        batch(1, 1, [], { function: "train", cores: 4, gpus: 2, runMs: HOUR }),
    );
    expect(rowsOf(page, "By function")).toEqual([
      "Function | Calls | Failed | Median | 99th percentile | Run time | Core time | GPU time",
      "train | 1 | 0 | 59.9 min | 59.9 min | 1 h | 4 h | 2 h",
      "price | 1,010 | 3 (0.3%) | 1 ms | 1 ms | 1 s | 1 s | –",
    ]);
    expect(rowsOf(page, "By cores and GPUs").slice(1)).toEqual([
      expect.stringMatching(/^4 cores, 2 GPUs \| 1 \|/),
      expect.stringMatching(/^1 core \| 1,010 \|/),
    ]);
    expect(rowsOf(page, "By host")[1]).toBe("h | 3 | 0.3% | KeyError 2no cause recorded 1");
    expect(page.replace(/<[^>]+>/g, " ")).toMatch(
      /Calls +1,011 +in 4 tasks.* Succeeded +998 .* Failed +3 .* moved +10 /,
    );
  });

  test("make a page of a log in which no call ended", async () => {
    expect(await pageOf(batch(0, 0, [], { outcome: "failed" }))).not.toMatch(/NaN|Infinity/);
  });

  test("take a log of 0.1.0, alone or with later lines", async () => {
    const alone = await pageOf(released);
    expect(alone).toContain("an earlier release wrote it");
    expect(rowsOf(alone, "By client")).toEqual([
      "Client | Tasks | Failed | Median | 99th percentile | Run time",
      expect.stringMatching(/ \| 3 \| 1 \(33.3%\) \|/),
    ]);
    const { client } = JSON.parse(released.split("\n")[0]);
    const mixed = await pageOf(released + batch(1, 1, [], { client, cores: 2, runMs: HOUR }));
    expect(rowsOf(mixed, "By function").slice(1)).toEqual([
      expect.stringMatching(/^price \| 1 \| 0 \|.* 2 h$/),
      expect.stringMatching(/^no function recorded \| 3 \| 1 .* –$/),
    ]);
    expect(rowsOf(mixed, "By client")[1]).toMatch(/ \| 4 \| 1 .* ≥ 2 h$/);
  });
});

describe.concurrent("the command", () => {
  const inTerminal = (file) =>
    run("python3", [
      "-c",
      "import pty, sys; pty.spawn(sys.argv[1:])",
      process.execPath,
      command,
      "report",
      file,
    ]);

  test("prints the page, and reports damage there and on stderr", async () => {
    const file = fileOf("tasks.jsonl", `${line()}{"vers\n`);
    const { status, stdout, stderr } = await cli(["report", file]);
    expect(status).toBe(0);
    expect(stdout).toMatch(/^<!doctype html>.*1 damaged line \(line 2\).*<\/html>\n$/s);
    expect(logRecords(stderr)).toMatchObject([
      { level: "warn", msg: expect.stringContaining("1 damaged line") },
    ]);
    expect((await cli(["report", file, "--out", `${file}.out`])).stdout).toBe("");
    expect(readFileSync(`${file}.out`, "utf8")).toBe(stdout);
  });

  test("on a terminal, writes beside the log", async () => {
    const file = fileOf("tasks.html", line());
    expect((await inTerminal(file)).stdout.trim()).toBe(`${file}.html`);
    expect(readFileSync(`${file}.html`, "utf8")).toContain("<h1>");
  });

  test("never overwrites the log, even through a link", async () => {
    const file = fileOf("tasks.jsonl", line());
    symlinkSync(file, `${file}.html`);
    expect(soleError(await cli(["report", file, "--out", `${file}.html`]), 2)).toContain("is the log itself");
    expect((await inTerminal(file)).stdout).toContain("is the log itself");
    expect(readFileSync(file, "utf8")).toBe(line());
  });

  test.each([
    ["an empty log", "\n", /is empty.*run a task/],
    ["another kind of file", "a,b\n1,2\n", /2 lines and no task record: line 1 is not a JSON.*--task-log/],
    ["a rewritten log", line({ ended: "yesterday" }), /line 1 has no valid "ended"/],
    ["a later version", line() + line({ version: 2 }), /:2: .*version 2.*Upgrade/],
    ["broken gzip", Buffer.from([0x1f, 0x8b, 1, 2, 3]), /damaged gzip.*Copy it again/],
  ])("refuses %s", async (_, content, message) => {
    expect(soleError(await cli(["report", fileOf("tasks.jsonl", content)]))).toMatch(message);
  });

  test("names a path that it cannot use", async () => {
    const file = fileOf("tasks.jsonl", line());
    expect(soleError(await cli(["report", `${file}.gone`]))).toMatch(/Cannot read.*ENOENT.*Check the path/);
    expect(soleError(await cli(["report", file, "--out", `${file}/page`]))).toMatch(/Cannot write.*--out/);
    const toFullDisk = ["-c", '"$@" >/dev/full', "sh", process.execPath, command, "report", file];
    expect(soleError(await run("sh", toFullDisk))).toMatch(/Cannot write.*ENOSPC/);
  });
});
