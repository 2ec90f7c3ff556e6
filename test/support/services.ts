import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { connect } from "soam-bridge";
import { onTestFinished } from "vitest";
import { Order } from "../fixtures/messages.js";
import { scratch } from "./processes.js";

let applications = 0;

/** Connects for the length of the test. `ask` sends an Order, and gives the value of the reply. */
export async function connectTo(name) {
  const connection = await connect(name);
  onTestFinished(() => connection.close());
  const open = async (options) => {
    const session = await connection.createSession({ type: "RecoverableAllHistoricalData", ...options });
    return {
      session,
      ask: async (...order) => (await session.submit(new Order(...order), new Order())).value,
    };
  };
  return { connection, open };
}

/** A new application of test/fixtures/service.js, whose journal lists the handlers that have run. */
export async function freshService(grid, profile = {}) {
  const name = `Service${++applications}`;
  const file = join(scratch(), "journal");
  writeFileSync(file, "");
  await grid.registerService(name, { ...profile, env: { JOURNAL: file, ...profile.env } });
  const journal = (pattern = /./) =>
    readFileSync(file, "utf8")
      .split("\n")
      .filter((line) => pattern.test(line));
  return { name, journal, ...(await connectTo(name)) };
}
