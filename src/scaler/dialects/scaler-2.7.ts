// 2.7 dropped the request to disconnect and its response, which lowered every later tag by two.
import type { Dialect } from "./dialect.js";
import { managerHeartbeat, SCALER_1_12, Tag } from "./scaler-1.12.js";
import { encode } from "./structs.js";

const DROPPED = 2;
const DISCONNECT_NOTIFICATION = 26;
const VISIT = [encode(Tag.clientHeartbeat, {}), encode(Tag.clientDisconnect - DROPPED, {})];

export const SCALER_2_7: Dialect = {
  ...SCALER_1_12,
  name: "2.7",
  releases: "2.7 and later",
  greetings: [2],
  // Nothing that a worker can say without joining is answered, so this is a client that comes and goes.
  probe: VISIT,
  visit: VISIT,
  leavesByName: false,
  allowsSeveralWorkers: true,
  leave: () => encode(DISCONNECT_NOTIFICATION, {}),
  read: (tag, body) => SCALER_1_12.read(tag < Tag.disconnectRequest ? tag : tag + DROPPED, body),
  managerHeartbeat: (beat) => managerHeartbeat(Tag.managerHeartbeat - DROPPED, beat),
};
