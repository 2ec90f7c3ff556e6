import { XMLParser, XMLValidator } from "fast-xml-parser";
import { SoamError } from "../errors.js";

export interface XmlElement {
  name: string;
  attributes: Record<string, string | undefined>;
  children: XmlElement[];
  text: string;
}

type ParsedNode = Record<string, unknown>;

const NAMED: Record<string, string> = { amp: "&", lt: "<", gt: ">", quot: '"', apos: "'" };

const parser = new XMLParser({
  preserveOrder: true,
  ignoreAttributes: false,
  ignoreDeclaration: true,
  ignorePiTags: true,
  attributeNamePrefix: "",
  removeNSPrefix: true,
  parseTagValue: false,
  trimValues: false,
  processEntities: false,
  cdataPropName: "#cdata",
});

/** Escapes text for an element or a quoted attribute. */
export function escapeXml(text: string): string {
  if (/[^\t\n\r\u0020-\uD7FF\uE000-\uFFFD\u{10000}-\u{10FFFF}]/u.test(text)) {
    const message = `${JSON.stringify(text)} holds a control character, which XML cannot carry. Remove it.`;
    throw new SoamError("INVALID_ARGUMENT", message);
  }
  return text.replace(/[&<>"'\t\n\r]/g, (character) => {
    const name = Object.keys(NAMED).find((key) => NAMED[key] === character);
    return `&${name ?? `#${character.charCodeAt(0)}`};`;
  });
}

function unescapeXml(text: string): string {
  return text.replace(/&(?:(amp|lt|gt|quot|apos)|#(\d{1,6}|x[\da-fA-F]{1,5}));/g, (_, name, number) =>
    name ? (NAMED[name] as string) : String.fromCodePoint(Number(`0${number}`)),
  );
}

/** Returns the root element. */
export function parseXml(text: string): XmlElement {
  const xml = text.trimStart();
  if (/<!(DOCTYPE|ENTITY)/i.test(xml)) {
    throw new SoamError("INVALID_ARGUMENT", "The XML has a DTD or declares entities. Remove them.");
  }
  const verdict = XMLValidator.validate(xml);
  if (verdict !== true) {
    const line = verdict.err.line + text.slice(0, text.length - xml.length).split("\n").length - 1;
    throw new SoamError("INVALID_ARGUMENT", `The XML is malformed at line ${line}: ${verdict.err.msg}`);
  }
  return toElement("", {}, parser.parse(xml) as ParsedNode[]).children[0] as XmlElement;
}

function toElement(name: string, attributes: Record<string, string>, nodes: ParsedNode[]): XmlElement {
  const element: XmlElement = { name, attributes: {}, children: [], text: "" };
  for (const [key, value] of Object.entries(attributes)) element.attributes[key] = unescapeXml(value);
  for (const { ":@": childAttributes = {}, ...node } of nodes) {
    const [tag, content] = Object.entries(node)[0] as [string, unknown];
    if (tag === "#text") element.text += unescapeXml(content as string);
    else if (tag === "#cdata") element.text += (content as ParsedNode[])[0]?.["#text"] ?? "";
    else {
      element.children.push(
        toElement(tag, childAttributes as Record<string, string>, content as ParsedNode[]),
      );
    }
  }
  return element;
}

/** The elements reached by following a path of names. */
export function descend(element: XmlElement, ...path: string[]): XmlElement[] {
  return path.reduce(
    (parents, name) => parents.flatMap((parent) => parent.children.filter((child) => child.name === name)),
    [element],
  );
}
