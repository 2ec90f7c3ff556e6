// The long-lived Node process that runs users' JavaScript on a compute host. js-engine.ts is its other half.
import { writeSync } from "node:fs";
import { createRequire } from "node:module";
import { Socket } from "node:net";
import { pathToFileURL } from "node:url";
import { inspect } from "node:util";
import { hasCode, messageOf } from "../errors.js";
import type { Executed } from "../protocol/envelope.js";
import { type Frame, frameParts, parseFrames, REPLIES_FD, REQUESTS_FD } from "../protocol/frames.js";
import { decodeValue, encodeValue } from "../protocol/values.js";
import { parseStream } from "../support/byte-reader.js";
import { StrayErrors } from "../support/stray-errors.js";
import { faulted } from "./engine.js";
import type { Notice } from "./interpreter.js";
import type { JsReply, JsRequest } from "./js-engine.js";
import { failureOf } from "./js-failure.js";
import { mayBeHost } from "./js-host-errors.js";
import { divertOutput, makeOutputBlock } from "./js-output.js";
import { setSharedContext } from "./shared-context.js";

// A batch is sized from earlier calls. If these prove slower or larger, the rest goes back to be shared out.
const BATCH_BUDGET_MS = 1000;
const BATCH_BUDGET_BYTES = 16 * 2 ** 20;
const MAX_RESULT_BYTES = 2 ** 30 - 2 * BATCH_BUDGET_BYTES;

const MAX_ERROR_LENGTH = 16_000;

let hasRun = false;
let isCollecting = false;
makeOutputBlock();
// Before the module loads, since that may keep a stream's `write`.
divertOutput(
  () => isCollecting || (hasRun && strays.isInEndedCall),
  (stream, bytes) =>
    reply({ notice: strays.isInEndedCall ? "stray" : "printed", stream } satisfies Notice, bytes),
);

const moduleFile = process.argv[2];
const loaded: Record<string, unknown> = moduleFile ? await import(pathToFileURL(moduleFile).href) : {};
// A CommonJS module's exports all arrive under `default`.
const exported = { ...(typeof loaded.default === "object" ? loaded.default : {}), ...loaded } as Record<
  string,
  unknown
>;

const evaluate = new Function("require", "context", "return eval(arguments[2])");
const require = createRequire(import.meta.url);
let context: { value: unknown } | undefined;

/** A token that identifies the call that is running. */
let running: object | undefined;
/** Something threw or asked to exit outside a call, so the module's state cannot be trusted with another. */
let isSpent = false;

const strays = new StrayErrors<object>({
  running: () => running,
  onOwnError: (_, error) =>
    abandon(`The call left an error uncaught: ${inspect(error).slice(0, MAX_ERROR_LENGTH)}`, error),
  onStalled: (_, message) => abandon(message),
  onOtherException: () => {
    isSpent = true;
  },
  mayExit: () => false,
});

/** Fails the running call. Only an exit stops what is left of it. */
function abandon(message: string, cause?: unknown): never {
  const { output, ...result } = faulted("CALL_FAILED", message);
  reply({ ...result, mayBeHost: mayBeHost(cause), spent: true }, output);
  return strays.exit(1);
}

/** Written at once, so that a later call that never ends cannot hold it back. */
function reply(header: JsReply | object, ...blobs: Uint8Array[]): void {
  const bytes = Buffer.concat(frameParts(header, blobs));
  for (let written = 0; written < bytes.length; ) written += writeSync(REPLIES_FD, bytes, written);
}

/** A lone function would otherwise be a declaration, which has no value. */
function asExpression(source: string): string {
  if (!/^\s*(async\s+)?function\b/.test(source)) return source;
  try {
    new Function(`return (${source}\n)`);
    return `(${source}\n)`;
  } catch {
    return source;
  }
}

async function execute({ kind, name = "" }: JsRequest, input: Buffer): Promise<Executed> {
  if (kind === "call" && !(Object.hasOwn(exported, name) && typeof exported[name] === "function")) {
    const functions = Object.keys(exported).filter((key) => typeof exported[key] === "function");
    return faulted(
      "REFUSED",
      `The module exports no function ${name}. It has: ${functions.join(", ") || "none"}.`,
    );
  }
  let result: unknown;
  try {
    const args = decodeValue(input) as unknown[];
    const target: unknown =
      kind === "call" ? exported[name] : evaluate(require, context?.value, asExpression(name));
    result = await (typeof target === "function" ? target(...args) : target);
  } catch (thrown) {
    return failureOf(thrown, mayBeHost(thrown));
  }
  try {
    const output = encodeValue(result, "result");
    if (output.length <= MAX_RESULT_BYTES) return { ok: true, output };
    return faulted(
      "LIMIT_EXCEEDED",
      `The result takes ${output.length} bytes, over the limit of 992 MiB. Return less.`,
    );
  } catch (error) {
    return hasCode(error, "INVALID_ARGUMENT")
      ? faulted("INVALID_ARGUMENT", error.message)
      : failureOf(error, false);
  }
}

async function withEnvironment(env: Record<string, string> = {}, action: () => Promise<void>): Promise<void> {
  const before = Object.keys(env).map((name) => [name, process.env[name]] as const);
  Object.assign(process.env, env);
  await action();
  for (const [name, value] of before) {
    if (value === undefined) delete process.env[name];
    else process.env[name] = value;
  }
}

async function serve({ header, blobs }: Frame): Promise<void> {
  const request = header as unknown as JsRequest;
  if (hasRun) {
    if (isSpent || !makeOutputBlock()) return reply({ ok: false, rest: true, spent: true });
    reply({ ok: false, started: true });
  }
  hasRun = true;
  if (request.context !== "same")
    context = request.context === "new" ? { value: decodeValue(blobs.shift() as Buffer) } : undefined;
  setSharedContext(context);
  const deadline = performance.now() + BATCH_BUDGET_MS;
  return withEnvironment(request.env, async () => {
    let bytes = 0;
    // The host's next calls would probably fail in the same way.
    let suspectsHost = false;
    for (const [index, input] of blobs.entries()) {
      if (
        index > 0 &&
        (isSpent || suspectsHost || bytes > BATCH_BUDGET_BYTES || performance.now() > deadline)
      )
        return reply({ ok: false, rest: true });
      running = {};
      isCollecting = request.streamOutput;
      const { output, ...result } = await strays.run(running, () => execute(request, input));
      running = undefined;
      isCollecting = false;
      suspectsHost = result.mayBeHost === true && !request.runsOn;
      bytes += output.length;
      reply(result, output);
    }
  });
}

let serving = Promise.resolve();
const requests = new Socket({ fd: REQUESTS_FD, readable: true, writable: false });
parseStream(
  requests.on("close", () => strays.exit(0)),
  parseFrames((frame) => {
    serving = serving.then(() => serve(frame)).catch((error: unknown) => abandon(messageOf(error)));
  }),
);
strays.watch();
reply({});
