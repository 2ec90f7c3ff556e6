// Assumptions about streams, and about messages between C++ and Python.

import { pythonVersionOf } from "../../deploy/find-python.js";
import { hasCode, messageOf } from "../../errors.js";
import { BYTE_ENCODINGS } from "../../soam/arguments.js";
import { Hub } from "../../soam/hub.js";
import { BytesMessage, type Message } from "../../soam/message.js";
import { TextMessage } from "../../soam/ready-made.js";
import type { Session } from "../../soam/session.js";
import type { ByteEncoding, InputStream } from "../../soam/streams.js";
import { ignore } from "../../support/waits.js";
import { missingPythonApi } from "../../symphony/python-api.js";
import {
  type Check,
  type CheckContext,
  confirm,
  confirmEqual,
  NotApplicable,
  requestMessage,
} from "./check.js";
import { EVERY_BYTE, SAMPLE_VALUES, Values } from "./requests.js";
import { PYTHON_SERVICES } from "./scratch-application.js";

const reading = (onDeserialize: (stream: InputStream) => void): Message => ({
  onSerialize: ignore,
  onDeserialize,
});

async function readValues<Output extends Message>(context: CheckContext, output: Output): Promise<Output> {
  return (await context.session()).submit(requestMessage({ op: "write-values" }), output);
}

async function confirmEncoding(session: Session, encoding: ByteEncoding): Promise<void> {
  const { payload } = await session.submit(
    requestMessage({ op: "write-bytes", encoding }),
    new BytesMessage(undefined, { encoding }),
  );
  confirm(payload.equals(EVERY_BYTE), `The bytes changed on the way, with the encoding ${encoding}.`);
}

export const MESSAGE_CHECKS: Check[] = [
  {
    id: "stream-off-thread",
    assumption: "A stream can be read from another thread while its own waits in onDeserialize.",
    needs: ["run-off-main-thread"],
    run: (context) =>
      readValues(
        context,
        reading((stream) => stream.readBoolean()),
      ),
  },
  {
    id: "stream-types",
    assumption: "Streams carry each type of the SDK manual unchanged.",
    needs: ["stream-off-thread"],
    run: async (context) =>
      confirmEqual("The values", (await readValues(context, new Values())).values, SAMPLE_VALUES),
  },
  {
    id: "stream-errors",
    assumption: "Streams detect a read of the wrong type, or past the end.",
    needs: ["stream-off-thread"],
    async run(context) {
      const mistakes = {
        "of the wrong type": reading((stream) => stream.readInt8()),
        "past the end": reading((stream) => [new Values().onDeserialize(stream), stream.readInt32()]),
      };
      for (const [how, message] of Object.entries(mistakes)) {
        const result = await readValues(context, message).catch((error: unknown) => error);
        confirm(
          hasCode(result, "BAD_MESSAGE"),
          `A read ${how} ${result === message ? "gave a value" : `gave: ${messageOf(result)}`}.`,
        );
      }
    },
  },
  {
    id: "byte-encodings",
    assumption: "SoamDataBlock, and writeBytes with readBytes, carry bytes unchanged.",
    needs: ["run-off-main-thread"],
    async run(context) {
      const session = await context.session();
      for (const encoding of ["data-block", "length-prefixed"] as const)
        await confirmEncoding(session, encoding);
    },
  },
  {
    id: "byte-array-calls",
    assumption: "Where the SDK has writeByteArray and readByteArray, they carry bytes unchanged.",
    needs: ["run-off-main-thread"],
    async run(context) {
      if ((await Hub.shared()).native.lacksByteArrayCalls()) throw new NotApplicable("This SDK lacks them.");
      await confirmEncoding(await context.session(), "byte-array");
    },
  },
  {
    id: "python-service",
    assumption: "lib64 has a pythonapi folder for the hosts' Python, and a service on it answers.",
    needs: ["connect"],
    startsService: true,
    async run(context) {
      const { install, python } = context.settings;
      const pythonVersion = await pythonVersionOf(python);
      const missing = pythonVersion && (await missingPythonApi(install, pythonVersion));
      if (missing) throw new NotApplicable(`${missing} Give --python one of those.`);
      const serviceName = PYTHON_SERVICES.ping;
      const session = await context.session({ serviceName });
      // The reply is left unread, since how its bytes travel is another check.
      await session.sendTaskInput(new BytesMessage(EVERY_BYTE));
      const { value } = await context.starting(serviceName, () =>
        session.results(() => new BytesMessage(), { count: 1 }).next(),
      );
      if (value && !value.ok && !hasCode(value.error, "BAD_MESSAGE")) throw value.error;
    },
  },
  {
    id: "python-bytes",
    assumption: "DefaultByteArrayMessage matches Python's write_byte_array.",
    needs: ["python-service"],
    startsService: true,
    async run(context) {
      const session = await context.session({ serviceName: PYTHON_SERVICES.bytes });
      const matching: string[] = [];
      for (const encoding of BYTE_ENCODINGS) {
        const reply = await session
          .submit(new BytesMessage(EVERY_BYTE, { encoding }), new BytesMessage(undefined, { encoding }))
          .catch(ignore);
        if (reply?.payload.equals(EVERY_BYTE)) matching.push(encoding);
      }
      const seen = `The encodings that match: ${matching.join(", ") || "none"}.`;
      confirm(matching.includes("default-message"), seen);
      return seen;
    },
  },
  {
    id: "python-text",
    assumption: "Python's DefaultTextMessage is one string, as TextMessage is.",
    needs: ["python-service", "stream-off-thread"],
    startsService: true,
    async run(context) {
      const session = await context.session({ serviceName: PYTHON_SERVICES.text });
      confirmEqual(
        "The echo",
        (await session.submit(new TextMessage("hello"), new TextMessage())).text,
        "hello",
      );
    },
  },
];
