// The top of the page: what it shows, the plain answer, and the main figures.
import type { VNode } from "preact";
import { useEffect } from "preact/hooks";
import { counted, percent, rough, visible, whole } from "../../look/format.js";
import type { Answer, Level, Presence, ShownProcess, Totals, View } from "../view.js";
import type { Link as LinkState, Live } from "./connection.js";
import { type Actions, Bar, Command, clock, estimate, Link, Name, NONE, Sentence } from "./parts.js";
import { sharesOf } from "./progress.js";

const MOST_PROCESSES_NAMED = 4;
const KINDS = { bridge: "", pool: "Pool of ", executor: "Executor of " };
const PRESENCES: Record<Presence, string> = {
  live: "",
  silent: "silent",
  ended: "ended",
  gone: "gone; as last seen",
};
const LINKS: Record<LinkState, string> = {
  live: "Live",
  lost: "Disconnected",
  ended: "Ended",
  replaced: "Disconnected",
};

/** Drawn in a box of 24 by 24, so that the levels differ by more than their colour. */
const ICONS: Record<Level, string> = {
  well: "M7 12.5l3.5 3.5 6.5-7.5",
  warning: "M12 6.5v6.5M12 17.3v.2",
  bad: "M8 8l8 8M16 8l-8 8",
  idle: "M7.5 12h9",
};

function Icon({ level }: { level: Level }): VNode {
  return (
    <svg class="icon" viewBox="0 0 24 24" aria-hidden="true">
      <circle cx="12" cy="12" r="12" />
      <path d={ICONS[level]} />
    </svg>
  );
}

function answerOf({ link, view, at }: Live): Answer {
  const since = view ? ` What is below is from ${clock(at)}.` : "";
  const only = (level: Level, headline: string, advice: string): Answer => ({
    level,
    headline,
    findings: [{ level: "note", title: [], advice: [advice] }],
  });
  if (link === "lost")
    return only(
      "bad",
      "Lost the connection to soam-bridge",
      `It has stopped, or the way to it is down.${since} This page keeps trying.`,
    );
  if (link === "replaced")
    return only(
      "bad",
      "This address is out of date",
      `Another server is here now. Open the address that it printed.${since}`,
    );
  if (link === "ended")
    return only("idle", "soam-bridge has ended", `It stopped at ${clock(at)}, with the figures below. `);
  return view?.answer ?? { level: "idle", headline: "Connecting", findings: [] };
}

const applicationsOf = (view: View | undefined): string[] => [
  ...new Set(view?.processes.map(({ application }) => application)),
];

/** A tab in the background shows the answer too. */
function useTab({ level, headline }: Answer, applications: string): void {
  useEffect(() => {
    document.title = [headline, applications, "soam-bridge"].filter(Boolean).join(" · ");
    const colour = getComputedStyle(document.querySelector("#answer .icon") as Element).fill;
    const dot = `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 2 2"><circle cx="1" cy="1" r="1" fill="${colour}"/></svg>`;
    document
      .querySelector("link[rel=icon]")
      ?.setAttribute("href", `data:image/svg+xml,${encodeURIComponent(dot)}`);
  }, [level, headline, applications]);
}

function Process({ process: { kind, name, presence } }: { process: ShownProcess }): VNode {
  return (
    <li class={presence}>
      {KINDS[kind]}
      <Name name={name} />
      {presence !== "live" && <i> {PRESENCES[presence]}</i>}
    </li>
  );
}

export function Masthead({ live: { link, view, at } }: { live: Live }): VNode {
  const processes = view?.processes ?? [];
  const applications = applicationsOf(view);
  return (
    <header>
      <h1>{applications.length > 0 ? <Name name={applications.join(", ")} /> : "soam-bridge"}</h1>
      <ul class="processes">
        {processes.slice(0, MOST_PROCESSES_NAMED).map((process) => (
          <Process process={process} />
        ))}
        {processes.length > MOST_PROCESSES_NAMED && <li>and more</li>}
      </ul>
      <span id="link" class={link}>
        {LINKS[link]}
        {at > 0 && <time> {clock(at)}</time>}
      </span>
    </header>
  );
}

function summaryOf({ waiting, running, succeeded, failed, canceled, leftMs }: Totals): string {
  const done = succeeded + failed + canceled;
  const all = done + waiting + running;
  if (all === 0) return "";
  if (done === all) return `${whole(succeeded)} of ${counted(all, "task")} succeeded.`;
  return `${whole(done)} of ${counted(all, "task")} done${leftMs === null ? "" : `, with about ${estimate(leftMs)} to go`}.`;
}

export function PlainAnswer({ live, actions }: { live: Live; actions: Actions }): VNode {
  const answer = answerOf(live);
  const { level, headline, findings } = answer;
  useTab(answer, visible(applicationsOf(live.view).join(", ")));
  return (
    <section id="answer" class={`is-${level}`}>
      <Icon level={level} />
      <div class="headline">
        <h2 aria-live="polite">{headline}</h2>
        {live.view && live.link === "live" && <p>{summaryOf(live.view.totals)}</p>}
      </div>
      {findings.length > 0 && (
        <ul>
          {findings.map(({ level, title, advice, command, task }) => (
            <li class={title.length > 0 ? `finding is-${level}` : undefined}>
              <div>
                {title.length > 0 && (
                  <b>
                    <Sentence words={title} />.{" "}
                  </b>
                )}
                <span>
                  <Sentence words={advice} />
                </span>{" "}
                {task && <Link onClick={() => actions.openTask(task)}>Open the task</Link>}
              </div>
              {command && <Command text={command} />}
            </li>
          ))}
        </ul>
      )}
    </section>
  );
}

export function Figures({ view: { totals, failures }, at }: { view: View; at: number }): VNode {
  const { waiting, running, succeeded, failed, canceled, rate, leftMs, busy, slots } = totals;
  const done = succeeded + failed + canceled;
  const all = done + waiting + running;
  const retried = failures.reduce((sum, group) => sum + group.retried, 0);
  const isWorking = done < all;
  const isSlow = rate !== null && rate < 1;
  const figure = (title: string, value: string, note: VNode | string, isBad = false): VNode => (
    <div>
      <dt>{title}</dt>
      <dd class={isBad ? "bad" : undefined}>{value}</dd>
      <dd>{note}</dd>
    </div>
  );
  const load =
    slots === null
      ? `${counted(Math.round(busy), "slot")} busy`
      : `${whole(Math.min(Math.round(busy), slots))} of ${counted(slots, "slot")} busy`;
  return (
    <dl id="figures">
      {figure("Succeeded", whole(succeeded), <Bar shares={sharesOf(totals)} />)}
      {figure("Running", whole(running), load)}
      {figure(
        "Waiting",
        whole(waiting),
        canceled > 0 ? `${whole(canceled)} canceled` : waiting > 0 ? `${percent(waiting, all)} of all` : "",
      )}
      {figure(
        "Failed",
        whole(failed),
        retried > 0
          ? `${whole(retried)} more ran again`
          : done > 0
            ? `${percent(failed, done)} of those done`
            : "",
        failed > 0,
      )}
      {figure(
        "Throughput",
        rate && isWorking ? rough(isSlow ? 60 * rate : rate) : NONE,
        isSlow && isWorking ? "tasks a minute" : "tasks a second",
      )}
      {figure(
        "Time left",
        isWorking && leftMs !== null ? estimate(leftMs) : NONE,
        !isWorking ? "" : leftMs === null ? "no estimate" : `until about ${clock(at + leftMs).slice(0, 5)}`,
      )}
    </dl>
  );
}
