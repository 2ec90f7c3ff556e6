import type { VNode } from "preact";
import type { Counts, Progress } from "../../activity/queries.js";
import { duration, visible, whole } from "../../look/format.js";
import type { View } from "../view.js";
import { type Actions, Bar, type Column, estimate, Legend, Link, Name, NONE, Panel, Table } from "./parts.js";

const KINDS = ["succeeded", "failed", "canceled", "running", "waiting"] as const;

export const sharesOf = (counts: Counts): [string, number][] => KINDS.map((kind) => [kind, counts[kind]]);

const unfinished = ({ waiting, running }: Counts): number => waiting + running;
const done = ({ succeeded, failed, canceled }: Counts): number => succeeded + failed + canceled;

/** Those at work stay in one order, so that rows do not jump about. */
function inOrder(a: Progress, b: Progress): number {
  if (unfinished(a) > 0 && unfinished(b) > 0)
    return (a.name ?? "").localeCompare(b.name ?? "", "en", { numeric: true });
  return Math.sign(unfinished(b)) - Math.sign(unfinished(a)) || b.changedAt - a.changedAt;
}

function Rows({
  by,
  rows,
  actions,
}: {
  by: "function" | "client";
  rows: Progress[];
  actions: Actions;
}): VNode {
  const columns: Column<Progress>[] = [
    {
      title: by === "function" ? "Function" : "Client",
      class: "name",
      cell: ({ name }) =>
        name === null ? (
          <Name name={null} missing="not named yet" />
        ) : (
          <Link onClick={() => actions.filterBy({ by, name })}>
            <span title={visible(name)}>
              <Name name={name} />
            </span>
          </Link>
        ),
    },
    { title: "", class: "meter", cell: (row) => <Bar shares={sharesOf(row)} /> },
    {
      title: "Done",
      class: "n done",
      cell: (row) => (
        <>
          {whole(done(row))} <span class="soft">/ {whole(done(row) + unfinished(row))}</span>
        </>
      ),
    },
    {
      title: "Failed",
      class: "n spare",
      cell: ({ failed }) => (failed > 0 ? <b class="bad">{whole(failed)}</b> : NONE),
    },
    {
      title: by === "function" ? "Usually" : "Running",
      class: "n spare",
      cell: ({ usualMs, running }) =>
        by === "client" ? whole(running) : usualMs === null ? NONE : duration(usualMs),
    },
    {
      title: "Time left",
      class: "n",
      cell: (row) =>
        unfinished(row) === 0 ? (
          <span class="soft">done</span>
        ) : row.leftMs === null ? (
          NONE
        ) : (
          estimate(row.leftMs)
        ),
    },
  ];
  return (
    <Table
      label={`Progress by ${by}`}
      columns={columns}
      rows={rows.toSorted(inOrder)}
      shown={by === "function" ? 5 : 3}
      keyOf={({ name }) => JSON.stringify(name)}
    />
  );
}

export function ProgressPanel({
  view: { functions, clients },
  actions,
}: {
  view: View;
  actions: Actions;
}): VNode {
  const isEmpty = functions.length + clients.length === 0;
  const kinds = KINDS.filter((kind) => kind !== "canceled" || clients.some(({ canceled }) => canceled > 0));
  return (
    <Panel
      id="progress"
      title="Progress"
      aside={!isEmpty && <Legend keys={kinds.map((kind) => [kind, kind])} />}
    >
      {isEmpty ? (
        <p class="empty">Each function and each client gets a bar here, once it has a task.</p>
      ) : (
        <>
          <Rows by="function" rows={functions} actions={actions} />
          <Rows by="client" rows={clients} actions={actions} />
        </>
      )}
    </Panel>
  );
}
