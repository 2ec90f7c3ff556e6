// The numbers and layouts of native/shim/soam_bridge.h.

export const EventKind = {
  completed: 1,
  failed: 2,
  taskSent: 3,
  taskDone: 4,
  taskFailed: 5,
  taskFound: 6,
  sessionFailed: 7,
  createService: 8,
  sessionEnter: 9,
  sessionUpdate: 10,
  invoke: 11,
  sessionLeave: 12,
  destroyService: 13,
  interrupt: 14,
} as const;

export const SessionOption = { overlap: 1, compress: 2, collectLater: 4 } as const;

export const SessionFeature = { slotsPerTask: 1, resourceGroups: 2 } as const;

export const ValueType = {
  "default-message": 0,
  "byte-array": 1,
  "data-block": 2,
  "length-prefixed": 3,
  string: 4,
  boolean: 5,
  int8: 6,
  int16: 7,
  uint16: 8,
  int32: 9,
  uint32: 10,
  int64: 11,
  uint64: 12,
  float: 13,
  double: 14,
  fields: 15,
  absent: 16,
} as const;

export const Source = { taskInput: 1, commonData: 2, firstId: 3 } as const;

export const HandlerStatus = { return: 0, failure: 1, fatal: 2 } as const;

export const DRAIN_BYTES = 256 * 1024;

export interface ShimEvent {
  kind: number;
  id: number;
  code: number;
  detail: number;
  texts: string[];
}

export function decodeEvents(buffer: Buffer, size: number): ShimEvent[] {
  const events: ShimEvent[] = [];
  for (let at = 0; at < size; ) {
    const event: ShimEvent = {
      kind: buffer.readUInt32LE(at),
      code: buffer.readInt32LE(at + 4),
      detail: buffer.readInt32LE(at + 8),
      id: buffer.readDoubleLE(at + 16),
      texts: [],
    };
    const count = buffer.readUInt32LE(at + 12);
    at += 24;
    while (event.texts.length < count) {
      const end = at + 4 + buffer.readUInt32LE(at);
      event.texts.push(buffer.toString("utf8", at + 4, end));
      at = end;
    }
    events.push(event);
  }
  return events;
}
