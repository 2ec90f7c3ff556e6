// How long a task takes when Symphony has to start an instance for it, beside what Node and Python alone take.
import { execFileSync } from "node:child_process";
import { existsSync } from "node:fs";
import { resolve } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { ranOf } from "../../dist/dispatch/replies.js";
import { RUNNER_SESSION_TYPE, RunnerClient } from "../../dist/dispatch/runner-client.js";
import { connect } from "../../dist/index.js";

const STARTS = 15;
/** For the last instance's children to end too. */
const SETTLE_MS = 150;

const python = resolve(process.argv[2] as string);
const NO_OP = `import cloudpickle
from scaler.client.serializer.default import DefaultSerializer
print(cloudpickle.dumps(DefaultSerializer()).hex(), cloudpickle.dumps(lambda: None).hex())`;
const inputs = execFileSync(python, ["-c", NO_OP], { encoding: "utf8" })
  .split(" ")
  .map((hex) => Buffer.from(hex, "hex"));

async function timed<T>(times: number[], action: () => T): Promise<Awaited<T>> {
  const started = performance.now();
  const value = await action();
  times.push(performance.now() - started);
  return value;
}

const connection = await connect("Bench");
const client = new RunnerClient(await connection.createSession({ type: RUNNER_SESSION_TYPE }));
const call = async (): Promise<number> => {
  const calls = [inputs.map((_, blob) => ({ blob }))];
  const ran = ranOf(await client.exchange({ op: "run", kind: "scaler", calls }, inputs, {}));
  if (!ran?.results[0].ok) throw new Error("The task failed.");
  return Number(ran.instance);
};

const times = { cold: [] as number[], warm: [] as number[], bare: [] as number[] };
// The first start also unpacks the package, which a host does only once.
let instance = await call();
for (let start = 0; start < STARTS; start++) {
  process.kill(instance, "SIGKILL");
  while (existsSync(`/proc/${instance}`)) await sleep(5);
  await sleep(SETTLE_MS);
  // With no environment, as an instance has none. NODE_EXTRA_CA_CERTS alone can treble Node's time.
  await timed(times.bare, () => {
    execFileSync(process.execPath, ["-e", "0"], { env: {} });
    execFileSync(python, ["-c", "import cloudpickle"], { env: {} });
  });
  instance = await timed(times.cold, call);
  if ((await timed(times.warm, call)) !== instance) throw new Error("The instance did not stay warm.");
}
await connection.close();
console.log(`=> ${JSON.stringify(times)}`);
