import { mkdir, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { messageOf } from "../../errors.js";
import { withScratch } from "../../support/files.js";
import { checkWait } from "../../support/waits.js";
import type { BatchJob, HostProvider, HostRequest, JobSubmission, RequestHandle } from "../model.js";
import { BatchCommands, describeFailure, operand } from "./commands.js";
import { pruneJobLogs } from "./job-logs.js";
import { failedSubmission, matchJobs, notSent } from "./submissions.js";
import type { BatchSystem } from "./system.js";

interface Options {
  script: HostProvider["script"];
  queue: string | undefined;
  logFolder: string;
  /** A folder that the user named is theirs to tidy. */
  prunesLogs: boolean;
  timeoutSeconds: number;
}

const PRUNE_EVERY_MS = 86_400_000;

/** Borrows hosts through a batch system's own commands. */
export class CommandProvider implements HostProvider {
  readonly script: HostProvider["script"];
  readonly #system: BatchSystem;
  readonly #options: Options;
  #prunedAt = 0;

  constructor(system: BatchSystem, options: Options) {
    this.script = options.script;
    this.#system = system;
    this.#options = options;
  }

  checkCommand(signal: AbortSignal): void {
    const [program] = this.#system.submitCommand("trial", "job.sh");
    this.#commands(signal).check(program);
  }

  async submit(request: HostRequest, signal: AbortSignal): Promise<JobSubmission> {
    const commands = this.#commands(signal);
    let isSent = false;
    try {
      const script = this.script(request);
      await mkdir(this.#options.logFolder, { recursive: true });
      await this.#pruneLogs();
      // A file rather than a pipe: if this process died while writing, half a script would still be submitted.
      return await withScratch("soam-bridge-job-", async (folder) => {
        const file = join(folder, "job.sh");
        await writeFile(file, script, { mode: 0o700 });
        const [program, args] = this.#system.submitCommand(request.name, file);
        commands.check(program);
        isSent = true;
        const finished = await commands.submit(program, args);
        const jobId = this.#system.jobId.exec(finished.stdout)?.[1];
        if (finished.status === 0 && jobId) return { outcome: "accepted", jobId };
        const reason = describeFailure(program, finished);
        const gaveReason = finished.status && !jobId && this.#system.errorPattern.test(finished.stderr);
        return gaveReason ? failedSubmission(reason) : { outcome: "unconfirmed", reason };
      });
    } catch (error) {
      return isSent ? { outcome: "unconfirmed", reason: messageOf(error) } : notSent(messageOf(error));
    }
  }

  async inspect(requests: RequestHandle[], signal: AbortSignal): Promise<Map<string, BatchJob>> {
    if (requests.length === 0) return new Map();
    const commands = this.#commands(signal);
    const listed = matchJobs(requests, await this.#system.jobs(commands, requests, this.#options.queue));
    const missing = requests.filter(({ name }) => !listed.has(name));
    // A failure is ignored: many sites have no accounting, and these jobs are known to hold no host.
    const history = missing.length > 0 ? await this.#system.history?.(commands, missing).catch(() => []) : [];
    checkWait("the records of ended jobs", { signal });
    const past = matchJobs(missing, history ?? []);
    return new Map(
      requests.map(({ name }) => [name, listed.get(name) ?? past.get(name) ?? { state: "absent" }]),
    );
  }

  async cancel(jobId: string, signal: AbortSignal): Promise<void> {
    await this.#system.cancel(this.#commands(signal), operand(jobId));
  }

  async #pruneLogs(): Promise<void> {
    if (!this.#options.prunesLogs || Date.now() - this.#prunedAt < PRUNE_EVERY_MS) return;
    this.#prunedAt = Date.now();
    await pruneJobLogs(this.#options.logFolder);
  }

  #commands(signal: AbortSignal): BatchCommands {
    return new BatchCommands(this.#options.timeoutSeconds, signal);
  }
}
