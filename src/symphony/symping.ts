// No symping output has been published, so hosts are recognised by what any layout would share.
import type { Commands } from "./commands.js";

const HOST_LABEL = /^(?:(?:compute|service|execution)[ _])?(?:host|node)(?:[ _]?name)?$/i;
const LABELLED_HOST = /\b(?:host|node)(?:[ _]?name)?\s*[:=]\s*["'<]?([\w.-]+)|\bon host\s+["'<]?([\w.-]+)/gi;
// Lines about the machines that send and direct the work, which need not be ones that ran it.
const OTHER_ROLE =
  /\b(?:client|ssm|session (?:manager|director)|master|primary|management)[ _]+(?:host|node|on)\b|^\s*(?:client|ssm)\b[^:]*:|\bconnect/i;
const ADDRESS = /^\d+(?:\.\d+){3}$/;

const DEFAULT_TASKS = 20;
const MAX_TASKS = 2000;
const TASK_MS = 500;

/** The hosts that ran tasks. A host that the inventory knows is given by the inventory's name. */
export function parseSympingHosts(text: string, knownHosts: string[] = []): string[] {
  const lines = text.split(/\r?\n/).filter((line) => !OTHER_ROLE.test(line));
  const resolve = hostResolver(knownHosts);
  const labelled = lines.flatMap((line) =>
    [...line.matchAll(LABELLED_HOST)].map((match) => match[1] ?? match[2] ?? ""),
  );
  const named = [...labelled, ...hostColumn(lines)].map(withoutFullStop).filter(isHostName);
  const mentioned = lines.flatMap((line) => line.split(/[^\w.-]+/)).map(withoutFullStop);
  return [
    ...new Set([
      ...named.map((name) => resolve(name) ?? name),
      ...mentioned.flatMap((word) => resolve(word) ?? []),
    ]),
  ];
}

function hostResolver(knownHosts: string[]): (name: string) => string | undefined {
  const shortName = (name: string): string => (ADDRESS.test(name) ? name : (name.split(".")[0] as string));
  const byName = new Map<string, string | undefined>();
  for (const host of knownHosts) {
    const short = shortName(host.toLowerCase());
    // Two hosts that share a short name cannot be told apart by it.
    byName.set(short, byName.has(short) ? undefined : host);
  }
  for (const host of knownHosts) byName.set(host.toLowerCase(), host);
  return (name) => {
    const exact = byName.get(name.toLowerCase());
    const byShort = byName.get(shortName(name.toLowerCase()));
    return exact ?? (byShort?.includes(".") ? undefined : byShort);
  };
}

/** The cells under a heading such as HOST, in tables split by bars, commas, tabs or blanks. */
function hostColumn(lines: string[]): string[] {
  const hosts: string[] = [];
  let table: { separator: RegExp; column: number; width: number } | undefined;
  for (const line of lines.map((each) => each.trim())) {
    if (/^[-=+|\s]+$/.test(line)) continue;
    const cells = table ? cellsOf(line, table.separator) : [];
    if (table && cells.length === table.width && /\d/.test(line)) {
      hosts.push(cells[table.column] as string);
      continue;
    }
    table = undefined;
    // A heading has no figures, and a sentence that mentions a host is not one.
    if (/[\d:.]/.test(line)) continue;
    for (const separator of [/\s*[|,\t]\s*/, /\s{2,}/, /\s+/]) {
      const headings = cellsOf(line, separator);
      const column = headings.findIndex((heading) => HOST_LABEL.test(heading));
      if (column >= 0 && headings.length > 1) table ??= { separator, column, width: headings.length };
    }
  }
  return hosts;
}

function cellsOf(line: string, separator: RegExp): string[] {
  return line.replaceAll('"', "").split(separator);
}

function withoutFullStop(word: string): string {
  return word.replace(/\.+$/, "");
}

function isHostName(word: string): boolean {
  if (ADDRESS.test(word)) return true;
  const isFigure = /^[\d.]+(?:[mu]?s|sec)?$/i.test(word);
  const isSummary =
    /^(?:total|all|average|avg|mean|minimum|min|maximum|max|overall|summary|none|unknown|n)$/i;
  return /^[a-z\d][\w.-]*$/i.test(word) && !isFigure && !isSummary.test(word);
}

/**
 * Symphony fills one host before it uses the next, so symping meets every host only with a task for each
 * slot. More than that would make a cloud cluster start hosts.
 */
export function runSymping(commands: Commands, slots: number | null): Promise<string> {
  const tasks = Math.min(slots ?? DEFAULT_TASKS, MAX_TASKS);
  return commands.run("symping", ["-m", String(tasks), "-r", String(TASK_MS)]);
}
