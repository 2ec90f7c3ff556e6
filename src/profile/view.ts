// A profile as a tree of settings, which is what `profile show` prints.
import { type ElementRule, own, PROFILE_RULE, type ValueRule } from "./schema.js";
import { candidatesOf, memberName, PROFILE_SECTION, ruleOf, type Section, TEXT } from "./sections.js";
import { formatKey } from "./settings.js";
import type { XmlElement } from "./xml.js";

type Value = string | number | boolean;
export interface ProfileView {
  [word: string]: Value | ProfileView;
}
type Entry = [string, Value | ProfileView];

export function viewProfile(root: XmlElement): ProfileView {
  return Object.fromEntries(entriesOf(root, PROFILE_RULE, PROFILE_SECTION));
}

/** Lists the settings as KEY=VALUE, as `--set` would take them. */
export function assignmentsOf(view: ProfileView, key: string[] = []): string[] {
  return Object.entries(view).flatMap(([word, value]) =>
    typeof value === "object"
      ? assignmentsOf(value, [...key, word])
      : `${formatKey([...key, word])}=${value}`,
  );
}

function entriesOf(element: XmlElement, rule: ElementRule, section: Section): Entry[] {
  const { path, namedBy, where = {}, parts = {}, inline } = section;
  const entries = (path.length > 0 ? element.ownAttributes : [])
    .filter((name) => name !== namedBy && !Object.hasOwn(where, name))
    .map((name): Entry => {
      const valueRule = own(rule.attributes, name);
      return [valueRule ? name : `@${name}`, typed(element.get(name) as string, valueRule)];
    });
  const inlined = inline?.pick?.(candidatesOf(element, inline));
  if (inline && inlined)
    entries.push(...entriesOf(inlined, ruleOf(rule, inline), { ...inline, namedBy: "name" }));
  for (const [word, part] of Object.entries(parts)) {
    // A choice among elements that another part lists by name.
    if (part.pick) continue;
    const members = candidatesOf(element, part).filter(
      (each) => each !== inlined || each.get("name") !== "all",
    );
    const shown = members.map(
      (each): Entry => [memberName(each, part.namedBy ?? ""), show(each, ruleOf(rule, part), part)],
    );
    if (shown[0]) entries.push([word, part.namedBy ? Object.fromEntries(shown) : shown[0][1]]);
  }
  return entries;
}

function show(element: XmlElement, rule: ElementRule, section: Section): Value | ProfileView {
  const { value } = section;
  if (value === undefined) return Object.fromEntries(entriesOf(element, rule, section));
  return value === TEXT ? element.text : typed(element.get(value) ?? "", own(rule.attributes, value));
}

function typed(text: string, rule: ValueRule | undefined): Value {
  if (rule?.type === "boolean") return /^\s*(true|1)\s*$/.test(text);
  const isNumber =
    rule?.type === "decimal" || (rule?.type === "integer" && Number.isSafeInteger(Number(text)));
  return isNumber ? Number(text) : text;
}
