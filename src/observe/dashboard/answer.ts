// The plain answer at the top of the page: well, or what is wrong and what to do.
import { shortId } from "../../protocol/short-id.js";
import { MINUTE } from "../../support/durations.js";
import { quoteForShell } from "../../support/programs.js";
import type { CauseRow, HostRow, Overview, ProcessInfo } from "../activity/queries.js";
import { samplesAfter } from "../activity/samples.js";
import { counted, duration, percent, whole } from "../look/format.js";
import { TROUBLES, type Trouble } from "../status.js";
import { unfinished } from "./merge.js";
import type { Answer, Finding, Presence, Words } from "./view.js";

/** A process, and the last that it said. */
export interface Watched {
  process: ProcessInfo;
  presence: Presence;
  overview: Overview | undefined;
}

type Live = Watched & { overview: Overview };

/** A failure is news for this long. */
export const RECENT_MS = 15 * MINUTE;
const STUCK_MS = MINUTE;
const FEWEST_FAILURES = 5;
const FEWEST_TO_COMPARE = 20;
const FAILING_SHARE = 0.2;
const MOST_HOSTS_NAMED = 3;

const ADVICE: Record<Trouble, [level: Finding["level"], advice: string, command?: string]> = {
  starting: ["note", "It takes tasks once its test task has run."],
  stopping: ["note", "It takes no new tasks."],
  reconnecting: ["warning", "Its session was lost. Tasks carry on once a new one is open."],
  unreachable: ["bad", "No session passes its test task. Check that the application is enabled.", "doctor"],
  "password-rejected": ["bad", "Put the new password in the --password-file, or start it again."],
  idle: ["bad", "Its consumer has no slot, or its session is suspended.", "status"],
  frozen: ["bad", "Symphony's session manager is frozen or cut off. Tell the grid's administrator."],
  "scheduler-absent": ["bad", "Check that Scaler's scheduler and its storage are running."],
  left: ["warning", "The scheduler gives it no tasks. Its log says why."],
};

const commandOf = (...words: string[]): string => ["soam-bridge", ...words].map(quoteForShell).join(" ");
const are = (number: number): string => (number === 1 ? "is" : "are");

function named({ kind, name, application }: ProcessInfo): Words {
  if (kind === "bridge") return ["The bridge for ", { name: application }];
  return [`The ${kind === "pool" ? "Pool" : "Executor"} of `, { name }];
}

function ofProcess({ process, presence, overview }: Watched): Finding[] {
  const who = named(process);
  if (presence === "silent") {
    const advice = `Process ${process.pid} is stopped, or too busy. Its figures here are the last that it gave.`;
    return [{ level: "warning", title: [...who, " does not answer"], advice: [advice] }];
  }
  if (presence !== "live" || !overview) return [];
  const { trouble, linkProblem, total, lastEndedAt, now } = overview;
  if (trouble) {
    const [level, advice, command] = ADVICE[trouble];
    const verb = ["unreachable", "password-rejected", "idle", "frozen"].includes(trouble)
      ? "cannot run tasks:"
      : "is";
    const title = [...who, ` ${verb} ${TROUBLES[trouble]}`];
    return [
      {
        level,
        title,
        advice: [advice],
        ...(command && { command: commandOf(command, process.application) }),
      },
    ];
  }
  if (linkProblem !== null) {
    const advice = [
      { name: linkProblem },
      " Tasks still run, but count as waiting here, and their output comes at their end.",
    ];
    const title = [...who, " cannot hear what hosts are running"];
    return [{ level: "note", title, advice, command: commandOf("doctor", process.application) }];
  }
  // Tasks that are too short to be reported never count as running, but those would be ending.
  const lastMinute = samplesAfter(overview.seconds, now - STUCK_MS);
  const isStuck =
    total.waiting > 0 &&
    total.running === 0 &&
    now - (lastEndedAt ?? process.startedAt) > STUCK_MS &&
    lastMinute.every(([, , , waiting, busy]) => waiting > 0 && busy === 0);
  if (!isStuck) return [];
  return [
    {
      level: "warning",
      title: [
        `${counted(total.waiting, "task")} ${are(total.waiting)} waiting, and none has run for a minute`,
      ],
      advice: [
        "The grid may have no free slot for ",
        { name: process.application },
        ". See what they wait for.",
      ],
      command: commandOf("tasks", process.application),
    },
  ];
}

/** Whether a large share of its calls have failed, some of them lately. */
export function isFailing({ failed, succeeded, lastFailedAt }: HostRow, now: number): boolean {
  const isRecent = lastFailedAt !== null && now - lastFailedAt < RECENT_MS;
  return isRecent && failed >= FEWEST_FAILURES && failed >= FAILING_SHARE * (failed + succeeded);
}

/** Hosts that the dispatcher has not judged, since it blames no host for an error such as ValueError. */
function outliersOf(hosts: HostRow[], now: number): HostRow[] {
  const others = hosts.filter((host) => !isFailing(host, now));
  const sum = (key: "failed" | "succeeded"): number => others.reduce((total, host) => total + host[key], 0);
  const calls = sum("failed") + sum("succeeded");
  const share = sum("failed") / calls;
  if (calls < FEWEST_TO_COMPARE || share > FAILING_SHARE / 4) return [];
  return hosts
    .filter((host) => host.standing === "ok" && isFailing(host, now))
    .map((host) => ({
      ...host,
      reason: `${whole(host.failed)} of ${counted(host.failed + host.succeeded, "task")} failed there, and ${percent(share, 1)} elsewhere.`,
    }));
}

/** One finding for each kind of host that is not ok, however many there are. */
function ofHosts({ hosts, now }: Overview, live: Live[]): Finding[] {
  const about = (
    rows: HostRow[],
    level: Finding["level"],
    predicate: string,
    advice: string,
    command: (application: string, host: string) => string[],
  ): Finding[] => {
    const [first] = rows;
    if (!first) return [];
    const finder = live.find(({ overview }) =>
      overview.hosts.some(({ host, standing }) => host === first.host && standing === first.standing),
    );
    const names = rows
      .slice(0, MOST_HOSTS_NAMED)
      .flatMap(({ host }, at) => [at > 0 ? ", " : "", { name: host }]);
    const more = rows.length > MOST_HOSTS_NAMED ? ` and ${whole(rows.length - MOST_HOSTS_NAMED)} more` : "";
    const whose = rows.length > 1 ? ["On ", { name: first.host }, ": "] : [];
    const reason = first.reason
      ? [...whose, { name: first.reason }, /[.!?]$/.test(first.reason) ? " " : ". "]
      : [];
    return [
      {
        level,
        title: [...names, `${more} ${predicate.replace(/^is/, are(rows.length))}`],
        advice: [...reason, advice],
        ...(finder && { command: commandOf(...command(finder.process.application, first.host)) }),
      },
    ];
  };
  const quarantined = hosts.filter(({ standing }) => standing === "quarantined");
  return [
    ...about(
      quarantined.filter(({ by }) => by !== "person"),
      "warning",
      "is in quarantine",
      "Tasks now go elsewhere.",
      (application) => ["doctor", application],
    ),
    ...about(
      hosts.filter(({ standing }) => standing === "suspect"),
      "warning",
      "may be sick",
      "If you are sure, keep tasks away.",
      (application, host) => ["quarantine", "add", application, host],
    ),
    ...about(
      live.length > 0 ? outliersOf(hosts, now) : [],
      "warning",
      "is failing far more than other hosts",
      "If it goes on, keep tasks away.",
      (application, host) => ["quarantine", "add", application, host],
    ),
    ...about(
      quarantined.filter(({ by }) => by === "person"),
      "note",
      "is in quarantine, at a person's request",
      "Once it is mended, let tasks back.",
      (application, host) => ["quarantine", "remove", application, host],
    ),
  ];
}

/** Only failures that reached a client count, since the others cost nothing but time. */
function ofFailures({ total, failures, seconds, now }: Overview): Finding[] {
  if (total.failed === 0) return [];
  const lost = ({ count, retried }: CauseRow): number => count - retried;
  const causes = failures.filter((row) => lost(row) > 0).sort((a, b) => lost(b) - lost(a));
  const recent = causes.filter(({ lastAt }) => now - lastAt < RECENT_MS);
  const commonest = recent[0] ?? causes[0];

  const lastMinute = samplesAfter(seconds, now - MINUTE);
  const succeeded = lastMinute.reduce((sum, sample) => sum + sample[1], 0);
  const failed = lastMinute.reduce((sum, sample) => sum + sample[2], 0);
  const isMost = unfinished(total) > 0 && failed >= FEWEST_FAILURES && failed > succeeded;
  const title = isMost
    ? `Most tasks are failing: ${percent(failed, failed + succeeded)} in the last minute`
    : `${counted(total.failed, "task")} ${total.failed === 1 ? "has" : "have"} failed`;
  const level = isMost ? "bad" : recent.length > 0 ? "warning" : "note";
  if (!commonest) return [{ level, title: [title], advice: [] }];
  const { cause, hosts, task } = commonest;
  const host = hosts[0]?.host;
  const where: Words = hosts.length > 1 ? [", on several hosts"] : host ? [", on ", { name: host }] : [];
  const what =
    causes.length === 1
      ? "The cause is "
      : recent.length > 0 && recent.length < causes.length
        ? "Lately the commonest cause is "
        : "The commonest cause is ";
  const next = task && { command: commandOf("logs", shortId(task)), task };
  return [{ level, title: [title], advice: [what, { name: cause }, ...where, "."], ...next }];
}

function ofStragglers({ stragglers, running }: Overview): Finding[] {
  const slowest = running.find(({ isStraggler }) => isStraggler);
  if (!slowest) return [];
  const { id, function: name, host, runMs, usualMs } = slowest;
  return [
    {
      level: "warning",
      title: [`${counted(stragglers, "task")} ${are(stragglers)} far slower than usual`],
      advice: [
        name === null ? "One" : { name },
        ` has run for ${duration(runMs ?? 0)}`,
        ...(host === null ? [] : [" on ", { name: host }]),
        `, and usually takes ${duration(usualMs ?? 0)}. If it is stuck, kill it.`,
      ],
      command: commandOf("logs", shortId(id), "--follow"),
      task: id,
    },
  ];
}

/** `all` is the merged overview, which may also hold processes that ended long ago. */
export function answerOf(watched: Watched[], all: Overview): Answer {
  const present = watched.filter(({ presence }) => presence === "live" || presence === "silent");
  const live = present.filter((each): each is Live => each.overview !== undefined);
  const found = [
    ...watched.flatMap(ofProcess),
    ...ofHosts(all, live),
    ...ofStragglers(all),
    ...ofFailures(all),
  ];
  const of = (level: Finding["level"]): Finding[] => found.filter((finding) => finding.level === level);
  const findings = [...of("bad"), ...of("warning"), ...of("note")];
  const problems = findings.length - of("note").length;
  const troubles = live.map(({ overview }) => overview.trouble);

  if (of("bad").length > 0) {
    const isStopped = troubles.some((trouble) => trouble && ADVICE[trouble][0] === "bad");
    return { level: "bad", headline: isStopped ? "Tasks cannot run" : "The job is failing", findings };
  }
  if (problems > 0)
    return {
      level: "warning",
      headline: `${counted(problems, "thing")} need${problems === 1 ? "s" : ""} a look`,
      findings,
    };
  if (troubles.length > 0 && !troubles.includes(null))
    return { level: "idle", headline: troubles.includes("starting") ? "Starting" : "Stopping", findings };
  if (unfinished(all.total) > 0) return { level: "well", headline: "All is well", findings };
  const { succeeded, failed, canceled } = all.total;
  const hasGone = watched.some(({ presence }) => presence === "gone");
  if (failed + canceled > 0 || hasGone) return { level: "idle", headline: "No task is left", findings };
  if (succeeded > 0) return { level: "well", headline: "All is done", findings };
  if (present.length === 0) {
    const advice = ["A bridge, a Pool or an Executor shows here as soon as it starts."];
    return {
      level: "idle",
      headline: "Nothing is running",
      findings: [{ level: "note", title: [], advice }],
    };
  }
  return { level: "idle", headline: live.length > 0 ? "Ready, and waiting for tasks" : "Starting", findings };
}
