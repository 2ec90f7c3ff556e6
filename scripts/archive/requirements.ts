// REQUIREMENTS.md: what each kind of host needs for this very release.
import { readFile } from "node:fs/promises";
import { basename, join } from "node:path";
import { SoamError } from "../../dist/errors.js";
import { describeSdk, IBM_SDK } from "../../dist/symphony/stamp.js";
import { PREBUILT_ACCOUNT_FILTER } from "../../dist/up/account-filter.js";
import { newest } from "./binaries.js";
import type { Binary, Contents, Needs } from "./contents.js";
import { NODE_PROGRAM } from "./node.js";

const LIBRARY_COLUMNS = ["glibc", "libstdc++"];

function markdown(header: string[], rows: string[][]): string {
  const line = (cells: string[]): string => `| ${cells.join(" | ")} |\n`;
  return `${line(header)}|${"---|".repeat(header.length)}\n${rows.map(line).join("")}`;
}

function libraryCells(binaries: Binary[]): string[] {
  const of = (family: keyof Needs): string | undefined => newest(binaries.map(({ needs }) => needs[family]));
  const cxx = (["GLIBCXX", "CXXABI"] as const).filter(of).map((family) => `${family}_${of(family)}`);
  return [of("GLIBC") ?? "none", cxx.join(", ") || "none"];
}

function nameOf({ path, stamp }: Binary, { dependencies }: Contents): string {
  if (stamp) return `The shim for ${describeSdk(stamp)}`;
  if (path.startsWith(PREBUILT_ACCOUNT_FILTER)) return "The account filter of `up`";
  if (path === NODE_PROGRAM) return `Node ${process.versions.node}`;
  const manifest = dependencies.findLast(({ folder }) => path.startsWith(`${folder}/`))?.manifest;
  return manifest ? `${manifest.name} ${manifest.version}` : `The local grid's ${basename(path)}`;
}

/** The version that the hosts' launcher insists on. */
async function oldestPython(tree: string): Promise<string> {
  const launcher = "service-package/start-service";
  const found = /version_info < \((\d+), (\d+)\)/.exec(await readFile(join(tree, launcher), "utf8"));
  if (found) return `${found[1]}.${found[2]}`;
  throw new SoamError("BUILD_FAILED", `${launcher} no longer tests Python's version. Update oldestPython.`);
}

export async function requirementsOf(contents: Contents): Promise<string> {
  const { tree, product, binaries, withNode } = contents;
  const isForSymphony = ({ stamp }: Binary): boolean => stamp?.name === IBM_SDK;
  const onBridge = binaries.filter(
    (each) =>
      !each.path.startsWith("prebuilt/") ||
      each.path.startsWith(PREBUILT_ACCOUNT_FILTER) ||
      isForSymphony(each),
  );
  const onCompute = onBridge.filter(
    ({ path, stamp }) => stamp || path === NODE_PROGRAM || /koffi/.test(path),
  );
  const onLocal = binaries.filter((each) => !isForSymphony(each));
  const node = `${product.engines?.node?.replace(">=", "")} or later`;
  const ownNode = withNode ? `${process.versions.node}, inside` : node;
  const python = `${await oldestPython(tree)} or later, with cloudpickle`;
  const hosts = [
    ["Bridge host", ...libraryCells(onBridge), ownNode, "none"],
    ["Compute host", ...libraryCells(onCompute), withNode ? `${node}, or \`--bundle-node\`` : node, python],
    ["Compute host, `--runner python`", ...libraryCells([]), "none", `${python} and Symphony's soamapi`],
    ["Local grid", ...libraryCells(onLocal), ownNode, python],
  ];
  const files = binaries.map((each) => [nameOf(each, contents), ...libraryCells([each]), `\`${each.path}\``]);
  const notes = [
    "These are the oldest versions that the binaries below accept. Symphony's libraries have needs of their own.",
    ...(withNode ? [] : ["So has your Node."]),
    ...(binaries.some(isForSymphony) ? [] : ["So has a shim for Symphony, which this release lacks."]),
  ];
  return [
    `# What ${product.name} ${product.version} needs, on Linux ${process.arch}\n`,
    markdown(["Host", ...LIBRARY_COLUMNS, "Node", "Python"], hosts),
    `${notes.join("\n")}\n`,
    markdown(["Binary", ...LIBRARY_COLUMNS, "File"], files),
  ].join("\n");
}
