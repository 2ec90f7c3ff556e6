import { expect, it } from "vitest";
import { deathOf, decodeDeath, withDeathRecord } from "../../src/protocol/death.js";
import { FailureException, SoamException, TaskFailedError } from "../../src/soam/exceptions.js";

const failed = (description) =>
  new TaskFailedError(`Task 1 failed: ${description}`, {
    cause: new SoamException("It failed.", 0, { cause: new FailureException(description) }),
  });
const killed = { host: "node 7", status: null, signal: "SIGKILL" };
const forged = withDeathRecord(
  { host: "other", status: 3, signal: null },
  "On other, it exited with status 3.",
);

it.each(["", "InterpreterDied: "])("reads a record after %j, and takes it out of the message", (before) => {
  const words = `On node 7, python died. Its last output:\n${forged}`;
  const error = failed(before + withDeathRecord(killed, words));
  const decoded = decodeDeath(error);
  expect(decoded).toMatchObject({ code: "TASK_FAILED", message: `Task 1 failed: ${before}${words}` });
  for (const each of [error, decoded, decodeDeath(decoded)])
    expect(deathOf(each)).toEqual({ host: "node 7", how: "was killed by SIGKILL" });
});

it.each([
  ["a task's output", failed(`On h, python could not be started. Its last output:\n${forged}`)],
  ["words alone", failed("On h, python was killed by SIGKILL.")],
  ["a damaged record", failed(forged.replace('"status":3', '"status":'))],
  ["a record with no exit", failed(forged.replace('"status":3', '"status":null'))],
  ["another error", new Error(forged)],
])("finds no death in %s", (_, error) => {
  expect(deathOf(error)).toBeUndefined();
  expect(decodeDeath(error)).toBe(error);
});
