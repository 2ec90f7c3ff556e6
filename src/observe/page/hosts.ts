import { type Host, MOST_HOSTS, OTHERS, type Summary } from "../summary.js";
import type { Stretch } from "../time-axis.js";
import { folds, legend, timeLabels } from "./axes.js";
import { counted, duration, rough, whole } from "./format.js";
import { type Html, html, named } from "./html.js";

/** A lane's height, of which the top is for failures. */
const [LANE, LEVELS] = [12, 9];
const MOST_UNGROUPED = 64;
const MOST_GROUPS = 48;

const inOrder = new Intl.Collator("en", { numeric: true }).compare;

/** The outline of bars that stand on y = 0, with neighbours of one height joined. */
function outline(cells: Stretch[], heights: number[]): string {
  let [path, penX, penY, right] = ["", 0, 0, 0];
  const turn = (x: number, y: number): void => {
    if (y === penY) return;
    path += `h${x - penX}V${y}`;
    [penX, penY] = [x, y];
  };
  for (const [index, { x, width }] of cells.entries()) {
    if (x > right) turn(right, 0);
    turn(x, heights[index] ?? 0);
    right = x + width;
  }
  turn(right, 0);
  return `M0 0${path}`;
}

function failureMarks(cells: Stretch[], failures: number[]): string {
  const runs: { from: number; to: number }[] = [];
  for (const { x, width } of cells.filter((_, index) => failures[index])) {
    const open = runs.at(-1);
    if (open?.to === x) open.to += width;
    else runs.push({ from: x, to: x + width });
  }
  return runs.map(({ from, to }) => `M${from} ${LANE - 1}H${to}`).join("");
}

function lane(host: Host, { axis, hostCells }: Summary, peak: number): Html {
  const heights = host.running.map(
    (mean) => mean && Math.min(LEVELS, Math.round((LEVELS * mean) / peak) || 1),
  );
  return html`<li>
    ${named(host.name, "host")}
    <svg viewBox="0 0 ${axis.columns} ${LANE}" preserveAspectRatio="none">
      <path d="${outline(hostCells, heights)}"/>
      ${host.failed > 0 && html`<path d="${failureMarks(hostCells, host.failures)}"/>`}
    </svg>
    <span>${whole(host.tasks)}</span>${host.failed > 0 && html`<b>${whole(host.failed)}</b>`}
  </li>`;
}

/** A browser does not lay out what is closed, so thousands of hosts open at once. */
function grouped(hosts: Host[], lanes: (hosts: Host[]) => Html): Html {
  const size = 20 * Math.ceil(hosts.length / MOST_GROUPS / 20);
  const groups = Array.from({ length: Math.ceil(hosts.length / size) }, (_, index) => {
    const group = hosts.slice(index * size, (index + 1) * size);
    const [first, last] = [group[0], group.at(-1)].map((host) => named(host?.name ?? null, "host"));
    const failed = group.reduce((sum, host) => sum + host.failed, 0);
    return html`<details${index === 0 && size <= MOST_UNGROUPED && html` open`}>
      <summary>${first ?? ""}${group.length > 1 && html` to ${last ?? ""}`}${failed > 0 && html` <b>${whole(failed)} failed</b>`}</summary>
      ${lanes(group)}
    </details>`;
  });
  return html`<div class="groups">${groups}</div>`;
}

export function hostTimelines(summary: Summary): Html {
  const { axis, hostCells } = summary;
  const real = summary.hosts.filter(({ name }) => typeof name === "string");
  real.sort((a, b) => inOrder(String(a.name), String(b.name)));
  const hosts = [...real, ...summary.hosts.filter(({ name }) => typeof name !== "string")];
  // Lanes that sum many hosts would flatten the rest.
  const peak = (real.length > 0 ? real : hosts).reduce((most, host) => Math.max(most, ...host.running), 0);
  const cellMs = axis.stepMs * Math.max(...hostCells.map(({ width }) => width));
  const [labels, bands] = [timeLabels(axis), folds(axis)];
  const lanes = (group: Host[]): Html => html`<div class="lanes">
    <div class="head"><span>Host</span><span>Tasks</span><span>Failed</span></div>
    <div class="body"><svg class="bands">${bands}</svg><ul>${group.map((host) => lane(host, summary, peak))}</ul></div>
    <div class="foot">${labels}<div class="unit">Time (UTC)</div></div>
  </div>`;
  const isCapped = hosts.some(({ name }) => name === OTHERS);
  return html`<p>
      All lanes have one scale. Full height is a mean of ${rough(peak)} running.
      ${isCapped && ` The log's first ${counted(MOST_HOSTS, "host")} have a lane each, and the others share the last.`}
    </p>
    <div class="caption">
      <b>Tasks running, mean over ${duration(cellMs)}</b>
      ${legend(
        [
          ["succeeded", "running"],
          ["failed", "a task failed"],
        ],
        axis,
      )}
    </div>
    ${hosts.length > MOST_UNGROUPED ? grouped(hosts, lanes) : lanes(hosts)}`;
}
