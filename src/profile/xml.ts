// An XML tree that keeps its source text, so that what is not edited is written back as it was.
import { SoamError } from "../errors.js";
import type { XmlOrigin } from "./findings.js";

export interface XmlAttribute {
  /** The blanks before it. */
  lead: string;
  quote: string;
  /** Still escaped. */
  source: string;
  origin: XmlOrigin;
}

/** Text, CDATA and comments between two tags, still escaped. */
export interface XmlGap {
  source: string;
  origin: XmlOrigin;
}

export interface XmlDocument {
  prologue: string;
  root: XmlElement;
  epilogue: string;
}

/** Markup whose content is not XML. CDATA's is captured. */
export const OPAQUE = /<!--[\s\S]*?-->|<\?[\s\S]*?\?>|<!\[CDATA\[([\s\S]*?)\]\]>/g;
export const NOT_XML_CHARACTER = /[^\t\n\r\u0020-\uD7FF\uE000-\uFFFD\u{10000}-\u{10FFFF}]/u;
export const REFERENCE = /&(?:(amp|lt|gt|quot|apos)|#(\d{1,6}|x0*[\da-fA-F]{1,5}));/g;

const TEXT_MARKUP = new RegExp(`${OPAQUE.source}|${REFERENCE.source}`, "g");
const NAMED: Record<string, string> = { amp: "&", lt: "<", gt: ">", quot: '"', apos: "'" };

/** Escapes text for an element or a quoted attribute. */
export function escapeXml(text: string): string {
  if (NOT_XML_CHARACTER.test(text)) {
    const message = `${JSON.stringify(text)} holds a control character, which XML cannot carry. Remove it.`;
    throw new SoamError("INVALID_ARGUMENT", message);
  }
  return text.replace(/[&<>"'\t\n\r]/g, (character) => {
    const name = Object.keys(NAMED).find((key) => NAMED[key] === character);
    return `&${name ?? `#${character.charCodeAt(0)}`};`;
  });
}

function unescapeXml(source: string): string {
  return source.replace(TEXT_MARKUP, (_, cdata?: string, name?: string, number?: string) => {
    if (name) return NAMED[name] as string;
    return number ? String.fromCodePoint(Number(`0${number}`)) : (cdata ?? "");
  });
}

/** Holds one element of an XML document, with its source text and its place in the file. */
export class XmlElement {
  /** With its namespace prefix, if it has one. */
  readonly tag: string;
  readonly origin: XmlOrigin;
  readonly attributes = new Map<string, XmlAttribute>();
  parent: XmlElement | undefined;
  content: (XmlElement | XmlGap)[] = [];
  /** The blanks that start its line, or that would. */
  indent = "";
  /** How the start tag ends, such as `>` or ` />`. */
  tagEnd = "/>";

  constructor(tag: string, origin: XmlOrigin) {
    this.tag = tag;
    this.origin = origin;
  }

  get name(): string {
    return this.tag.slice(this.tag.indexOf(":") + 1);
  }

  get children(): XmlElement[] {
    return this.content.filter((each) => each instanceof XmlElement);
  }

  get gaps(): XmlGap[] {
    return this.content.filter((each): each is XmlGap => !(each instanceof XmlElement));
  }

  /** Its text, without comments or the blanks around it. */
  get text(): string {
    return unescapeXml(
      this.gaps
        .map(({ source }) =>
          source.replace(OPAQUE, (all, cdata?: string) => (cdata === undefined ? "" : all)),
        )
        .join("")
        .replace(/^[ \t\n]+/, "")
        .replace(/(?<![ \t\n])[ \t\n]+$/, ""),
    );
  }

  /** Its attributes' names, without namespace declarations or those from other namespaces. */
  get ownAttributes(): string[] {
    return [...this.attributes.keys()].filter((name) => name !== "xmlns" && !name.includes(":"));
  }

  get(attribute: string): string | undefined {
    const source = this.attributes.get(attribute)?.source;
    return source === undefined ? undefined : unescapeXml(source.replace(/[\t\n]/g, " "));
  }

  originOf(attribute: string): XmlOrigin {
    return this.attributes.get(attribute)?.origin ?? this.origin;
  }

  /** The elements reached by following a path of names. */
  descend(...path: string[]): XmlElement[] {
    return path.reduce<XmlElement[]>(
      (parents, name) => parents.flatMap((parent) => parent.children.filter((child) => child.name === name)),
      [this],
    );
  }

  /** Itself and all below it, in document order. */
  all(): XmlElement[] {
    return [this, ...this.children.flatMap((child) => child.all())];
  }

  toString(): string {
    const attributes = [...this.attributes]
      .map(([name, { lead, quote, source }]) => `${lead}${name}=${quote}${source}${quote}`)
      .join("");
    if (this.content.length === 0 && this.tagEnd.endsWith("/>"))
      return `<${this.tag}${attributes}${this.tagEnd}`;
    const content = this.content.map((each) => (each instanceof XmlElement ? each.toString() : each.source));
    return `<${this.tag}${attributes}${this.tagEnd.replace(/\s*\/>$/, ">")}${content.join("")}</${this.tag}>`;
  }
}

/** The result is to be saved as UTF-8, so the declaration is made to say that, and to come first. */
export function writeXml({ prologue, root, epilogue }: XmlDocument): string {
  const start = prologue.trimStart().replace(/^(<\?xml[^>]*?encoding\s*=\s*["'])(?!utf-8)[^"']*/i, "$1UTF-8");
  return `${start}${root}${epilogue.trimEnd()}\n`;
}
