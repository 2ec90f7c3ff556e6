// Applies settings to a profile, adding the elements that they need in the order that Symphony wants.
import { distance } from "fastest-levenshtein";
import { SoamError } from "../errors.js";
import { nearest } from "../support/suggest.js";
import { addChild, copyInto, removeChild, setAttribute, setText } from "./edit.js";
import { escapeValue } from "./placeholders.js";
import { defaultService } from "./read.js";
import { type ElementRule, own, PROFILE_RULE, type ValueRule } from "./schema.js";
import { candidatesOf, memberName, PROFILE_SECTION, ruleOf, type Section, TEXT } from "./sections.js";
import { formatKey, type Setting } from "./settings.js";
import type { XmlElement } from "./xml.js";

/** An element, with its rule in the schema and the section of keys that leads to it. */
interface SectionElement {
  element: XmlElement;
  rule: ElementRule;
  section: Section;
}

export interface ApplyOptions {
  /** Further keys to suggest for one that is misspelt. */
  placeholders?: string[];
  escape?: (text: string) => string;
}

/** Applies the settings in order, so a later one wins. */
export function applySettings(root: XmlElement, settings: Setting[], options: ApplyOptions = {}): void {
  const declared = new Set(settings.filter(({ key }) => key.at(-1) === "name").map(({ key }) => key.at(-2)));
  const context = { root, original: new Set(root.all()), declared, ...options };
  for (const setting of settings)
    new Assignment(setting, context).within(
      { element: root, rule: PROFILE_RULE, section: PROFILE_SECTION },
      0,
    );
}

export function textOf({ value, source }: Setting, rule?: ValueRule): string {
  if (rule?.type === "decimal" && /^\d+$/.test(String(value))) return `${value}.0`;
  if (typeof value !== "number" || rule?.type === "decimal" || rule?.type === "integer") return String(value);
  throw new SoamError(
    "INVALID_ARGUMENT",
    `${source} is text, and as a number it reads ${value}. Put it in quotes.`,
  );
}

interface Context extends ApplyOptions {
  root: XmlElement;
  original: Set<XmlElement>;
  /** Names that a setting gives explicitly, and that are therefore not taken for typing mistakes. */
  declared: Set<string | undefined>;
}

/** Applies one setting, by following its key down the tree. */
class Assignment {
  readonly #setting: Setting;
  readonly #context: Context;
  readonly #origin: { setting: string };

  constructor(setting: Setting, context: Context) {
    this.#setting = setting;
    this.#context = context;
    this.#origin = { setting: setting.source };
  }

  /** Follows the key from its word number `at`. */
  within(target: SectionElement, at: number): void {
    const { key, value } = this.#setting;
    const { element, rule, section } = target;
    const word = key[at];
    if (word === undefined) {
      if (value === null) this.#remove(element);
      else if (section.value) this.#write(target, section.value);
      else
        this.#refuse(
          `it needs one more word, such as ${formatKey([...key, wordsOf(section, rule).at(-1) ?? ""])}.`,
        );
      return;
    }
    const attribute = word.replace(/^@/, "");
    const isAttribute = word.startsWith("@") || own(rule.attributes, word) || element.attributes.has(word);
    const part = own(section.parts, word);
    if (section.value)
      this.#refuse(
        `${formatKey(key.slice(0, at))} is one value. Put a name that holds a dot in double quotes.`,
      );
    else if (part) this.#enter(target, part, at + 1);
    else if (section.inline && this.#belongsInline(target, word)) this.#enter(target, section.inline, at);
    else if (isAttribute && section.path.length > 0 && at === key.length - 1) this.#write(target, attribute);
    else this.#refuseWord(at, wordsOf(section, rule));
  }

  #belongsInline({ element, rule, section }: SectionElement, word: string): boolean {
    const inline = section.inline as Section;
    if (own(rule.attributes, word)) return false;
    const present = inline.pick?.(candidatesOf(element, inline))?.attributes.has(word.replace(/^@/, ""));
    return Boolean(present) || wordsOf(inline, ruleOf(rule, inline)).includes(word);
  }

  #enter(outer: SectionElement, section: Section, at: number): void {
    const { key, value } = this.#setting;
    const { namedBy, pick } = section;
    const rule = ruleOf(outer.rule, section);
    const candidates = candidatesOf(outer.element, section);
    const name = namedBy === "controlCode" ? key[at]?.replace(/^(-?)0+(?=\d)/, "$1") : key[at];
    let chosen = (pick ? [pick(candidates)] : candidates).slice(0, 1).filter((each) => each !== undefined);
    if (pick && candidates.length > 0 && chosen.length === 0)
      this.#refuse("none of the services is the default. Write services.NAME instead of service.");
    if (namedBy) {
      if (name === undefined && value !== null) this.#refuse(`it needs a name: ${formatKey(key)}.NAME`);
      chosen = candidates.filter(
        (each) => name === undefined || name === "*" || memberName(each, namedBy) === name,
      );
    }
    if (section.path.length === 0 && name === undefined && value === null)
      this.#refuse("remove its parts one by one.");
    if (chosen.length === 0 && !(namedBy && name === "*")) {
      if (namedBy && name !== undefined) this.#checkNewName(at, rule, namedBy, candidates);
      if (value === null) return;
      chosen = [
        this.#create(
          outer,
          section,
          namedBy ? { [namedBy]: name as string } : pick && section.path.length > 1 ? { name: "all" } : {},
        ),
      ];
    }
    for (const element of chosen) this.within({ element, rule, section }, namedBy ? at + 1 : at);
  }

  /** Refuses a mistyped name, which would add an element and leave the intended one unchanged. */
  #checkNewName(at: number, rule: ElementRule, namedBy: string, siblings: XmlElement[]): void {
    const { key, value } = this.#setting;
    const name = key[at] as string;
    const valueRule = own(rule.attributes, namedBy);
    if (valueRule?.type === "choice" && !valueRule.known.includes(name))
      this.#refuseWord(at, [...valueRule.known]);
    const names = siblings
      .filter((each) => this.#context.original.has(each))
      .map((each) => memberName(each, namedBy));
    if (value === null && !this.#setting.mayBeAbsent) this.#refuseWord(at, names);
    if (value === null || valueRule?.type !== "text" || valueRule.maxLength === undefined) return;
    const like = names.find(
      (each) => each.length > 5 && distance(each.toLowerCase(), name.toLowerCase()) <= 2,
    );
    if (!like || this.#context.declared.has(name)) return;
    const member = formatKey(key.slice(0, at + 1));
    this.#refuse(
      `there is no ${name}. Did you mean ${like}? To add a new one, also set ${member}.name=${name}.`,
    );
  }

  #create(outer: SectionElement, section: Section, naming: Record<string, string>): XmlElement {
    const identity = { ...section.where, ...naming };
    const model =
      section.path[0] === "Service" ? defaultService(outer.element.descend("Service")) : undefined;
    let { element, rule } = outer;
    for (const [index, name] of section.path.entries()) {
      const last = index === section.path.length - 1;
      element =
        (last ? undefined : element.descend(name)[0]) ?? this.#add(element, rule, name, last ? identity : {});
      rule = own(rule.children, name) as ElementRule;
    }
    for (const [name, value] of Object.entries(identity))
      setAttribute(element, name, escapeValue(value), this.#origin);
    if (model) {
      // The service that was alone stays the default, and the new one copies its Control rules.
      if (!model.attributes.has("default")) setAttribute(model, "default", "true", this.#origin);
      for (const control of model.descend("Control"))
        copyInto(this.#add(element, rule, "Control", {}), control);
    }
    return element;
  }

  #add(
    parent: XmlElement,
    parentRule: ElementRule,
    name: string,
    identity: Record<string, string>,
  ): XmlElement {
    const order = Object.keys(parentRule.children ?? {});
    const rank = (element: string, read: (attribute: string) => string | undefined): number => {
      const rule = own(parentRule.children, element);
      const attribute = rule?.identity?.[0] ?? "";
      const valueRule = own(rule?.attributes, attribute);
      const among = valueRule?.type === "choice" ? valueRule.known.indexOf(read(attribute) ?? "") : 0;
      return rule ? order.indexOf(element) * 100 + among : Number.POSITIVE_INFINITY;
    };
    const place = rank(name, (attribute) => identity[attribute]);
    const previous = parent.children.findLast(
      (child) => rank(child.name, (attribute) => child.get(attribute)) <= place,
    );
    return addChild(parent, name, previous, this.#origin);
  }

  #write({ element, rule }: SectionElement, attribute: string): void {
    if (this.#setting.value === null) {
      element.attributes.delete(attribute);
      return;
    }
    const source = (this.#context.escape ?? escapeValue)(
      textOf(this.#setting, own(rule.attributes, attribute)),
    );
    if (attribute === TEXT) setText(element, source, this.#origin);
    else if (/^[A-Za-z_][\w.:-]*$/.test(attribute)) setAttribute(element, attribute, source, this.#origin);
    else this.#refuse(`${JSON.stringify(attribute)} cannot name an attribute.`);
    if (element.name !== "Service" || attribute !== "default" || source !== "true") return;
    for (const other of this.#context.root.descend("Service"))
      if (other !== element) other.attributes.delete("default");
  }

  #remove(element: XmlElement): void {
    const parent = element.parent as XmlElement;
    removeChild(parent, element);
    // An empty wrapper, such as SessionTypes, may not be valid.
    if (parent.attributes.size === 0 && parent.parent && !parent.content.some((each) => "tag" in each))
      this.#remove(parent);
  }

  #refuseWord(at: number, known: string[]): never {
    const { key } = this.#setting;
    const word = key[at] as string;
    const here = at === 0 ? [...new Set([...known, ...(this.#context.placeholders ?? [])])] : known;
    const near = nearest(word, here);
    const elsewhere = at === 0 ? findElsewhere(word) : undefined;
    const meant =
      elsewhere && (!near || elsewhere.at(-1) === word) ? elsewhere : near && [...key.slice(0, at), near];
    const hint =
      meant && near !== word
        ? `Did you mean ${formatKey([...meant, ...key.slice(at + 1)])}?`
        : `There are: ${here.join(", ")}.`;
    this.#refuse(near === word ? `${word} is one value, with no parts.` : `there is no ${word}. ${hint}`);
  }

  #refuse(problem: string): never {
    throw new SoamError("INVALID_ARGUMENT", `${this.#setting.source}: ${problem}`);
  }
}

function wordsOf(section: Section, rule: ElementRule): string[] {
  const { path, parts = {}, inline } = section;
  const attributes = path.length > 0 ? Object.keys(rule.attributes ?? {}) : [];
  return [
    ...new Set([
      ...attributes,
      ...Object.keys(parts),
      ...(inline ? wordsOf(inline, ruleOf(rule, inline)) : []),
    ]),
  ];
}

/** Finds the full key for a word that lacks its section, such as startCmd. */
function findElsewhere(word: string): string[] | undefined {
  const places = new Map<string, string[]>();
  for (const [name, section] of Object.entries(PROFILE_SECTION.parts ?? {})) {
    for (const inner of wordsOf(section, ruleOf(PROFILE_RULE, section)))
      if (!places.has(inner)) places.set(inner, section.namedBy ? [name, "*", inner] : [name, inner]);
  }
  return places.get(nearest(word, places.keys()) ?? "");
}
