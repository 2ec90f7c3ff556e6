// Markup comes only from the `html` tag, which escapes every string put into it.
import { HOUR } from "../../../support/durations.js";
import { duration, rough, visible } from "../../look/format.js";
import { type Name, OTHERS } from "../names.js";

/** Holds markup that is safe to put into a page as it is. */
export class Html {
  constructor(readonly markup: string) {}
}

export type Part = Html | string | number | false | Part[];

function markupOf(part: Part): string {
  if (part instanceof Html) return part.markup;
  if (Array.isArray(part)) return part.map(markupOf).join("");
  if (part === false) return "";
  return visible(String(part)).replace(/[&<>"']/g, (special) => `&#${special.charCodeAt(0)};`);
}

/** A line break in the template is dropped, with the indent after it. */
export function html(template: TemplateStringsArray, ...parts: Part[]): Html {
  return new Html(template.map((own, at) => own.replace(/\n */g, "") + markupOf(parts[at] ?? "")).join(""));
}

/** A user's name for something. Our own words in its place are set in italics, so that none can pose as them. */
export function named(name: Name, noun: string): Html {
  if (name === OTHERS) return html`<i>other ${noun}s</i>`;
  if (name === null) return html`<i>no ${noun} recorded</i>`;
  return name.trim() === "" ? html`<i>blank ${noun}</i>` : html`<bdi>${name}</bdi>`;
}

export const NONE = "–";

export const timeOrNone = (ms: number | null): string => (ms === null ? NONE : duration(ms));

/** A sum of many tasks' times is not given in days, which would read as time on the clock. */
export const totalTime = (ms: number): string => (ms < HOUR ? duration(ms) : `${rough(ms / HOUR)} h`);

export interface Column<Row> {
  title: string;
  isNumber?: boolean;
  cell(row: Row): Part;
}

const ROWS_SHOWN = 10;

/** The first rows show, and the rest open on a click. */
export function table<Row>(label: string, columns: Column<Row>[], rows: Row[]): Html {
  const align = ({ isNumber = false }: Column<Row>): Part => isNumber && html` class="n"`;
  const line = (row: Row): Html =>
    html`<tr>${columns.map((column) => html`<td${align(column)}>${column.cell(row)}</td>`)}</tr>`;
  const rest = rows.slice(ROWS_SHOWN);
  return html`<div class="table">
    <div class="scroll" tabindex="0"><table aria-label="${label}">
      <thead><tr>${columns.map((column) => html`<th${align(column)}>${column.title}</th>`)}</tr></thead>
      <tbody>${rows.slice(0, ROWS_SHOWN).map(line)}</tbody>
      ${rest.length > 0 && html`<tbody class="rest">${rest.map(line)}</tbody>`}
    </table></div>
    ${rest.length > 0 && html`<label><input type="checkbox"> Show ${rest.length} more</label>`}
  </div>`;
}
