// One task: its figures, its attempts, and its output as it comes.

import type { ComponentChildren, VNode } from "preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { shortId } from "../../../protocol/short-id.js";
import { type AttemptRow, hasEnded, type TaskDetail } from "../../activity/queries.js";
import { counted, duration } from "../../look/format.js";
import { NO_OUTPUT, type ShownOutput, shownText, withMore } from "../output.js";
import { type TaskNews, UPDATE_MS } from "../view.js";
import { ask, usePolling } from "./connection.js";
import { type Column, Command, clock, Name, NONE, roughly, Table } from "./parts.js";
import { cpuOf, memoryOf, Straggler, stateOf } from "./tasks.js";

const attemptColumns = (task: TaskDetail): Column<AttemptRow>[] => [
  { title: "#", class: "n", cell: ({ number }) => number },
  {
    title: "Host",
    cell: ({ host, instance }) => (
      <>
        <Name name={host} />
        {instance && (
          <small>
            instance <Name name={instance} />
          </small>
        )}
      </>
    ),
  },
  {
    title: "Session / task",
    class: "spare",
    cell: (row) => <Name name={`${row.session} / ${row.symphonyTask ?? NONE}`} />,
  },
  { title: "Sent", class: "n", cell: ({ sentAt }) => clock(sentAt) },
  {
    title: "Took",
    class: "n",
    cell: ({ sentAt, endedAt }) => (endedAt === null ? NONE : roughly(endedAt - sentAt)),
  },
  {
    title: "Outcome",
    cell: ({ cause, number }) => {
      const isLatest = number === task.attempt && task.state !== "queued";
      const failure = cause ?? (isLatest ? task.cause : null);
      if (failure === null) return isLatest ? task.state : "sent again";
      return (
        <span class="bad">
          <Name name={failure} />
        </span>
      );
    },
  },
];

function Facts({ task }: { task: TaskDetail }): VNode {
  const needs = [counted(task.cores, "core"), ...(task.gpus > 0 ? [counted(task.gpus, "GPU")] : [])];
  const facts: [string, ComponentChildren][] = [
    ["State", <span class={task.state === "failed" ? "bad" : undefined}>{stateOf(task)}</span>],
    ["Host", <Name name={task.host} />],
    ["Client", <Name name={task.client} />],
    [
      hasEnded(task.state) ? "Ran" : "Has run",
      <>
        {task.runMs === null ? NONE : roughly(task.runMs)} <Straggler task={task} />
      </>,
    ],
    ["Usually", task.usualMs === null ? NONE : duration(task.usualMs)],
    ["Submitted", `${roughly(task.ageMs)} ago`],
    ["CPU", cpuOf(task)],
    ["Memory", memoryOf(task)],
    ["Needs", needs.join(", ")],
  ];
  return (
    <dl class="facts">
      {facts.map(([title, value]) => (
        <div key={title}>
          <dt>{title}</dt>
          <dd>{value}</dd>
        </div>
      ))}
    </dl>
  );
}

function Output({ output, isOver }: { output: ShownOutput; isOver: boolean }): VNode {
  const box = useRef<HTMLPreElement>(null);
  const isFollowing = useRef(true);
  useLayoutEffect(() => {
    if (isFollowing.current) box.current?.scrollTo(0, box.current.scrollHeight);
  }, [output]);
  const onScroll = (): void => {
    const { scrollTop, clientHeight, scrollHeight } = box.current as HTMLElement;
    isFollowing.current = scrollTop + clientHeight >= scrollHeight - 8;
  };
  return (
    // biome-ignore lint/a11y/noNoninteractiveTabindex: it scrolls, so the keyboard must reach it.
    <pre id="output" ref={box} tabIndex={0} onScroll={onScroll}>
      {output.isCut && <i>Earlier output is no longer kept.{"\n"}</i>}
      {output.printed.map(([stream, text]) => (
        <span class={stream}>{shownText(text)}</span>
      ))}
      {output.printed.length === 0 && <i>{isOver ? "It printed nothing." : "It has printed nothing yet."}</i>}
    </pre>
  );
}

export function TaskDialog({ id, onClose }: { id: string; onClose(): void }): VNode {
  const dialog = useRef<HTMLDialogElement>(null);
  const [task, setTask] = useState<TaskDetail>();
  const [isGone, setGone] = useState(false);
  const [output, setOutput] = useState(NO_OUTPUT);
  const from = useRef(0);
  useLayoutEffect(() => dialog.current?.showModal(), []);
  usePolling(id, UPDATE_MS, async () => {
    const news = await ask<TaskNews>("task", [
      ["id", id],
      ["from", String(from.current)],
    ]);
    const { output: more } = news;
    setGone(news.task === null);
    if (news.task) setTask(news.task);
    if (more && more.next !== from.current) setOutput((earlier) => withMore(earlier, more));
    from.current = more?.next ?? from.current;
    return news.task === null || !hasEnded(news.task.state);
  });
  const isOver = isGone || (task !== undefined && hasEnded(task.state));
  const close = (): void => dialog.current?.close();
  return (
    // biome-ignore lint/a11y/useKeyWithClickEvents: this is for a click outside it, and Escape closes it too.
    <dialog
      ref={dialog}
      aria-labelledby="task-title"
      onClose={onClose}
      onClick={({ target }) => target === dialog.current && close()}
    >
      <div>
        <div class="caption">
          <h2 id="task-title">
            <Name name={task?.function ?? null} missing="Task" />
            {task && task.calls > 1 && <span class="soft"> × {counted(task.calls, "call")}</span>}
          </h2>
          <button type="button" class="chip" onClick={close}>
            Close
          </button>
        </div>
        <code class="soft">
          <Name name={id} />
        </code>
        {isGone && (
          <p class="notice">
            Nothing more is known of this task. It has ended and is no longer kept, or its process has gone.
          </p>
        )}
        {task && (
          <>
            <Facts task={task} />
            {task.error && <pre class="notice">{shownText(task.error)}</pre>}
            <h3>Attempts</h3>
            {task.attempts.length === 0 ? (
              <p>It has not been sent to the grid.</p>
            ) : (
              <Table
                label="Attempts"
                columns={attemptColumns(task)}
                rows={task.attempts}
                shown={5}
                keyOf={({ number }) => String(number)}
              />
            )}
            <h3>Output</h3>
            <Output output={output} isOver={isOver} />
            {!isOver && (
              <p class="more">
                This page only reads. To end the task: <Command text={`soam-bridge kill ${shortId(id)}`} />
              </p>
            )}
          </>
        )}
      </div>
    </dialog>
  );
}
