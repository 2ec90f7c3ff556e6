// fast-xml-parser validates the text and finds its elements. This adds line numbers, and refuses
// what that library wrongly accepts.
import { XMLParser, XMLValidator } from "fast-xml-parser";
import { messageOf } from "../errors.js";
import { error, InvalidXml, type XmlOrigin } from "./findings.js";
import { NOT_XML_CHARACTER, OPAQUE, REFERENCE, type XmlDocument, XmlElement } from "./xml.js";

type ParsedNode = Record<string | symbol, unknown>;

const MAX_XML_LENGTH = 2 ** 20;

const SPAN = XMLParser.getMetaDataSymbol() as symbol;
const START_TAG = /<([^\s/>]+)((?:\s+[^\s=]+\s*=\s*(?:"[^"]*"|'[^']*'))*)(\s*\/?>)/y;
const ATTRIBUTE = /(\s+)([^\s=]+)(\s*=\s*)(["'])([\s\S]*?)\4/g;
const BARE_AMPERSAND = new RegExp(`(?!${REFERENCE.source})&(#?\\w{1,32};)?`);

const parser = new XMLParser({
  preserveOrder: true,
  captureMetaData: true,
  ignoreDeclaration: true,
  ignorePiTags: true,
  parseTagValue: false,
  processEntities: false,
});

/** `source` names the text in errors. */
export function parseXml(text: string, source: string): XmlDocument {
  return new Reader(text.replace(/\r\n?/g, "\n"), source).read();
}

/** Turns one XML text into a tree, or refuses it with the place of the fault. */
class Reader {
  readonly #text: string;
  readonly #source: string;
  readonly #lineStarts: number[];

  constructor(text: string, source: string) {
    this.#text = text;
    this.#source = source;
    this.#lineStarts = [0, ...[...text.matchAll(/\n/g)].map(({ index }) => index + 1)];
  }

  read(): XmlDocument {
    const text = this.#text;
    if (text.length > MAX_XML_LENGTH)
      this.#refuse(0, "The XML is over the limit of 1 MiB. Check that it is a profile.");
    const markup = this.#checkCharacters();
    this.#validate();
    const node = this.#parse().find((each) => SPAN in each) as ParsedNode;
    const { startIndex, endIndex } = spanOf(node);
    const extra = markup.slice(endIndex).search(/\S/);
    if (extra >= 0)
      this.#refuse(endIndex + extra, "The XML goes on after its root element. Remove the rest.");
    return { prologue: text.slice(0, startIndex), root: this.#element(node), epilogue: text.slice(endIndex) };
  }

  /** Returns the text with comments and their like blanked out. */
  #checkCharacters(): string {
    const text = this.#text;
    const refuseMatch = (within: string, pattern: RegExp, message: (found: string) => string): void => {
      const match = pattern.exec(within);
      if (match) this.#refuse(match.index, message(match[0]));
    };
    if (text.trim() === "")
      this.#refuse(0, "The file is empty. Make a profile with: soam-bridge profile generate APP");
    refuseMatch(text, NOT_XML_CHARACTER, (found) => {
      return `XML cannot hold the character ${JSON.stringify(found)}. Remove it, or check that this is a text file.`;
    });
    // Looking for each one's end in turn would take quadratic time.
    for (const [open, close] of [
      ["<!--", "-->"],
      ["<![CDATA[", "]]>"],
      ["<?", "?>"],
    ] as const) {
      const last = text.indexOf(open, text.lastIndexOf(close) + 1);
      if (last >= 0 && text.slice(last).split(open).length > 100)
        this.#refuse(last, `Close this with ${close}.`);
    }
    const markup = text.replace(OPAQUE, (all: string, _, at: number) => {
      if (/^<\?xml\s/.test(all) && at !== text.search(/\S/))
        this.#refuse(at, "The XML declaration must come first. Move what is before it.");
      const dashes = all.startsWith("<!--") ? all.slice(4, -2).indexOf("--") : -1;
      if (dashes >= 0) this.#refuse(at + 4 + dashes, 'A comment cannot hold "--". Reword it.');
      return " ".repeat(all.length);
    });
    refuseMatch(markup, /<!(DOCTYPE|ENTITY)/i, () => "DTDs and entities are refused. Remove this one.");
    refuseMatch(markup, /<[!?]/, () => "This comment or section is malformed, or is never closed.");
    refuseMatch(markup, BARE_AMPERSAND, (found) =>
      found === "&"
        ? 'Write "&" as &amp;.'
        : `Entities such as ${found} are refused. Write the character itself.`,
    );
    for (const { 0: reference, 2: number, index } of markup.matchAll(REFERENCE)) {
      if (number && NOT_XML_CHARACTER.test(String.fromCodePoint(Number(`0${number}`))))
        this.#refuse(index, `XML cannot hold the character ${reference}. Remove it.`);
    }
    return markup;
  }

  #validate(): void {
    const blank = this.#text.search(/\S/);
    const verdict = XMLValidator.validate(this.#text.slice(blank));
    if (verdict === true) return;
    const { line, col = 1, msg } = verdict.err;
    if (/^Invalid '\[/.test(msg))
      this.#refuse(
        this.#text.trimEnd().length,
        "The XML ends before its elements are closed. Was it cut short?",
      );
    const skipped = this.#place(blank);
    const at = { line: line + skipped.line - 1, column: col + (line === 1 ? skipped.column - 1 : 0) };
    const curled = /[\u2018\u2019\u201C\u201D]/.test(this.#text.split("\n")[at.line - 1] ?? "");
    const hint = curled ? " Replace the curly quotes with straight ones." : "";
    throw new InvalidXml(this.#source, [error(at, `The XML is malformed: ${msg.slice(0, 300)}${hint}`)]);
  }

  #parse(): ParsedNode[] {
    try {
      return parser.parse(this.#text) as ParsedNode[];
    } catch (cause) {
      return this.#refuse(0, `The XML cannot be read: ${messageOf(cause).slice(0, 300)}.`);
    }
  }

  #element(node: ParsedNode, parent?: XmlElement): XmlElement {
    const text = this.#text;
    const { startIndex, endIndex } = spanOf(node);
    START_TAG.lastIndex = startIndex;
    const [whole, tag = "", attributes = "", tagEnd = ""] =
      START_TAG.exec(text) ?? this.#refuse(startIndex, "This tag is malformed. Check its quotes.");
    const origin = this.#place(startIndex);
    const element = new XmlElement(tag, origin);
    element.parent = parent;
    element.tagEnd = tagEnd;
    element.indent = /^[ \t]*/.exec(text.slice(startIndex - origin.column + 1).slice(0, 200))?.[0] ?? "";
    for (const {
      1: lead = "",
      2: name = "",
      3: equals = "",
      4: quote = "",
      5: source = "",
      index,
    } of attributes.matchAll(ATTRIBUTE)) {
      const at = startIndex + 1 + tag.length + index + lead.length;
      if (source.includes("<"))
        this.#refuse(
          at + name.length + equals.length + 1 + source.indexOf("<"),
          'In an attribute, write "<" as &lt;.',
        );
      element.attributes.set(name, { lead, quote, source, origin: this.#place(at) });
    }
    if (!isDeclared(element))
      this.#refuse(startIndex, `The prefix of ${tag} is not declared. Add xmlns: for it, or remove it.`);
    if (tagEnd.endsWith("/>")) return element;

    let position = startIndex + whole.length;
    const keepUpTo = (end: number): void => {
      if (end > position)
        element.content.push({ source: text.slice(position, end), origin: this.#place(position) });
    };
    for (const child of (Object.values(node)[0] as ParsedNode[]).filter((each) => SPAN in each)) {
      keepUpTo(spanOf(child).startIndex);
      element.content.push(this.#element(child, element));
      position = spanOf(child).endIndex;
    }
    keepUpTo(text.lastIndexOf("</", endIndex - 2));
    return element;
  }

  #place(offset: number): Extract<XmlOrigin, { line: number }> {
    let low = 0;
    let high = this.#lineStarts.length - 1;
    while (low < high) {
      const middle = Math.ceil((low + high) / 2);
      if ((this.#lineStarts[middle] as number) <= offset) low = middle;
      else high = middle - 1;
    }
    return { line: low + 1, column: offset - (this.#lineStarts[low] as number) + 1 };
  }

  #refuse(offset: number, message: string): never {
    throw new InvalidXml(this.#source, [error(this.#place(offset), message)]);
  }
}

function isDeclared(element: XmlElement): boolean {
  const [, prefix] = /^(.*?):/.exec(element.tag) ?? [];
  for (let scope: XmlElement | undefined = element; prefix && scope; scope = scope.parent)
    if (scope.attributes.has(`xmlns:${prefix}`)) return true;
  return !prefix;
}

function spanOf(node: ParsedNode): { startIndex: number; endIndex: number } {
  return node[SPAN] as ReturnType<typeof spanOf>;
}
