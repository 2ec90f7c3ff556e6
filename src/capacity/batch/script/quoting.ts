// Writes a value so that its reader, a shell or a batch system, takes it as text. Undefined means that no way is known.
import type { ShellContext } from "./shell-context.js";

const PLAIN = /^[\w@%+=:,./-]+$/;
/** Safe in brace expansions and arithmetic too. */
const PLAINEST = /^[\w@%+:./-]+$/;

/** `before` is the script's line up to the value. */
export function quoteInShell(value: string, context: ShellContext, before: string): string | undefined {
  if (context === "verbatim") return value;
  if (context === "opaque") return PLAINEST.test(value) ? value : undefined;
  if (context === "single") return value.replaceAll("'", "'\\''");
  // Otherwise the value would lengthen the variable's name.
  const followsVariable = /\$\w+$/.test(before);
  if (context === "heredoc") return (followsVariable ? "$(:)" : "") + value.replace(/[\\$`]/g, "\\$&");
  if (context === "double") return (followsVariable ? '""' : "") + value.replace(/[\\$`"]/g, "\\$&");
  return PLAINEST.test(value) && !followsVariable ? value : `'${value.replaceAll("'", "'\\''")}'`;
}

export function quoteForSbatch(value: string, before: string): string {
  const escaped = value.replace(/[\\'"#]/g, "\\$&");
  return PLAIN.test(value) || isInQuotes(before) ? escaped : `"${escaped}"`;
}

/**
 * Grid Engine ends the line at a # even in quotes, drops quotes within quotes, and reads on to the end of the line
 * from a quoted blank. Torque and PBS are held to the same.
 */
export function quoteForQsub(value: string, before: string, after: string): string | undefined {
  if (PLAIN.test(value)) return value;
  if (value === "" || /[\\'"#]/.test(value) || /\s\S/.test(after)) return undefined;
  return isInQuotes(before) ? value : `"${value}"`;
}

function isInQuotes(before: string): boolean {
  return /['"]/.test(before.replace(/\\.|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'/g, ""));
}
