import { expect } from "vitest";

export const logRecords = (stderr) =>
  stderr
    .split("\n")
    .filter((line) => line.startsWith("{"))
    .map((line) => JSON.parse(line));

/** Checks for exactly one error, without a stack trace, and returns it. */
export function soleError({ status, stdout, stderr }, expectedStatus = 1) {
  expect({ status, stdout }).toEqual({ status: expectedStatus, stdout: "" });
  expect(stderr.match(/^soam-bridge: /gm), stderr).toHaveLength(1);
  expect(stderr).not.toMatch(/^\s+at .+:\d+/m);
  expect(logRecords(stderr).filter(({ level }) => level !== "info")).toEqual([]);
  return stderr.slice(stderr.indexOf("soam-bridge: "));
}

/** For what gives no event, such as the end of a process that is not our child. */
export const eventually = (read) => expect.poll(read, { timeout: 60_000, interval: 50 });
