// Finds what a serializer would reject without saying where, or would change without saying so.
import { isDeepStrictEqual, types } from "node:util";
import { SoamError } from "../errors.js";

/**
 * `clone` is what V8's structured clone carries. `thrown` is the same, but lets an error hold properties that
 * will be left behind. `msgpack` is what other languages can read too.
 */
export type Serializer = "clone" | "thrown" | "msgpack";

interface Place {
  value: unknown;
  parent?: Place;
  step: string | number;
}

type Visit = (child: unknown, step: string | number) => void;

/** Up to this length, listing an array's keys is quicker than comparing it with a copy. */
const SHORT_LENGTH = 32;

const builtInNames = new WeakMap<object, string>([[Buffer.prototype, "Uint8Array"]]);

export function hasLoneSurrogate(text: string): boolean {
  return !(text as string & { isWellFormed(): boolean }).isWellFormed();
}

/**
 * Throws, with its path, for the first part of `value` that the serializer cannot carry. Returns the Errors
 * in `value`.
 */
export function checkSerializable(value: unknown, name: string, serializer: Serializer): Error[] {
  const errors: Error[] = [];
  const seen = new Set<object>();
  const isMsgpack = serializer === "msgpack";
  // A list rather than recursion, since values can be deep.
  const places: Place[] = [{ value, step: name }];
  for (let place = places.pop(); place; place = places.pop()) {
    const { value: part } = place;
    if (typeof part === "function" || typeof part === "symbol") throw refusal(place, `a ${typeof part}`);
    if (isMsgpack && typeof part === "string" && hasLoneSurrogate(part))
      throw refusal(place, "text with a lone surrogate");
    if (typeof part !== "object" || part === null || seen.has(part)) continue;
    seen.add(part);
    const parent = place;
    const visit: Visit = (child, step) => {
      if (isMsgpack && typeof step === "string" && hasLoneSurrogate(step))
        throw refusal(parent, "an object with a lone surrogate in a key");
      const type = typeof child;
      if (type === "object" || type === "function" || type === "symbol" || (isMsgpack && type === "string"))
        places.push({ value: child, parent, step });
    };
    if (types.isProxy(part)) throw refusal(place, "a Proxy");
    if (!isMsgpack && (part instanceof Error || types.isNativeError(part))) {
      errors.push(part);
      visitError(part, visit, serializer);
    } else visitBuiltIn(place, visit, isMsgpack);
  }
  return errors;
}

function visitError(error: Error, visit: Visit, serializer: Serializer): void {
  visit(error.cause, "cause");
  if (error instanceof AggregateError) visit(error.errors, "errors");
  if (serializer !== "thrown") for (const [key, child] of Object.entries(error)) visit(child, key);
}

/** Refuses an instance of any other class, and a property that would be left behind. */
function visitBuiltIn(place: Place, visit: Visit, isMsgpack: boolean): void {
  const value = place.value as Record<string, unknown>;
  const className = builtInNameOf(value);
  if (className !== kindOf(value, isMsgpack))
    throw refusal(place, `an instance of ${Object.getPrototypeOf(value)?.constructor?.name || "a class"}`);
  for (const key of Object.getOwnPropertySymbols(value)) {
    if (Object.prototype.propertyIsEnumerable.call(value, key))
      throw refusal(place, `an object with the key ${String(key)}`);
  }
  const keepsProperties = className === "Object" || (className === "Array" && !isMsgpack);
  for (const key of namedKeys(value)) {
    if (keepsProperties) visit(value[key], key);
    else throw refusal({ value, parent: place, step: key }, `a property added to a built-in ${className}`);
  }
  if (className === "Object") return;
  if (Array.isArray(value)) Array.prototype.forEach.call(value, visit);
  else if (types.isSet(value)) for (const child of value) visit(child, "(a member)");
  else if (types.isMap(value)) {
    for (const [key, child] of value) {
      visit(key, "(a key)");
      visit(child, typeof key === "object" ? "(a value)" : `get(${String(key)})`);
    }
  } else if (types.isRegExp(value) && value.lastIndex !== 0)
    throw refusal(place, "a RegExp whose lastIndex is not 0");
  else if (isMsgpack && types.isDate(value) && Number.isNaN(value.getTime()))
    throw refusal(place, "an invalid Date");
}

/** The name of the value's class if that is built in, in this realm or another. Empty for a subclass. */
function builtInNameOf(value: object): string {
  const prototype: object | null = Object.getPrototypeOf(value);
  if (prototype === null || prototype === Object.prototype) return "Object";
  let name = builtInNames.get(prototype);
  if (name === undefined) {
    const Class: unknown = prototype.constructor;
    const isBuiltIn =
      typeof Class === "function" &&
      Class.prototype === prototype &&
      Function.prototype.toString.call(Class).endsWith("{ [native code] }");
    // Node's own dictionaries, such as querystring's, have an empty prototype.
    const isEmpty = Object.getPrototypeOf(prototype) === null && Reflect.ownKeys(prototype).length === 0;
    name = isBuiltIn ? Class.name : isEmpty ? "Object" : "";
    builtInNames.set(prototype, name);
  }
  return name;
}

/** The class that the value would have on the other side. */
function kindOf(value: object, isMsgpack: boolean): string {
  if (Array.isArray(value)) return "Array";
  if (Object.getPrototypeOf(value) === Object.prototype) return "Object";
  if (types.isDate(value)) return "Date";
  if (types.isUint8Array(value)) return "Uint8Array";
  if (isMsgpack) return "Object";
  if (types.isTypedArray(value)) return value[Symbol.toStringTag];
  if (types.isMap(value)) return "Map";
  if (types.isSet(value)) return "Set";
  if (types.isRegExp(value)) return "RegExp";
  if (types.isDataView(value)) return "DataView";
  return types.isArrayBuffer(value) ? "ArrayBuffer" : "Object";
}

/** Its own enumerable keys, without an array's indices. */
function namedKeys(value: object): string[] {
  if (!Array.isArray(value) && !ArrayBuffer.isView(value)) return Object.keys(value);
  const list = value as unknown[] | Uint8Array;
  // Listing keys makes a string of each index, whereas a comparison skips them.
  if (list.length > SHORT_LENGTH && isDeepStrictEqual(list, withoutProperties(list))) return [];
  const keys = Object.keys(list);
  // Indices come first.
  return keys.slice(keys.findLastIndex((key) => String(Number(key) >>> 0) === key) + 1);
}

function withoutProperties(list: unknown[] | Uint8Array): unknown {
  const { slice, subarray } = Object.getPrototypeOf(list);
  return (Array.isArray(list) ? slice : subarray).call(list);
}

function refusal(place: Place, what: string): SoamError {
  let path = "";
  for (let at: Place | undefined = place; at && path.length < 200; at = at.parent) {
    path = (typeof at.step === "number" ? `[${at.step}]` : `${at.parent ? "." : ""}${at.step}`) + path;
  }
  return new SoamError(
    "INVALID_ARGUMENT",
    `${path} is ${what}, which cannot travel. Use plain data in its place.`,
  );
}
