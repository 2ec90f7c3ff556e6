import { type BridgeStatus, TROUBLES } from "../observe/status.js";
import { hasStatusLine, setStatusLine } from "../support/log.js";

const REFRESH_MS = 1000;

/** Keeps the bridge's figures on the terminal's last line, below the log. */
export function showStatusLine(read: () => BridgeStatus): { stop(): void } {
  let last = { at: performance.now(), answered: 0 };
  const refresh = (): void => {
    const { trouble, isMember, tally } = read();
    const { onGrid, limit, states, totals } = tally;
    const now = { at: performance.now(), answered: totals.succeeded + totals.failed };
    const rate = Math.round(((now.answered - last.answered) * 1000) / (now.at - last.at));
    last = now;
    const figures = `${onGrid}/${limit} on the grid | ${states.queued} queued | ${totals.succeeded} done, ${totals.failed} failed | ${rate}/s`;
    const sick = tally.quarantine.size > 0 ? ` | ${tally.quarantine.size} in quarantine` : "";
    setStatusLine(
      `${trouble ? TROUBLES[trouble] : isMember ? "running" : "standing by"} | ${figures}${sick}`,
    );
  };
  const timer = hasStatusLine() ? setInterval(refresh, REFRESH_MS) : undefined;
  return {
    stop: () => {
      clearInterval(timer);
      setStatusLine("");
    },
  };
}
