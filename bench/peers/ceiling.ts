// A Scaler worker that answers None to every task, without fetching or running anything: ceiling.js ADDRESS.
import { NO_USAGE } from "../../dist/protocol/envelope.js";
import { type Address, parseAddress } from "../../dist/scaler/address.js";
import { newWorkerIdentity } from "../../dist/scaler/identity.js";
import type { Task } from "../../dist/scaler/messages.js";
import { type ObjectStore, storedInServer } from "../../dist/scaler/object-store.js";
import { type LinkListener, QUEUE_SIZE, SchedulerLink } from "../../dist/scaler/scheduler.js";
import { Storage } from "../../dist/scaler/storage.js";
import { deferred } from "../../dist/support/waits.js";

const PICKLED_NONE = Buffer.from("80044e2e", "hex");

const tls = { verify: true };
const wait = { timeoutMs: 30_000 };
const address = parseAddress(process.argv[2] as string);
const scheduler = await SchedulerLink.open({ address, tls }, newWorkerIdentity("ceiling"), wait);
const objects = deferred<ObjectStore>();

async function answer({ id: taskId, source }: Task): Promise<void> {
  const { objectId, created } = await (await objects.promise).put(source, PICKLED_NONE);
  scheduler.send(
    created,
    ...scheduler.dialect.result({ taskId, ok: true, objectId, usage: NO_USAGE, printed: [] }),
  );
}

const listener: LinkListener = {
  speaksForProcess: () => true,
  load: () => ({ queuedTasks: 0, full: false, processors: [] }),
  onMessage(message) {
    if (message.type === "task") void answer(message.task);
  },
};
const terms = { queueSize: QUEUE_SIZE, capabilities: [], managerId: undefined, heartbeatMs: 2000 };
const storage = await scheduler.join(listener, terms, AbortSignal.timeout(wait.timeoutMs));
objects.resolve(storedInServer(await Storage.open(storage as Address, tls, wait), scheduler));
