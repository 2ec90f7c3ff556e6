// What the tests of real batch systems share: whether they can run here, and a network of their own.
import { spawnSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { delimiter, join } from "node:path";
import { beforeEach } from "vitest";
import { findProgram, quoteForShell } from "../../src/support/programs.js";
import { folderOf } from "./files.js";
import { root, start, succeed } from "./processes.js";

const PATH = [join(root, ".cache/kubernetes/bin"), process.env.PATH, "/usr/sbin", "/sbin"].join(delimiter);
const PROGRAMS = {
  slurm: ["slurmctld", "slurmd", "sbatch", "munged"],
  sge: ["/usr/lib/gridengine/sge_qmaster", "/usr/lib/gridengine/sge_execd", "/usr/lib/gridengine/qsub"],
  kubernetes: ["kube-apiserver", "kube-scheduler", "kube-controller-manager", "kubectl", "etcd"],
};
const ISOLATION = ["--net", "--uts", "--pid", "--fork", "--kill-child", "--mount-proc"];

export const programPath = (name) => findProgram(name, PATH);

function whyNot(system) {
  if (process.getuid() !== 0) return "its daemons need root";
  const missing = [...PROGRAMS[system], "unshare", "nsenter", "ip"].find((name) => !programPath(name));
  const installer =
    system === "kubernetes" && PROGRAMS.kubernetes.includes(missing) ? "micromamba" : "apt-get";
  if (missing) return `${missing} is not installed. scripts/test installs it where there is ${installer}`;
  const trial = spawnSync(programPath("unshare"), [...ISOLATION, "true"], { encoding: "utf8" });
  return trial.status === 0 ? undefined : `no namespace can be made (${trial.stderr.trim()})`;
}

/** Whether the system can run here. If not, each test of the block is skipped aloud, or fails under CI. */
export function needs(system) {
  const reason = whyNot(system);
  if (reason === undefined) return true;
  skipUnlessInCi(`real ${system}`, reason);
  return false;
}

export function skipUnlessInCi(lacking, reason) {
  beforeEach(({ task, skip }) => {
    const message = `There is no ${lacking} for "${task.name}": ${reason}.`;
    if (process.env.CI && process.env.CI !== "false") throw new Error(`${message} In CI, that is a failure.`);
    process.stderr.write(`Skipped. ${message}\n`);
    skip(message);
  });
}

/**
 * Runs a shell script as the first process of new namespaces, whose only network is loopback. All that it starts, jobs
 * included, ends with its input, so nothing can outlive the test process. With `env`, the `commands` run in that network.
 */
export async function startIsolated(script, commands, variables) {
  // With one address only, glibc takes IPv4 to be unconfigured and resolves nothing.
  const network = "ip link set lo up; ip address add 127.0.0.2/8 dev lo; hostname localhost";
  const whole = `set -e; ${network}\n${script}\necho started; read -r _`;
  const holder = start(programPath("unshare"), [...ISOLATION, "/bin/sh", "-c", whole], {
    env: { ...variables, PATH },
  });
  await holder.printed(/^started$/m);
  const { pid } = holder.child;
  const enter = [programPath("nsenter"), "--target", String(pid), "--net", "--uts"];
  const wrapper = (name) => `#!/bin/sh\nexec ${enter.join(" ")} ${quoteForShell(programPath(name))} "$@"\n`;
  const bin = folderOf(Object.fromEntries(commands.map((name) => [name, wrapper(name)])));
  const env = { ...variables, PATH: [bin, process.env.PATH].join(delimiter) };
  return {
    env,
    /** Put before a command line, it runs that in the cluster's network, where jobs can reach its ports. */
    enter,
    run: async (name, ...args) => (await succeed(name, args, { env, cwd: bin })).trim(),
    submit: async (name, args, input) => (await succeed(name, args, { env, cwd: bin, input })).trim(),
    interfaces: () => readFileSync(`/proc/${pid}/net/dev`, "utf8").match(/\w+(?=:)/g),
    stop: async () => {
      holder.child.stdin.on("error", () => {}).end();
      await holder.finished;
    },
  };
}
