// Reads `qstat -f` as plain text. Any user's job can spoil PBS's JSON, which leaves a value such as .5 bare, and
// Torque's XML is one line, from which the jobs' environments could not be dropped as it arrives.
import { type BatchCommands, outputOf, unreadable } from "../commands.js";
import { inGroups } from "../reading.js";

/** A job's attributes, by names such as `job_state` and `Resource_List.ncpus`. */
export type Attributes = Partial<Record<string, string>> & { id: string };

const HEADING = /^Job Id: (\S+)$/;
/** Most of a listing is the jobs' environments, so only these are kept. */
const ATTRIBUTE = new RegExp(
  `^ {4}(${[
    "Job_Name|job_state|substate|queue|qtime|Execution_Time|stime|start_time|exec_host|[Ee]xit_status|comment",
    "array_indices_remaining|array_state_count|max_run_subjobs",
    "Resource_List\\.(?:ncpus|ngpus|mem|pmem|nodect|nodes|procs|place|select|software|gres)",
    "req_information\\.(?:task_count|lprocs|gpus|memory)\\.\\d+",
  ].join("|")}) = (.*)$`,
);
const GONE = /Unknown Job Id|Job has finished/i;
const IDS_PER_QUERY = 500;

function lineFilter(): (line: string) => boolean {
  let isFirst = true;
  let isKept = false;
  return (line) => {
    if (line === "") return false;
    // A long value goes on after a tab. The first line shows whether this is a listing at all.
    if (!line.startsWith("\t")) isKept = isFirst || HEADING.test(line) || ATTRIBUTE.test(line);
    isFirst = false;
    return isKept;
  };
}

function jobsIn(text: string): Attributes[] {
  const lines = text.replaceAll("\n\t", "").split("\n");
  if (lines.pop()) throw unreadable("qstat", text.slice(-200));
  const jobs: Attributes[] = [];
  for (const line of lines) {
    const id = HEADING.exec(line)?.[1];
    if (id) jobs.push({ id });
    const job = jobs.at(-1);
    if (!job) throw unreadable("qstat", text);
    const [, name, value] = ATTRIBUTE.exec(line) ?? [];
    // The first wins: a variable's value may have a line that looks like an attribute.
    if (name) job[name] ??= value;
  }
  return jobs;
}

export async function allJobs(commands: BatchCommands, options: string[]): Promise<Attributes[]> {
  return jobsIn(outputOf("qstat", await commands.sift("qstat", options, lineFilter())));
}

/** Leaves out those that have gone. Given an id, qstat also finds a job that has moved to another server. */
export async function jobsById(
  commands: BatchCommands,
  options: string[],
  ids: string[],
): Promise<Attributes[]> {
  const jobs: Attributes[] = [];
  for (const group of inGroups([...new Set(ids)], IDS_PER_QUERY)) {
    const finished = await commands.sift("qstat", [...options, ...group], lineFilter());
    // One unknown id makes it fail, though it prints the others.
    const complaints = finished.stderr.split("\n").filter((line) => line.trim() !== "");
    const others = complaints.filter((line) => !GONE.test(line));
    const areOnlyGone = finished.status !== null && complaints.length > 0 && others.length === 0;
    const text = areOnlyGone
      ? finished.stdout
      : outputOf("qstat", { ...finished, stderr: others.join("\n") });
    jobs.push(...jobsIn(text));
  }
  return jobs;
}

/** The ids of the jobs that qselect picks, without arrays, which are never ours. */
export async function selectJobs(commands: BatchCommands, options: string[]): Promise<string[]> {
  const text = await commands.output("qselect", options);
  const ids = text.match(/\S+/g) ?? [];
  if (ids.some((id) => !/^\d/.test(id))) throw unreadable("qselect", text);
  return ids.filter((id) => !id.includes("["));
}
