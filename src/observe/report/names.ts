// Keeps the number of names that a report remembers within a limit.

/** Stands for all the names that came after a limit was reached. */
export const OTHERS = Symbol("others");
/** Null where the record has none. */
export type Name = string | null | typeof OTHERS;

export function nameWithin(known: Map<Name, unknown>, name: Name, limit: number): Name {
  return name === null || known.has(name) || known.size - Number(known.has(null)) < limit ? name : OTHERS;
}
