// Finds what a serializer would reject without saying where, or would change without saying so.
import { types } from "node:util";
import { SoamError } from "../errors.js";

/** `clone` is what V8's structured clone carries. `msgpack` is what other languages can read too. */
export type Carrier = "clone" | "msgpack";

interface Place {
  value: unknown;
  parent?: Place;
  step: string | number;
}

/** Throws for the first part of `value` that cannot travel, by its path. Returns the errors inside it. */
export function refuseUntravelable(value: unknown, name: string, carrier: Carrier): Error[] {
  const errors: Error[] = [];
  const seen = new Set<object>();
  // A list rather than recursion, since values can be deep.
  const places: Place[] = [{ value, step: name }];
  for (let place = places.pop(); place; place = places.pop()) {
    const { value: part } = place;
    if (typeof part === "function" || typeof part === "symbol") throw refusal(place, `a ${typeof part}`);
    if (typeof part !== "object" || part === null || seen.has(part)) continue;
    seen.add(part);
    const parent = place;
    const visit = (child: unknown, step: string | number): void => {
      if (typeof child === "object" || typeof child === "function" || typeof child === "symbol") {
        places.push({ value: child, parent, step });
      }
    };
    if (types.isProxy(part)) throw refusal(place, "a Proxy");
    if (isSubclassOfCollection(part)) throw refusal(place, `an instance of ${part.constructor.name}`);
    if (Array.isArray(part)) part.forEach(visit);
    else if (isPlain(part)) for (const [key, child] of Object.entries(part)) visit(child, key);
    else if (types.isUint8Array(part) || types.isDate(part)) continue;
    else if (carrier === "msgpack" || !visitCloneable(part, visit, errors)) {
      throw refusal(place, `an instance of ${part.constructor?.name || "a class"}`);
    }
  }
  return errors;
}

/** It would arrive as its base class. */
function isSubclassOfCollection(value: object): boolean {
  const isCollection = Array.isArray(value) || types.isMap(value) || types.isSet(value);
  return isCollection && !["Array", "Map", "Set", undefined].includes(value.constructor?.name);
}

function isPlain(value: object): boolean {
  const prototype: unknown = Object.getPrototypeOf(value);
  // The second test also knows plain objects from another realm.
  return prototype === null || Object.getPrototypeOf(prototype) === null;
}

/** False for anything that a clone would refuse, or would strip of its methods. */
function visitCloneable(
  value: object,
  visit: (child: unknown, step: string) => void,
  errors: Error[],
): boolean {
  if (types.isMap(value)) {
    for (const [key, child] of value) {
      visit(key, "(a key)");
      visit(child, typeof key === "object" ? "(a value)" : `get(${String(key)})`);
    }
  } else if (types.isSet(value)) for (const child of value) visit(child, "(a member)");
  else if (value instanceof Error || types.isNativeError(value)) {
    errors.push(value as Error);
    visit((value as Error).cause, "cause");
    if (value instanceof AggregateError) visit(value.errors, "errors");
  } else return types.isArrayBufferView(value) || types.isArrayBuffer(value) || types.isRegExp(value);
  return true;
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
