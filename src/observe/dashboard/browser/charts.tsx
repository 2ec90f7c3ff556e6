// Throughput, backlog and slots over time.
import type { VNode } from "preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import uPlot from "uplot";
import { DAY, HOUR, MINUTE, SECOND } from "../../../support/durations.js";
import type { Sample } from "../../activity/queries.js";
import { samplesAfter } from "../../activity/samples.js";
import { compact, rough } from "../../look/format.js";
import { averaged, SECONDS_KEPT_MS } from "../history.js";
import type { History } from "../view.js";
import { Choice, clock, Legend, Panel } from "./parts.js";

const RANGES = { "2 min": 2 * MINUTE, "15 min": SECONDS_KEPT_MS, "3 h": 3 * HOUR, "24 h": DAY };
type Range = keyof typeof RANGES;
const STEPS = [SECOND, MINUTE].flatMap((unit) => [1, 2, 5, 10, 20].map((times) => times * unit));
const MOST_POINTS = 120;
const SHORTEST_MS = MINUTE;
const HEIGHT = 132;

interface Line {
  name: string;
  /** Names its colour. */
  kind: string;
  column: 1 | 2 | 3 | 4 | 5;
  isLimit?: boolean;
}

const CHARTS: { title: string; lines: Line[] }[] = [
  {
    title: "Tasks a second",
    lines: [
      { name: "succeeded", kind: "succeeded", column: 1 },
      { name: "failed", kind: "failed", column: 2 },
    ],
  },
  { title: "Backlog", lines: [{ name: "waiting", kind: "backlog", column: 3 }] },
  {
    title: "Slots",
    lines: [
      { name: "busy", kind: "running", column: 4 },
      { name: "in all", kind: "soft", column: 5, isLimit: true },
    ],
  },
];

/** Read at each drawing, so that charts follow a change between light and dark. */
const colour =
  (name: string, alpha = "") =>
  (): string =>
    getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim() + alpha;

function short(figure: number): string {
  if (figure < 1) return String(Number(figure.toPrecision(2)));
  return figure < 1000 ? rough(Number(figure.toFixed(1))) : compact(figure);
}

function optionsOf(lines: Line[], width: number, onCursor: (index: number | null) => void): uPlot.Options {
  const axis = { stroke: colour("soft"), font: "11px system-ui, sans-serif", ticks: { show: false }, gap: 4 };
  return {
    width,
    height: HEIGHT,
    ms: 1,
    padding: [8, 24, 0, 0],
    legend: { show: false },
    cursor: { y: false, drag: { x: false, y: false }, sync: { key: "time" }, points: { size: 6 } },
    scales: { y: { range: (_plot, _least, most) => [0, most > 0 ? 1.1 * most : 1] } },
    axes: [
      {
        ...axis,
        size: 22,
        space: 84,
        grid: { show: false },
        values: (_plot, times, _axis, _space, stepMs) =>
          times.map((time) => clock(time).slice(0, stepMs < MINUTE ? 8 : 5)),
      },
      {
        ...axis,
        size: 42,
        space: 26,
        grid: { stroke: colour("rule"), width: 1 },
        values: (_plot, ticks) => ticks.map(short),
      },
    ],
    series: [
      {},
      ...lines.map(({ kind, isLimit }) => ({
        stroke: colour(kind),
        points: { show: false },
        ...(isLimit ? { width: 1, dash: [4, 4] } : { width: 1.5, fill: colour(kind, "2e") }),
      })),
    ],
    hooks: { setCursor: [({ cursor }) => onCursor(cursor.idx ?? null)] },
  };
}

function Chart(props: { title: string; lines: Line[]; samples: Sample[]; from: number; to: number }): VNode {
  const { title, lines, samples, from, to } = props;
  const box = useRef<HTMLDivElement>(null);
  const plot = useRef<uPlot | null>(null);
  const [pointed, setPointed] = useState<number | null>(null);
  useLayoutEffect(() => {
    const element = box.current as HTMLElement;
    const made = new uPlot(
      optionsOf(lines, element.clientWidth, setPointed),
      [[], ...lines.map(() => [])],
      element,
    );
    plot.current = made;
    const sizes = new ResizeObserver(() => made.setSize({ width: element.clientWidth, height: HEIGHT }));
    sizes.observe(element);
    const scheme = matchMedia("(prefers-color-scheme: dark)");
    scheme.onchange = () => made.redraw();
    return () => {
      scheme.onchange = null;
      sizes.disconnect();
      made.destroy();
    };
  }, [lines]);
  useLayoutEffect(() => {
    // A line of failures along the axis would be a false alarm.
    const valuesOf = ({ column, kind }: Line): (number | null)[] =>
      samples.map((sample, at) =>
        kind === "failed" && !samples.slice(Math.max(0, at - 1), at + 2).some((near) => near[column])
          ? null
          : sample[column],
      );
    plot.current?.setData([samples.map(([at]) => at), ...lines.map(valuesOf)], false);
    plot.current?.setScale("x", { min: from, max: to });
  }, [lines, samples, from, to]);

  const sample = samples[pointed ?? samples.length - 1];
  const keys = lines.map(({ kind, name, column }): [string, string] => {
    const figure = sample?.[column] ?? null;
    return [kind, figure === null ? name : `${short(figure)} ${name}`];
  });
  return (
    <figure>
      <figcaption class="caption">
        <b>
          {title}
          {pointed !== null && sample && <span class="soft"> at {clock(sample[0])}</span>}
        </b>
        <Legend keys={keys} />
      </figcaption>
      <div class="plot" ref={box} role="img" aria-label={`${title} over time`} />
    </figure>
  );
}

export function ChartsPanel({ history: { seconds, minutes }, at }: { history: History; at: number }): VNode {
  const [range, setRange] = useState<Range>("15 min");
  // A young process fills the width, and is drawn from its seconds.
  const first = Math.min(seconds[0]?.[0] ?? at, minutes[0]?.[0] ?? at);
  const spanMs = Math.min(RANGES[range], Math.max(at - first, SHORTEST_MS));
  const isFine = spanMs <= SECONDS_KEPT_MS;
  const stepMs = STEPS.find((step) => spanMs <= step * MOST_POINTS && (isFine || step >= MINUTE)) ?? HOUR;
  const samples = averaged(samplesAfter(isFine ? seconds : minutes, at - spanMs - stepMs), stepMs);
  const to = Math.max(samples.at(-1)?.[0] ?? at, at - 2 * stepMs - SECOND);
  return (
    <Panel
      id="charts"
      title="Over time"
      aside={
        <Choice label="Time range" keys={Object.keys(RANGES) as Range[]} chosen={range} choose={setRange} />
      }
    >
      <div class="charts">
        {CHARTS.map((chart) => (
          <Chart key={chart.title} {...chart} samples={samples} from={to - spanMs} to={to} />
        ))}
      </div>
    </Panel>
  );
}
