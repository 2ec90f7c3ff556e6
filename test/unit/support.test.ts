import { getEventListeners } from "node:events";
import { expect, it } from "vitest";
import { printable } from "../../src/support/log.js";
import { quoteForShell, runProgram } from "../../src/support/programs.js";
import { readTextFile } from "../../src/support/text-file.js";
import { checkWait, waitFor } from "../../src/support/waits.js";

const never = new Promise(() => {});

it("lets any number of waits share one signal", async () => {
  const controller = new AbortController();
  const waits = Array.from({ length: 100 }, () =>
    waitFor(never, "it", { signal: controller.signal }).catch((error) => error.cause),
  );
  expect(getEventListeners(controller.signal, "abort")).toHaveLength(1);
  controller.abort("why");
  expect(await Promise.all(waits)).toEqual(Array(100).fill("why"));
  await expect(waitFor(never, "it", { signal: controller.signal })).rejects.toMatchObject({
    code: "ABORTED",
  });
});

it.each([0, -1, Number.NaN, "5"])("refuses a timeout of %s", (timeoutMs) => {
  expect(() => checkWait("it", { timeoutMs })).toThrow(/above 0/);
});

it("ends a program that outlasts its time, or prints without end", async () => {
  await expect(runProgram("sleep", ["1000"], { timeoutMs: 1 })).rejects.toMatchObject({ code: "TIMEOUT" });
  await expect(runProgram("yes", [], { timeoutMs: 170_000 })).rejects.toMatchObject({
    code: "LIMIT_EXCEEDED",
  });
});

it("refuses a file without end", async () => {
  await expect(readTextFile("/dev/zero", "profile")).rejects.toThrow(/over the limit of 4 MiB/);
});

it("keeps text as text in a shell and on a terminal", async () => {
  const text = `a 'b' "$HOME" \`c\` \\ *\n;`;
  expect(
    (await runProgram("sh", ["-c", `printf %s ${quoteForShell(text)}`], { timeoutMs: 170_000 })).stdout,
  ).toBe(text);
  expect(printable("a\u001b[2J\rb\nsoam-bridge: c")).toBe("a\\x1b[2J\\x0db\n  soam-bridge: c");
});
