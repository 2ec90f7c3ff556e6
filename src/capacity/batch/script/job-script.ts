// Turns a request for a host into a batch script.
import { readFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { invalid } from "../../../errors.js";
import { CORES, GPU } from "../../../scaler/capabilities.js";
import { shipped, stateFolder } from "../../../support/files.js";
import { findProgram } from "../../../support/programs.js";
import { didYouMean } from "../../../support/suggest.js";
import { decodeText, readFileAs } from "../../../support/text-file.js";
import type { HostRequest } from "../../model.js";
import type { AnyProviderSettings, ProviderSettings } from "../settings.js";
import { holdBytes, restoreBytes } from "./bytes.js";
import { DIRECTIVE_SYNTAX } from "./directives.js";
import { jobFigures } from "./figures.js";
import { DIRECTIVES, fillTemplate, type JobTemplate } from "./fill.js";

export interface JobContext {
  /** Where relative paths start: the folder of the configuration. */
  folder: string;
  /** The name of the daemon or plug-in that asks. */
  owner: string;
  /** Tells a daemon from others of its name. */
  daemonId?: string | undefined;
}

export const SHIPPED = ["symphony-host", "scaler-worker"];
const JOB_NAME = /^[A-Za-z][\w-]{0,62}$/;
/** All the lines that sbatch reads: those before the first command. */
const HEADER = /^(?:[ \t]*(?:#.*)?\n)*/;

export async function readTemplate(
  { template, system }: ProviderSettings,
  folder: string,
): Promise<JobTemplate> {
  const file = SHIPPED.includes(template)
    ? shipped(`job-templates/${template}.sh`)
    : resolve(folder, template);
  // NERSC takes a script as text, so there it must be valid.
  const decode = (bytes: Buffer): string =>
    holdBytes(system === "superfacility" ? Buffer.from(decodeText(bytes)) : bytes);
  const text = await readFileAs(decode, file, "job template", 1).catch((error: Error) => {
    throw invalid(error.message + didYouMean(template, SHIPPED));
  });
  if (text.includes("\0"))
    throw invalid(`${file} has a zero byte, as in UTF-16 with no byte-order mark. Save it as UTF-8.`);
  if (!text.startsWith("#!"))
    throw invalid(`${file}:1: A job template must start with a line such as #!/bin/bash.`);
  const { prefix, forbidden } = DIRECTIVE_SYNTAX[system];
  let hasCommands = false;
  for (const [index, line] of text.split("\n").entries()) {
    const place = `${file}:${index + 1}`;
    const isDirective = line.startsWith(prefix) || line.trim() === `{${DIRECTIVES}}`;
    const option = isDirective && forbidden.exec(line)?.[1];
    if (option)
      throw invalid(`${place}: With ${option}, the job could not be followed as one host. Remove it.`);
    if (isDirective && hasCommands && system !== "sge") {
      throw invalid(`${place}: A directive after the first command would be ignored. Move it up.`);
    }
    hasCommands ||= !isDirective && !/^\s*(#|$)/.test(line);
  }
  return { text, file };
}

export function logFolder({ system, logDir }: AnyProviderSettings, folder: string): string {
  // At NERSC the path is on another machine, and Slurm starts it from the job's own folder.
  if (system === "superfacility") return logDir ?? ".";
  return logDir === undefined ? join(stateFolder(), "job-logs") : resolve(folder, logDir);
}

export function jobScript(
  template: JobTemplate,
  settings: ProviderSettings,
  context: JobContext,
  request: HostRequest,
  now = new Date(),
): Buffer {
  if (!JOB_NAME.test(request.name)) {
    throw invalid(
      `${JSON.stringify(request.name)} cannot name a job. Use up to 63 letters, digits, - and _, from a letter.`,
    );
  }
  const { prefix, options, defaults } = DIRECTIVE_SYNTAX[settings.system];
  const directives = options({ type: request.type, settings, shell: shellOf(template) })
    .filter(Boolean)
    .map((option) => `${prefix} ${option}`);
  const filled = fillTemplate(template, {
    values: placeholders(settings, context, request, now),
    prefix,
    directives,
  });
  const first = (defaults?.(request.type) ?? []).map((option) => `${prefix} ${option}\n`).join("");
  const script = filled.replace("\n", () => `\n${first}`);
  if (settings.system !== "superfacility") return restoreBytes(script);
  // The API takes no options. The last directive wins, so the job has our name whatever the template says.
  return restoreBytes(script.replace(HEADER, (header) => `${header}#SBATCH --job-name=${request.name}\n`));
}

function shellOf({ text }: JobTemplate): string {
  const [, program = "/bin/sh", argument = "sh"] = /^#![ \t]*(\S+)(?:[ \t]+(\S+))?/.exec(text) ?? [];
  return program.endsWith("/env") ? (findProgram(argument, "/bin:/usr/bin") ?? "/bin/sh") : program;
}

export function placeholders(
  settings: AnyProviderSettings,
  context: JobContext,
  { name, type }: HostRequest,
  now: Date,
): Map<string, string> {
  const { system, queue, coreFactor, values, constraint } = settings;
  const described = {
    harvesterID: context.owner,
    accessPoint: context.folder,
    computingSite: queue ?? system,
    pandaQueueName: queue ?? system,
    localQueueName: queue ?? "grid",
    jobType: "managed",
    ...values,
  };
  const factor = typeof coreFactor === "number" ? coreFactor : coreFactor[described.jobType]?.[type.name];
  const computed = {
    ...jobFigures({ ...type, coresPerNode: settings.coresPerNode, diskMiB: settings.diskMiB, factor }),
    nGpu: type.gpus,
    scalerCapabilities: type.gpus > 0 ? `${CORES},${GPU}` : CORES,
    // As one line, since no value may have more.
    scalerWorkerProgram: `exec(${JSON.stringify(readFileSync(shipped("job-templates/scaler-worker.py"), "utf8"))})`,
    hostType: type.name,
    workerID: name,
    logDir: logFolder(settings, context.folder),
    logSubDir: now.toISOString().slice(2, 13).replace("T", "_"),
    ...(constraint && { constraint }),
  };
  const taken = [...Object.keys(computed), DIRECTIVES].find((key) => Object.hasOwn(values, key));
  if (taken)
    throw invalid(`The provider's values name ${taken}, which is worked out for each job. Remove it.`);
  return new Map(Object.entries({ ...described, ...computed }).map(([key, value]) => [key, String(value)]));
}
