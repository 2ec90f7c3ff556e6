import type { VNode } from "preact";
import type { TimeSpent } from "../../activity/queries.js";
import { duration, percent } from "../../look/format.js";
import { Bar, Panel } from "./parts.js";

/** In the order of a task's life. Each has what to do if it takes the most. */
const PARTS: { key: keyof TimeSpent; kind: string; name: string; advice: string }[] = [
  {
    key: "queuedMs",
    kind: "canceled",
    name: "Waiting here",
    advice: "Tasks mostly wait their turn. More slots would end the job sooner.",
  },
  {
    key: "pendingMs",
    kind: "backlog",
    name: "Waiting on the grid",
    advice: "Tasks mostly wait for the grid. More slots would end the job sooner.",
  },
  {
    key: "transferMs",
    kind: "transfer",
    name: "Transfer",
    advice: "Most of the time goes on moving data. Share large inputs, or make tasks longer.",
  },
  {
    key: "startUpMs",
    kind: "start-up",
    name: "Start-up",
    advice: "Starting takes longer than the work. Preload slow imports, or make tasks longer.",
  },
  {
    key: "runningMs",
    kind: "running",
    name: "Running",
    advice: "Most of the time goes on the tasks' own work.",
  },
];

export function TimePanel({ time }: { time: TimeSpent }): VNode {
  const total = PARTS.reduce((sum, { key }) => sum + time[key], 0);
  const most = PARTS.reduce((largest, part) => (time[part.key] > time[largest.key] ? part : largest));
  // A long queue would hide this, which is the cheaper thing to mend.
  const startUp = PARTS.find(({ key }) => key === "startUpMs" && time[key] > time.runningMs);
  const { advice } = startUp ?? most;
  return (
    <Panel id="time" title="Where the time goes">
      {time.runningMs === 0 ? (
        <p class="empty">This is known once a task has run.</p>
      ) : (
        <>
          <table aria-label="Time, summed over all tasks">
            <tbody>
              {PARTS.map(({ key, kind, name }) => (
                <tr key={key}>
                  <td class="name">{name}</td>
                  <td class="meter">
                    <Bar
                      shares={[
                        [kind, time[key]],
                        ["rest", total - time[key]],
                      ]}
                    />
                  </td>
                  <td class="n">{percent(time[key], total)}</td>
                  <td class="n soft">{duration(time[key])}</td>
                </tr>
              ))}
            </tbody>
          </table>
          <p class="more">{advice}</p>
        </>
      )}
    </Panel>
  );
}
