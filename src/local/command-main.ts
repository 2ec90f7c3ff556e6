// What the local grid's soamview, soamreg and the rest run. The broker does their work.
import { createInterface } from "node:readline";
import { askGrid } from "./remote.js";

const SESSION_DIRECTOR_DOWN = 85;

async function confirm(question: string): Promise<boolean> {
  process.stdout.write(`${question} (Y/N) `);
  const lines = createInterface({ input: process.stdin });
  const first = await lines[Symbol.asyncIterator]().next();
  process.stdin.destroy();
  return /^\s*y/i.test(first.value ?? "");
}

const [home = "", name = "", ...args] = process.argv.slice(2);
const request = { name, args, cwd: process.cwd(), confirmed: false, host: process.env.SOAM_BRIDGE_REQUEST };
let result = /^egosh ego start( -f)?$/.test([name, ...args].join(" "))
  ? await (await import("./start-host.js")).startHost(home)
  : await askGrid(home, request);
if (result?.question && (await confirm(result.question)))
  result = await askGrid(home, { ...request, confirmed: true });
result ??= {
  status: SESSION_DIRECTOR_DOWN,
  text: `Cannot connect to grid or grid simulation component. No local grid is running in ${home}.\n`,
};
(result.status === 0 ? process.stdout : process.stderr).write(result.text);
process.exitCode = result.status;
