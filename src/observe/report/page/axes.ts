// Charts stretch with the window while their labels must not, so labels are placed by percentages, outside any viewBox.

import { DAY, HOUR, MINUTE, SECOND } from "../../../support/durations.js";
import { dateAndTime, duration, moment } from "../../look/format.js";
import type { TimeAxis } from "../time-axis.js";
import { type Html, html } from "./html.js";

/** The share of the width that a label needs. A narrow window shows every third. */
const LABEL_ROOM = 0.1;

const ROUND_TIMES = [
  ...[10, 20, 50, 100, 200, 500],
  ...[SECOND, MINUTE].flatMap((unit) => [1, 2, 5, 10, 15, 30].map((times) => times * unit)),
  ...[1, 2, 3, 6, 12].map((hours) => hours * HOUR),
  ...[1, 2, 4, 8].map((days) => days * DAY),
];

export const share = (part: number, total: number): string => `${Number(((100 * part) / total).toFixed(2))}%`;

/** The start of each stretch, and round times within it, as far as there is room. */
function labelledTimes({ stepMs, columns, stretches }: TimeAxis): { x: number; time: number }[] {
  const room = columns * LABEL_ROOM;
  const round = ROUND_TIMES.find((time) => time >= room * stepMs && time % stepMs === 0);
  const every = round ? round / stepMs : Math.ceil(room);
  const labels: { x: number; time: number }[] = [];
  for (const [index, { first, width, x: left }] of stretches.entries()) {
    const next = stretches[index + 1]?.x ?? columns;
    for (let at = 0; at < width; at++) {
      const x = left + at;
      const isStart = at === 0 && (stretches.length > 1 || columns <= every);
      const isWanted = isStart ? x + room <= columns : (first + at) % every === 0 && x + room <= next;
      const isClear = x - (labels.at(-1)?.x ?? -room) >= room;
      if (isWanted && isClear) labels.push({ x, time: (first + at) * stepMs });
    }
  }
  return labels;
}

export function timeLabels(axis: TimeAxis): Html {
  const labels = labelledTimes(axis);
  const unit = [DAY, MINUTE, SECOND, 100].find((each) => labels.every(({ time }) => time % each === 0)) ?? 10;
  const days = new Set(labels.map(({ time }) => Math.floor(time / DAY))).size;
  const marks = labels.map(({ x, time }, index) => {
    const [date, clock] = dateAndTime(time, unit);
    const isSpare = index % 3 !== 0 || x > axis.columns * (1 - 2.5 * LABEL_ROOM);
    return html`<svg x="${share(x, axis.columns)}"${isSpare && index > 0 && html` class="spare"`}>
      <path d="M.5 0v5"/><text y="17">${unit === DAY ? date : clock}</text>
      ${unit !== DAY && (index === 0 || days > 1) && html`<text y="31">${date}</text>`}
    </svg>`;
  });
  return html`<svg class="times">${marks}</svg>`;
}

/** Bands over the idle time that the axis leaves out. */
export function folds({ stepMs, columns, stretches }: TimeAxis): Html[] {
  return stretches.flatMap(({ first, width, x }, index) => {
    const next = stretches[index + 1];
    if (!next) return [];
    const from = (first + width) * stepMs;
    const to = next.first * stepMs;
    return html`<rect class="fold" x="${share(x + width, columns)}" width="${share(next.x - x - width, columns)}" height="100%">
      <title>Idle for ${duration(to - from)}, until ${moment(to, stepMs)}</title>
    </rect>`;
  });
}

/** Round whole numbers from 0 to at least `most`. */
export function countTicks(most: number): number[] {
  const power = 10 ** Math.max(0, Math.floor(Math.log10(most / 5)));
  const step = power * ([1, 2, 5].find((times) => 5 * times * power >= most) ?? 10);
  return Array.from({ length: Math.ceil(most / step) + 1 }, (_, index) => index * step);
}

export function legend(keys: [kind: string, meaning: string][], axis: TimeAxis): Html {
  const all = axis.stretches.length > 1 ? [...keys, ["fold", "idle time, left out"]] : keys;
  return html`<ul class="legend">${all.map(([kind = "", meaning = ""]) => html`<li class="${kind}">${meaning}</li>`)}</ul>`;
}
