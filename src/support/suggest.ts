import { distance } from "fastest-levenshtein";

/** The known name that a word is most likely a slip for, if any is near enough. */
export function nearest(word: string, known: Iterable<string>): string | undefined {
  const typed = word.slice(0, 300).toLowerCase();
  let best: { name: string; cost: number } | undefined;
  for (const name of known) {
    const other = name.toLowerCase();
    const edits = distance(typed, other);
    const isPart = typed.length >= 4 && other.includes(typed);
    if (edits > Math.max(2, Math.floor(typed.length / 3)) && !isPart) continue;
    if (edits < typed.length && (!best || edits < best.cost)) best = { name, cost: edits };
  }
  return best?.name;
}

/** A sentence to append to a message, or nothing. */
export function didYouMean(word: string, known: Iterable<string>): string {
  const name = nearest(word, known);
  return name === undefined ? "" : ` Did you mean ${name}?`;
}
