import { chromium } from "playwright-core";
import { afterAll, beforeEach } from "vitest";
import { findProgram } from "../../src/support/programs.js";

const MISSING = "There is no chromium on PATH. Install it: apt install chromium";

/** Gives a file's tests one browser. Without Chromium they are skipped, except where scripts/test should have installed it. */
export function useChromium() {
  const executablePath = findProgram("chromium");
  let browser = null;
  beforeEach(async ({ skip }) => {
    if (!executablePath && (process.env.CI || process.getuid() === 0)) throw new Error(MISSING);
    skip(!executablePath, MISSING);
    browser ??= await chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic"] });
  });
  afterAll(() => browser?.close());
  return { newPage: () => browser.newPage() };
}
