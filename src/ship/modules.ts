// Chooses the Python modules and packages beside a script. It enters no other folder, so those may be of any size.
import { basename, join } from "node:path";
import { enterFolder } from "../support/private-files.js";
import { type Collector, exists, type Place } from "./collector.js";
import { importsOf } from "./imports.js";

const IDENTIFIER = /^[\p{ID_Start}_]\p{ID_Continue}*$/u;
const MODULE = /^[^.].*\.py$|^[^.]+\.(cpython-[^.]+|abi3)\.so$/;
const LIBRARY = /\.so(\.\d+)*$/;

/** A folder that Python would search for modules. */
interface Package {
  place: Place;
  /** Its dotted name, which is empty for the script's folder. */
  name: string;
  /** It has no `__init__.py`. Any folder could be one of these, so it takes only what is imported. */
  isNamespace: boolean;
}

export const isPackage = (folder: string): Promise<boolean> => exists(join(folder, "__init__.py"));

/** If Python could import what is at this path, the path with no suffix, or that of its package. */
export async function moduleAt(path: string): Promise<string | undefined> {
  if (!MODULE.test(basename(path))) return (await isPackage(path)) ? path : undefined;
  return (await exists(path)) ? path.replace(/(\/__init__)?\.[^/]*$/, "") : undefined;
}

/** Returns the dotted names that the shipped modules import. */
export async function addModules(collector: Collector, beside: string): Promise<Set<string>> {
  const imported = new Set<string>();
  const place = { path: beside, top: beside, rules: await enterFolder(beside) };
  const pending: Package[] = [{ place, name: "", isNamespace: false }];
  /** By dotted name, what goes only if it is imported. */
  const onDemand = new Map<string, () => Promise<void>>();

  const visit = async (entry: string, parent: Package): Promise<void> => {
    const path = join(parent.place.path, entry);
    const name = [parent.name, entry.split(".")[0]].filter(Boolean).join(".");
    const add = async (): Promise<void> => {
      const inner = await collector.add(entry, parent.place);
      if (inner && IDENTIFIER.test(entry))
        pending.push({ place: inner, name, isNamespace: !(await isPackage(path)) });
      const source = entry.endsWith(".py") ? collector.files.get(path)?.content.toString() : undefined;
      for (const each of source ? importsOf(source, parent.name) : []) imported.add(each);
    };
    if (MODULE.test(entry) || (parent.name && LIBRARY.test(entry))) await add();
    else if (!parent.isNamespace && (await isPackage(path))) await add();
    else onDemand.set(`${name}/${entry}`, add);
  };

  while (pending.length > 0 && !collector.sizes.hasCountedEnough) {
    const next = pending.pop() as Package;
    collector.folders.add(next.place.path);
    await collector.forEachIn(next.place, (entry) => {
      const isCandidate = entry.isFile()
        ? MODULE.test(entry.name) || LIBRARY.test(entry.name)
        : IDENTIFIER.test(entry.name) || MODULE.test(entry.name) || LIBRARY.test(entry.name);
      return isCandidate ? visit(entry.name, next) : undefined;
    });
    for (const [key, add] of pending.length > 0 ? [] : onDemand) {
      if (!imported.has(key.split("/")[0] as string)) continue;
      onDemand.delete(key);
      await add();
    }
  }
  return imported;
}
