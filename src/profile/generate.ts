import { applySettings, textOf } from "./apply.js";
import { checkProfile } from "./check.js";
import { placeOf, refuseErrors } from "./findings.js";
import { parseXml } from "./parse.js";
import { fillPlaceholders, type PlaceholderValue, placeholdersIn } from "./placeholders.js";
import type { Setting } from "./settings.js";
import { escapeXml, writeXml } from "./xml.js";

export interface ProfileTemplate {
  /** Names it in errors. */
  source: string;
  xml: string;
  /** Applied before the placeholders are filled, so its values may hold some. */
  overlay: Setting[];
  /** For placeholders that no setting fills. */
  defaults: Record<string, string>;
}

export interface GeneratedProfile {
  xml: string;
  warnings: string[];
}

/** Short keys for what is set most often. */
const SHORT_KEYS = new Map([
  ["consumer", ["consumer", "consumerId"]],
  ["resourceGroup", ["consumer", "resourceGroupName"]],
]);

/** A key of one word fills the placeholder of that name, if there is one. Refuses a result that has errors. */
export function generateProfile(template: ProfileTemplate, settings: Setting[]): GeneratedProfile {
  const document = parseXml(template.xml, template.source);
  const { root } = document;
  if (root.name !== "Profile") refuseErrors(template.source, checkProfile(document));
  const overwritten = placeholdersIn(root);
  applySettings(root, template.overlay, { escape: escapeXml });
  const placeholders = [...new Set([...overwritten, ...placeholdersIn(root)].map(({ name }) => name))];

  const values = new Map<string, PlaceholderValue>(
    Object.entries(template.defaults).map(([name, value]) => [name, { value }]),
  );
  const edits: Setting[] = [];
  for (const setting of settings) {
    const word = setting.key.length === 1 ? (setting.key[0] as string) : "";
    const fills = setting.value !== null && placeholders.includes(word);
    if (fills) values.set(word, { value: textOf(setting), origin: { setting: setting.source } });
    if (!fills || SHORT_KEYS.has(word)) edits.push({ ...setting, key: SHORT_KEYS.get(word) ?? setting.key });
  }
  const unsafe = fillPlaceholders(root, values);
  applySettings(root, edits, { placeholders: [...placeholders, ...SHORT_KEYS.keys()] });

  // The declaration is written first in any case.
  document.prologue = document.prologue.trimStart();
  const commands = new Set(root.all().map((element) => element.originOf("startCmd")));
  const findings = [
    ...unsafe.filter(({ origin }) => commands.has(origin)),
    ...checkProfile(document, [...values.keys()]),
  ];
  const warnings = refuseErrors(template.source, findings).map(
    (each) => `${placeOf(template.source, each)}: ${each.message}`,
  );
  return { xml: writeXml(document), warnings: [...new Set(warnings)] };
}
