// Warms up, waits for a line, runs one workload and checks every answer: sdk-client.js WORKLOAD COUNT WINDOW.
import { once } from "node:events";
import { Piscina } from "piscina";
import { BytesMessage, connect, Pool } from "soam-bridge";
import type * as Tiny from "./tiny.js";

type Workload = (count: number) => Promise<void>;

const name = process.argv[2] ?? "";
const count = Number(process.argv[3]);
const window = Number(process.argv[4]);
const WARM_UP = 20_000;

function check(isRight: boolean): void {
  if (!isRight) throw new Error("A task gave the wrong answer.");
}

/** Keeps `window` calls going. */
function windowed(call: (number: number) => Promise<boolean>): Workload {
  return async (calls) => {
    let next = 0;
    const lane = async (): Promise<void> => {
      while (next < calls) check(await call(next++));
    };
    await Promise.all(Array.from({ length: window }, lane));
  };
}

const WORKLOADS: Record<string, () => Promise<Workload>> = {
  async submit() {
    const session = await (await connect("Bench")).createSession();
    return windowed(async (number) => {
      const bytes = Buffer.allocUnsafe(64).fill(0);
      bytes.writeUInt32LE(number);
      return (await session.submit(new BytesMessage(bytes), new BytesMessage())).payload.equals(bytes);
    });
  },
  async call() {
    const pool = await Pool.connect<typeof Tiny>("Bench");
    return windowed(async (number) => (await pool.call("double", [number])) === 2 * number);
  },
  async map() {
    const pool = await Pool.connect<typeof Tiny>("Bench");
    return async (length) => {
      const items = Array.from({ length }, (_, number) => number);
      const results = await pool.map("double", items, { concurrency: window });
      check(results.length === length && results.every((result, number) => result === 2 * number));
    };
  },
  async piscina() {
    const filename = new URL("tiny.js", import.meta.url).href;
    const threads = new Piscina({ filename, name: "double", minThreads: 4, maxThreads: 4 });
    return windowed(async (number) => (await threads.run(number)) === 2 * number);
  },
};

const workload = await (WORKLOADS[name] as () => Promise<Workload>)();
await workload(WARM_UP);
console.log("=> {}");
await once(process.stdin, "data");
const started = performance.now();
await workload(count);
console.log("=>", JSON.stringify({ seconds: (performance.now() - started) / 1000 }));
