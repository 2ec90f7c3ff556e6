// The list of tasks: those that have run longest, or else what a filter finds.

import type { VNode } from "preact";
import { useState } from "preact/hooks";
import { shortId } from "../../../protocol/short-id.js";
import { type ShownState, type TaskList, type TaskRow, WAITS } from "../../activity/queries.js";
import { bytes, counted, duration, rough, whole } from "../../look/format.js";
import { UPDATE_MS, type View } from "../view.js";
import { ask, usePolling } from "./connection.js";
import {
  type Actions,
  Choice,
  type Column,
  type Filter,
  HostName,
  Link,
  Name,
  NONE,
  Panel,
  roughly,
  Table,
} from "./parts.js";

const STATES = {
  running: ["running", "sent"],
  waiting: ["queued", "pending"],
  failed: ["failed"],
} satisfies Record<string, ShownState[]>;
type Kind = keyof typeof STATES;

/** A list is a walk through all tasks, so it is asked for less often. */
const LIST_MS = 3 * UPDATE_MS;

export function stateOf({ state, waitsFor }: TaskRow): string {
  return waitsFor === null ? state : `waits for ${WAITS[waitsFor]}`;
}

/** How many times its usual time it has taken. */
export function Straggler({ task: { isStraggler, runMs, usualMs } }: { task: TaskRow }): VNode | null {
  const times = (runMs ?? 0) / (usualMs || 1);
  return isStraggler ? (
    <span class="badge">
      {times < 10 ? rough(Number(times.toFixed(1))) : whole(Math.round(times))}× usual
    </span>
  ) : null;
}

export const cpuOf = ({ cpuPercent }: TaskRow): string =>
  cpuPercent === null ? NONE : `${whole(cpuPercent)}%`;
export const memoryOf = ({ memoryBytes }: TaskRow): string =>
  memoryBytes === null ? NONE : bytes(memoryBytes);

function columnsOf(kind: Kind, { openTask }: Actions): Column<TaskRow>[] {
  const id: Column<TaskRow> = {
    title: "Task",
    class: "id",
    cell: (task) => (
      <Link onClick={() => openTask(task.id)}>
        <code>
          <Name name={shortId(task.id)} />
        </code>
      </Link>
    ),
  };
  const what: Column<TaskRow> = {
    title: "Function",
    cell: (task) => (
      <>
        <Name name={task.function} />
        {task.calls > 1 && <span class="soft"> × {whole(task.calls)}</span>}
        {task.attempt > 1 && <span class="soft">, attempt {task.attempt}</span>}
        {kind === "running" && (task.waitsFor || task.state !== "running") && (
          <span class="soft">, {stateOf(task)}</span>
        )}
      </>
    ),
  };
  const client: Column<TaskRow> = {
    title: "Client",
    class: "spare",
    cell: (task) => <Name name={task.client} />,
  };
  const host: Column<TaskRow> = {
    title: "Host",
    class: "spare",
    cell: (task) => <HostName host={task.host} />,
  };
  const age: Column<TaskRow> = { title: "Age", class: "n", cell: ({ ageMs }) => roughly(ageMs) };
  if (kind === "waiting") return [id, what, client, { title: "State", cell: stateOf }, age];
  if (kind === "failed")
    return [id, what, client, host, { title: "Cause", cell: ({ cause }) => <Name name={cause} /> }, age];
  return [
    ...[id, what, host],
    {
      title: "Has run",
      class: "n ran",
      cell: (task) => (
        <>
          <Straggler task={task} /> {task.runMs === null ? NONE : roughly(task.runMs)}
        </>
      ),
    },
    {
      title: "Usually",
      class: "n spare",
      cell: ({ usualMs }) => (usualMs === null ? NONE : duration(usualMs)),
    },
    { title: "CPU", class: "n spare", cell: cpuOf },
    { title: "Memory", class: "n spare", cell: memoryOf },
  ];
}

/** Undefined until the server has answered that query. */
function useList(query: string[][] | undefined): TaskList | undefined {
  const key = JSON.stringify(query ?? null);
  const [found, setFound] = useState<{ key: string; list: TaskList }>();
  usePolling(key, LIST_MS, async (isWanted) => {
    const list = query && (await ask<TaskList>("tasks", query));
    if (list && isWanted()) setFound({ key, list });
    return list !== undefined;
  });
  return found?.key === key ? found.list : undefined;
}

export function TasksPanel({
  view,
  filter,
  actions,
}: {
  view: View;
  filter: Filter | undefined;
  actions: Actions;
}): VNode {
  const [kind, setKind] = useState<Kind>("running");
  const isAsked = filter !== undefined || kind !== "running";
  const query = [
    ...STATES[kind].map((state) => ["state", state]),
    ...(filter ? [[filter.by, filter.name]] : []),
  ];
  const asked = useList(isAsked ? query : undefined);
  const list = isAsked ? asked : { tasks: view.running, total: view.totals.runningTasks, unbatched: 0 };
  const unbatched = kind === "waiting" && !filter ? (list?.unbatched ?? 0) : 0;
  const none = {
    running: "No task is running.",
    waiting: "No task is waiting.",
    failed: "No task has failed lately.",
  }[kind];
  const aside = (
    <>
      <span class="soft count">
        {filter && (
          <button
            type="button"
            class="chip"
            onClick={() => actions.filterBy(undefined)}
            title="Remove this filter"
          >
            {filter.by} <Name name={filter.name} /> ×
          </button>
        )}
        {list &&
          list.total > 0 &&
          `${whole(list.total)} ${kind}, ${isAsked ? "the oldest first" : "the slowest first"}`}
      </span>
      <Choice label="Which tasks" keys={Object.keys(STATES) as Kind[]} chosen={kind} choose={setKind} />
    </>
  );
  return (
    <Panel id="tasks" title="Tasks" aside={aside}>
      {list && list.tasks.length > 0 ? (
        <Table
          label="Tasks"
          columns={columnsOf(kind, actions)}
          rows={list.tasks}
          shown={7}
          keyOf={({ id }) => id}
          classOf={({ isStraggler }) => (isStraggler ? "straggler" : undefined)}
        />
      ) : (
        unbatched === 0 && (
          <p class="empty">
            {!list
              ? "Looking…"
              : kind === "running" && view.totals.busy > 0 && !filter
                ? "Tasks are ending too quickly to be listed."
                : none}
          </p>
        )
      )}
      {unbatched > 0 && <p class="more">{counted(unbatched, "call")} yet to be put in a task.</p>}
    </Panel>
  );
}
