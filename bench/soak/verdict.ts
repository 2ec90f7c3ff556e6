// Turns what a run saw into its report. No I/O happens here.
import { table } from "../../dist/support/table.js";
import { BREACHES, type Ledger } from "./ledger.js";
import { FAULT_KINDS, type FaultKind, type Plan } from "./plan.js";
import { judgeTrends, type Sample } from "./trend.js";

export interface Findings {
  plan: Plan;
  ledger: Ledger;
  /** The faults that found a victim while tasks were outstanding. */
  struck: FaultKind[];
  /** Of the bridge's last life. */
  samples: Sample[];
  /** Whatever else went wrong, such as running out of time. */
  mishaps: string[];
}

/** A run of this size must be able to tell every trend. */
const FULL_RUN = 50_000;
const MOST_SHOWN = 10;

const figure = (value: number): string => String(Math.round(value * 10) / 10);

export function judge({ plan, ledger, struck, samples, mishaps }: Findings): {
  report: string;
  failures: string[];
} {
  const { counts } = ledger;
  const failures = [...mishaps];

  const faults: [kind: string, planned: number, struck: number][] = FAULT_KINDS.map((kind) => [
    kind,
    plan.faults.filter((fault) => fault.kind === kind).length,
    struck.filter((each) => each === kind).length,
  ]);
  faults.push(["cancel", plan.tasks.filter((task) => "cancelAt" in task).length, counts.cancelled]);
  for (const [kind, , times] of faults) if (times === 0) failures.push(`No ${kind} fault struck.`);

  const breaches = ledger.breaches();
  for (const breach of BREACHES) {
    const lines = breaches[breach];
    failures.push(...lines.slice(0, MOST_SHOWN).map((line) => `${breach}: ${line}`));
    if (lines.length > MOST_SHOWN) failures.push(`${breach}: ${lines.length - MOST_SHOWN} more`);
  }
  if (counts.ended < plan.tasks.length)
    failures.push(`Only ${counts.ended} of ${plan.tasks.length} tasks ended.`);
  if (counts.results < counts.right) failures.push("The proxy saw fewer results than the clients got.");

  const trends = judgeTrends(samples).map(({ name, allowed, levels }) => {
    if (!levels) {
      if (plan.tasks.length >= FULL_RUN) failures.push(`Too few samples to judge the bridge's ${name}.`);
      return [name, "-", "-", allowed, "too short to judge"];
    }
    const early = figure(levels.early);
    const late = figure(levels.late);
    if (!levels.isFlat) failures.push(`The bridge's ${name} grew from ${early} to ${late}.`);
    return [name, early, late, allowed, levels.isFlat ? "flat" : "GREW"];
  });

  const tables = [
    [["FAULT", "PLANNED", "STRUCK"], ...faults],
    [
      ["LEDGER", "TASKS"],
      ["answered rightly", counts.right],
      ["cancelled on request", counts.cancelled],
      ["sent to the bridge again", counts.sentAgain],
      ["answered again when sent again", counts.answeredAgain],
      ...BREACHES.map((breach) => [breach, breaches[breach].length]),
    ],
    [["LAST BRIDGE", "EARLY", "LATE", "MAY GROW BY", "VERDICT"], ...trends],
  ];
  const ending = failures.length > 0 ? ["FAILED", ...failures] : ["PASSED"];
  return { report: [...tables.map(table), ...ending].join("\n"), failures };
}
