// What a release holds, as its SBOM, licences and requirements need to know it.
import { readFile } from "node:fs/promises";
import { join } from "node:path";
import type { Stamp } from "../../dist/symphony/stamp.js";

/** The fields of a package.json that a release reads. */
export interface Manifest {
  name: string;
  version: string;
  license?: string;
  author?: string | { name: string };
  engines?: { node?: string };
  bin?: Record<string, string>;
  files?: string[];
  dependencies?: Record<string, string>;
  optionalDependencies?: Record<string, string>;
}

export interface Dependency {
  /** Like every path here, from the top of the release. */
  folder: string;
  manifest: Manifest;
  /** The lock file's hash of its tarball. */
  integrity: string | undefined;
}

/** The newest symbol versions that a binary asks for. One that it does not use is undefined. */
export type Needs = Record<"GLIBC" | "GLIBCXX" | "CXXABI", string | undefined>;

export interface Binary {
  path: string;
  needs: Needs;
  /** Only a shim has one. */
  stamp: Stamp | undefined;
}

export interface Contents {
  tree: string;
  product: Manifest;
  dependencies: Dependency[];
  binaries: Binary[];
  withNode: boolean;
}

export async function readManifest(folder: string): Promise<Manifest> {
  return JSON.parse(await readFile(join(folder, "package.json"), "utf8")) as Manifest;
}
