// Compares profiles by what they say. Layout, comments, prefixes and attribute order are ignored.
import { createHash } from "node:crypto";
import { diffArrays } from "diff";
import { parseXml } from "./parse.js";
import type { XmlElement } from "./xml.js";

const NAMING = ["name", "elementName", "type", "controlCode"];

/** One line for each attribute and text, with the path of its element. */
function statementsOf(xml: string): string[] {
  const { root } = parseXml(xml, "profile");
  return [...ownStatements(root, root.name), ...root.children.flatMap((child) => statements(child, ""))];
}

function statements(element: XmlElement, above: string): string[] {
  const naming = NAMING.flatMap((attribute) => element.get(attribute) ?? []);
  const path = above + element.name + (naming.length > 0 ? `[${naming.join(" ")}]` : "");
  const lines = [
    ...ownStatements(element, path),
    ...element.children.flatMap((child) => statements(child, `${path}/`)),
  ];
  return lines.length > 0 ? lines : [path];
}

function ownStatements(element: XmlElement, path: string): string[] {
  const attributes = element.ownAttributes.filter((name) => !NAMING.includes(name)).sort();
  return [
    ...attributes.map((name) => `${path} ${name}=${JSON.stringify(element.get(name))}`),
    ...(element.text ? [`${path} ${JSON.stringify(element.text)}`] : []),
  ];
}

export function digestOfProfile(xml: string): string {
  return createHash("sha256").update(statementsOf(xml).join("\n")).digest("hex");
}

/** Lines that start with - or +. */
export function profileDifference(before: string | undefined, after: string | undefined): string[] {
  const old = before === undefined ? [] : statementsOf(before);
  const next = after === undefined ? [] : statementsOf(after);
  const changes = diffArrays(old, next, { maxEditLength: 5000 }) ?? [
    { removed: true, added: false, value: old },
    { removed: false, added: true, value: next },
  ];
  return changes.flatMap(({ added, removed, value }) =>
    added || removed ? value.map((line) => `${added ? "+" : "-"} ${line}`) : [],
  );
}
