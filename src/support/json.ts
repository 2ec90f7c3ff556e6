import { invalid, messageOf } from "../errors.js";

/** Reads a user's JSON object. With `numbersAsText`, 3.10 stays "3.10". */
export function parseJson(
  text: string,
  file: string,
  { numbersAsText = false } = {},
): Record<string, unknown> {
  const at = (position: number): string => {
    const lines = text.slice(0, position).split("\n");
    return Number.isNaN(position) ? file : `${file}:${lines.length}:${(lines.at(-1)?.length ?? 0) + 1}`;
  };
  let parsed: Record<string, unknown>;
  try {
    parsed = JSON.parse(text);
  } catch (cause) {
    const position = Number(/at position (\d+)/.exec(messageOf(cause))?.[1]);
    throw invalid(
      `${at(position)}: ${messageOf(cause)}. JSON allows no comments, and no comma after the last item.`,
    );
  }
  if (!/^\s*\{/.test(text)) throw invalid(`${file} must hold one JSON object.`);
  // JSON.parse would keep only the last of two equal keys.
  const keys: Set<string>[] = [];
  const exact = text.replace(
    /("(?:[^"\\]|\\.)*")(\s*:)?|[{}]|-?\d[\d.eE+-]*/g,
    (token, quoted?: string, colon?: string, position = 0) => {
      if (token === "{") keys.push(new Set());
      else if (token === "}") keys.pop();
      else if (!quoted) return `"${token}"`;
      else if (colon && keys.at(-1)?.has(quoted))
        throw invalid(`${at(position)}: ${quoted} comes twice. Merge the two.`);
      else if (colon) keys.at(-1)?.add(quoted);
      return token;
    },
  );
  return numbersAsText ? JSON.parse(exact) : parsed;
}
