// The `scaler` package: objects go through the scheduler, and a result's status answers a cancel.
import type { Dialect } from "./dialect.js";
import {
  disconnectRequest,
  encode,
  firstBytes,
  isForced,
  md5,
  objectCreation,
  processors,
  randomTag,
  readClientDisconnect,
  readObjectInstruction,
  readTask,
  resource,
  SERIALIZER_TAG,
  taskResult,
  uint16,
  writeLoad,
} from "./structs.js";

const Tag = {
  task: 0,
  cancel: 1,
  result: 2,
  objectInstruction: 5,
  objectRequest: 6,
  objectResponse: 7,
  heartbeat: 10,
  echo: 11,
  disconnectRequest: 12,
  disconnectResponse: 13,
  clientDisconnect: 21,
} as const;

const CANCELED = 2;
/** The most that one Cap'n Proto field holds. */
const CHUNK_BYTES = 2 ** 29 - 1;

const objectId = (client: Uint8Array, tag: Buffer): Buffer =>
  Buffer.concat([md5(client).subarray(0, 8), tag]);
const leave = (identity?: string): Buffer => encode(Tag.disconnectRequest, disconnectRequest(identity));

export const SCALER_1_9: Dialect = {
  name: "1.9",
  releases: "1.9",
  greetings: [],
  probe: [leave()],
  leavesByName: true,
  statesTerms: false,
  allowsSeveralWorkers: true,
  objectInstructionTag: Tag.objectInstruction,
  leave,

  read(tag, body) {
    switch (tag) {
      case Tag.task:
        return readTask(body);
      case Tag.cancel:
        // Here the scheduler sets the flag to move a task, and leaves it clear for a client's cancel.
        return { type: "cancel", taskId: body.bytes(0), force: !isForced(body) };
      case Tag.objectInstruction:
        return readObjectInstruction(body);
      case Tag.objectResponse: {
        const contents = body.struct(0).structs(3);
        return { type: "objects", contents: contents.map((chunks) => chunks.structs(0).map(firstBytes)) };
      }
      case Tag.echo:
        return { type: "echo" };
      case Tag.disconnectResponse:
        return { type: "probed" };
      case Tag.clientDisconnect:
        return readClientDisconnect(body);
      default:
        return { type: "other" };
    }
  },

  heartbeat(beat) {
    const data = Buffer.alloc(24);
    data.writeBigUInt64LE(BigInt(beat.freeBytes), 0);
    writeLoad(data, 8, beat);
    return encode(Tag.heartbeat, { data, pointers: [resource(beat), processors(beat)] });
  },

  output: () => [],
  result: (result) => [encode(Tag.result, taskResult(result))],

  // Any answer to a move takes the task from whichever worker has it by then, so a refusal is silence.
  cancelAnswer: ({ taskId, force }, answer) =>
    force || answer === "canceled"
      ? [encode(Tag.result, { data: uint16(CANCELED), pointers: [taskId] })]
      : [],

  serializerIdOf: (client) => objectId(client, SERIALIZER_TAG),
  newObjectId: (client) => objectId(client, randomTag()),

  objectCreated(owner, id, content = Buffer.alloc(0)) {
    const chunks = Array.from({ length: Math.ceil(content.length / CHUNK_BYTES) }, (_, index) =>
      content.subarray(index * CHUNK_BYTES, (index + 1) * CHUNK_BYTES),
    );
    return encode(Tag.objectInstruction, objectCreation(owner, id, chunks));
  },

  objectRequest: (objectIds) => encode(Tag.objectRequest, { data: uint16(0), pointers: [objectIds] }),
};
