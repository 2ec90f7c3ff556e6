// Chooses which hosts to give back, from those that have no work and that no waiting work needs.
import { count } from "../../support/log.js";
import type { SizedHost } from "./fleet.js";
import type { Policy } from "./policy.js";
import type { Decision } from "./types.js";

export interface Spare {
  host: SizedHost;
  seconds: number;
}

/** A request costs least to give up, and the newest has queued least. Then the largest hosts go. */
function inOrderOfRelease(spares: Spare[]): Spare[] {
  const requests = spares.filter(({ host }) => host.state === "requested").reverse();
  const hosts = spares
    .filter(({ host }) => host.state !== "requested")
    .sort((a, b) => b.host.size.cores - a.host.size.cores || b.seconds - a.seconds);
  return [...requests, ...hosts];
}

/** At the maximum, a host that cannot run the waiting work goes at once, so that one that can may come. */
export function makeRoom(spares: Spare[], places: number, policy: Policy): Decision[] {
  const reason = "The fleet is at its maximum, and the work that waits needs a host of another type.";
  return inOrderOfRelease(spares)
    .slice(0, Math.min(places, policy.releaseBatchSize))
    .map(({ host }) => ({ action: "release", host: host.name, cause: "make-room", reason }));
}

function release({ host, seconds }: Spare): Decision {
  const time = `${Math.floor(seconds)} s`;
  return host.state === "requested"
    ? {
        action: "release",
        host: host.name,
        cause: "unneeded",
        reason: `No work has needed this request for ${time}.`,
      }
    : { action: "release", host: host.name, cause: "idle", reason: `It has been idle for ${time}.` };
}

export function shrink(
  spares: Spare[],
  policy: Policy,
  { sinceLatestStart, staying }: { sinceLatestStart: number; staying: number },
): Decision[] {
  const quiet = sinceLatestStart >= policy.scaleDownAfterSeconds;
  const due = inOrderOfRelease(spares).filter(
    ({ host, seconds }) => seconds >= policy.idleSeconds && (quiet || host.state === "requested"),
  );
  const aboveMinimum = Math.max(0, staying - policy.minHosts);
  const decisions = due.slice(0, Math.min(aboveMinimum, policy.releaseBatchSize)).map(release);
  const released = decisions.length;
  if (released === spares.length) return decisions;

  const kept = `Keeping ${count(spares.length - released, "spare host")}`;
  if (released === aboveMinimum) {
    decisions.push({
      action: "hold",
      cause: "minimum",
      reason: `${kept} for the minimum of ${policy.minHosts}.`,
    });
  } else if (released < due.length) {
    const reason = `${kept} for now, since a round releases at most ${policy.releaseBatchSize}.`;
    decisions.push({ action: "hold", cause: "release-batch-size", reason });
  } else {
    const until = quiet
      ? `idle for ${policy.idleSeconds} s`
      : `no job has started for ${policy.scaleDownAfterSeconds} s`;
    decisions.push({ action: "hold", cause: "idle-wait", reason: `${kept} until ${until}.` });
  }
  return decisions;
}
