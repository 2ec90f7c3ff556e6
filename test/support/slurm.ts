import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { vi } from "vitest";
import { startIsolated } from "./batch-systems.js";
import { folderOf } from "./files.js";

/**
 * A real Slurm with one node, `localhost`, that claims `cpus` cores and 1000 MiB for each, whatever the machine has.
 * `settings` are further lines of slurm.conf.
 */
export async function startSlurm({ cpus = 8, settings = [] } = {}) {
  const folder = folderOf({ "cgroup.conf": "CgroupPlugin=cgroup/v1\n" });
  const conf = join(folder, "slurm.conf");
  const lines = [
    "ClusterName=local",
    "SlurmctldHost=localhost(127.0.0.1)",
    "SlurmUser=root",
    "AuthType=auth/munge",
    `AuthInfo=socket=${folder}/munge.sock`,
    `StateSaveLocation=${folder}/state`,
    `SlurmdSpoolDir=${folder}/spool`,
    ...["Slurmctld", "Slurmd"].flatMap((name) => [
      `${name}PidFile=${folder}/${name}.pid`,
      `${name}LogFile=${folder}/${name}.log`,
    ]),
    "ProctrackType=proctrack/linuxproc",
    "TaskPlugin=task/none",
    "MpiDefault=none",
    "MailProg=/bin/true",
    "ReturnToService=2",
    "SelectType=select/cons_tres",
    "SelectTypeParameters=CR_CPU",
    "SlurmdParameters=config_overrides",
    "SchedulerParameters=batch_sched_delay=0,sched_interval=1,sched_min_interval=0",
    // Before localhost, since Slurm takes any name for that node while it is the only one.
    ...settings,
    `NodeName=localhost NodeAddr=127.0.0.1 CPUs=${cpus} RealMemory=${cpus * 1000}`,
    "PartitionName=debug Nodes=localhost Default=YES State=UP",
  ];
  writeFileSync(conf, `${lines.join("\n")}\n`);
  const script = `
    cd "$(dirname "$SLURM_CONF")"
    mungekey -c -k munge.key
    munged --force --key-file="$PWD/munge.key" --socket="$PWD/munge.sock" --pid-file="$PWD/munge.pid" \\
      --log-file="$PWD/munge.log" --seed-file="$PWD/munge.seed"
    slurmctld
    slurmd -N localhost`;
  const commands = ["sbatch", "squeue", "sinfo", "scancel", "scontrol", "sacct"];
  const slurm = await startIsolated(script, commands, { SLURM_CONF: conf });
  const isIdle = async () =>
    (await slurm.run("sinfo", "-h", "-n", "localhost", "-o", "%T").catch(String)) === "idle";
  await vi.waitUntil(isIdle, { timeout: 60_000, interval: 100 });
  return slurm;
}
