// A made-up site's service with no grid round it. Like a PickleRunner, it calls what it is sent.
import { once } from "node:events";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { onTestFinished } from "vitest";
import { sealInParts, unseal } from "../../src/protocol/envelope.js";
import { wrapInPickle } from "../../src/protocol/pickles.js";
import { pythonOf } from "./grid.js";
import { start, succeed } from "./processes.js";

/** The end of its script. It is held until its first request, and only then starts a thread, as Symphony's API does. */
export const SERVE = `
import pickle, sys, threading
print("imported", flush=True)
sys.stdin.buffer.peek()
threading.Thread(target=threading.Event().wait, daemon=True).start()
while sys.stdin.buffer.peek():
    call = pickle.load(sys.stdin.buffer)
    print(call[0](*call[1:]).hex(), flush=True)
    del call
`;

/** Runs the folder's service.py, and resolves once that has imported its modules. */
export async function startService(folder, env = {}) {
  const service = start(pythonOf("newest"), [join(folder, "service.py")], {
    env: { PYTHONDONTWRITEBYTECODE: "", ...env },
  });
  const stop = () => {
    service.child.stdin.end();
    return service.finished;
  };
  onTestFinished(stop);
  const lines = createInterface({ input: service.child.stdout });
  const ended = service.finished.then(({ stderr }) => Promise.reject(new Error(`It ended: ${stderr}`)));
  const nextLine = async () => (await Promise.race([once(lines, "line"), ended]))[0];
  await nextLine();
  const ask = async (request, blobs = []) => {
    for (const part of wrapInPickle(sealInParts(request, blobs))) service.child.stdin.write(part);
    return unseal(Buffer.from(await nextLine(), "hex"));
  };
  return { ask, stop, pid: service.child.pid };
}

/** Pickles Python expressions. */
export async function pickles(...expressions) {
  const source = `import cloudpickle, os, sys\nfor value in [${expressions.join(", ")}]: print(cloudpickle.dumps(value).hex())`;
  const lines = (await succeed(pythonOf("newest"), ["-c", source])).trim().split("\n");
  return lines.map((line) => Buffer.from(line, "hex"));
}

/** A serializer whose results are JSON, so that a test can read them. */
export const JSON_RESULTS =
  '__import__("types").SimpleNamespace(deserialize=cloudpickle.loads, serialize=lambda value: __import__("json").dumps(value).encode())';
