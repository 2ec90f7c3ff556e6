// The test task. It finds which service an application runs, and how bytes must travel to reach it.
import { hasCode, SoamError } from "../errors.js";
import { isEnvelope, sealInParts } from "../protocol/envelope.js";
import { unwrapPickle, wrapInPickle } from "../protocol/pickles.js";
import { BYTE_ENCODINGS } from "../soam/arguments.js";
import { BytesMessage } from "../soam/message.js";
import type { Session } from "../soam/session.js";
import type { ByteEncoding } from "../soam/streams.js";
import { ignore, type WaitOptions } from "../support/waits.js";
import { type Framing, noAnswer, RunnerClient } from "./runner-client.js";

/** The last two are Scaler's: one returns a pickled value, and the other a pickled pair of a tag and a value. */
export type ServiceKind = "soam-bridge runner" | "PickleRunner" | "ScalerService";

export interface Identified {
  service: ServiceKind;
  encoding: ByteEncoding;
  session: Session;
  runner: RunnerClient;
}

export interface IdentifyOptions extends WaitOptions {
  /** The default is each that the SDK has. */
  encodings?: readonly ByteEncoding[] | undefined;
}

const NO_IMPORT = /name 'cloudpickle' is not defined/;
const NO_IMPORT_DIAGNOSIS =
  "This PickleRunner lacks `import cloudpickle`, so every task would end in NameError. " +
  "Add that line at the top of pickle_runner.py, and deploy its package again.";

/** Each try gets a session of its own, since a profile may abort one whose task fails. */
export async function identifyService(
  createSession: () => Promise<Session>,
  { encodings = BYTE_ENCODINGS, ...wait }: IdentifyOptions,
): Promise<Identified> {
  const failures: string[] = [];
  for (const encoding of encodings) {
    const session = await createSession();
    try {
      const service = await serviceOf(session, encoding, wait);
      const framing: Framing = { encoding, ...(service !== "soam-bridge runner" && IN_PICKLES) };
      return { service, encoding, session, runner: new RunnerClient(session, framing) };
    } catch (cause) {
      if (hasCode(cause, "TIMEOUT")) {
        const error = noAnswer(wait, cause);
        const untried = encodings.slice(failures.length + 1);
        if (untried.length > 0)
          error.message += ` A Python service may also need --byte-encoding ${untried.join(" or ")}.`;
        throw error;
      }
      if (!hasCode(cause, "TASK_FAILED", "BAD_MESSAGE", "SEND_FAILED", "SESSION_FAILED")) throw cause;
      if (NO_IMPORT.test(cause.message))
        throw new SoamError("SERVICE_FAILED", NO_IMPORT_DIAGNOSIS, { cause });
      failures.push(`With ${encoding}: ${cause.message.split("\n")[0]}`);
      await session.close(wait).catch(ignore);
    }
  }
  throw new SoamError(
    "BAD_MESSAGE",
    [
      "The service does not answer as the soam-bridge runner, a PickleRunner or a ScalerService.",
      ...failures,
    ].join("\n"),
  );
}

const IN_PICKLES: Omit<Framing, "encoding"> = {
  wrap: wrapInPickle,
  unwrap: (reply) => unwrapPickle(reply).envelope,
};

/** Asks in a pickle, which a runner merely refuses. An envelope would make the other two raise. */
async function serviceOf(session: Session, encoding: ByteEncoding, wait: WaitOptions): Promise<ServiceKind> {
  const question = new BytesMessage(Buffer.concat(wrapInPickle(sealInParts({ op: "probe" }))), { encoding });
  const { payload } = await session.submit(question, new BytesMessage(undefined, { encoding }), wait);
  if (isEnvelope(payload)) return "soam-bridge runner";
  return unwrapPickle(payload).isTagged ? "ScalerService" : "PickleRunner";
}
