import { SoamError } from "../errors.js";
import { escapeXml } from "./xml.js";

/** Fills each `{{name}}` with its value, as text. Symphony's own variables pass through. */
export function fillTemplate(template: string, values: Record<string, string>): string {
  return template.replace(/\{\{(\w+)\}\}/g, (placeholder, name: string) => {
    const value = Object.hasOwn(values, name) ? values[name] : undefined;
    if (value === undefined) {
      throw new SoamError("INVALID_ARGUMENT", `The profile template has no value for ${placeholder}.`);
    }
    if (value.includes("${")) {
      const message = `Symphony would read the "\${" in ${value} as a variable. Use a name without it.`;
      throw new SoamError("INVALID_ARGUMENT", message);
    }
    return escapeXml(value);
  });
}
