// What {resourceDirectives} stands for in each system: one node of the host type. The lines are themselves template.
import type { HostType } from "../../model.js";
import type { ProviderSettings } from "../settings.js";
import { againstDefaultRequests } from "../sge/default-files.js";
import { optionsFromVariables } from "../slurm/variables.js";
import type { DirectivePrefix } from "./fill.js";

interface JobSpec {
  type: HostType;
  settings: ProviderSettings;
  /** From the template's first line. */
  shell: string;
}

export interface DirectiveSyntax {
  prefix: DirectivePrefix;
  options(spec: JobSpec): (string | 0 | false | undefined)[];
  /** Options that deal with the user's or the site's defaults. They go first, so that any directive of the template wins. */
  defaults?(type: HostType): string[];
  /** Options that would make several jobs of one, hide the job from queries, or make the submission wait for its end. */
  forbidden: RegExp;
}

function clock(seconds: number): string {
  const parts = [seconds / 3600, (seconds / 60) % 60, seconds % 60];
  return parts.map((part) => String(Math.floor(part)).padStart(2, "0")).join(":");
}

const slurm: DirectiveSyntax = {
  prefix: "#SBATCH",
  options: ({ type: { cores, gpus, memoryMiB, walltimeSeconds }, settings }) => [
    "--nodes=1",
    "--ntasks=1",
    `--cpus-per-task=${cores}`,
    gpus && `--gpus-per-node=${gpus}`,
    memoryMiB && `--mem=${memoryMiB}M`,
    walltimeSeconds && "--time={requestWalltimeMinute}",
    // NERSC's queues are qualities of service.
    settings.queue && `--${settings.system === "slurm" ? "partition" : "qos"}=${settings.queue}`,
    settings.account && `--account=${settings.account}`,
    settings.constraint && "--constraint={constraint}",
    "--no-requeue",
    "--output={logDir}/{workerID}.log",
  ],
  forbidden: /\s(-a|--array|-M|--clusters|-W|--wait)(?![a-z-])/,
};

const qsubOptions = ({ queue, account }: ProviderSettings) => [
  queue && `-q ${queue}`,
  account && `-A ${account}`,
  "-r n",
  "-o {logDir}/{workerID}.log",
];

const sge: DirectiveSyntax = {
  prefix: "#$",
  options: ({ type: { cores, gpus, memoryMiB, walltimeSeconds }, settings, shell }) => [
    // Many queues ignore the script's first line.
    `-S ${shell}`,
    (cores > 1 || settings.parallelEnvironment) && `-pe ${settings.parallelEnvironment ?? "smp"} ${cores}`,
    gpus && `-l gpu=${gpus}`,
    memoryMiB && `-l mem_free=${Math.ceil(memoryMiB / cores)}M`,
    walltimeSeconds && `-l h_rt=${clock(walltimeSeconds)}`,
    // Otherwise qdel kills with no warning, and the host cannot leave.
    "-notify",
    "-j y",
    ...qsubOptions(settings),
  ],
  defaults: ({ walltimeSeconds }) => againstDefaultRequests(walltimeSeconds),
  forbidden: /\s(-t|-sync)\s/,
};

const pbsOptions = ({ type: { walltimeSeconds }, settings }: JobSpec) => [
  walltimeSeconds && `-l walltime=${clock(walltimeSeconds)}`,
  "-j oe",
  ...qsubOptions(settings),
];

const torque: DirectiveSyntax = {
  prefix: "#PBS",
  options: (spec) => {
    const { cores, gpus, memoryMiB } = spec.type;
    const node = `-l nodes=1:ppn=${cores}${gpus ? `:gpus=${gpus}` : ""}`;
    return [node, memoryMiB && `-l mem=${memoryMiB}mb`, ...pbsOptions(spec)];
  },
  forbidden: /\s(-t|-I)(?![a-z])/,
};

const pbs: DirectiveSyntax = {
  prefix: "#PBS",
  options: (spec) => {
    const { cores, gpus, memoryMiB } = spec.type;
    const chunk = [`ncpus=${cores}`, gpus && `ngpus=${gpus}`, memoryMiB && `mem=${memoryMiB}mb`];
    return [`-l select=1:${chunk.filter(Boolean).join(":")}`, ...pbsOptions(spec)];
  },
  forbidden: /\s(-J|-I|-W\s*block)(?![a-z])/,
};

export const DIRECTIVE_SYNTAX: Record<ProviderSettings["system"], DirectiveSyntax> = {
  slurm: { ...slurm, defaults: optionsFromVariables },
  sge,
  torque,
  pbs,
  superfacility: slurm,
};
