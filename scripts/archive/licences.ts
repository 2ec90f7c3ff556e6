// LICENSES.txt: the licence of everything in a release, in one file.
import { readFile } from "node:fs/promises";
import { basename, join } from "node:path";
import { SoamError } from "../../dist/errors.js";
import { listFiles } from "../../dist/support/files.js";
import type { Contents, Dependency } from "./contents.js";
import { linkedInto } from "./linked.js";
import { NODE_LICENCE } from "./node.js";

type Texts = Map<Dependency, string>;

const LICENCE_FILE = /^(licen[cs]e|copying|notice)(?!.*\.([cm]?js|ts)$)/i;
/** Each finds a licence's standard terms, without the copyright line above them. */
const TERMS: Record<string, RegExp> = {
  MIT: /Permission is hereby granted.*?SOFTWARE\./s,
  ISC: /Permission to use, copy.*?SOFTWARE\./s,
  "BSD-3-Clause": /Redistribution and use.*?SUCH\s+DAMAGE\./s,
};
const SYSTEM_TEXTS = "/usr/share/common-licenses";

export async function licencesOf({ tree, product, dependencies, withNode }: Contents): Promise<string> {
  const read = (path: string): Promise<string> => readFile(join(tree, path), "utf8");
  const own: Texts = new Map();
  for (const dependency of dependencies) {
    const paths = (await listFiles(join(tree, dependency.folder)))
      .filter((file) => LICENCE_FILE.test(basename(file)))
      .map((file) => join(dependency.folder, file));
    const texts = await Promise.all(paths.map(async (path) => `-- ${path}\n\n${await read(path)}`));
    if (texts.length > 0) own.set(dependency, texts.join("\n"));
  }

  const sections = [`== ${product.name} ${product.version} ==`, await read("LICENSE")];
  if (withNode) sections.push(`== node ${process.versions.node} ==`, await read(NODE_LICENCE));
  for (const each of dependencies) {
    const { name, version } = each.manifest;
    sections.push(`== ${name} ${version} ==`, own.get(each) ?? (await substituteLicence(each, own)));
    for (const { name: library, author, license } of linkedInto(name)) {
      const terms = (await termsOf(license, own)) ?? "Its package does not include the text.";
      sections.push(`-- ${library}, by ${author}, is linked into its binary, under ${license}`, terms);
    }
  }
  return sections.map((text) => `${text.trimEnd()}\n`).join("\n");
}

/** A licence's standard terms, taken from another package that has it, or else from the system. */
async function termsOf(license: string, own: Texts): Promise<string | undefined> {
  for (const [{ manifest }, text] of own) {
    const terms = manifest.license === license && TERMS[license]?.exec(text)?.[0];
    if (terms) return terms;
  }
  return readFile(join(SYSTEM_TEXTS, license), "utf8").catch(() => undefined);
}

/** The licence text for a package that comes with no licence file. */
async function substituteLicence({ manifest }: Dependency, own: Texts): Promise<string> {
  const { name, version, license, author } = manifest;
  for (const [{ manifest: parent }, text] of own) {
    const isItsBinary = parent.optionalDependencies?.[name] === version && parent.license === license;
    if (isItsBinary) return `This is the binary of ${parent.name}.\n\n${text}`;
  }
  const terms = license && (await termsOf(license, own));
  const holder = typeof author === "string" ? author : author?.name;
  if (terms && holder)
    return `It has no licence file. Its package.json names the author ${holder}, and ${license}:\n\n${terms}`;
  throw new SoamError(
    "BUILD_FAILED",
    `${name} ${version} has no licence file, and declares ${license ?? "no licence"}. Use a version that has one.`,
  );
}
