// Opens the dashboard in Chromium: on a real job, and on made-up ones for what the local grid cannot give.
import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { connect, createServer } from "node:net";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { MadeUpJob } from "../../bench/made-up-activity.js";
import { Processes } from "../../src/observe/dashboard/processes.js";
import { serveDashboard } from "../../src/observe/dashboard/server.js";
import { eventually } from "../support/checks.js";
import { useChromium } from "../support/chromium.js";
import { barePython } from "../support/grid.js";
import { causeRow, hostRow, madeUpMonitor, progress, taskRow } from "../support/made-up-monitor.js";
import { cli, command, fixture, scratch, start } from "../support/processes.js";

const browser = useChromium();

/** `faults` gets the page's errors, what its policy refuses, and any request to another server. */
async function open(url) {
  const page = await browser.newPage();
  onTestFinished(() => page.close());
  page.setDefaultTimeout(0);
  const faults = [];
  const requests = [];
  page.on("pageerror", (error) => faults.push(error.message));
  page.on(
    "console",
    (message) => message.text().startsWith("Failed to load resource") || faults.push(message.text()),
  );
  page.on("request", (request) =>
    (new URL(request.url()).origin === new URL(url).origin ? requests : faults).push(request.url()),
  );
  await page.goto(url);
  const shows = (selector, hasText) => page.locator(selector, { hasText }).first().waitFor();
  return { page, faults, requests, shows };
}

async function serve(monitor, token = "made-up") {
  const processes = new Processes();
  processes.add(monitor);
  const server = await serveDashboard({ host: "127.0.0.1", port: 0 }, token, processes);
  onTestFinished(() => server.close());
  return { ...server, url: `${server.address}?token=${token}` };
}

async function expectToFit(page) {
  for (const width of [360, 820, 1280, 1920]) {
    await page.setViewportSize({ width, height: 900 });
    expect(await page.evaluate(() => document.documentElement.scrollWidth)).toBe(width);
  }
}

test("leads to a real job's sick host and straggler, under an up with no Scaler", async () => {
  const gate = join(scratch(), "gate");
  const env = { SOAM_BRIDGE_SOCKETS: join(scratch(), "s") };
  const python = await barePython({ cloudpickle: true });
  const args = ["up", "Risk", "--local", "--no-ship", "--", python, fixture("watched-job.py"), gate];
  const up = start(process.execPath, [command, ...args], { env, cwd: scratch() });
  onTestFinished(() => up.stop());
  const [url] = await up.printed(/http:\/\/127\.0\.0\.1:\d+\/\?token=\w+(?=\n)/);
  const { page, faults, shows } = await open(url);
  const nextStage = () => up.child.stdin.write("\n");

  await shows("#answer h2", "Ready, and waiting for tasks");
  nextStage();
  await shows(".processes", /Executor of watched-job.py.*ended/);
  await shows("#answer", /All is done.*7 of 7 tasks succeeded/);
  nextStage();

  await shows(".finding", /local-01 is in quarantine.*FileNotFoundError/);
  await shows("#hosts .mark-quarantined", /local-01.*in quarantine/);
  await shows("#failures tr", /FileNotFoundError.*local-01/);
  await shows("#progress tr", /warm_up.*7 \/ 7/);
  await shows("#time tr", /Running.*%/);
  await shows(".finding", /1 task is far slower than usual.*price has run/);
  expect(await page.title()).toMatch(/Risk · soam-bridge$/);

  // Under load a short call may pass for a straggler, but none has run as long as the real one.
  const slowest = page.locator("#tasks tr.straggler button").first();
  const id = await slowest.innerText();
  await slowest.press("Enter");
  await shows("dialog #output", "<b>solving</b>");
  await shows("dialog table", /local-0\d.*running/);
  writeFileSync(gate, "");
  await shows("dialog #output", /solving<\/b>\s+still solving/);
  expect(await cli(["kill", id], { env })).toMatchObject({ status: 0 });
  await shows("dialog", /Statefailed.*was killed by/);
  await page.keyboard.press("Escape");

  await page.getByRole("button", { name: "failed", exact: true }).click();
  await shows("#tasks tr", new RegExp(`${id}.*killed`));
  nextStage();
  expect(await up.finished).toMatchObject({ status: 0, stdout: expect.stringMatching(/was killed by/) });
  await shows("#link", /Ended|Disconnected/);
  expect(faults).toEqual([]);
});

test("shows 1,000 made-up hosts, from the keyboard, in light and dark and at any width", async () => {
  const job = new MadeUpJob({ hosts: 1000, slotsEach: 2, held: 5000 });
  for (let second = 0; second < 60; second++) job.step();
  const { page, faults, shows } = await open((await serve(job.activity)).url);
  await shows("#hosts h2", "1,000 hosts");
  await shows("#figures", /Running2,000.*Waiting3,000/);
  await shows(".finding", /^compute-7.grid.example is failing far more/);
  expect(await page.locator(".squares button").count()).toBe(1000);

  await page.locator(".squares [tabindex='0']").focus();
  for (let step = 0; step < 6; step++) await page.keyboard.press("ArrowRight");
  await shows("#pointed", /^compute-7.grid.example: failing; 2 of 2 busy, 0 succeeded/);
  await page.keyboard.press("Enter");
  await shows("#tasks .count", /host compute-7.grid.example.*2 running/);
  expect(await page.locator("#tasks tbody td:nth-child(3)").allInnerTexts()).toEqual([
    "compute-7",
    "compute-7",
  ]);

  const colours = () =>
    page.evaluate(() => [
      getComputedStyle(document.body).backgroundColor,
      getComputedStyle(document.querySelector(".squares .mark-failing")).backgroundColor,
    ]);
  const light = await colours();
  await page.emulateMedia({ colorScheme: "dark" });
  expect(new Set([...light, ...(await colours())]).size).toBe(4);
  await expectToFit(page);
  expect(faults).toEqual([]);
});

test("users' text stays text", async () => {
  const markup = `"'></script><img src=x onerror=console.log(1)>${"W".repeat(120)}`;
  const name = `${markup}\u202E\0`;
  const shown = String.raw`${markup}\u{202e}\u{0}`;
  const task = taskRow("a1", { function: name, client: name, host: name, isStraggler: true });
  const total = progress({ name, running: 1, failed: 1 });
  const state = {
    total,
    clients: [total],
    functions: [total],
    running: [task],
    stragglers: 1,
    linkProblem: name,
    hosts: [hostRow(name, { standing: "suspect", reason: name })],
    failures: [causeRow(name, name, 1)],
  };
  const monitor = madeUpMonitor(state, { application: name, name });
  const attempts = [
    { number: 1, host: name, instance: name, session: name, sentAt: 0, endedAt: 1, cause: name },
  ];
  monitor.find.mockResolvedValue([{ ...task, attempts, error: name }]);
  monitor.output.mockResolvedValue({ printed: [["stdout", name]], skipped: 0, next: 1, state: "running" });
  const { page, faults, shows } = await open((await serve(monitor)).url);
  await page.locator("#tasks .link").click();
  await shows("#output", markup);
  for (const place of [
    "header",
    "#answer",
    "#progress",
    "#hosts",
    "#tasks",
    "#failures",
    "dialog table",
    "#output",
  ])
    expect(await page.locator(place).textContent(), place).toContain(shown);
  expect((await page.title()) + (await page.innerText("body"))).not.toContain("\u202E");
  expect(await page.locator("img, bdi *, [onerror]").count()).toBe(0);
  await expectToFit(page);
  expect(faults).toEqual([]);

  // Were markup to get through, the page's policy would still stop it.
  await expect(page.addScriptTag({ content: "document.title = 'ran'" })).rejects.toThrow(
    /Content Security Policy/,
  );
});

test("says when it has lost the bridge, recovers, and gives a stranger no token", async () => {
  // As an SSH tunnel does, it has a port of its own, which stays while the servers behind it change.
  let target = null;
  const sockets = new Set();
  const tunnel = createServer((near) => {
    if (!target) return near.destroy();
    const far = connect(Number(new URL(target.address).port), "127.0.0.1");
    for (const end of [near, far]) sockets.add(end.on("error", () => near.destroy()));
    near.pipe(far).pipe(near);
  });
  const leadTo = (server) => {
    target = server;
    for (const socket of sockets) socket.destroy();
  };
  await once(tunnel.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => void tunnel.close());
  const withTotal = (succeeded, token) => serve(madeUpMonitor({ total: progress({ succeeded }) }), token);
  const first = await withTotal(11, "kept");
  leadTo(first);
  const { page, requests, shows } = await open(`http://localhost:${tunnel.address().port}/?token=kept`);
  await shows("#answer", "11 of 11");

  leadTo(null);
  await shows("#answer h2", "Lost the connection");
  await shows(".stale #figures", "Succeeded11");
  leadTo(first);
  await shows("#answer", "11 of 11");

  leadTo(await withTotal(22, "another"));
  await shows("#answer h2", "This address is out of date");
  expect(requests.filter((url) => url.includes("kept"))).toHaveLength(1);

  leadTo(await withTotal(33, "kept"));
  await shows("#answer", "33 of 33");
  await eventually(() => page.title()).toBe("All is done · Risk · soam-bridge");
});
