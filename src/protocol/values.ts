// JavaScript values as bytes, for Pool's arguments and results: V8's structured clone, with whole errors, or else JSON.
import { inspect } from "node:util";
import { DefaultDeserializer, serialize } from "node:v8";
import { LRUCache } from "lru-cache";
import { messageOf, SoamError } from "../errors.js";
import { checkSerializable } from "../soam/serializable.js";
import { isSmallAndPlain } from "./plain-data.js";

/** What a clone of an error loses. `error` is the very object inside the value, which a clone preserves. */
interface ErrorRecord {
  error: object;
  className: string;
  base: string;
  hidden: Record<string, unknown>;
  visible: Record<string, unknown>;
}

const BASES: Record<string, ErrorConstructor | AggregateErrorConstructor> = {
  AggregateError,
  EvalError,
  RangeError,
  ReferenceError,
  SyntaxError,
  TypeError,
  URIError,
  Error,
};

/** The first byte of every clone, and of no JSON. */
const CLONE_MARK = 0xff;

const prototypes = new LRUCache<string, object>({ max: 1000 });

/** Refuses a part that cannot travel. The error gives that part's path within `named`, which it calls `name`. */
export function encodeValue(value: unknown, name: string, named: unknown = value): Buffer {
  if (isSmallAndPlain(value)) return Buffer.from(JSON.stringify(value));
  return clone(value, name, checkSerializable(named, name, "clone"));
}

function clone(value: unknown, name: string, errorsInside: Error[]): Buffer {
  const errors = new Set(errorsInside);
  const records: ErrorRecord[] = [];
  // An error's properties can hold more errors, which this loop then meets too.
  for (const error of errors) records.push(recordOf(error, errors));
  // The records carry the causes. Left in place, one that leads back to its error could not be read again.
  const causes = [...errors].map(
    (error) => [error, Object.getOwnPropertyDescriptor(error, "cause")] as const,
  );
  try {
    for (const error of errors) Reflect.deleteProperty(error, "cause");
    return serialize(records.length > 0 ? [value, records] : [value]);
  } catch (cause) {
    throw new SoamError("INVALID_ARGUMENT", `${name} cannot travel: ${messageOf(cause)}`, { cause });
  } finally {
    for (const [error, cause] of causes) if (cause) Reflect.defineProperty(error, "cause", cause);
  }
}

/** Never fails: what was thrown matters more than the parts of it that cannot travel. */
export function encodeThrown(thrown: unknown): Buffer {
  try {
    return clone(thrown, "error", checkSerializable(thrown, "error", "thrown"));
  } catch {
    if (!(thrown instanceof Error))
      return encodeValue(new Error(`The call threw ${inspect(thrown)}`), "error");
    const standIn = new Error(String(thrown.message), { cause: inspect(thrown.cause) });
    Object.setPrototypeOf(standIn, prototypeFor(classNameOf(thrown), baseOf(thrown)));
    standIn.stack = String(thrown.stack);
    return encodeValue(standIn, "error");
  }
}

/** Otherwise it is JSON. */
export function isClone(bytes: Buffer): boolean {
  return bytes[0] === CLONE_MARK;
}

export function decodeValue(bytes: Buffer): unknown {
  const [value, records = []] = deserialize(bytes);
  for (const { error, className, base, hidden, visible } of records) {
    Object.setPrototypeOf(error, prototypeFor(className, base));
    for (const [properties, enumerable] of [
      [hidden, false],
      [visible, true],
    ] as const) {
      for (const [key, property] of Object.entries(properties)) {
        Object.defineProperty(error, key, {
          value: property,
          enumerable,
          writable: true,
          configurable: true,
        });
      }
    }
  }
  return value;
}

/** Says on which host a call threw this error: in a last line of its stack, and as `host` unless it has its own. */
export function markWithHost<Thrown>(thrown: Thrown, host: string): Thrown {
  if (!(thrown instanceof Error)) return thrown;
  thrown.stack = `${thrown.stack}\n    on the compute host ${host}`;
  if (!("host" in thrown))
    Object.defineProperty(thrown, "host", { value: host, writable: true, configurable: true });
  return thrown;
}

/** A class that sets no name of its own is better known by the class's. */
export function nameOfError(error: Error): string {
  return error.name === baseOf(error) ? classNameOf(error) : String(error.name);
}

function classNameOf(error: Error): string {
  return String(error.constructor?.name || "Error");
}

function baseOf(error: Error): string {
  return Object.entries(BASES).find(([, Base]) => error instanceof Base)?.[0] ?? "Error";
}

function recordOf(error: Error, errors: Set<Error>): ErrorRecord {
  const className = classNameOf(error);
  const base = baseOf(error);
  const hidden: Record<string, unknown> = { message: String(error.message), stack: String(error.stack) };
  // A class that sets no name of its own is better known by the class's.
  if (error.name !== base) hidden.name = String(error.name);
  if ("cause" in error) hidden.cause = error.cause;
  if (error instanceof AggregateError) hidden.errors = error.errors;
  // With no prototype, so that __proto__ is a key like any other.
  const visible: Record<string, unknown> = Object.create(null);
  for (const [key, property] of Object.entries(error)) {
    try {
      for (const inner of checkSerializable(property, key, "thrown")) errors.add(inner);
      visible[key] = property;
    } catch {
      // Thrown errors often hold a socket or a request. It is left behind.
    }
  }
  return { error, className, base, hidden, visible };
}

/** The class itself is on the other side, so one of the same name stands in for it. */
function prototypeFor(className: string, base: string): object {
  const Base = (Object.hasOwn(BASES, base) ? BASES[base] : Error) as ErrorConstructor;
  if (className === Base.name) return Base.prototype;
  const key = `${base}/${className}`;
  let prototype = prototypes.get(key);
  if (!prototype) {
    prototype = Object.defineProperty(class extends Base {}, "name", { value: className }).prototype;
    Object.defineProperty(prototype, "name", { value: className, writable: true, configurable: true });
    prototypes.set(key, prototype);
  }
  return prototype;
}

const readView = (DefaultDeserializer.prototype as unknown as { _readHostObject(): ArrayBufferView })
  ._readHostObject;

class Deserializer extends DefaultDeserializer {
  /** Node makes typed arrays views of the message, which would show in their `buffer` and keep it alive. */
  _readHostObject(): ArrayBufferView {
    const view = readView.call(this);
    const own = view.buffer.slice(view.byteOffset, view.byteOffset + view.byteLength);
    return Buffer.isBuffer(view)
      ? Buffer.from(own)
      : new (view.constructor as new (buffer: ArrayBufferLike) => ArrayBufferView)(own);
  }
}

function deserialize(bytes: Buffer): [unknown, ErrorRecord[]?] {
  try {
    if (!isClone(bytes)) return [JSON.parse(bytes.toString())];
    const reader = new Deserializer(bytes);
    reader.readHeader();
    return reader.readValue();
  } catch (cause) {
    const message = `A value cannot be read (${messageOf(cause)}). Use the same major version of Node on both sides.`;
    throw new SoamError("BAD_MESSAGE", message, { cause });
  }
}
