// Checks a profile's elements and values against the schema. mistakes.ts has what spans several elements.
import { didYouMean } from "../support/suggest.js";
import { error, type Finding, warning } from "./findings.js";
import { findMistakes } from "./mistakes.js";
import { placeholdersIn, unfilledPlaceholders } from "./placeholders.js";
import { type ElementRule, own, PROFILE_RULE, type ValueRule } from "./schema.js";
import type { XmlDocument, XmlElement } from "./xml.js";

const MAY_EXIST = "Symphony may still know it.";

/** Returns the findings that a setting caused, and then the others in the order of the file. */
export function checkProfile(document: XmlDocument, filled: string[] = []): Finding[] {
  const { root } = document;
  if (root.name !== "Profile")
    return [
      error(root.origin, `The root element is ${root.name}, not Profile. Give an application profile.`),
    ];
  // A value that still holds a placeholder cannot be checked yet.
  const unfilled = new Set(placeholdersIn(root).map(({ origin }) => origin));
  const findings = [...checkElement(root, PROFILE_RULE), ...findMistakes(document)];
  const place = ({ origin }: Finding): number =>
    "line" in origin ? origin.line * 2 ** 21 + origin.column : 0;
  return [
    ...unfilledPlaceholders(root, filled),
    ...findings.filter(({ origin }) => !unfilled.has(origin)),
  ].sort((a, b) => place(a) - place(b));
}

function* checkElement(element: XmlElement, rule: ElementRule): Generator<Finding> {
  if (rule.open) return;
  const known = Object.keys(rule.attributes ?? {});
  for (const attribute of rule.required ?? []) {
    if (!element.get(attribute)?.trim())
      yield error(
        element.originOf(attribute),
        `${element.name} needs the attribute ${attribute}. Give it a value.`,
      );
  }
  for (const attribute of element.ownAttributes) {
    const valueRule = own(rule.attributes, attribute);
    if (valueRule) yield* checkValue(element, attribute, valueRule);
    else {
      const hint = didYouMean(attribute, known) || ` ${MAY_EXIST}`;
      yield warning(
        element.originOf(attribute),
        `${attribute} is not a known attribute of ${element.name}.${hint}`,
      );
    }
  }
  if (element.text && element.name !== "env")
    yield warning(
      element.origin,
      `${element.name} holds the text ${JSON.stringify(element.text.slice(0, 40))}. Remove it.`,
    );
  yield* checkChildren(element, rule);
}

function* checkChildren(parent: XmlElement, rule: ElementRule): Generator<Finding> {
  const order = Object.keys(rule.children ?? {});
  const seen = new Set<string>();
  let latest = 0;
  for (const child of parent.children) {
    const childRule = own(rule.children, child.name);
    if (!childRule) {
      const hint = didYouMean(child.name, order) || ` ${MAY_EXIST}`;
      yield warning(child.origin, `${child.name} is not a known element of ${parent.name}.${hint}`);
      continue;
    }
    // Only the top level's order and names are documented as enforced.
    const report = parent.name === "Profile" ? error : warning;
    if (order.indexOf(child.name) < latest) {
      const message = `${child.name} must come before ${order[latest]}. The order in ${parent.name} is ${order.join(", ")}.`;
      yield report(child.origin, message);
    }
    latest = Math.max(latest, order.indexOf(child.name));
    const identity = [
      child.name,
      ...(childRule.identity ?? []).flatMap((each) => child.get(each) ?? []),
    ].join(" ");
    if (seen.has(identity) && !childRule.open)
      yield (child.name === "Type" ? error : report)(
        child.origin,
        `${identity} comes twice in ${parent.name}. Keep one.`,
      );
    seen.add(identity);
    yield* checkElement(child, childRule);
  }
}

function* checkValue(element: XmlElement, attribute: string, rule: ValueRule): Generator<Finding> {
  const value = element.get(attribute) as string;
  const origin = element.originOf(attribute);
  const stated = `${attribute} is ${JSON.stringify(value.slice(0, 80))}`;
  if (rule.type === "text") {
    if (value.length > (rule.maxLength ?? value.length))
      yield error(origin, `${attribute} has ${value.length} characters. Shorten it to ${rule.maxLength}.`);
  } else if (rule.type === "choice") {
    const hint = didYouMean(value, rule.known) || ` ${MAY_EXIST}`;
    if (!rule.known.includes(value))
      yield warning(origin, `${stated}, which is none of ${rule.known.join(", ")}.${hint}`);
  } else if (rule.type === "integer") {
    const { lowest, highest } = rule;
    const range =
      highest === Number.POSITIVE_INFINITY ? `, ${lowest} or more` : ` from ${lowest} to ${highest}`;
    if (!/^[-+]?\d+$/.test(value.trim()) || Number(value) < lowest || Number(value) > highest)
      yield error(origin, `${stated}. Give a whole number${range}.`);
  } else if (rule.type === "boolean") {
    if (!/^(true|false|1|0)$/.test(value.trim())) yield error(origin, `${stated}. Give true or false.`);
  } else if (!/^\+?(\d+(\.\d*)?|\.\d+)$/.test(value.trim()))
    yield error(origin, `${stated}. Give a number such as 1.0.`);
}
