// Finds where the hosts' Pythons differ, since a task may run on any of them. Pure.
import type { Versions } from "../protocol/envelope.js";
import { count } from "../support/log.js";
import type { Diagnosis } from "./checklist.js";

interface Answer {
  host: string;
  versions: Versions;
}

const MAX_NAMED_HOSTS = 3;
const MAX_NAMED_PACKAGES = 30;

export function nameHosts(hosts: string[], most: number): string {
  return hosts.slice(0, most).join(", ") + (hosts.length > most ? ` and ${hosts.length - most} more` : "");
}

/** Says which hosts have which value, the commonest first. Undefined if all agree. */
function describeDifferences(answers: Answer[], read: (versions: Versions) => string): string | undefined {
  const hostsBy = new Map<string, string[]>();
  for (const { host, versions } of answers)
    hostsBy.set(read(versions), [...(hostsBy.get(read(versions)) ?? []), host]);
  if (hostsBy.size < 2) return undefined;
  return [...hostsBy]
    .sort((a, b) => b[1].length - a[1].length)
    .map(([value, hosts]) => `${value} on ${nameHosts(hosts, MAX_NAMED_HOSTS)}`)
    .join("; ");
}

export function compareHosts(all: Answer[]): Diagnosis[] {
  const answers = all.filter(({ versions }) => versions.python);
  if (answers.length < 2) return [];
  const minors = describeDifferences(answers, ({ python }) => /^\d+\.\d+/.exec(python ?? "")?.[0] ?? "");
  const pythons = describeDifferences(answers, ({ python }) => python ?? "");
  const names = [...new Set(answers.flatMap(({ versions }) => Object.keys(versions.packages ?? {})))].sort();
  const differing = names.flatMap((name) => {
    const said = describeDifferences(
      answers,
      ({ packages = {} }) => (Object.hasOwn(packages, name) && packages[name]) || "missing",
    );
    return said ? `${name}: ${said}` : [];
  });
  const python: Omit<Diagnosis, "check"> = minors
    ? {
        status: "failed",
        detail: `The hosts have Python ${minors}. A task needs its client's minor version, so deploy with a --python that is the same everywhere.`,
      }
    : {
        status: pythons ? "warning" : "ok",
        detail: `The hosts have Python ${pythons ?? answers[0]?.versions.python}.`,
      };
  const detail =
    differing.length === 0
      ? `The hosts have the same ${count(names.length, "package")}.`
      : [
          `The hosts differ in ${count(differing.length, "package")}. To make them the same, deploy with --requirements or --python-env.`,
          ...differing.slice(0, MAX_NAMED_PACKAGES),
        ].join("\n");
  return [
    { check: "python", ...python },
    { check: "libraries", status: differing.length > 0 ? "warning" : "ok", detail },
  ];
}
