// A CycloneDX bill of materials. It has no date or serial number, so equal content gives equal bytes.
import { join } from "node:path";
import { sha256Of } from "../../dist/support/files.js";
import type { Binary, Contents, Dependency, Manifest } from "./contents.js";
import { linkedInto } from "./linked.js";
import { NODE_PROGRAM } from "./node.js";

function component(type: string, reference: string, { name, version, license }: Manifest): object {
  return { type, "bom-ref": reference, name, version, licenses: license ? [{ expression: license }] : [] };
}

function purlOf({ name, version }: Manifest): string {
  return `pkg:npm/${name.replace("@", "%40")}@${version}`;
}

function libraryOf({ folder, manifest, integrity }: Dependency): object {
  const sha512 = /sha512-(\S+)/.exec(integrity ?? "")?.[1];
  return {
    ...component("library", folder, manifest),
    purl: purlOf(manifest),
    hashes: sha512 ? [{ alg: "SHA-512", content: Buffer.from(sha512, "base64").toString("hex") }] : [],
    components: linkedInto(manifest.name).map(({ name, author, license }) => ({
      type: "library",
      name,
      author,
      licenses: [{ expression: license }],
    })),
  };
}

async function fileOf(tree: string, { path, stamp }: Binary): Promise<object> {
  const node = { name: "node", version: process.versions.node, license: "MIT" };
  return {
    ...(path === NODE_PROGRAM
      ? { ...component("application", path, node), purl: `pkg:generic/node@${node.version}` }
      : { type: "file", "bom-ref": path, name: path }),
    hashes: [{ alg: "SHA-256", content: await sha256Of(join(tree, path)) }],
    properties:
      stamp &&
      Object.entries(stamp).map(([key, value]) => ({ name: `soam-bridge:shim:${key}`, value: `${value}` })),
  };
}

/** Finds each dependency as Node would: in the nearest node_modules at or above the folder. */
function usedBy(folder: string, manifest: Manifest, all: Dependency[]): string[] {
  return Object.keys({ ...manifest.dependencies, ...manifest.optionalDependencies }).flatMap((name) => {
    const ending = `node_modules/${name}`;
    const isInReach = (path: string): boolean =>
      path.endsWith(ending) && `${folder}/`.startsWith(path.slice(0, -ending.length));
    return (
      all
        .map((each) => each.folder)
        .filter(isInReach)
        .sort((a, b) => b.length - a.length)[0] ?? []
    );
  });
}

export async function sbomOf({ tree, product, dependencies, binaries, withNode }: Contents): Promise<object> {
  return {
    bomFormat: "CycloneDX",
    specVersion: "1.5",
    version: 1,
    metadata: { component: { ...component("application", product.name, product), purl: purlOf(product) } },
    components: [
      ...dependencies.map(libraryOf),
      ...(await Promise.all(binaries.map((binary) => fileOf(tree, binary)))),
    ],
    dependencies: [
      {
        ref: product.name,
        dependsOn: [...usedBy("", product, dependencies), ...(withNode ? [NODE_PROGRAM] : [])],
      },
      ...dependencies.map(({ folder, manifest }) => ({
        ref: folder,
        dependsOn: usedBy(folder, manifest, dependencies),
      })),
    ],
  };
}
