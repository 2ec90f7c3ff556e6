// `cluster --ship`, from Scaler's client to the Node runner. These hosts could read the user's folder, so it is edited.
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, expect, it } from "vitest";
import { folderOf } from "../support/files.js";
import { pythonOf, startGrid } from "../support/grid.js";
import { command, scratch, start } from "../support/processes.js";
import { startScaler } from "../support/scaler.js";

let grid: Awaited<ReturnType<typeof startGrid>>;

beforeAll(async () => {
  grid = await startGrid({ hosts: 1, slots: 1 });
  const deployed = folderOf({ "model.py": "RATE = 'deployed'", "desk.py": "from model import RATE" });
  const included = ["model.py", "desk.py"].flatMap((name) => ["--include", join(deployed, name)]);
  await grid.deploy("Risk", pythonOf("newest"), ...included, "--preload", "desk");
});
afterAll(() => grid.stop());

it("gives each client and its children one version, whatever is edited, and past the bridge's restart", async ({
  onTestFinished,
}) => {
  const cwd = folderOf({});
  const edit = (rate) => {
    writeFileSync(join(cwd, "model.py"), `RATE = '${rate}'`);
    writeFileSync(join(cwd, "rates.csv"), rate);
  };
  edit("first");
  const scaler = await startScaler("newest");
  const env = { ...grid.env, XDG_STATE_HOME: scratch() };
  const startBridge = () => {
    const flags = ["-n", "1", "--ship", ".", "--preload", "model"];
    const bridge = start(process.execPath, [command, "cluster", scaler.address, "Risk", ...flags], {
      env,
      cwd,
    });
    onTestFinished(() => bridge.stop("SIGKILL"));
    return bridge;
  };
  const bridge = startBridge();
  const setup = `
    def rates():
        import desk, model
        return [desk.RATE, model.RATE, open("rates.csv").read()]
    def through_child(loses_copy):
        if loses_copy:
            os.chmod(".", 0o700)
            os.remove("rates.csv")
        with scaler.Client() as inner:
            return inner.submit(rates).result()`;
  const program = scaler.client(
    `
    show(client.submit(rates).result())
    input()
    with Client(ADDRESS) as later:
        show(later.submit(rates).result())
        pids = [each.submit(os.getpid).result() for each in [client, later] * 2]
        show(len(set(pids)))
    for loses_copy in False, True:
        show(client.submit(through_child, loses_copy).result())
    print("paused", flush=True)
    input()
    show(client.submit(rates).result())`,
    { setup },
  );
  await program.printed(/=>/);
  edit("second");
  program.proceed();
  await program.printed(/paused/);
  await bridge.stop();
  startBridge();
  program.proceed();
  const all = (rate) => [rate, rate, rate];
  expect(await program.shown()).toEqual([all("first"), all("second"), 2, ...Array(3).fill(all("first"))]);
});

it("refuses a path that is not there before it joins", async () => {
  const args = [command, "cluster", "tcp://127.0.0.1:1", "Risk", "--ship", "nowhere"];
  const { status, stderr } = await start(process.execPath, args, { env: grid.env }).finished;
  expect([status, stderr]).toEqual([1, expect.stringMatching(/Cannot ship .*nowhere.*it does not exist/)]);
});
