// Keeps the elements that no setting can name, such as a Docker section that an administrator has added.
import { addChild, copyInto } from "../profile/edit.js";
import { parseXml } from "../profile/parse.js";
import { type ElementRule, own, PROFILE_RULE } from "../profile/schema.js";
import { writeXml, type XmlElement } from "../profile/xml.js";

/** Copies them from `registered` into `xml`, wherever that has their parent and no such element. */
export function keepOtherElements(
  registered: string,
  xml: string,
  servicesOnly: boolean,
): { xml: string; names: string[] } {
  const document = parseXml(xml, "profile");
  const names: string[] = [];
  const merge = (from: XmlElement, into: XmlElement, rule: ElementRule): void => {
    const present = into.children;
    let previous: XmlElement | undefined;
    for (const child of from.children) {
      if (servicesOnly && rule === PROFILE_RULE && child.name !== "Service") continue;
      const childRule = own(rule.children, child.name);
      const twin = present.find(
        (each) =>
          each.name === child.name &&
          (childRule?.identity ?? []).every((name) => each.get(name) === child.get(name)),
      );
      if (twin && childRule) merge(child, twin, childRule);
      if (twin) previous = twin;
      else if (!childRule || childRule.open) {
        previous = addChild(into, child.name, previous, into.origin);
        copyInto(previous, child);
        names.push(`<${child.name}>`);
      }
    }
  };
  merge(parseXml(registered, "the application's profile").root, document.root, PROFILE_RULE);
  return { xml: names.length > 0 ? writeXml(document) : xml, names };
}
