// Symphony ships soamapi as bytecode, in a folder of lib64 for each version of Python that it supports.
import { readdir } from "node:fs/promises";
import { dirname } from "node:path";
import type { Install } from "./install.js";

/**
 * The Python versions that build 603035 of 7.3.2 supports. Only 3.6.7 and 3.8.0 have been seen on an install;
 * the others' patch numbers may differ.
 */
export const USUAL_PYTHON_APIS = ["2.7.2", "3.4.0", "3.6.7", "3.8.0", "3.9.0", "3.10.0", "3.12.0"];

export const pythonApiFolder = (version: string): string => `pythonapi_${version}`;
export const minorOf = (version: string): string => version.split(".").slice(0, 2).join(".");

/** The versions that name its folders, oldest first. An install for clients in other languages may have none. */
export async function pythonApisOf({ library }: Install): Promise<string[]> {
  return (await readdir(dirname(library)))
    .flatMap((name) => /^pythonapi_(\d+\.\d+(?:\.\d+)?)$/.exec(name)?.[1] ?? [])
    .sort((a, b) => a.localeCompare(b, "en", { numeric: true }));
}

export function pythonApiFor(version: string, apis: string[]): string | undefined {
  return apis.findLast((each) => minorOf(each) === minorOf(version));
}

/** Why no service can run on that version of Python. Undefined if one can, or if the install cannot tell. */
export async function missingPythonApi(install: Install, version: string): Promise<string | undefined> {
  const apis = await pythonApisOf(install);
  if (apis.length === 0 || pythonApiFor(version, apis)) return undefined;
  const versions = [...new Set(apis.map(minorOf))].join(", ");
  return `Symphony has no soamapi for Python ${version} in ${dirname(install.library)}. It has one for ${versions}.`;
}

/** A warning about a version that is not among the usual ones. `consequence` follows "so". */
export function unusualPythonWarning(version: string, consequence: string): string {
  const usual = USUAL_PYTHON_APIS.map(minorOf).join(", ");
  return `Symphony 7.3.2 has no soamapi for Python ${version}, so ${consequence}. It has one for ${usual}.`;
}
