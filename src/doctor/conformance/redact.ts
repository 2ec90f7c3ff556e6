// Makes a report fit to leave a site. Pure.

/** The texts to hide, by the word that replaces them. */
export interface Secrets {
  PASSWORD: (string | undefined)[];
  USER: (string | undefined)[];
  HOST: string[];
  CONSUMER: string[];
  FOLDER: string[];
}

const ADDRESS =
  /\b\d{1,3}(?:\.\d{1,3}){3}\b|\b(?:[\da-f]{1,4}:){3,7}[\da-f]{1,4}\b|\b[\da-f]{1,4}::[\da-f:]*/gi;
const DOMAIN_NAME = /(?<![\w./-])[a-z][\w-]*(?:\.[a-z][\w-]*){2,}/gi;

export function redactor(secrets: Secrets): (text: string) => string {
  const replacements = new Map<string, string>();
  const words: string[] = [];
  for (const [kind, values] of Object.entries(secrets) as [keyof Secrets, (string | undefined)[]][]) {
    for (const [index, value] of [...new Set(values)].entries()) {
      if (!value || value === "/") continue;
      // Hosts stay apart, since which line names which host is what a reader of the report needs.
      const forms = kind === "HOST" ? [value, value.split(".")[0] as string] : [value];
      for (const form of forms.filter((each) => !/^\d*$/.test(each) || each === value)) {
        if (!replacements.has(form.toLowerCase()))
          replacements.set(form.toLowerCase(), kind === "HOST" ? `HOST${index + 1}` : kind);
        const literal = form.replace(
          /[^\w]/g,
          (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`,
        );
        words.push(
          kind === "PASSWORD" ? literal : `${/^\w/.test(form) ? "(?<![a-z\\d])" : ""}${literal}(?![a-z\\d])`,
        );
      }
    }
  }
  const named = new RegExp(words.sort((a, b) => b.length - a.length).join("|") || "(?!)", "gi");
  return (text) =>
    text
      .replace(named, (found) => replacements.get(found.toLowerCase()) ?? "HIDDEN")
      .replace(ADDRESS, "ADDRESS")
      .replace(DOMAIN_NAME, "HOST");
}
