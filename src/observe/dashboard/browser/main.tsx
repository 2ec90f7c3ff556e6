// The page. Its panels are drawn again from each update.
import { render, type VNode } from "preact";
import { useState } from "preact/hooks";
import { ChartsPanel } from "./charts.js";
import { useLive } from "./connection.js";
import { FailuresPanel } from "./failures.js";
import { Figures, Masthead, PlainAnswer } from "./headline.js";
import { HostsPanel } from "./hosts.js";
import type { Actions, Filter } from "./parts.js";
import { ProgressPanel } from "./progress.js";
import { TaskDialog } from "./task-dialog.js";
import { TasksPanel } from "./tasks.js";
import { TimePanel } from "./time-spent.js";

function Dashboard(): VNode {
  const live = useLive();
  const [task, openTask] = useState<string>();
  const [filter, setFilter] = useState<Filter>();
  const actions: Actions = {
    openTask,
    filterBy(chosen) {
      setFilter(chosen);
      document.getElementById("tasks")?.scrollIntoView({ block: "nearest" });
    },
  };
  const { view, history, at, link } = live;
  return (
    <>
      <Masthead live={live} />
      <main class={link === "lost" || link === "replaced" ? "stale" : undefined}>
        <PlainAnswer live={live} actions={actions} />
        {view && (
          <>
            <Figures view={view} at={at} />
            <ChartsPanel history={history} at={at} />
            <ProgressPanel view={view} actions={actions} />
            <HostsPanel view={view} actions={actions} />
            <TasksPanel view={view} filter={filter} actions={actions} />

            <FailuresPanel failures={view.failures} actions={actions} />
            <TimePanel time={view.time} />
          </>
        )}
      </main>
      {task !== undefined && <TaskDialog key={task} id={task} onClose={() => openTask(undefined)} />}
    </>
  );
}

render(<Dashboard />, document.body.appendChild(document.createElement("div")));
