// opengris-scaler until it renumbered its messages. Fields were only ever appended in that time, and a reader
// skips those that it does not know, so one layout of each message suits all of its releases.
import type { Address } from "../address.js";
import type { StructList, StructReader } from "../capnp.js";
import type { CancelAnswer, Capabilities, Incoming, ManagerHeartbeat, Printed } from "../messages.js";
import type { Dialect } from "./dialect.js";
import {
  disconnectRequest,
  encode,
  isForced,
  md5,
  objectCreation,
  processors,
  randomTag,
  readCapabilities,
  readClientDisconnect,
  readObjectInstruction,
  readTask,
  resource,
  SERIALIZER_TAG,
  taskResult,
  uint16,
  writeLoad,
} from "./structs.js";

export const Tag = {
  task: 0,
  cancel: 1,
  cancelConfirm: 2,
  result: 3,
  log: 4,
  objectInstruction: 6,
  clientHeartbeat: 7,
  clientEcho: 8,
  heartbeat: 9,
  echo: 10,
  disconnectRequest: 11,
  disconnectResponse: 12,
  taskState: 18,
  clientDisconnect: 20,
  managerHeartbeat: 25,
  managerEcho: 26,
  managerCommand: 27,
} as const;

const INACTIVE = 0;
/** Success, the kinds of failure, and the kinds of cancellation. */
const ENDED_STATES = [4, 5, 6, 7, 8];

const CANCEL_ANSWERS: Record<CancelAnswer, number> = { canceled: 0, failed: 1, notFound: 2 };

function capabilityList(capabilities: Capabilities): StructList {
  const structs = capabilities.map(({ name, value }) => {
    const data = Buffer.alloc(8);
    data.writeBigInt64LE(BigInt(value));
    return { data, pointers: [name] };
  });
  return { structs };
}

function storageIn(echo: StructReader): Address {
  const address = echo.struct(0);
  return { scheme: address.text(1) || "tcp", host: address.text(0), port: address.uint16(0) };
}

function readManagerCommand(body: StructReader): Incoming {
  if (body.hasData) return { type: "managerOrder" };
  const targets = body.structs(0).map((request) => ({
    workers: request.uint32(0),
    capabilities: readCapabilities(request, 0),
  }));
  return { type: "targets", targets };
}

export function managerHeartbeat(tag: number, { id, maxWorkers, capabilities }: ManagerHeartbeat): Buffer {
  const data = Buffer.alloc(8);
  data.writeUInt32LE(maxWorkers);
  return encode(tag, { data, pointers: [capabilityList(capabilities), Buffer.from(id)] });
}

/** Neighbours on one stream share a message, since the scheduler spends far more on a message than on its length. */
function output(taskId: Uint8Array, printed: Printed): Buffer[] {
  const messages: Buffer[] = [];
  let pending = "";
  for (const [index, [stream, text]] of printed.entries()) {
    pending += text;
    if (!pending || printed[index + 1]?.[0] === stream) continue;
    messages.push(
      encode(Tag.log, { data: uint16(stream === "stdout" ? 0 : 1), pointers: [taskId, pending] }),
    );
    pending = "";
  }
  return messages;
}

const leave = (identity?: string): Buffer => encode(Tag.disconnectRequest, disconnectRequest(identity));

export const SCALER_1_12: Dialect = {
  name: "1.12",
  releases: "1.12 to 2.6",
  greetings: [0, 1],
  probe: [leave()],
  visit: [encode(Tag.clientHeartbeat, {}), encode(Tag.clientDisconnect, {})],
  leavesByName: true,
  statesTerms: true,
  // 1.27 and 2.2 forget a task's worker when they ask to move it, so the task is lost if that worker leaves.
  // 2.6 drops the rest of a worker's tasks if it reassigns one to a worker whose link has also closed.
  allowsSeveralWorkers: false,
  objectInstructionTag: Tag.objectInstruction,
  leave,

  read(tag, body) {
    switch (tag) {
      case Tag.task:
        return readTask(body);
      case Tag.cancel:
        return { type: "cancel", taskId: body.bytes(0), force: isForced(body) };
      case Tag.objectInstruction:
        return readObjectInstruction(body);
      case Tag.echo:
        return { type: "echo", storage: storageIn(body), hasScheme: body.struct(0).text(1) !== "" };
      case Tag.clientEcho:
        return { type: "probed", storage: storageIn(body) };
      case Tag.disconnectResponse:
        return { type: "probed" };
      case Tag.taskState: {
        const hasEnded = ENDED_STATES.includes(body.uint16(0));
        return {
          type: "taskState",
          taskId: body.bytes(0),
          hasEnded,
          isUnassigned: body.uint16(0) === INACTIVE,
          capabilities: readCapabilities(body, 3),
        };
      }
      case Tag.clientDisconnect:
        return readClientDisconnect(body);
      case Tag.managerEcho:
        return { type: "managerEcho" };
      case Tag.managerCommand:
        return readManagerCommand(body);
      default:
        return { type: "other" };
    }
  },

  heartbeat(beat) {
    const data = Buffer.alloc(32);
    data.writeBigUInt64LE(BigInt(beat.freeBytes), 0);
    data.writeUInt32LE(beat.queueSize, 8);
    writeLoad(data, 12, beat);
    data.writeBigUInt64LE(BigInt(beat.totalBytes), 24);
    const lists = [processors(beat), capabilityList(beat.capabilities)];
    const manager = Buffer.from(beat.managerId ?? "");
    return encode(Tag.heartbeat, { data, pointers: [resource(beat), ...lists, manager, beat.hostname] });
  },

  output,
  result: (result) => [...output(result.taskId, result.printed), encode(Tag.result, taskResult(result))],

  cancelAnswer: ({ taskId }, answer) => [
    encode(Tag.cancelConfirm, { data: uint16(CANCEL_ANSWERS[answer]), pointers: [taskId] }),
  ],

  serializerIdOf: (client) => Buffer.concat([md5(client), SERIALIZER_TAG]),
  newObjectId: (client) => Buffer.concat([md5(client), randomTag()]),
  objectCreated: (owner, id) => encode(Tag.objectInstruction, objectCreation(owner, id)),
  managerHeartbeat: (beat) => managerHeartbeat(Tag.managerHeartbeat, beat),
};
