// Small pieces that several panels use. Preact sets all text as text, and nothing here sets markup.
import type { ComponentChildren, VNode } from "preact";
import { useState } from "preact/hooks";
import { MINUTE, SECOND } from "../../../support/durations.js";
import { duration, visible, whole } from "../../look/format.js";
import type { Words } from "../view.js";

export const NONE = "–";

export const clock = (time: number): string => new Date(time).toLocaleTimeString("en-GB");

/** For a time that is ticking or estimated, whose later digits would only flicker. */
export function roughly(ms: number): string {
  if (ms < SECOND) return duration(ms);
  if (ms < 10 * SECOND) return `${Number((ms / SECOND).toFixed(1))} s`;
  if (ms < 100 * SECOND) return `${Math.round(ms / SECOND)} s`;
  const minutes = Math.round(ms / MINUTE);
  return minutes < 100 ? `${minutes} min` : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

export const estimate = (ms: number): string => roughly(Math.max(1, Math.round(ms / SECOND)) * SECOND);

/** A user's name for something. Our own words in its place are set in italics, so that none can pose as them. */
export function Name({ name, missing = NONE }: { name: string | null; missing?: string }): VNode {
  if (name === null) return missing === NONE ? <span>{NONE}</span> : <i>{missing}</i>;
  return name.trim() === "" ? <i>blank</i> : <bdi>{visible(name)}</bdi>;
}

/** Without its domain, for where room is short. */
export function HostName({ host }: { host: string | null }): VNode {
  const isAddress = /^[\d.]+$/.test(host ?? "");
  return (
    <span title={visible(host ?? "")}>
      <Name name={host === null || isAddress ? host : host.replace(/(?<=.)\..*/s, "")} />
    </span>
  );
}

export function Sentence({ words }: { words: Words }): VNode {
  return <>{words.map((word) => (typeof word === "string" ? word : <Name name={word.name} />))}</>;
}

/** One click selects all of it. */
export function Command({ text }: { text: string }): VNode {
  return <code class="command">{visible(text)}</code>;
}

export function Link({ onClick, children }: { onClick(): void; children: ComponentChildren }): VNode {
  return (
    <button type="button" class="link" onClick={onClick}>
      {children}
    </button>
  );
}

export function Panel(props: {
  id: string;
  title: string;
  aside?: ComponentChildren;
  children: ComponentChildren;
}): VNode {
  return (
    <section id={props.id} aria-labelledby={`${props.id}-title`}>
      <div class="caption">
        <h2 id={`${props.id}-title`}>{props.title}</h2>
        {props.aside}
      </div>
      {props.children}
    </section>
  );
}

export function Choice<Key extends string>(props: {
  label: string;
  keys: readonly Key[];
  chosen: Key;
  choose(key: NoInfer<Key>): void;
}): VNode {
  return (
    <fieldset class="choice" aria-label={props.label}>
      {props.keys.map((key) => (
        <button key={key} type="button" aria-pressed={key === props.chosen} onClick={() => props.choose(key)}>
          {key}
        </button>
      ))}
    </fieldset>
  );
}

/** A bar of coloured shares. Its figures are always written beside it. */
export function Bar({ shares }: { shares: [kind: string, size: number][] }): VNode {
  const total = shares.reduce((sum, [, size]) => sum + size, 0);
  return (
    <span class="bar" aria-hidden="true">
      {shares.map(
        ([kind, size]) =>
          size > 0 && <span key={kind} class={kind} style={{ width: `${(100 * size) / total}%` }} />,
      )}
    </span>
  );
}

export function Legend({ keys }: { keys: [kind: string, meaning: string][] }): VNode {
  return (
    <ul class="legend">
      {keys.map(([kind, meaning]) => (
        <li key={kind} class={kind}>
          {meaning}
        </li>
      ))}
    </ul>
  );
}

export interface Column<Row> {
  title: string;
  /** `n` is a number. A narrow window leaves out what is `spare`. */
  class?: string;
  cell(row: Row): ComponentChildren;
}

interface TableProps<Row> {
  label: string;
  columns: Column<Row>[];
  rows: Row[];
  /** The rest open on a click. */
  shown: number;
  keyOf(row: Row): string;
  classOf?(row: Row): string | undefined;
}

export function Table<Row>({ label, columns, rows, shown, keyOf, classOf }: TableProps<Row>): VNode {
  const [isOpen, setOpen] = useState(false);
  return (
    <>
      <div class="scroll">
        <table aria-label={label}>
          <thead>
            <tr>
              {columns.map((column) => (
                <th key={column.title} class={column.class}>
                  {column.title}
                </th>
              ))}
            </tr>
          </thead>
          <tbody>
            {(isOpen ? rows : rows.slice(0, shown)).map((row) => (
              <tr key={keyOf(row)} class={classOf?.(row)}>
                {columns.map((column) => (
                  <td key={column.title} class={column.class}>
                    {column.cell(row)}
                  </td>
                ))}
              </tr>
            ))}
          </tbody>
        </table>
      </div>
      {rows.length > shown && (
        <p class="more">
          <Link onClick={() => setOpen(!isOpen)}>
            {isOpen ? "Show fewer" : `Show ${whole(rows.length - shown)} more`}
          </Link>
        </p>
      )}
    </>
  );
}

/** What narrows the list of tasks. */
export interface Filter {
  by: "host" | "function" | "client";
  name: string;
}

/** What a click in any panel can do. */
export interface Actions {
  openTask(id: string): void;
  filterBy(filter: Filter | undefined): void;
}
