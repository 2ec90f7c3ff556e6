// Where tasks' inputs and results are kept: in a storage server, or else in the scheduler.
import { setTimeout as sleep } from "node:timers/promises";
import { Yallist } from "yallist";
import { SoamError } from "../errors.js";
import { type Deferred, deferred, ignore } from "../support/waits.js";
import type { Withdrawal } from "../support/withdrawal.js";
import type { SchedulerLink } from "./scheduler.js";
import { checkObjectSize, type Storage } from "./storage.js";

/** A result's bytes, or its id in hex once it is somewhere that outlasts a link. */
export type Storable = Buffer | string;

/** Every request rejects with CONNECT_FAILED once `ended` has resolved. */
export interface ObjectStore {
  readonly ended: Promise<SoamError>;
  serializerIdOf(client: Uint8Array): Buffer;
  /** Waits for a missing object until that is aborted. It never throws at once. */
  get(objectId: Buffer, wait: Withdrawal): Promise<Buffer>;
  /** An earlier `get` that is still open after this is for a missing object. */
  ping(): Promise<void>;
  /** The caller must send `created` to the scheduler. `kept` is what to give next time, should the answer be lost. */
  put(owner: Uint8Array, result: Storable): Promise<{ objectId: Buffer; created: Buffer; kept: Storable }>;
}

const ASK_AGAIN_MS = 1000;

export function storedInServer(storage: Storage, scheduler: SchedulerLink): ObjectStore {
  const { dialect } = scheduler;
  return {
    ended: storage.ended,
    serializerIdOf: dialect.serializerIdOf,
    get: (objectId, wait) => storage.get(objectId, wait),
    ping: () => storage.ping(),
    async put(owner, result) {
      const objectId = typeof result === "string" ? Buffer.from(result, "hex") : dialect.newObjectId(owner);
      // Were the write lost, the client would wait for the object for ever. So the result waits for it.
      if (typeof result !== "string") await storage.set(objectId, result);
      return { objectId, created: dialect.objectCreated(owner, objectId), kept: objectId.toString("hex") };
    },
  };
}

export function storedInScheduler(scheduler: SchedulerLink): ObjectStore {
  const { dialect, ended } = scheduler;
  const { objectRequest } = dialect;
  if (!objectRequest) throw new SoamError("BAD_MESSAGE", "The scheduler names no object storage.");
  // The scheduler answers each request in turn, with those of its objects that it has.
  const requests = new Yallist<Deferred<Buffer[][]>>();
  let failure: SoamError | undefined;
  scheduler.onObjects = (contents) => requests.shift()?.resolve(contents);
  void ended.then((error) => {
    failure = error;
    for (const request of requests) request.reject(error);
  });
  const ask = (...objectIds: Buffer[]): Promise<Buffer[][]> => {
    if (failure) return Promise.reject(failure);
    const request = deferred<Buffer[][]>();
    requests.push(request);
    scheduler.send(objectRequest(objectIds));
    return request.promise;
  };
  return {
    ended,
    serializerIdOf: dialect.serializerIdOf,
    async get(objectId, wait) {
      for (; ; await wait.follow(sleep(ASK_AGAIN_MS, undefined, { ref: false }))) {
        const [chunks] = await wait.follow(ask(objectId));
        if (!chunks) continue;
        checkObjectSize(chunks.reduce((sum, { length }) => sum + length, 0));
        return chunks.length === 1 ? (chunks[0] as Buffer) : Buffer.concat(chunks);
      }
    },
    ping: () => ask().then(ignore),
    async put(owner, result) {
      if (failure) throw failure;
      const objectId = dialect.newObjectId(owner);
      // Only a storage server gives an id to keep, and a scheduler that has one never sends those tasks here.
      return { objectId, created: dialect.objectCreated(owner, objectId, result as Buffer), kept: result };
    },
  };
}
