// Opens reports of made-up logs in Chromium.
import { pathToFileURL } from "node:url";

import { expect, test } from "vitest";
import { madeUpLog } from "../../bench/made-up-log.js";
import { useChromium } from "../support/chromium.js";
import { fileOf } from "../support/files.js";
import { command, succeed } from "../support/processes.js";

const browser = useChromium();

/** `events` gets whatever the page does but load itself. */
async function open(records, name = "made-up.jsonl") {
  const log = fileOf(name, records.map((record) => JSON.stringify(record)).join("\n"));
  await succeed(process.execPath, [command, "report", log, "--out", `${log}.html`]);
  const page = await browser.newPage();
  const url = pathToFileURL(`${log}.html`).href;
  const events = [];
  page.on("request", (request) => request.isNavigationRequest() || events.push(request.url()));
  page.on("console", (message) => events.push(message.text()));
  await page.goto(url);
  return { page, events };
}

async function expectToFit(page) {
  for (const width of [360, 820, 1120]) {
    await page.setViewportSize({ width, height: 800 });
    expect(await page.evaluate(() => document.documentElement.scrollWidth)).toBe(width);
    const gaps = await page.$$eval(".times:not(details:not([open]) *)", (axes) =>
      axes.flatMap((axis) => {
        const boxes = [...axis.querySelectorAll("text")].map((text) => text.getBoundingClientRect());
        const drawn = boxes.filter((box) => box.width > 0);
        return drawn
          .slice(1)
          .flatMap((box, at) => (box.left === drawn[at].left ? [] : box.left - drawn[at].right));
      }),
    );
    expect(gaps.length).toBeGreaterThan(0);
    expect(Math.min(...gaps), `between labels at ${width}`).toBeGreaterThan(0);
  }
}

test("shows a log's figures, in light and dark and at any width", async () => {
  const records = [...madeUpLog({ tasks: 3000, hosts: 80, batches: 3, batchMinutes: 60 })];
  const failed = records.filter(({ outcome }) => outcome === "failed");
  const { page, events } = await open(records);
  expect(await page.locator("dt:text-is('Failed') + dd").innerText()).toBe(String(failed.length));
  const bars = await page.$$eval(".plot rect.failed", (all) => all.map((bar) => bar.height.baseVal.value));
  expect(bars.reduce((total, height) => total + height)).toBe(failed.length);
  expect(await page.locator(".plot rect.fold").count()).toBe(2);
  expect(await page.locator("#failures tbody tr").first().innerText()).toMatch(/compute-7\..*MemoryError/s);

  const slowest = records.reduce((a, b) => (b.runMs > a.runMs ? b : a));
  const rows = page.locator("#slowest tbody tr:visible");
  expect([await rows.count(), await rows.first().innerText()]).toEqual([
    10,
    expect.stringContaining(slowest.task),
  ]);
  await page.getByText("Show 40 more").click();
  expect(await rows.count()).toBe(50);

  expect(await page.locator(".lanes li > bdi").count()).toBe(80);
  const lane = page.locator(".lanes li", { hasText: "compute-80." });
  expect(await lane.isVisible()).toBe(false);
  await page.locator("summary", { hasText: "compute-80." }).click();
  expect((await lane.locator("path").first().boundingBox()).height).toBeGreaterThan(0);

  const background = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
  const light = await background();
  await page.emulateMedia({ colorScheme: "dark" });
  expect(await background()).not.toBe(light);
  await expectToFit(page);
  expect(events).toEqual([]);
});

test("users' text stays text", async () => {
  const texts = [
    "<script>console.log(1)</script>",
    `"'><img src=x onerror=console.log(1)>`,
    "</title></svg></style><!--",
    "&lt;b&gt; $& __proto__",
    "W".repeat(120),
    "\u202Eleft\0\n\uD800",
  ];
  const shown = texts.with(-1, String.raw`\u{202e}left\u{0}\u{a}\u{d800}`);
  const records = [...madeUpLog({ tasks: texts.length, hosts: 1, batches: 1, batchMinutes: 1 })];
  for (const [at, record] of records.entries()) {
    for (const field of ["task", "function", "client", "application", "host", "package", "cause"])
      record[field] = texts[at];
    record.outcome = "failed";
  }
  const name = "<img src=x onerror=console.log(1)>&amp;.jsonl";
  const { page, events } = await open(records, name);
  expect([await page.title(), await page.innerText("h1")]).toEqual(Array(2).fill(`Task report: ${name}`));
  for (const place of ["#functions .table:first-of-type", "#failures", "#slowest", "#hosts"]) {
    expect(new Set(await page.locator(`${place} bdi`).allTextContents())).toEqual(new Set(shown));
  }
  expect(await page.locator("script, img, bdi *, [onerror]").count()).toBe(0);
  await expectToFit(page);
  expect(events).toEqual([]);

  // Were markup to get through, the page's policy would still stop it.
  await expect(page.addScriptTag({ content: "document.title = 'ran'" })).rejects.toThrow(
    /Content Security Policy/,
  );
});
