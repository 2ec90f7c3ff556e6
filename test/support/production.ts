// A host as the person who installs in production has it: no root, registry or compiler, and a read-only home.
import { cpSync, mkdirSync, mkdtempSync, readFileSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { findProgram } from "../../src/support/programs.js";
import { pythonOf } from "./grid.js";
import { processesUnder, run, succeed } from "./processes.js";

const NOBODY = 65534;
const TOOLS = ["sh", "cat", "chmod", "gzip", "id", "sha256sum", "tar", "touch", "uname"];
const SERVERS = ["scaler_scheduler", "scaler_object_storage_server"];
const isRoot = process.getuid() === 0;

/** The words that start a program as the host's user, and with loopback as its only network if we may. */
async function confinement() {
  if (!isRoot) return [];
  const user = ["setpriv", `--reuid=${NOBODY}`, `--regid=${NOBODY}`, "--clear-groups", "--no-new-privs"];
  const offline = ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"];
  const canGoOffline = (await run("env", [...offline, "true"])).status === 0;
  return canGoOffline ? [...offline, ...user] : user;
}

export async function productionHost() {
  // Another user cannot enter the suite's own folder.
  const folder = mkdtempSync(join(isRoot ? "/tmp" : tmpdir(), "soam-bridge-host-"));
  const [PATH, HOME, TMPDIR] = ["tools", "home", "tmp"].map((name) => join(folder, name));
  for (const each of [PATH, HOME, TMPDIR]) mkdirSync(each);
  for (const tool of TOOLS) symlinkSync(findProgram(tool), join(PATH, tool));
  await succeed("chmod", ["a+rx", folder, PATH]);
  await succeed("chmod", ["555", HOME]);
  if (isRoot) await succeed("chown", [`${NOBODY}`, TMPDIR]);

  const prefix = await confinement();
  const words = (argv, env) => [
    ...[...prefix, findProgram("env"), "-i"],
    ...Object.entries({ PATH, HOME, TMPDIR, ...env }).map((pair) => pair.join("=")),
    ...argv,
  ];
  const host = {
    folder,
    HOME,
    TMPDIR,
    run: (argv, env) => run("env", words(argv, env), { cwd: HOME }),
    succeed: (argv, env) => succeed("env", words(argv, env), { cwd: HOME }),
    /** Returns the processes that were left. */
    remove: async () => {
      const left = processesUnder(folder);
      await succeed("chmod", ["-R", "u+w", folder]);
      rmSync(folder, { recursive: true });
      return left;
    },
  };
  return host;
}

/** A copy of the Scaler virtualenv, on a Python that the host's user can reach. */
export async function pythonFor(host) {
  const ask = "import sys, sysconfig; print(sys._base_executable, sysconfig.get_path('purelib'), sep='\\n')";
  const [own, packages] = (await succeed(pythonOf("newest"), ["-c", ask])).split("\n");
  const name = /python3\.\d+/.exec(packages.split("/").at(-2))[0];
  const venv = join(host.TMPDIR, "venv");
  for (const python of [own, `/usr/local/bin/${name}`, `/usr/bin/${name}`]) {
    if ((await host.run([python, "-m", "venv", "--without-pip", venv])).status !== 0) continue;
    const filter = (path) => !/\/site-packages\/(pip|setuptools)$/.test(path);
    cpSync(packages, join(venv, "lib", name, "site-packages"), {
      recursive: true,
      preserveTimestamps: true,
      filter,
    });
    for (const server of SERVERS) {
      const script = readFileSync(join(dirname(pythonOf("newest")), server), "utf8");
      writeFileSync(join(venv, "bin", server), `#!${venv}/bin/python\n${script}`, { mode: 0o755 });
    }
    return join(venv, "bin/python");
  }
  throw new Error(`An unprivileged user can run neither ${own} nor /usr/bin/${name}. Install the latter.`);
}
