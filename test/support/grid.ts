import { execFileSync } from "node:child_process";
import { cpSync, mkdirSync, renameSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { gridEnvironment } from "../../src/local/home.js";
import { askGrid } from "../../src/local/remote.js";
import { escapeXml } from "../../src/profile/xml.js";
import { BUNDLED_SERVICE, cli, command, root, scratch, start, succeed } from "./processes.js";

export const pythonOf = (release) => join(root, ".venv", `scaler-${release}`, "bin/python");

/** This machine's, such as 3.11.7. A grid that runs Python services on it needs it as `pythonApi`. */
export const pythonVersion = () =>
  execFileSync(pythonOf("newest"), ["--version"], { encoding: "utf8" }).match(/\d+\.\d+\.\d+/)[0];

/** A throwaway grid. It ends with its input, so it cannot outlive the test process. */
export async function startGrid({
  hosts = 2,
  slots = 2,
  latency = 0,
  gpus,
  gpuHosts,
  consumers,
  pythonApi,
  edition,
  env: extra = {},
} = {}) {
  const size = ["--hosts", hosts, "--slots", slots, "--latency", latency].map(String);
  if (gpus) size.push("--gpus", String(gpus));
  if (gpuHosts) size.push("--gpu-hosts", String(gpuHosts));
  if (consumers) size.push("--consumers", consumers);
  if (pythonApi) size.push("--python-api", pythonApi);
  if (edition) size.push("--edition", edition);
  const script = 'echo "home=$SOAM_HOME"; read -r _';
  const exec = start(process.execPath, [command, "local", "exec", ...size, "--", "/bin/sh", "-c", script], {
    env: extra,
  });
  const [, home] = await exec.printed(/^home=(.+)\n/);
  const env = gridEnvironment(home, { ...process.env, ...extra });
  const grid = {
    home,
    env,
    exec,
    cli: (args, more = {}) => cli(args, { env: { ...env, ...more } }),
    json: async (args) => JSON.parse(await succeed(process.execPath, [command, ...args], { env })),
    command: (name, ...args) => succeed(name, args, { env }),
    /** What `local status --json` prints, without the cost of a process. */
    state: async () =>
      JSON.parse((await askGrid(home, { name: "status", args: [], cwd: home, confirmed: false })).text),
    status: async (name) =>
      (await grid.json(["local", "status", "--json"])).applications.find((each) => each.name === name),
    /** The same, for polling. */
    stateOf: async (name) => (await grid.state()).applications.find((each) => each.name === name),
    deploy: (name, python = pythonOf("newest"), ...flags) =>
      grid.json(["deploy", name, "--python", python, "--json", ...flags]),
    register: (profile) => grid.command("soamreg", writeProfile(profile), "-f"),
    /** Registers test/fixtures/service.js. */
    registerService: (name, { env: more = {}, ...rest } = {}) =>
      grid.register({
        name,
        startCmd: `"${process.execPath}" "${BUNDLED_SERVICE}"`,
        env: { SOAM_HOME: home, SOAM_BRIDGE_CACHE: process.env.SOAM_BRIDGE_CACHE, ...more },
        ...rest,
      }),
    stop: () => {
      exec.child.stdin.on("error", () => {}).end();
      return exec.finished;
    },
  };
  return grid;
}

/** A made-up profile, with standby services unless told otherwise, a session type that retries twice and one that never does. */
export function writeProfile(settings) {
  const { name, consumer = `/${name}`, startCmd, packageName, env = {}, control = "" } = settings;
  const { standby = true, consumerAttributes = "", types = "", otherServices = [] } = settings;
  const variables = Object.entries(env).map(([key, value]) => `<env name="${key}">${escapeXml(value)}</env>`);
  const service = (serviceName, index) => `
    <Service name="${serviceName}" default="${index === 0}" ${packageName ? `packageName="${packageName}"` : ""}>
      <osTypes><osType name="all" startCmd="${escapeXml(startCmd)}">${variables.join("")}</osType></osTypes>
      <Control>${control}</Control>
    </Service>`;
  const file = join(scratch(), "profile.xml");
  writeFileSync(
    file,
    `<Profile>
      <Consumer applicationName="${name}" consumerId="${consumer}" enableStandbyService="${standby}" ${consumerAttributes}/>
      <SessionTypes>
        <Type name="RecoverableAllHistoricalData" taskRetryLimit="2" sessionRetryLimit="1" taskCleanupPeriod="60"/>
        <Type name="NoRetries" taskRetryLimit="0" taskCleanupPeriod="1" suspendGracePeriod="60"/>
        ${types}
      </SessionTypes>
      ${[`${name}Service`, ...otherServices].map(service).join("")}
    </Profile>`,
  );
  return file;
}

/** A virtualenv with nothing in it but the modules that are true in `modules`. */
export async function barePython(modules) {
  const folder = join(scratch(), "bare env");
  await succeed(pythonOf("newest"), ["-m", "venv", "--without-pip", folder]);
  const python = join(folder, "bin/python");
  const ask = async (which, code) => (await succeed(which, ["-c", code])).trim();
  for (const name of Object.keys(modules).filter((each) => modules[each])) {
    const source = await ask(pythonOf("newest"), `import ${name}; print(${name}.__path__[0])`);
    const target = await ask(python, "import sysconfig; print(sysconfig.get_path('purelib'))");
    cpSync(source, join(target, name), { recursive: true });
  }
  return python;
}

/** An environment in which shell scripts stand in for some of the grid's commands. null removes one. Each
 * can find the one that it replaces beside it, as NAME-real. */
export function withCommands(grid, scripts) {
  const home = join(scratch(), "home");
  cpSync(join(grid.home, "7.3.2"), join(home, "7.3.2"), { recursive: true });
  mkdirSync(join(home, "conf"));
  for (const [name, script] of Object.entries(scripts)) {
    const file = join(home, "7.3.2/linux-x86_64/bin", name);
    renameSync(file, `${file}-real`);
    if (script !== null) writeFileSync(file, `#!/bin/sh\n${script}\n`, { mode: 0o755 });
  }
  symlinkSync(join(grid.home, "grid.sock"), join(home, "grid.sock"));
  return { ...process.env, SOAM_HOME: home };
}
