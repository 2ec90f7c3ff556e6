// Grid Engine's commands take default options from files, which no option or variable turns off.
import { readFileSync } from "node:fs";
import { userInfo } from "node:os";
import { join, resolve } from "node:path";
import { invalid } from "../../../errors.js";

/** With these, qstat leaves out jobs or hosts, which would then seem to have gone. */
const HIDING = /\s(-(?:q|qs|l|pe|U|j)|-g\s+\w*c\w*)\s/;
/** With these, qsub makes several jobs or none, or waits for the job's end. No later option undoes them. */
const NOT_ONE_JOB = /\s(-t|-verify|-w\s+[vp]|-sync\s+y\w*)\s/;
const SOFT_WALLTIME = /[\s,]s_rt=/;

/** The options in the cluster's file of that name, in the user's, and in any of `more`. */
function readDefaults(name: string, ...more: string[]): { file: string; options: string }[] {
  // Debian's commands have this root built in.
  const { SGE_ROOT = "/var/lib/gridengine", SGE_CELL = "default" } = process.env;
  // They take the home folder from the account, and not from HOME.
  const files = [join(SGE_ROOT, SGE_CELL, "common", name), join(userInfo().homedir, `.${name}`), ...more];
  return files.flatMap((file) => {
    try {
      return { file, options: ` ${readFileSync(file, "latin1").replace(/#.*/g, "")} ` };
    } catch {
      // Grid Engine cannot read it either.
      return [];
    }
  });
}

function refuse(defaults: ReturnType<typeof readDefaults>, options: RegExp, effect: string): void {
  for (const { file, options: written } of defaults) {
    const option = options.exec(written)?.[1];
    if (option) throw invalid(`${file} has the default option ${option}, with which ${effect}. Remove it.`);
  }
}

export function checkQstatDefaults(): void {
  refuse(readDefaults("sge_qstat"), HIDING, "qstat hides jobs or hosts");
}

/** Options that keep a default request from ending the job early. Throws if the job could not be followed. */
export function againstDefaultRequests(walltimeSeconds: number | undefined): string[] {
  checkQstatDefaults();
  const requests = readDefaults("sge_request", resolve(".sge_request"));
  refuse(requests, NOT_ONE_JOB, "a job could not be followed as one host");
  // Our h_rt replaces a default one, but not s_rt. That is not always set, since a queue may allow less of it.
  const hasSoftLimit = requests.some(({ options }) => SOFT_WALLTIME.test(options));
  return walltimeSeconds && hasSoftLimit ? [`-l s_rt=${walltimeSeconds}`] : [];
}
