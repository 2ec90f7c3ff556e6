// Registering a profile ends the application's sessions. An idle bridge or Pool closes its own when it is asked,
// and any other session refuses the change.
import { QUIET_BEFORE_DEPLOY_MS } from "../dispatch/core/lanes.js";
import { DeployNotices } from "../dispatch/deploy-notices.js";
import { pause } from "../support/back-off.js";
import { count, type Log } from "../support/log.js";
import { listOpenSessions, type OpenSession, type RegisteredApplication } from "../symphony/applications.js";
import { type Commands, unlessCommandFailed } from "../symphony/commands.js";

const WAIT_MS = QUIET_BEFORE_DEPLOY_MS + 5000;
const POLL_MS = 500;

async function sessionsOf(commands: Commands, current: RegisteredApplication): Promise<OpenSession[]> {
  // A disabled application may have saved its sessions, or may have nothing that answers for them.
  const listing = listOpenSessions(commands, current.profile.application);
  return (await (current.enabled ? listing : listing.catch(unlessCommandFailed))) ?? [];
}

function refusal({ profile }: RegisteredApplication, sessions: number, why = ""): string {
  return `${profile.application} has ${count(sessions, "open session")}, which this would end. ${why}Stop its clients, or pass --force.`;
}

/** The refusal for an application that has open sessions, other than `except`. Undefined if it has none. */
export async function openSessionsRefusal(
  commands: Commands,
  current: RegisteredApplication | undefined,
  except?: string,
): Promise<string | undefined> {
  if (!current) return undefined;
  const { length } = (await sessionsOf(commands, current)).filter(({ id }) => id !== except);
  return length > 0 ? refusal(current, length) : undefined;
}

/** How many sessions are open, and the refusal unless each is one that its dispatcher may close for a deploy. */
export async function judgeSessions(
  commands: Commands,
  current: RegisteredApplication | undefined,
): Promise<{ open: number; refusal?: string }> {
  if (!current) return { open: 0 };
  const notices = new DeployNotices(commands.install, current.profile.application);
  // A session may open or close during the listing, so the notices are read on both sides of it.
  const read = async (): Promise<[string[], string[]]> => [
    await notices.list("opening"),
    await notices.list("session"),
  ];
  const [wereOpening, wereKnown] = await read();
  const sessions = await sessionsOf(commands, current);
  const [opening, known] = await read();
  const open = sessions.length;
  const ours = sessions.filter(({ id }) => known.includes(id) || wereKnown.includes(id));
  if (ours.some(({ running, pending }) => running || pending))
    return { open, refusal: refusal(current, open, "Tasks are on the grid. ") };
  if (open - ours.length <= Math.max(opening.length, wereOpening.length)) return { open };
  const why =
    "An idle bridge, Pool or Executor makes way only if it has this account's SOAM_BRIDGE_STATE folder. ";
  return { open, refusal: refusal(current, open, why) };
}

/** Call it with the deploy's notice posted. Resolves with the refusal, or with nothing once no session is open. */
export async function waitForIdleSessions(
  commands: Commands,
  current: RegisteredApplication | undefined,
  { signal, log }: { signal: AbortSignal; log: Log },
): Promise<string | undefined> {
  const deadline = performance.now() + WAIT_MS;
  for (let isFirst = true; ; isFirst = false) {
    const judged = await judgeSessions(commands, current);
    if (!current || judged.open === 0 || judged.refusal) return judged.refusal;
    if (performance.now() > deadline)
      return refusal(current, judged.open, "A client is in the middle of a run, or does not answer. ");
    if (isFirst) log.info(`Waiting for ${count(judged.open, "idle session")} to close`);
    await pause(POLL_MS, signal);
  }
}
