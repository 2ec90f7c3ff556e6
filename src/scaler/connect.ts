// Reaches a scheduler, and finds its transport and dialect. No message of Scaler's carries a version.
import { errnoOf, hasCode, messageOf, SoamError } from "../errors.js";
import { deferred, ignore, type WaitOptions, waitFor } from "../support/waits.js";
import { type Address, formatAddress } from "./address.js";
import { type Dialect, decode } from "./dialects/dialect.js";
import { DIALECTS } from "./dialects/index.js";
import type { Greeting, Link, LinkSettings, TransportName } from "./link.js";
import { CERTIFICATE_ADVICE, isCertificateError, type TlsSettings } from "./transport.js";
import { SpeaksZeromq, YmqLink } from "./ymq.js";
import { ZmqLink } from "./zmq.js";

export interface Endpoint {
  address: Address;
  tls: TlsSettings;
  /** Each is found out unless it is given. */
  transport?: TransportName | undefined;
  dialect?: Dialect | undefined;
}

/** Thrown when the scheduler is not there or not ready yet, so that waiting may help. */
export class SchedulerAbsent extends SoamError {}

const MAX_FRAME_BYTES = 256 * 2 ** 20;
const STORAGE_IDENTITY = "ObjectStorageServer";
const ABSENT = /^(ECONNREFUSED|ECONNRESET|ETIMEDOUT|EHOSTUNREACH|ENETUNREACH|EADDRNOTAVAIL|EAI_AGAIN|EPIPE)$/;
/** A scheduler logs each probe that is not for it, so the next is sent only if it seems to be needed. */
const NEXT_PROBE_MS = 250;

export function isScheduler({ peer }: Link): boolean {
  return peer.identity.includes("|scheduler|");
}

export async function connectToScheduler(
  endpoint: Endpoint,
  identity: string,
  wait: WaitOptions,
): Promise<{ link: Link; dialect: Dialect }> {
  let link: Link | undefined;
  try {
    link = await openLink({ ...endpoint, identity }, endpoint.transport, wait);
    if (link.peer.identity === STORAGE_IDENTITY)
      throw new SoamError("BAD_MESSAGE", "it is Scaler's object storage. Give the scheduler's address");
    return { link, dialect: await dialectOf(link, endpoint, wait) };
  } catch (error) {
    link?.destroy();
    throw hasCode(error, "ABORTED", "CONNECT_FAILED") ? error : notAScheduler(endpoint.address, error);
  }
}

/** Where the scheduler tells its clients that the storage is. Undefined if it keeps objects itself. */
export async function askForStorage(
  endpoint: Endpoint,
  identity: string,
  wait: WaitOptions,
): Promise<Address | undefined> {
  const { link, dialect } = await connectToScheduler(endpoint, identity, wait);
  try {
    if (!dialect.visit) return undefined;
    const told = deferred<Address>();
    link.onFrame = (frame) => {
      const message = decode(frame, dialect);
      if (message.type === "probed" && message.storage) told.resolve(message.storage);
    };
    link.send(...dialect.visit);
    return await waitFor(told.promise, "the address of the storage", wait);
  } finally {
    link.destroy();
  }
}

/** Opens another link to a scheduler that has been met, so its dialect needs no probe. */
export async function connectAgain(
  endpoint: Endpoint,
  met: Greeting,
  identity: string,
  wait: WaitOptions,
): Promise<Link> {
  const link = await openLink({ ...endpoint, identity }, met.transport, wait).catch((error: unknown) => {
    throw hasCode(error, "ABORTED") ? error : notAScheduler(endpoint.address, error);
  });
  if (link.peer.identity === met.identity) return link;
  link.destroy();
  throw new SchedulerAbsent(
    "CONNECT_FAILED",
    `The scheduler at ${formatAddress(endpoint.address)} has restarted.`,
  );
}

async function openLink(
  settings: LinkSettings,
  transport: Endpoint["transport"],
  wait: WaitOptions,
): Promise<Link> {
  if (transport === "zmq") return ZmqLink.open(settings, wait);
  return YmqLink.open(settings, MAX_FRAME_BYTES, wait).catch((error: unknown) => {
    if (transport || !(error instanceof SpeaksZeromq)) throw error;
    return ZmqLink.open(settings, wait);
  });
}

async function dialectOf(
  link: Link,
  { address, dialect: chosen }: Endpoint,
  wait: WaitOptions,
): Promise<Dialect> {
  const { version } = link.peer;
  const greeted = DIALECTS.find(({ greetings }) => greetings.some((each) => each === version));
  const checkChoice = (found: Dialect): Dialect => {
    if (!chosen || chosen === found) return found;
    throw new SoamError(
      "BAD_MESSAGE",
      `it speaks dialect ${found.name}, not dialect ${chosen.name}. Leave out --dialect`,
    );
  };
  if (greeted) return checkChoice(greeted);
  if (version !== undefined && !chosen) {
    const advice = "Upgrade soam-bridge, use an earlier Scaler, or try --dialect";
    throw new SoamError("BAD_MESSAGE", `it speaks version ${version} of Scaler's protocol. ${advice}`);
  }
  // An answer to the last probe proves nothing unless the others went unanswered.
  const candidates = chosen && chosen !== DIALECTS.at(-1) ? [chosen] : DIALECTS;
  return probe(link, candidates, wait).then(checkChoice, (cause: unknown) => {
    if (!hasCode(cause, "TIMEOUT")) throw cause;
    if (chosen)
      throw new SoamError("BAD_MESSAGE", `it does not answer in dialect ${chosen.name}. Leave out --dialect`);
    if (!isScheduler(link))
      throw new SoamError("BAD_MESSAGE", "it speaks ZeroMQ, but is not Scaler. Check the port");
    const message =
      `The scheduler at ${formatAddress(address)} answers in no dialect that soam-bridge knows. ` +
      "Check that its object storage is running, and that its release is 1.9 or later.";
    throw new SchedulerAbsent("CONNECT_FAILED", message, { cause });
  });
}

/** Resolves with the first dialect that is answered. By then the scheduler has read all that was sent before. */
export async function probe(link: Link, candidates: readonly Dialect[], wait: WaitOptions): Promise<Dialect> {
  const answered = deferred<Dialect>();
  const asked: Dialect[] = [];
  link.onFrame = (frame) => {
    const dialect = asked.find((each) => decode(frame, each).type === "probed");
    if (dialect) answered.resolve(dialect);
  };
  const askNext = (): void => {
    for (const dialect of candidates.slice(asked.length, asked.length + 1)) {
      asked.push(dialect);
      link.send(...dialect.probe);
    }
  };
  void link.ended.then((reason) => answered.reject(Object.assign(new Error(reason), { code: "ECONNRESET" })));
  askNext();
  const timer = setInterval(askNext, NEXT_PROBE_MS);
  return waitFor(answered.promise, "an answer", wait).finally(() => {
    clearInterval(timer);
    link.onFrame = ignore;
  });
}

function notAScheduler(address: Address, cause: unknown): SoamError {
  const where = formatAddress(address);
  const said = messageOf(cause).trim().replace(/\.$/, "");
  const failure = (message: string): SoamError => new SoamError("CONNECT_FAILED", message, { cause });
  if (hasCode(cause, "BAD_MESSAGE", "LIMIT_EXCEEDED"))
    return failure(`${where} is not a scheduler that soam-bridge can use: ${said}.`);
  if (isCertificateError(cause))
    return failure(`The certificate of ${where} cannot be trusted (${said}). ${CERTIFICATE_ADVICE}`);
  const message = `No Scaler scheduler answers at ${where} (${said}). Start scaler_scheduler there, or check the address and its scheme.`;
  return ABSENT.test(errnoOf(cause) ?? "")
    ? new SchedulerAbsent("CONNECT_FAILED", message, { cause })
    : failure(message);
}
