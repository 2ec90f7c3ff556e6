// What compiled files need of a host, read from the files themselves.
import { open } from "node:fs/promises";
import { join } from "node:path";
import { listFiles } from "../../dist/support/files.js";
import { PREBUILT_SHIMS } from "../../dist/symphony/prebuilt.js";
import { readStamp } from "../../dist/symphony/stamp.js";
import type { Binary } from "./contents.js";
import { type BuildContext, runTool } from "./tools.js";

function readelf(option: string, file: string, context: BuildContext): Promise<string> {
  // Its words are translated in other locales.
  const command = ["env", "LC_ALL=C", "readelf", "--wide", option, file];
  return runTool(
    command,
    "A release needs readelf (apt install binutils, or dnf install binutils).",
    context,
  );
}

function captures(text: string, pattern: RegExp): string[] {
  return [...text.matchAll(pattern)].flatMap(([, found]) => found ?? []);
}

export function newest(versions: (string | undefined)[]): string | undefined {
  return versions
    .filter((version) => version !== undefined)
    .sort((a, b) => b.localeCompare(a, "en", { numeric: true }))[0];
}

export async function librariesOf(file: string, context: BuildContext): Promise<string[]> {
  return captures(await readelf("--dynamic", file, context), /\(NEEDED\).*\[(.+)\]/g);
}

async function isElf(path: string): Promise<boolean> {
  const file = await open(path);
  try {
    return (await file.read(Buffer.alloc(4), 0, 4)).buffer.toString("latin1") === "\x7fELF";
  } finally {
    await file.close();
  }
}

export async function findBinaries(tree: string, context: BuildContext): Promise<Binary[]> {
  const binaries: Binary[] = [];
  for (const path of await listFiles(tree)) {
    const file = join(tree, path);
    if (!(await isElf(file))) continue;
    const [, wanted = ""] = (await readelf("--version-info", file, context)).split("Version needs section");
    const of = (family: string): string | undefined =>
      newest(captures(wanted, new RegExp(`Name: ${family}_([\\d.]+)`, "g")));
    binaries.push({
      path,
      needs: { GLIBC: of("GLIBC"), GLIBCXX: of("GLIBCXX"), CXXABI: of("CXXABI") },
      stamp: path.startsWith(PREBUILT_SHIMS) ? await readStamp(file) : undefined,
    });
  }
  return binaries;
}
