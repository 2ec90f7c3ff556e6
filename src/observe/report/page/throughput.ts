import { SECOND } from "../../../support/durations.js";
import { compact, counted, duration, moment, rough, whole } from "../../look/format.js";
import { LOGGED_OUTCOMES } from "../../read-log/logged-task.js";
import type { Summary } from "../summary.js";
import { countTicks, folds, legend, share, timeLabels } from "./axes.js";
import { type Html, html } from "./html.js";

type Bar = Summary["throughput"][number];

const total = (column: Bar): number => column.succeeded + column.failed + column.canceled;

function bar(column: Bar, top: number, stepMs: number): Html {
  const outcomes = LOGGED_OUTCOMES.filter((outcome) => column[outcome] > 0);
  let y = top;
  const pieces = outcomes.map((outcome) => {
    y -= column[outcome];
    return html`<rect class="${outcome}" x="${column.x}.06" y="${y}" width=".88" height="${column[outcome]}"/>`;
  });
  const counts = outcomes.map((outcome) => `${whole(column[outcome])} ${outcome}`).join(", ");
  return html`<g>
    <title>${moment(column.first * stepMs, stepMs)}: ${counts}</title>
    <rect class="reach" x="${column.x}" width="1" height="${top}"/>${pieces}
  </g>`;
}

export function throughput({ axis, throughput: columns, unit }: Summary): Html {
  const peak = columns.reduce((best, column) => (total(column) > total(best) ? column : best));
  const ticks = countTicks(Math.max(total(peak), 1));
  const top = ticks.at(-1) ?? 1;
  const height = (tick: number): string => share(top - tick, top);
  const step = duration(axis.stepMs);
  const rate = (total(peak) * SECOND) / axis.stepMs;
  const perSecond = axis.stepMs > SECOND && rate >= 1 && `, or ${rough(rate)} a second`;
  return html`<p>The busiest ${step}, from ${moment(peak.first * axis.stepMs, axis.stepMs)}, ended ${counted(total(peak), unit.noun)}${perSecond}.</p>
    <div class="caption">
      <b>${unit.title} ended per ${step}</b>
      ${legend(
        LOGGED_OUTCOMES.map((outcome) => [outcome, outcome]),
        axis,
      )}
    </div>
    <div class="chart">
      <svg class="plot" role="img" aria-label="${unit.title} ended per ${step}, over time">
        ${folds(axis)}
        ${ticks.map(
          (tick) => html`<line x2="100%" y1="${height(tick)}" y2="${height(tick)}"/>
            <text x="-8" y="${height(tick)}" dy="4">${compact(tick)}</text>`,
        )}
        <svg viewBox="0 0 ${axis.columns} ${top}" preserveAspectRatio="none">
          ${columns.filter(total).map((column) => bar(column, top, axis.stepMs))}
        </svg>
      </svg>
      ${timeLabels(axis)}
      <div class="unit">Time (UTC)</div>
    </div>`;
}
