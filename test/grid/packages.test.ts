// biome-ignore-all lint/suspicious/noTemplateCurlyInString: these are Symphony's variables
import {
  appendFileSync,
  chmodSync,
  cpSync,
  readdirSync,
  readFileSync,
  symlinkSync,
  utimesSync,
  writeFileSync,
} from "node:fs";
import { basename, join } from "node:path";
import { connect, Pool, TextMessage } from "soam-bridge";
import { afterAll, beforeAll, describe, expect, it, onTestFinished } from "vitest";
import { RunnerClient } from "../../src/dispatch/runner-client.js";
import { readProfile } from "../../src/profile/read.js";
import { soleError } from "../support/checks.js";
import { fileOf, folderOf } from "../support/files.js";
import { barePython, pythonOf, pythonVersion, startGrid } from "../support/grid.js";
import { cli, command, run, scratch, succeed } from "../support/processes.js";
import { startBridge, startScaler } from "../support/scaler.js";

let grid: Awaited<ReturnType<typeof startGrid>>;
const python = pythonOf("newest");

beforeAll(async () => {
  // So only a package's deployment.xml can give its programs their run bits.
  grid = await startGrid({ pythonApi: pythonVersion(), env: { SOAM_LOCAL_QUIRKS: "drops-run-bits" } });
  process.env.SOAM_HOME = grid.home;
});
afterAll(() => grid.stop());

const GREETER = `import os, soamapi
class Greeter(soamapi.ServiceContainer):
    def on_invoke(self, task):
        message = soamapi.DefaultTextMessage()
        task.populate_task_input(message)
        message.set_text(os.environ.get("GREETING", "hello") + " " + message.get_text())
        task.set_task_output(message)
Greeter().run()
`;
// An instance has no PATH, so the script names its Python in full.
const START = `#!/bin/sh\nPYTHONPATH=$LD_LIBRARY_PATH/pythonapi exec '${pythonOf("newest")}' "\${0%/*}/greeter.py"\n`;
const greeter = () => folderOf({ "greeter.py": GREETER, "start.sh": START });
const packaged = (name, ...flags) => grid.json(["package", name, "--out", scratch(), "--json", ...flags]);

async function greet(name) {
  const connection = await connect(name);
  const { text } = await (await connection.createSession()).submit(
    new TextMessage("grid"),
    new TextMessage(),
  );
  await connection.close();
  return text;
}

async function shell(name, script) {
  const pool = await Pool.connect(name);
  onTestFinished(() => pool.close());
  return (await pool.shell(script)).stdout.toString();
}

describe("an archive", () => {
  it("holds the SDK once, for the runner and for users' code", async () => {
    const { archive } = await packaged("Once", "--module", fileOf("m.ts", 'export * from "soam-bridge";'));
    const code = await succeed("tar", ["xzOf", archive, "--wildcards", "*.mjs"]);
    // Only the SDK's binding names this function of the shim's.
    expect(code.match(/sb_abi_version\(\)/g)).toHaveLength(1);
  });

  it("has the same bytes whatever the folder, the dates and the umask, but not whatever the run bits", async () => {
    const first = greeter();
    const second = greeter();
    utimesSync(join(second, "greeter.py"), 5, 5);
    chmodSync(join(second, "greeter.py"), 0o664);
    cpSync(folderOf({ "stale.pyc": "x" }), join(second, "__pycache__"), { recursive: true });
    const build = async (folder, umask) => {
      const args = [
        "package",
        "Same",
        "--package",
        folder,
        "--start-cmd",
        "start.sh",
        "--out",
        scratch(),
        "--json",
      ];
      return JSON.parse(await succeed("sh", ["-c", `umask ${umask}; exec "$@"`, "sh", command, ...args]));
    };
    const one = await build(first, "022");
    const other = await build(second, "077");
    expect(readFileSync(other.archive).equals(readFileSync(one.archive))).toBe(true);
    expect((await succeed("tar", ["tvzf", one.archive])).match(/^\S+|\S+$/gm)).toEqual([
      ...["-rw-r--r--", "deployment.xml", "-rw-r--r--", "greeter.py", "-rwxr-xr-x", "start.sh"],
    ]);
    expect(await succeed("tar", ["xzOf", one.archive, "deployment.xml"])).toContain(
      'startCmd="chmod +x start.sh"',
    );
    chmodSync(join(second, "greeter.py"), 0o755);
    expect((await build(second, "022")).package).not.toBe(one.package);
  });

  it("takes files and folders with --include, whatever their names, and keeps their run bits", async () => {
    const tools = folderOf({ "tools/it's $(a) tool": "#!/bin/sh\necho ran", "@rates.csv": "1,2\n" });
    symlinkSync("../@rates.csv", join(tools, "tools/link"));
    await grid.json([
      "deploy",
      "Tools",
      "--allow",
      "shell",
      "--include",
      join(tools, "tools"),
      "--include",
      join(tools, "@rates.csv"),
      "--json",
    ]);
    expect(await shell("Tools", 'cd "$SOAM_BRIDGE_PACKAGE"; cat ./@rates.csv tools/link; tools/it*')).toBe(
      "1,2\n1,2\nran\n",
    );
  });

  it("ships this Node with --bundle-node, and uses another with --node", async () => {
    await grid.json(["deploy", "Bundled", "--allow", "shell", "--bundle-node", "--json"]);
    expect(await shell("Bundled", "readlink /proc/$SOAM_BRIDGE_INSTANCE/exe")).toMatch(
      /deploy\/.*\/runtime\/node\n$/,
    );
    const node = fileOf("site node", `#!/bin/sh\nVIA=site exec '${process.execPath}' "$@"`);
    await grid.json(["deploy", "Named", "--allow", "shell", "--node", node, "--json"]);
    expect(await shell("Named", "echo $VIA")).toBe("site\n");
  });

  it("is refused if a file is missing, clashes, loops or cannot be started", async () => {
    const refusal = async (...flags) =>
      soleError(await grid.cli(["package", "Bad", "--out", scratch(), ...flags]));
    const looped = folderOf({ a: "" });
    chmodSync(looped, 0o755);
    symlinkSync(".", join(looped, "again"));
    expect(await refusal("--allow", "exec", "--include", "/no/such/file")).toMatch(
      /Cannot package \/no\/such\/file: ENOENT/,
    );
    expect(await refusal("--allow", "exec", "--include", fileOf("service.mjs", ""))).toMatch(
      /has a service\.mjs already/,
    );
    expect(await refusal("--allow", "exec", "--include", looped)).toMatch(/links to a folder that holds it/);
    expect(await refusal("--package", scratch(), "--start-cmd", "x")).toMatch(/is empty/);
    expect(await refusal("--package", greeter(), "--start-cmd", "./strat.sh")).toMatch(
      /no strat\.sh.*Did you mean start\.sh\?/,
    );
    expect(await refusal("--package", greeter(), "--start-cmd", "greeter.py")).toMatch(
      /no run bit.*chmod \+x/,
    );
    expect(await refusal("--package", fileOf("a.tar.gz", "not an archive"), "--start-cmd", "x")).toMatch(
      /not a whole tar archive/,
    );
  });
});

describe("a service in any language", () => {
  it("is deployed from a folder, with a start command that names its files", async () => {
    const deployed = await grid.json([
      "deploy",
      "Folder",
      "--package",
      greeter(),
      "--start-cmd",
      "./start.sh serve greeter.py",
      "--json",
    ]);
    expect(deployed).toMatchObject({ changed: true, test: null, package: expect.stringMatching(/^Folder_/) });
    expect(readProfile(await grid.command("soamview", "app", "Folder", "-p")).services[0].startCmd).toBe(
      "${SOAM_DEPLOY_DIR}/start.sh serve ${SOAM_DEPLOY_DIR}/greeter.py",
    );
    expect(await greet("Folder")).toBe("hello grid");
  });

  it("is deployed from the user's archive, byte for byte, with a profile from the Python template", async () => {
    const archive = join(scratch(), "greeter.tgz");
    await succeed("tar", ["czf", archive, "-C", greeter(), "."]);
    const profile = fileOf(
      "p.xml",
      (
        await grid.cli([
          "profile",
          "generate",
          "Archive",
          "--template",
          "python",
          "--set",
          "script=greeter.py",
        ])
      ).stdout,
    );
    const flags = ["--package", archive, "--profile", profile, "--set", "service.env.GREETING=<hi>"];
    expect(readFileSync((await packaged("Archive", ...flags)).archive).equals(readFileSync(archive))).toBe(
      true,
    );
    await grid.json(["deploy", "Archive", ...flags, "--json"]);
    expect(await greet("Archive")).toBe("<hi> grid");
  });

  it("has its files named in full from a zip and in quotes, and is not taken for the runner", async () => {
    const serviceOf = async (...flags) =>
      readProfile(readFileSync((await packaged("Named", ...flags)).profile, "utf8")).services[0];
    expect((await serviceOf("--package", fileOf("a.zip", "PK"), "--start-cmd", "./run fast")).startCmd).toBe(
      "${SOAM_DEPLOY_DIR}/run fast",
    );
    expect(
      (await serviceOf("--package", fileOf("a b.py", ""), "--start-cmd", 'python3 "a b.py"')).startCmd,
    ).toBe('python3 "${SOAM_DEPLOY_DIR}/a b.py"');
    const runners = fileOf("p.xml", (await grid.cli(["profile", "generate", "Named"])).stdout);
    expect((await serviceOf("--service", fileOf("a.js", ""), "--profile", runners)).env).not.toHaveProperty(
      "SOAM_BRIDGE_ALLOW",
    );
  });

  it("is deployed from a profile alone, as Windows saves it, and checked first", async () => {
    const { stdout } = await grid.cli([
      "profile",
      "generate",
      "Alone",
      "--template",
      "python",
      "--unset",
      "service.packageName",
      "--set",
      `service.startCmd=${greeter()}/start.sh`,
      "--unset",
      "service.env.PYTHONPATH",
    ]);
    const saved = (xml) =>
      fileOf("p.xml", Buffer.from(`\uFEFF\r\n${xml.replaceAll("\n", "\r\n")}`, "utf16le"));
    const broken = saved(stdout.replace('priority="1"', 'priority="0"'));
    expect(soleError(await grid.cli(["deploy", "Alone", "--profile", broken]))).toMatch(
      /p\.xml:\d+:\d+: priority is "0"/,
    );
    expect(await grid.json(["deploy", "Alone", "--profile", saved(stdout), "--json"])).toMatchObject({
      package: null,
      changed: true,
    });
    expect(await greet("Alone")).toBe("hello grid");
    expect(await grid.json(["deploy", "Alone", "--profile", saved(stdout), "--json"])).toMatchObject({
      changed: false,
    });
  });

  it.each([
    [["--package", "."], /--package needs --start-cmd/],
    [["--python", "p", "--start-cmd", "x"], /leave out --start-cmd/],
    [["--python", "p", "--node", "n", "--bundle-node"], /leave out --node/],
    [["--runner", "python"], /needs --python/],
    [["--runner", "python", "--python", "p", "--module", "m.ts"], /leave out --module/],
    [["--from", ".", "--module", "m.ts"], /cannot be used with/],
    [["--python", "${HOME}/python"], /would read \$\{HOME\} as a variable/],
  ])("counts %j as misuse", async (flags, message) => {
    expect(soleError(await cli(["deploy", "App", ...flags]), 2)).toMatch(message);
  });
});

describe("package --out and deploy --from", () => {
  it("write what deploy would use, and deploy exactly that, with no compiler", async () => {
    const folder = join(scratch(), "release");
    const written = await grid.json(["package", "Staged", "--python", python, "--out", folder, "--json"]);
    expect(await grid.status("Staged")).toBeUndefined();
    const shim = (await grid.json(["native", "build", "--json"])).shim;
    const deployed = await grid.cli(["deploy", "Staged", "--from", folder], {
      CXX: "none",
      SOAM_BRIDGE_SHIM: shim,
    });
    expect(deployed.stdout).toContain(`is deployed as ${written.package} in /Staged.\nThe test task passed`);
    expect(await grid.command("soamview", "app", "Staged", "-p")).toBe(readFileSync(written.profile, "utf8"));
    expect(await grid.deploy("Staged")).toMatchObject({ changed: false });
    const moved = await grid.json([
      "deploy",
      "Staged",
      "--from",
      folder,
      "--consumer",
      "/Production",
      "--json",
    ]);
    expect(moved).toMatchObject({ consumer: "/Production", package: written.package });
    expect(await grid.json(["deploy", "Staged", "--from", folder, "--json"])).toMatchObject({
      consumer: "/Production",
      changed: false,
    });
    expect(
      soleError(await grid.cli(["deploy", "Staged", "--from", folder, "--set", "service.packageName=older"])),
    ).toMatch(/named by its content/);
  });

  it("leave their own output out of the package", async () => {
    const folder = greeter();
    const pack = () =>
      grid.json([
        "package",
        "Inside",
        "--package",
        folder,
        "--start-cmd",
        "start.sh",
        "--out",
        join(folder, "dist"),
        "--json",
      ]);
    expect((await pack()).package).toBe((await pack()).package);
  });

  it("refuse a folder that was altered, and overwrite no edit", async () => {
    const folder = scratch();
    const pack = (cmd) =>
      grid.cli(["package", "Held", "--package", folderOf({ cmd }), "--start-cmd", "sh cmd", "--out", folder]);
    const refusal = async (name = "Held") => soleError(await grid.cli(["deploy", name, "--from", folder]));
    expect(await refusal()).toMatch(/manifest\.json.*soam-bridge package/);
    await pack("first");
    const [archive, profile] = (await pack("second")).stdout.trim().split("\n");
    expect(readdirSync(folder).sort()).toEqual([
      basename(archive),
      "SHA256SUMS",
      "back-out.sh",
      "install.sh",
      "manifest.json",
      "profile.xml",
    ]);
    expect(await refusal("Other")).toMatch(/holds Held/);
    appendFileSync(archive, "x");
    expect(await refusal()).toMatch(/\.tar\.gz has changed since it was packaged/);
    appendFileSync(profile, "<!-- mine -->");
    expect(await refusal()).toMatch(/profile\.xml has changed.*--set/);
    expect(soleError(await pack("third"))).toMatch(/was edited/);
    const manifest = join(folder, "manifest.json");
    writeFileSync(manifest, readFileSync(manifest, "utf8").replace('"version": 1', '"version": 2'));
    expect(await refusal()).toMatch(/format 2.*Upgrade/);
    expect(await grid.status("Held")).toBeUndefined();
  });
});

describe("--runner python", () => {
  it("runs Scaler's tasks with no Node in the package, and with modules from --include", async () => {
    const flags = [
      "--runner",
      "python",
      "--python",
      await barePython({ cloudpickle: true }),
      "--include",
      fileOf("desk.py", "RATE = 7"),
    ];
    const { archive } = await packaged("Plain", ...flags);
    expect(await succeed("tar", ["tzf", archive])).not.toMatch(/node|\.mjs|\.so/);
    expect(await grid.json(["deploy", "Plain", ...flags, "--json"])).toMatchObject({
      test: { node: null, python: expect.stringMatching(/^3\./) },
    });
    const connection = await connect("Plain");
    const { codeVersion } = await new RunnerClient(await connection.createSession()).probe({});
    await connection.close();
    expect(codeVersion).toBe(basename(archive, ".tar.gz"));
    const scaler = await startScaler("newest");
    await startBridge(grid, scaler.address, "Plain", "-n", "4");
    const program = scaler.client(`
      show(client.submit(lambda: __import__("desk").RATE).result())
      show(client.submit(lambda *numbers: sum(numbers), *range(300)).result())
      show(failure(client.submit(lambda: 1 / 0))["type"])
      big = os.urandom(1_000_000)
      shared = client.send_object(big)
      show([f.result() for f in [client.submit(lambda data, n: data[n], shared, n) for n in range(30)]] == list(big[:30]))
      show(failure(client.submit(os._exit, 3))["type"])
      show(client.submit(pow, 2, 5).result())`);
    expect(await program.shown()).toEqual([7, 44_850, "ZeroDivisionError", true, "ProcessorDiedError", 32]);
    expect(soleError(await grid.cli(["run", "Plain", "--", "true"]))).toMatch(/only Scaler's tasks/);
  });

  it("says what a host's Python lacks", async () => {
    const deploy = async (path, ...flags) =>
      (await grid.cli(["deploy", "Lacking", "--runner", "python", "--python", path, ...flags])).stderr;
    expect(await deploy(await barePython({ cloudpickle: false }))).toMatch(
      /soam-bridge: On local-0\d: .*pip install cloudpickle/,
    );
    const elsewhere = folderOf({ "pythonapi_2.7.0/soamapi.pyc": "" });
    expect(
      await deploy(python, "--set", `service.env.LD_LIBRARY_PATH=${elsewhere}`, "--test-timeout", "24"),
    ).toMatch(/soam-bridge: The service cannot start.*no soamapi for Python 3.*has one for: 2\.7/s);
  });
});

describe("the launcher", () => {
  const launch = async (env) => {
    const folder = folderOf({
      "start-service": readFileSync("service-package/start-service"),
      "service.mjs": 'console.log("started")',
    });
    const log = join(folder, "log");
    const ended = await run("sh", [join(folder, "start-service")], {
      env: { SOAM_BRIDGE_HOST: "h1", SOAM_BRIDGE_START_LOG: log, ...env },
    });
    return { ...ended, logged: () => readFileSync(`${log}.h1.log`, "utf8") };
  };

  // These stand-ins for old hosts are made up.
  it.each([
    ["echo v18.20.4", /^Node v18\.20\.4 at .* is too old: 20\.5 or later/],
    ["echo v20.4.0", /too old/],
    ["echo v8.0.0", /too old/],
    [
      "echo \"libc.so.6: version 'GLIBC_2.28' not found\" >&2; exit 1",
      /^This host's glibc [\d.]+ is too old for .*GLIBC_2\.28/,
    ],
    ["exit 126", /does not run here/],
  ])("says in its log what is wrong with a Node that does: %s", async (script, message) => {
    const { status, stderr, logged } = await launch({
      SOAM_BRIDGE_NODE: fileOf("node", `#!/bin/sh\n${script}`),
    });
    expect([status, stderr]).toEqual([1, `soam-bridge on h1: ${logged()}`]);
    expect(logged()).toMatch(message);
    expect(logged()).toContain("--runner python");
  });

  it("falls back on the host's PATH only if no Node was named", async () => {
    expect((await launch({ SOAM_BRIDGE_NODE: "/no/node", SOAM_BRIDGE_NODE_FALLBACK: "node" })).stdout).toBe(
      "started\n",
    );
    expect((await launch({ SOAM_BRIDGE_NODE: "/no/node" })).logged()).toMatch(
      /^There is no Node at \/no\/node\./,
    );
  });
});
