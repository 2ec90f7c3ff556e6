// Where tasks' inputs and results are kept: in a storage server, or else in the scheduler.
import { Yallist } from "yallist";
import { SoamError } from "../errors.js";
import { type Deferred, deferred } from "../support/waits.js";
import type { SchedulerLink } from "./scheduler.js";
import type { Storage } from "./storage.js";

/** A result's bytes, or its id in hex once it is somewhere that outlasts a link. */
export type Storable = Buffer | string;

/** Every request rejects with CONNECT_FAILED once `ended` has resolved. */
export interface ObjectStore {
  readonly ended: Promise<SoamError>;
  serializerIdOf(client: Uint8Array): Buffer;
  /** Whether `get` heeds `maxBytes`. */
  readonly canLimit: boolean;
  /** The start of an object, or undefined if the store lacks it. `onSize` is told its length before it comes. */
  get(objectId: Buffer, maxBytes: number, onSize?: (bytes: number) => void): Promise<Buffer | undefined>;
  /** The caller must send `created` to the scheduler. If `isDurable`, the id can be put in place of the bytes from now on. */
  put(
    owner: Uint8Array,
    result: Storable,
  ): Promise<{ objectId: Buffer; created: Buffer; isDurable: boolean }>;
}

export function storedInServer(storage: Storage, scheduler: SchedulerLink): ObjectStore {
  const { dialect } = scheduler;
  return {
    ended: storage.ended,
    serializerIdOf: dialect.serializerIdOf,
    canLimit: true,
    get: (objectId, maxBytes, onSize) => storage.get(objectId, maxBytes, onSize),
    async put(owner, result) {
      const objectId = typeof result === "string" ? Buffer.from(result, "hex") : dialect.newObjectId(owner);
      // Were the write lost, the client would wait for the object for ever. So the result waits for it.
      if (typeof result !== "string") await storage.set(objectId, result);
      return { objectId, created: dialect.objectCreated(owner, objectId), isDurable: true };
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
    canLimit: false,
    async get(objectId, _maxBytes, onSize) {
      const [chunks] = await ask(objectId);
      if (!chunks) return undefined;
      onSize?.(chunks.reduce((sum, { length }) => sum + length, 0));
      return chunks.length === 1 ? chunks[0] : Buffer.concat(chunks);
    },
    async put(owner, result) {
      if (failure) throw failure;
      const objectId = dialect.newObjectId(owner);
      // Only a storage server gives an id to keep, and a scheduler that has one never sends those tasks here.
      return {
        objectId,
        created: dialect.objectCreated(owner, objectId, result as Buffer),
        isDurable: false,
      };
    },
  };
}
