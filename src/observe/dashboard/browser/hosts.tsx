// The map of hosts: a card each for a few, and a small square each for many.
import type { VNode } from "preact";
import { useState } from "preact/hooks";
import { counted, rough, visible, whole } from "../../look/format.js";
import type { HostMark, View } from "../view.js";
import { type Actions, Bar, Legend, Link, Name, Panel } from "./parts.js";

const MOST_CARDS = 12;
const MOST_NAMED = 6;
const RINGED_SHARE = 0.02;
const LOADS = 4;
/** The side of a square, for up to so many hosts. */
const SIDES = [
  [60, 40],
  [200, 24],
  [600, 16],
  [1500, 12],
  [Number.POSITIVE_INFINITY, 7],
] as const;

/** The worst last. */
const MARKS: Record<HostMark, string> = {
  ok: "",
  failed: "recent failure",
  failing: "failing",
  suspect: "may be sick",
  quarantined: "in quarantine",
};

interface Host {
  name: string;
  slots: number | null;
  busy: number;
  succeeded: number;
  failed: number;
  mark: HostMark;
  reason: string | null;
}

const hostsOf = (view: View): Host[] =>
  view.hostNames.map((name, at) => ({
    name,
    slots: view.hostSlots[at] ?? null,
    busy: view.hostBusy[at] ?? 0,
    succeeded: view.hostSucceeded[at] ?? 0,
    failed: view.hostFailed[at] ?? 0,
    mark: view.hostMarks[at] ?? "ok",
    reason: view.hostReasons[at] ?? null,
  }));

const isTroubled = ({ mark }: Host): boolean => mark !== "ok" && mark !== "failed";
const rankOf = ({ mark }: Host): number => Object.keys(MARKS).indexOf(mark);

function loadOf({ busy, slots }: Host): string {
  return slots === null ? `${rough(busy)} busy` : `${rough(Math.min(busy, slots))} of ${whole(slots)} busy`;
}

function factsOf(host: Host): string {
  const facts = `${loadOf(host)}, ${whole(host.succeeded)} succeeded, ${whole(host.failed)} failed`;
  return isTroubled(host) ? `${MARKS[host.mark]}; ${facts}` : facts;
}

/** Arrows move about the map, which is one stop for Tab. */
function moveFocus(event: KeyboardEvent): void {
  const map = event.currentTarget as HTMLElement;
  const cells = [...map.children] as HTMLElement[];
  const columns = getComputedStyle(map).gridTemplateColumns.split(" ").length;
  const at = cells.indexOf(event.target as HTMLElement);
  const to = {
    ArrowLeft: at - 1,
    ArrowRight: at + 1,
    ArrowUp: at - columns,
    ArrowDown: at + columns,
    Home: 0,
    End: cells.length - 1,
  }[event.key];
  if (to === undefined) return;
  event.preventDefault();
  cells[to]?.focus();
}

function Card({ host, full }: { host: Host; full: number }): VNode {
  return (
    <>
      <b>
        <Name name={host.name} />
      </b>
      <Bar
        shares={[
          ["running", host.busy],
          ["waiting", Math.max(0, (host.slots ?? full) - host.busy)],
        ]}
      />
      <small>{isTroubled(host) ? <b class="bad">{MARKS[host.mark]}</b> : loadOf(host)}</small>
      <small>
        {whole(host.succeeded)} succeeded
        {host.failed > 0 && <span class="bad">, {whole(host.failed)} failed</span>}
      </small>
    </>
  );
}

export function HostsPanel({ view, actions }: { view: View; actions: Actions }): VNode {
  const [pointed, setPointed] = useState<string>();
  const hosts = hostsOf(view);
  const hasCards = hosts.length <= MOST_CARDS;
  // Where slots are not known, the busiest host counts as full.
  const full = hosts.reduce((most, { busy }) => Math.max(most, busy), 1);
  const shown = hosts.find(({ name }) => name === pointed);
  const troubled = hosts.filter(isTroubled).sort((a, b) => rankOf(b) - rankOf(a) || b.failed - a.failed);
  // A few bad hosts among many would be easy to miss.
  const isRinged = troubled.length <= hosts.length * RINGED_SHARE;
  const side = SIDES.find(([most]) => hosts.length <= most)?.[1];
  const hostAt = ({ target }: Event): string | undefined =>
    hosts[Number((target as Element).closest("button")?.value ?? -1)]?.name;
  const point = (event: Event): void => setPointed(hostAt(event) ?? pointed);
  const choose = (name: string | undefined): void =>
    void (name !== undefined && actions.filterBy({ by: "host", name }));
  const legend = (
    <Legend
      keys={[
        ["load-0", "idle"],
        ["load-2", "part busy"],
        ["load-4", "full"],
        ["mark-failed", MARKS.failed],
        ["mark-failing", MARKS.failing],
        ["mark-quarantined", MARKS.quarantined],
      ]}
    />
  );
  if (hosts.length === 0)
    return (
      <Panel id="hosts" title="Hosts">
        <p class="empty">No host is known yet.</p>
      </Panel>
    );
  return (
    <Panel id="hosts" title={counted(hosts.length, "host")} aside={!hasCards && legend}>
      <div
        role="toolbar"
        aria-label="Hosts"
        class={`map ${hasCards ? "cards" : "squares"}${isRinged ? " ringed" : ""}`}
        style={{ "--side": `${side}px` }}
        onKeyDown={moveFocus}
        onPointerOver={point}
        onFocusIn={point}
        onClick={(event) => choose(hostAt(event))}
      >
        {hosts.map((host, at) => (
          <button
            key={host.name}
            type="button"
            value={at}
            class={`load-${Math.min(LOADS, Math.ceil((LOADS * host.busy) / (host.slots || full)))} mark-${host.mark}`}
            tabIndex={host === (shown ?? hosts[0]) ? 0 : -1}
            aria-label={hasCards ? undefined : visible(host.name)}
            aria-describedby={hasCards ? undefined : "pointed"}
          >
            {hasCards && <Card host={host} full={full} />}
          </button>
        ))}
      </div>
      {!hasCards && (
        <>
          <p id="pointed">
            {shown ? (
              <>
                <b>
                  <Name name={shown.name} />
                </b>
                : {factsOf(shown)}
                {shown.reason && (
                  <>
                    . <Name name={shown.reason} />
                  </>
                )}
              </>
            ) : (
              "Point at a host for its figures, and click it for its tasks."
            )}
          </p>
          <ul class="troubled">
            {troubled.slice(0, MOST_NAMED).map((host) => (
              <li key={host.name}>
                <span class={`swatch mark-${host.mark}`} />
                <Link onClick={() => choose(host.name)}>
                  <Name name={host.name} />
                </Link>{" "}
                {MARKS[host.mark]}, {whole(host.failed)} failed
              </li>
            ))}
            {troubled.length > MOST_NAMED && <li>and {whole(troubled.length - MOST_NAMED)} more</li>}
          </ul>
        </>
      )}
    </Panel>
  );
}
