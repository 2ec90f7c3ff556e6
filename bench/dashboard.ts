// Measures the dashboard: on a simulated grid of 1,000 hosts, and beside a real job on the local grid. scripts/bench-dashboard runs it.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import { gzipSync } from "node:zlib";
import { type Browser, chromium } from "playwright-core";
import { newSecret } from "../dist/observe/dashboard/access.js";
import { Feed } from "../dist/observe/dashboard/feed.js";
import { Processes } from "../dist/observe/dashboard/processes.js";
import { serveDashboard } from "../dist/observe/dashboard/server.js";
import type { Update } from "../dist/observe/dashboard/view.js";
import { shipped } from "../dist/support/files.js";
import { findProgram } from "../dist/support/programs.js";
import { table } from "../dist/support/table.js";
import { MadeUpJob } from "./made-up-activity.js";

const UPDATES = 15;
const PAGE_SECONDS = 20;
const TURNS = 10;
const TURN_MS = 3000;
/** A page that has just opened is still loading and compiling, and one that has closed is still ending. */
const SETTLING_MS = 4000;
const JOB = `
import itertools
from soam_bridge import Executor
with Executor() as grid:
    for number in grid.map(abs, itertools.count()):
        if number % 500 == 0:
            print(number, flush=True)
`;

const quantile = (figures: number[], share: number): number =>
  figures.toSorted((a, b) => a - b)[Math.floor(share * (figures.length - 1))] ?? Number.NaN;
const spread = (figures: number[], unit: string): string =>
  `${quantile(figures, 0.5).toFixed(1)} ${unit} (${quantile(figures, 0).toFixed(1)} to ${quantile(figures, 1).toFixed(1)})`;

/** With a quarter of an hour behind it, so that its charts are full. */
function largeJob(): { job: MadeUpJob; processes: Processes } {
  const job = new MadeUpJob({ hosts: 1000, slotsEach: 10, held: 100_000 });
  const { now } = Date;
  for (let second = 900; second > 0; second--) {
    const then = now() - 1000 * second;
    Date.now = () => then;
    job.step();
  }
  Date.now = now;
  const processes = new Processes();
  processes.add(job.activity);
  return { job, processes };
}

/** The job stands still while an update is made, so the CPU time is the update's. */
async function measureServer(job: MadeUpJob, processes: Processes): Promise<string[][]> {
  const feed = new Feed(processes);
  const updates: { plain: number; sent: number; cpuMs: number }[] = [];
  for (let after = 0; updates.length <= UPDATES; ) {
    // At this size there is an update every other second.
    job.step();
    job.step();
    await sleep(2000);
    const before = process.cpuUsage();
    const json = await feed.next(after);
    const sent = gzipSync(json, { level: 1 }).length / 1000;
    const { user, system } = process.cpuUsage(before);
    updates.push({ plain: json.length / 1000, sent, cpuMs: (user + system) / 1000 });
    after = (JSON.parse(json) as Update).at;
  }
  const [first, ...rest] = updates;
  const of = (key: "plain" | "sent" | "cpuMs"): number[] => rest.map((update) => update[key]);
  return [
    ["The first update, as sent", `${first?.sent.toFixed(1)} kB`],
    ["Each later one, as sent", spread(of("sent"), "kB")],
    ["Each later one, as JSON", spread(of("plain"), "kB")],
    ["The server's CPU for each", spread(of("cpuMs"), "ms")],
  ];
}

async function measurePage(job: MadeUpJob, processes: Processes, browser: Browser): Promise<string[][]> {
  const token = newSecret();
  const server = await serveDashboard({ host: "127.0.0.1", port: 0 }, token, processes);
  const steps = setInterval(() => job.step(), 1000);
  const page = await browser.newPage({ viewport: { width: 1920, height: 1080 } });
  await page.goto(`${server.address}?token=${token}`);
  await page.locator(".squares").waitFor();
  const devTools = await page.context().newCDPSession(page);
  await devTools.send("Performance.enable", { timeDomain: "threadTicks" });
  const busyMs = async (): Promise<number> =>
    1000 *
    ((await devTools.send("Performance.getMetrics")).metrics.find(({ name }) => name === "TaskDuration")
      ?.value ?? Number.NaN);
  const before = await busyMs();
  for (let update = 0; update < UPDATES; update++) await page.waitForResponse(/update/);
  const eachMs = ((await busyMs()) - before) / UPDATES;
  const frames = await page.evaluate<number[]>(`(async () => {
    const times = [];
    while (times.length < ${60 * PAGE_SECONDS}) times.push(await new Promise(requestAnimationFrame));
    return times.slice(1).map((time, at) => time - times[at]);
  })()`);
  await page.screenshot({ path: ".cache/bench-dashboard.png" });
  clearInterval(steps);
  await page.close();
  await server.close();
  const frame = (share: number): string => quantile(frames, share).toFixed(1);
  return [
    ["The page's CPU for each", `${eachMs.toFixed(1)} ms`],
    ["Between frames", `median ${frame(0.5)} ms, 99th percentile ${frame(0.99)}, most ${frame(1)}`],
  ];
}

/** Each opens a page, and returns what closes it. */
function viewers(url: string, browser: Browser): Record<string, () => Promise<() => Promise<unknown>>> {
  return {
    "No page": async () => async () => {},
    "A page's requests": async () => {
      let isOpen = true;
      const asking = (async () => {
        for (let after = 0; isOpen; )
          after = ((await (await fetch(`${url.replace("?", "update?")}&after=${after}`)).json()) as Update)
            .at;
      })();
      return () => {
        isOpen = false;
        return asking;
      };
    },
    "Chromium on the same cores": async () => {
      const page = await browser.newPage();
      await page.goto(url);
      await page.locator("#figures").waitFor();
      return () => page.close();
    },
  };
}

/** One job runs throughout, and the viewers take turns, so that they meet the same noise. */
async function measureThroughput(browser: Browser): Promise<string[][]> {
  const python = shipped(".venv/scaler-newest/bin/python");
  const up = spawn(process.execPath, [
    shipped("bin/soam-bridge.js"),
    "up",
    "Bench",
    "--local",
    "--no-ship",
    "--",
    python,
    "-c",
    JOB,
  ]);
  let done = 0;
  let url: string | undefined;
  const numbers = createInterface(up.stdout).on("line", (line) => {
    done = Number(line);
  });
  createInterface(up.stderr).on("line", (line) => {
    url ??= /http:\S+/.exec(line)?.[0];
  });
  const exit = once(up, "exit");
  try {
    await Promise.race([once(numbers, "line"), exit]);
    if (!url || up.exitCode !== null)
      throw new Error("up has not started the job. Run it by hand to see why.");
    await sleep(10_000);
    const turns = Object.entries(viewers(url, browser)).map(([name, open]) => ({
      name,
      open,
      rates: [] as number[],
    }));
    for (let turn = 0; turn < TURNS; turn++) {
      for (const { open, rates } of turn % 2 ? turns.toReversed() : turns) {
        const close = await open();
        await sleep(SETTLING_MS);
        const from = { done, at: performance.now() };
        await sleep(TURN_MS);
        rates.push((done - from.done) / (performance.now() - from.at));
        await close();
      }
    }
    return turns.map(({ name, rates }) => {
      const ratios = rates.map((rate, turn) => (100 * rate) / (turns[0]?.rates[turn] ?? Number.NaN));
      const quartiles = [0.25, 0.75].map((share) => quantile(ratios, share).toFixed(0)).join(" to ");
      return [
        name,
        `${spread(rates, "thousand calls a second")}, or ${quantile(ratios, 0.5).toFixed(1)}% (quartiles ${quartiles})`,
      ];
    });
  } finally {
    up.kill();
    await exit;
  }
}

const wanted = process.argv.slice(2);
const browser = await chromium.launch({ executablePath: findProgram("chromium"), args: ["--disable-gpu"] });
try {
  if (!wanted.includes("throughput")) {
    const { job, processes } = largeJob();
    const rows = [...(await measureServer(job, processes)), ...(await measurePage(job, processes, browser))];
    console.log(table([["Simulated", "100,000 tasks held, and 10,000 running on 1,000 hosts"], ...rows]));
  }
  if (!wanted.includes("simulated"))
    console.log(
      table([["Local grid", "an Executor's map of no-ops"], ...(await measureThroughput(browser))]),
    );
} finally {
  await browser.close();
}
