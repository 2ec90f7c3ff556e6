import type { VNode } from "preact";
import type { CauseRow } from "../../activity/queries.js";
import { whole } from "../../look/format.js";
import { type Actions, type Column, clock, HostName, Link, Name, NONE, Panel, Table } from "./parts.js";

const MOST_HOSTS_NAMED = 3;

function Hosts({ row }: { row: CauseRow }): VNode {
  const named = row.hosts.slice(0, MOST_HOSTS_NAMED);
  const rest = named.reduce((left, { count }) => left - count, row.count);
  return (
    <ul class="counts">
      {named.map(({ host, count }) => (
        <li key={host}>
          {host === null ? <i>no host</i> : <HostName host={host} />} <b>{whole(count)}</b>
        </li>
      ))}
      {rest > 0 && (
        <li>
          <i>other hosts</i> <b>{whole(rest)}</b>
        </li>
      )}
    </ul>
  );
}

export function FailuresPanel({ failures, actions }: { failures: CauseRow[]; actions: Actions }): VNode {
  const columns: Column<CauseRow>[] = [
    {
      title: "Cause, and where",
      cell: (row) => (
        <>
          <b>
            <Name name={row.cause} />
          </b>
          <Hosts row={row} />
        </>
      ),
    },
    { title: "Times", class: "n", cell: ({ count }) => <b class="bad">{whole(count)}</b> },
    { title: "Ran again", class: "n spare", cell: ({ retried }) => (retried > 0 ? whole(retried) : NONE) },
    {
      title: "Latest",
      class: "n",
      cell: ({ task, lastAt }) =>
        task ? <Link onClick={() => actions.openTask(task)}>{clock(lastAt)}</Link> : clock(lastAt),
    },
  ];
  return (
    <Panel id="failures" title="Failures">
      {failures.length === 0 ? (
        <p class="empty">Nothing has failed.</p>
      ) : (
        <Table
          label="Failures by cause and host"
          columns={columns}
          rows={failures.toSorted((a, b) => b.count - a.count)}
          shown={4}
          keyOf={({ cause }) => cause}
        />
      )}
    </Panel>
  );
}
