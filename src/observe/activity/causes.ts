import type { CauseRow } from "./queries.js";

const MAX_CAUSES = 100;
const MAX_HOSTS = 5;

/** Adds up the rows that have one cause. The most recent comes first. */
export function byCause(rows: CauseRow[]): CauseRow[] {
  const causes = new Map<string, { sum: CauseRow; hosts: Map<string | null, number> }>();
  for (const row of rows.toSorted((a, b) => b.lastAt - a.lastAt)) {
    const { cause, lastAt, task, function: name } = row;
    const known = causes.get(cause) ?? {
      sum: { cause, count: 0, retried: 0, lastAt, task, function: name, hosts: [] },
      hosts: new Map(),
    };
    causes.set(cause, known);
    if (known.sum.count === known.sum.retried && row.count > row.retried)
      Object.assign(known.sum, { task, function: name });
    known.sum.count += row.count;
    known.sum.retried += row.retried;
    for (const { host, count } of row.hosts) known.hosts.set(host, (known.hosts.get(host) ?? 0) + count);
  }
  return [...causes.values()].slice(0, MAX_CAUSES).map(({ sum, hosts }) => ({
    ...sum,
    hosts: [...hosts]
      .sort(([, a], [, b]) => b - a)
      .slice(0, MAX_HOSTS)
      .map(([host, count]) => ({ host, count })),
  }));
}
