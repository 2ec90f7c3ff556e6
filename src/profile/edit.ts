// Changes an XML tree in the layout that it already has.
import type { XmlOrigin } from "./findings.js";
import { escapeXml, XmlElement } from "./xml.js";

/** `source` is escaped already. */
export function setAttribute(element: XmlElement, name: string, source: string, origin: XmlOrigin): void {
  const { lead = " ", quote = '"' } = element.attributes.get(name) ?? {};
  element.attributes.set(name, { lead, quote, source, origin });
}

/** `source` is escaped already. Comments in the element stay. */
export function setText(element: XmlElement, source: string, origin: XmlOrigin): void {
  const comments = element.gaps.flatMap((gap) => gap.source.match(/<!--[\s\S]*?-->/g) ?? []);
  const kept = source.replace(/^ | $/g, "&#32;");
  element.content = [{ source: comments.join("") + kept, origin }, ...element.children];
}

/** Adds a child after `previous`, or else first. */
export function addChild(
  parent: XmlElement,
  name: string,
  previous: XmlElement | undefined,
  origin: XmlOrigin,
): XmlElement {
  const child = new XmlElement(parent.tag.slice(0, -parent.name.length) + name, origin);
  child.parent = parent;
  child.indent = (previous ?? parent.children[0])?.indent ?? `${parent.indent}  `;
  if (parent.children.length === 0 && !parent.gaps.at(-1)?.source.includes("\n"))
    parent.content.push({ source: `\n${parent.indent}`, origin });
  let at = previous ? parent.content.indexOf(previous) + 1 : 0;
  // A comment on the same line belongs to what is before it.
  const next = parent.content[at];
  if (next && !(next instanceof XmlElement)) {
    const [comment] = /^[ \t]*<!--.*?-->/.exec(next.source) ?? [];
    if (comment) {
      parent.content.splice(at++, 0, { ...next, source: comment });
      next.source = next.source.slice(comment.length);
    }
  }
  parent.content.splice(at, 0, { source: `\n${child.indent}`, origin }, child);
  return child;
}

export function removeChild(parent: XmlElement, child: XmlElement): void {
  const at = parent.content.indexOf(child);
  const before = parent.content[at - 1];
  if (before && !(before instanceof XmlElement)) before.source = before.source.replace(/\n[ \t]*$/, "");
  parent.content.splice(at, 1);
}

/** Gives `target` copies of the attributes, the text and the elements of `model`. */
export function copyInto(target: XmlElement, model: XmlElement): void {
  for (const [name, attribute] of model.attributes) target.attributes.set(name, { ...attribute });
  if (model.text) setText(target, escapeXml(model.text), target.origin);
  for (const child of model.children)
    copyInto(addChild(target, child.name, target.children.at(-1), target.origin), child);
}
