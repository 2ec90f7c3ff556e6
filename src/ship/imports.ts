// Finds what a Python source imports. It may find too much, such as a line in a docstring, which only ships more.

const NAME = String.raw`[\p{ID_Continue}.]+`;
const START = String.raw`(?:^|[;:])[ \t]*`;
const LIST = String.raw`\([^)]{0,10000}\)|(?:\\\r?\n|[^\n;#])+`;
const IMPORT = new RegExp(String.raw`${START}(?:from[ \t]+(${NAME})[ \t]*)?import\b[ \t]*(${LIST})`, "gmu");
const BY_TEXT = new RegExp(String.raw`(?:import_module|__import__)\(\s*f?["'](${NAME})`, "gu");
const FIRST_NAME = new RegExp(NAME, "u");

/** Dotted names, each with those of its parents. `inPackage` is the dotted name of the source's folder. */
export function importsOf(source: string, inPackage: string): Set<string> {
  const found = new Set<string>();
  const add = (name: string): void => {
    const dots = name.length - name.replace(/^\.+/, "").length;
    const above = inPackage.split(".");
    const parts = [...(dots > 0 ? above.slice(0, above.length - dots + 1) : []), ...name.split(".")];
    let dotted = "";
    for (const part of parts.filter(Boolean)) {
      dotted += dotted ? `.${part}` : part;
      found.add(dotted);
    }
  };
  for (const [, from, list = ""] of source.matchAll(IMPORT)) {
    if (from) add(from);
    for (const item of list.replace(/#.*/g, "").split(",")) {
      const name = FIRST_NAME.exec(item)?.[0];
      if (name) add(from ? from.replace(/[^.]$/, "$&.") + name : name);
    }
  }
  for (const [, name] of source.matchAll(BY_TEXT)) add(name as string);
  return found;
}
