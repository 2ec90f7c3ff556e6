// How the runner shares a compute host: set-up, preloading, threads, limits and credentials.
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { Pool } from "soam-bridge";
import { afterAll, beforeAll, describe, expect, it } from "vitest";
import { eventually, soleError } from "../support/checks.js";
import { fileOf } from "../support/files.js";
import { pythonOf, pythonVersion, startGrid } from "../support/grid.js";
import { cli, scratch } from "../support/processes.js";
import { metricsOf, startBridge, startScaler } from "../support/scaler.js";

let grid: Awaited<ReturnType<typeof startGrid>>;
const python = pythonOf("newest");

beforeAll(async () => {
  grid = await startGrid({ hosts: 2, slots: 1, pythonApi: pythonVersion() });
  process.env.SOAM_HOME = grid.home;
});
afterAll(() => grid.stop());

async function clusterOn(application, ...flags) {
  const scaler = await startScaler("newest");
  return {
    ...scaler,
    bridge: await startBridge(grid, scaler.address, application, "--metrics", "0", ...flags),
  };
}

const COUNTED =
  'import builtins, os\nbuiltins.loads = getattr(builtins, "loads", 0) + 1\nTHREADS = os.environ["OMP_NUM_THREADS"]\nCALLS = []\ndef note(*a, **k): CALLS.append([a, k])\n';
// biome-ignore lint/suspicious/noTemplateCurlyInString: Symphony would expand this.
const AWKWARD = 'a, b) <&> "é" $HOME ${SOAM_HOME} @APP@ %2C `x`';

describe.each(["node", "python"])("with --runner %s", (runner) => {
  it("reads the set-up script, preloads once, sets threads, limits memory, and hides credentials", async () => {
    // Saved on Windows, and with bash's own syntax.
    const script = fileOf(
      "site.sh",
      '\uFEFFset -eu\r\ntrap : EXIT\r\nprintf -v DESK %s "it\'s set"\r\n[[ $DESK ]]\r\nexport DESK MKL_NUM_THREADS=7\r\necho noise\r\n',
    );
    const secrets = ["SOAM_PASSWORD", "SOAM_USER", "EGO_CREDENTIAL"].flatMap((name) => [
      "--set",
      `service.env.${name}=made-up`,
    ]);
    const flags = [
      "--setup-script",
      script,
      "--include",
      fileOf("counted.py", COUNTED),
      "--preload",
      `json,counted:note('${AWKWARD}',\n [1, 2], k=None)`,
      "--task-memory",
      "0.25G",
    ];
    await grid.deploy(`Polite_${runner}`, python, "--runner", runner, ...flags, ...secrets);
    const { client, address } = await clusterOn(
      `Polite_${runner}`,
      "-n",
      "1",
      "--cores-per-task",
      "3",
      "--preload",
      "counted:note",
    );
    const program = client(`
      def look():
          import builtins, subprocess
          names = ["DESK", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"]
          return [builtins.loads, [os.environ[name] for name in names], sys.modules["counted"].THREADS, "made-up" in subprocess.getoutput("env"), sys.modules["counted"].CALLS]
      show([client.submit(look).result() for _ in range(3)][-1])
      show(failure(client.submit(lambda: len(bytearray(300 * 2**20)))))
      show(client.submit(lambda: len(bytearray(100 * 2**20))).result())`);
    expect(await program.shown()).toMatchObject([
      // A Python service cannot start again, so what it preloaded keeps one thread.
      [
        1,
        ["it's set", "3", "3", "7"],
        runner === "node" ? "3" : "1",
        false,
        [
          [[AWKWARD, [1, 2]], { k: null }],
          [[], {}],
        ],
      ],
      { type: "MemoryError", text: expect.stringMatching(/limit of 256 MiB/) },
      100 * 2 ** 20,
    ]);
    const refused = await grid.cli([
      "cluster",
      address,
      `Polite_${runner}`,
      "-n",
      "1",
      "--preload",
      "counted:nope(1)",
    ]);
    expect(soleError(refused)).toMatch(/On local-0.: Cannot preload counted:nope\(1\) \(AttributeError/);
  });

  it.each([
    [
      "set-up",
      (mount) => [
        "--setup-script",
        fileOf("a.sh", `trap : EXIT; [ $SOAM_BRIDGE_HOST = local-01 ] || ls ${mount} || exit 3`),
      ],
      /status 3\. .*No such file/,
    ],
    [
      "preload",
      (mount) => [
        "--preload",
        "needy",
        "--include",
        fileOf("needy.py", `import os\nos.environ["SOAM_BRIDGE_HOST"] == "local-01" or open("${mount}")`),
      ],
      /Cannot preload needy \(FileNotFoundError/,
    ],
  ])(
    "gives no task to a host whose %s fails, shows why, and uses it once it is mended",
    async (what, flagsFor, reason) => {
      const name = `Patchy_${runner}_${what}`;
      const mount = join(scratch(), "mount");
      await grid.deploy(name, python, "--runner", runner, ...flagsFor(mount));
      const { client, bridge } = await clusterOn(name, "-n", "4");
      const program = client(`
      where = lambda: __import__("time").sleep(0.05) or os.environ["SOAM_BRIDGE_HOST"]
      hosts = lambda: sorted({f.result() for f in [client.submit(where) for _ in range(20)]})
      show(hosts())
      input()
      while len(hosts()) < 2: pass`);
      await program.printed(/=> \["local-01"\]/);
      await eventually(() => metricsOf(bridge)).toMatchObject({
        'host_failures_total{host="local-02",kind="start"}': expect.any(Number),
        tasks_resent_total: 0,
        'tasks_total{outcome="succeeded"}': 20,
      });
      const failures = async () => (await grid.json(["status", name, "--json"])).startFailures;
      await eventually(failures).toEqual([{ host: "local-02", reason: expect.stringMatching(reason) }]);
      expect((await grid.json(["status", name, "--json"])).hostFailures).toMatchObject([
        { host: "local-02", causes: [{ cause: "could not start" }] },
      ]);
      writeFileSync(mount, "");
      program.proceed();
      await program.shown();
      expect(await failures()).toEqual([]);
    },
  );

  it("says through a task what failed, where asked to, for hosts that share no folder", async () => {
    const flags = [
      "--runner",
      runner,
      "--answer-failures",
      "--set",
      "service.env.SOAM_BRIDGE_START_LOG=/no/such/folder/log",
    ];
    const refusal = async (...more) =>
      soleError(await grid.cli(["deploy", "Unshared", "--python", python, ...flags, ...more]));
    expect(await refusal("--setup-script", fileOf("a.sh", "modul load python"))).toMatch(
      /On local-0.: The set-up script failed at line 1 \(modul\), with status 127.*modul: command not found/s,
    );
    expect(await refusal("--preload", "nmupy")).toMatch(/On local-0.: Cannot preload nmupy/);
  });
});

it("says where a set-up script hangs", async () => {
  const flags = ["--setup-script", fileOf("a.sh", "echo mounting; sleep 1000"), "--test-timeout", "16"];
  const hasty = ["--set", "service.env.SOAM_BRIDGE_SETUP_SECONDS=1"];
  expect((await grid.cli(["deploy", "Hung", "--allow", "exec", ...flags, ...hasty])).stderr).toMatch(
    /soam-bridge: The service cannot start.*has not ended after 1 s\. mounting/s,
  );
});

it("limits a task's time, and the tasks for each interpreter, and keeps credentials from programs", async () => {
  const flags = [
    "--task-timeout",
    "2",
    "--tasks-per-interpreter",
    "2",
    "--allow",
    "scaler,shell",
    "--set",
    "service.env.SOAM_PASSWORD=made-up",
  ];
  await grid.deploy("Limited", python, ...flags);
  const { client } = await clusterOn("Limited", "-n", "1");
  const ran = join(scratch(), "ran");
  const program = client(`
    import collections
    show(max(collections.Counter(client.submit(os.getpid).result() for _ in range(10)).values()))
    show(failure(client.submit(lambda: [open("${ran}", "a").write("!"), sum(range(10**15))])))
    show(client.submit(abs, -1).result())`);
  expect(await program.shown()).toMatchObject([
    2,
    { type: "TimeoutError", text: expect.stringMatching(/^On local-0.*over 2000 ms/) },
    1,
  ]);
  expect(readFileSync(ran, "utf8")).toBe("!");
  await using pool = await Pool.connect("Limited");
  expect(String((await pool.shell("echo $OMP_NUM_THREADS $SOAM_PASSWORD")).stdout)).toBe("1\n");
  await expect(pool.shell("sleep 1000", { timeoutMs: 3_600_000 })).rejects.toMatchObject({ code: "TIMEOUT" });
});

it.each([
  [["--python", "p", "--task-memory", "4"], 2, /32M or more/],
  [["--python", "p", "--preload", "desk/curves.py"], 2, /as import would/],
  [["--start-cmd", "x", "--setup-script", "a.sh"], 2, /leave out --setup-script/],
  [["--python", "p", "--wheelhouse", "."], 2, /Without --requirements/],
  [["--python-env", "a.tgz", "--requirements", "r.txt"], 2, /leave out --requirements/],
  [
    ["--python", "p", "--runner", "python", "--setup-script", "/no/such.sh"],
    1,
    /Cannot read the set-up script/,
  ],
  [["--python", "p", "--runner", "python", "--task-timeout", "5"], 1, /--task-timeout needs the Node runner/],
  [["--start-cmd", "x", "--task-memory", "1G"], 1, /--task-memory is for the soam-bridge runner/],
])("refuses %j", async (flags, status, message) => {
  expect(soleError(await cli(["package", "App", "--out", scratch(), ...flags]), status)).toMatch(message);
});
