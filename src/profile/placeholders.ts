// Templates write a placeholder as {{name}}, or as other projects do: @NAME@ and ##NAME##.
import { didYouMean } from "../support/suggest.js";
import { error, type Finding, type XmlOrigin } from "./findings.js";
import { escapeXml, OPAQUE, type XmlAttribute, type XmlElement, type XmlGap } from "./xml.js";

export interface PlaceholderValue {
  value: string;
  origin?: XmlOrigin | undefined;
}

const PLACEHOLDER = /\{\{ ?([A-Za-z_][\w-]{0,63}) ?\}\}|@([A-Z][A-Z\d_]{1,63})@|##([A-Z][A-Z\d_]{1,63})##/g;
const PLACEHOLDER_START = new RegExp(`(?=${PLACEHOLDER.source}).`, "g");
const OUTSIDE_OPAQUE = new RegExp(`${OPAQUE.source}|${PLACEHOLDER.source}`, "g");
const PLAIN_WORD = /^(?:[\p{L}\p{N}_@%+=:,./-]|\$\{\w+\})*$/u;

/** Escapes a user's text, so that it is not taken for a placeholder either. */
export function escapeValue(text: string): string {
  return escapeXml(text).replace(PLACEHOLDER_START, (first) => `&#${first.charCodeAt(0)};`);
}

interface TextHolder {
  holder: XmlAttribute | XmlGap;
  /** Undefined for an element's text. */
  attribute?: string;
}

function textHoldersOf(root: XmlElement): TextHolder[] {
  return root
    .all()
    .flatMap((element) => [
      ...[...element.attributes].map(([attribute, holder]) => ({ holder, attribute })),
      ...element.gaps.map((holder) => ({ holder })),
    ]);
}

function replaceIn(source: string, replace: (name: string, placeholder: string) => string): string {
  return source.replace(OUTSIDE_OPAQUE, (all, cdata: string | undefined, ...names: unknown[]) => {
    const name = names.slice(0, 3).find(Boolean) as string | undefined;
    if (name) return replace(name, all);
    // As ordinary text, since a value may hold what would end the section.
    return cdata?.match(PLACEHOLDER) ? replaceIn(escapeXml(cdata), replace) : all;
  });
}

export function placeholdersIn(root: XmlElement): { name: string; placeholder: string; origin: XmlOrigin }[] {
  const found: ReturnType<typeof placeholdersIn> = [];
  for (const { holder } of textHoldersOf(root)) {
    replaceIn(holder.source, (name, placeholder) => {
      found.push({ name, placeholder, origin: holder.origin });
      return placeholder;
    });
  }
  return found;
}

/** Fills the placeholders that have a value. Returns an error for each value that would split a command line. */
export function fillPlaceholders(root: XmlElement, values: Map<string, PlaceholderValue>): Finding[] {
  const findings: Finding[] = [];
  for (const { holder, attribute } of textHoldersOf(root)) {
    const before = holder.source;
    holder.source = replaceIn(before, (name, placeholder) => {
      const given = values.get(name);
      if (!given) return placeholder;
      holder.origin = given.origin ?? holder.origin;
      if (attribute === "startCmd" && before !== placeholder && !PLAIN_WORD.test(given.value)) {
        const message =
          `${JSON.stringify(given.value)} would not stay one word of startCmd, and how Symphony quotes is ` +
          "not published. Use a name without blanks or quotes, or set the whole of service.startCmd.";
        findings.push(error(holder.origin, message));
      }
      return escapeValue(given.value);
    });
  }
  return findings;
}

/** `given` are the names that have values, of which one may have been meant. */
export function unfilledPlaceholders(root: XmlElement, given: string[] = []): Finding[] {
  return placeholdersIn(root).map(({ name, placeholder, origin }) => {
    // The other two forms come from other projects, which have their own names.
    const hint = placeholder.startsWith("{") ? didYouMean(name, given) : "";
    return error(origin, `${placeholder} is not filled.${hint} Fill it with --set ${name}=VALUE.`);
  });
}
