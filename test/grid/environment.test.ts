// Instances get only what their profile and the grid give them.
import { userInfo } from "node:os";
import { dirname, join } from "node:path";
import { Pool } from "soam-bridge";
import { afterAll, beforeAll, expect, it, onTestFinished } from "vitest";
import { fileOf } from "../support/files.js";
import { pythonOf, startGrid } from "../support/grid.js";
import { scratch, succeed } from "../support/processes.js";

let grid: Awaited<ReturnType<typeof startGrid>>;

beforeAll(async () => {
  grid = await startGrid({ hosts: 1, slots: 1, env: { DESK: "rates", LANG: "C.UTF-8" } });
  process.env.SOAM_HOME = grid.home;
});
afterAll(() => grid.stop());

async function poolOf(application) {
  const pool = await Pool.connect(application);
  onTestFinished(() => pool.close());
  return pool;
}

it("gives an instance an empty PATH, and none of the grid's own variables", async () => {
  const file = join(scratch(), "environment");
  const script = fileOf("dump.sh", `/bin/cat /proc/$$/environ >${file}.part; /bin/mv ${file}.part ${file}\n`);
  await grid.register({ name: "Bare", startCmd: `sh ${script}`, env: { CHOSEN: "yes" } });
  (await poolOf("Bare")).call("anything", []).catch(() => {});
  await grid.exec.printed(/Bare: .*during Register/);
  const variables = (await succeed("cat", [file])).split("\0").filter(Boolean);
  expect(variables.filter((each) => !/^(SOAM_|LD_LIBRARY_PATH=)/.test(each)).sort()).toEqual([
    "CHOSEN=yes",
    // The host's GPUs, of which it has none.
    "CUDA_VISIBLE_DEVICES=",
    "PATH=",
  ]);
});

it("finds a bare --python, runs a set-up script, and gives tasks the usual tools and a home", async () => {
  const bin = dirname(pythonOf("newest"));
  const script = fileOf("site.sh", 'export YEAR=$(date -d 2001-02-03 +%Y) PLACE="$HOME"\n');
  const flags = ["--python", "python3", "--allow", "scaler,shell", "--setup-script", script, "--json"];
  // A made-up shim of a version manager's, which works only in this shell.
  const shim = dirname(fileOf("python3", '#!/bin/sh\nexec "$CHOSEN/python3" "$@"\n'));
  const { stdout } = await grid.cli(["deploy", "Risk", ...flags], {
    PATH: `${shim}:${grid.env.PATH}`,
    CHOSEN: bin,
  });
  expect(JSON.parse(stdout).test.cloudpickle).toMatch(/^\d/);
  // From a shell that has another python3.
  await grid.json(["deploy", "Risk", "--setup-script", script, "--task-timeout", "600", "--json"]);
  const said = await (await poolOf("Risk")).shell(
    'echo "$YEAR $PLACE $USER"; date -d 2002-03-04 +%Y; command -v python3',
  );
  const { homedir, username } = userInfo();
  expect(String(said.stdout)).toBe(`2001 ${homedir} ${username}\n2002\n${bin}/python3\n`);
});

it("puts the profile's PATH first, and still has the usual tools", async () => {
  const own = dirname(fileOf("date", "#!/bin/sh\necho ours\n"));
  await grid.json(["deploy", "Own", "--allow", "shell", "--set", `service.env.PATH=${own}`, "--json"]);
  expect(String((await (await poolOf("Own")).shell("date | tr a-z A-Z")).stdout)).toBe("OURS\n");
});

it("warns of a package whose Python Symphony has no soamapi for", async () => {
  const flags = (python) => ["package", "Py", "--out", scratch(), "--runner", "python", "--python", python];
  expect((await grid.cli(flags("/no/python3.13"))).stderr).toMatch(/no soamapi for Python 3\.13.*3\.12/);
  expect(await grid.cli(flags("/no/python3.12"))).toMatchObject({ status: 0, stderr: "" });
});
