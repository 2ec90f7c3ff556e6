// How the report and the dashboard write numbers, times and names.
import { DAY, HOUR, MINUTE, SECOND } from "../../support/durations.js";

export const whole = new Intl.NumberFormat("en-US").format;
export const rough = new Intl.NumberFormat("en-US", { maximumSignificantDigits: 3 }).format;
export const compact = new Intl.NumberFormat("en-US", { notation: "compact", maximumFractionDigits: 1 })
  .format;

export function counted(number: number, noun: string): string {
  return `${whole(number)} ${noun}${number === 1 ? "" : "s"}`;
}

/** Never rounds to none or to all. */
export function percent(part: number, total: number): string {
  const share = (100 * part) / total;
  if (share > 0 && share < 0.1) return "<0.1%";
  return share > 99.9 && share < 100 ? ">99.9%" : `${Number(share.toFixed(1))}%`;
}

export function duration(ms: number): string {
  if (ms >= 2 * DAY) return `${rough(ms / DAY)} days`;
  if (ms >= HOUR) return `${rough(ms / HOUR)} h`;
  if (ms >= MINUTE) return `${rough(ms / MINUTE)} min`;
  return ms >= SECOND ? `${rough(ms / SECOND)} s` : `${rough(Number(ms.toFixed(3)))} ms`;
}

export function bytes(size: number): string {
  return size >= 2 ** 30 ? `${rough(size / 2 ** 30)} GiB` : `${rough(size / 2 ** 20)} MiB`;
}

/** In UTC. The time of day is as fine as `stepMs` calls for. */
export function dateAndTime(time: number, stepMs: number): [date: string, time: string] {
  const [date = "", clock = ""] = new Date(time).toISOString().split("T");
  return [date, clock.slice(0, stepMs < 100 ? 11 : stepMs < SECOND ? 10 : stepMs < MINUTE ? 8 : 5)];
}

export function moment(time: number, stepMs = SECOND): string {
  return dateAndTime(time, stepMs).join(" ");
}

/** Shows control, invisible and bidirectional characters as escapes, or one name could pass for another. */
export function visible(text: string): string {
  return text.replace(
    /[\p{Cc}\p{Cf}\p{Cs}\p{Zl}\p{Zp}]/gu,
    (unseen) => `\\u{${unseen.codePointAt(0)?.toString(16)}}`,
  );
}
