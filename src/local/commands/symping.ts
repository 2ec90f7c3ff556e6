import { table } from "../../support/table.js";
import { deferred, waitFor } from "../../support/waits.js";
import { SYMPING_APPLICATION } from "../grid.js";
import { type Command, parseCommand } from "./command.js";
import { usageOf } from "./usage.js";

const MAX_TASKS = 100_000;
const INT_TAG = 4;

/** A message of one int, in the encoding of native/local-sdk/base/streams.h. */
function durationMessage(milliseconds: number): Buffer {
  const message = Buffer.from([INT_TAG, 4, 0, 0, 0, 0, 0, 0, 0]);
  message.writeInt32LE(milliseconds, 5);
  return message;
}

/** Runs real tasks on real instances, so like IBM's it meets only the hosts that got one. */
export const symping: Command = async (grid, { args }, signal) => {
  const { words, values } = parseCommand(args, "mr");
  const { m = "20", r = "50" } = values;
  const tasks = Number(m);
  if (words.length > 0 || !/^\d+$/.test(m) || !/^\d{1,9}$/.test(r) || tasks < 1 || tasks > MAX_TASKS) {
    throw new Error(`${usageOf("symping")}, with 1 to ${MAX_TASKS} tasks`);
  }

  const tasksByHost = new Map<string, number>();
  const roundTrips: number[] = [];
  const finished = deferred();
  const started = performance.now();
  const session = grid.createSession(SYMPING_APPLICATION, { name: "symping" });
  session.attach({
    result: (end) => {
      if ("fault" in end) return finished.reject(new Error(end.fault.text));
      const { host = "" } = end.task;
      tasksByHost.set(host, (tasksByHost.get(host) ?? 0) + 1);
      if (roundTrips.push(performance.now() - started) === tasks) finished.resolve();
    },
    lost: (_, { text }) => finished.reject(new Error(text)),
  });
  session.askFor(tasks);
  const input = durationMessage(Number(r));
  for (let sent = 0; sent < tasks; sent++) session.submit(input);
  await waitFor(finished.promise, "symping's tasks", { signal }).finally(() => session.close());

  const average = roundTrips.reduce((sum, time) => sum + time) / tasks;
  const [fastest, slowest, mean] = [roundTrips[0], roundTrips.at(-1), average].map((time) =>
    time?.toFixed(1),
  );
  return (
    `symping on the soam-bridge local grid. This layout is not IBM's.\n${tasks} tasks of ${r} ms\n\n` +
    table([["HOST", "TASKS"], ...[...tasksByHost].sort()]) +
    `\nRound trip in ms: minimum ${fastest}, maximum ${slowest}, average ${mean}\n`
  );
};
