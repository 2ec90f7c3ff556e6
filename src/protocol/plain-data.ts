// Small plain values go as JSON, which takes a third of a structured clone's time and far less memory.
import { types } from "node:util";

const MAX_PARTS = 64;
const MAX_TEXT_LENGTH = 1024;

/** Whether JSON would give back just what a structured clone does. */
export function isSmallAndPlain(value: unknown): boolean {
  const seen: object[] = [];
  let parts = 0;
  const isPlain = (part: unknown): boolean => {
    if (++parts > MAX_PARTS) return false;
    if (typeof part === "number") return Number.isFinite(part) && !Object.is(part, -0);
    if (typeof part === "string") return part.length <= MAX_TEXT_LENGTH;
    if (typeof part === "boolean" || part === null) return true;
    // A clone keeps the identity of an object that is there twice.
    if (typeof part !== "object" || seen.includes(part) || types.isProxy(part)) return false;
    seen.push(part);
    if (Object.getOwnPropertySymbols(part).length > 0) return false;
    const prototype: unknown = Object.getPrototypeOf(part);
    if (prototype === Object.prototype) return !("toJSON" in part) && Object.values(part).every(isPlain);
    if (prototype !== Array.prototype || !Array.isArray(part) || part.length > MAX_PARTS) return false;
    // By index, so that a hole shows.
    for (const item of part) if (!isPlain(item)) return false;
    return Object.keys(part).length === part.length;
  };
  return isPlain(value);
}
