// Puts a release together. Its folder is the npm package, with its dependencies and binaries in place.
import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { withScratch } from "../../dist/support/files.js";
import { prepareOutput, writeArchive } from "./archive.js";
import { findBinaries } from "./binaries.js";
import { installDependencies } from "./dependencies.js";
import { licencesOf } from "./licences.js";
import { addNode } from "./node.js";
import { addProduct } from "./product.js";
import { requirementsOf } from "./requirements.js";
import { sbomOf } from "./sbom.js";
import { addAccountFilter, addShims, checkGivenShim } from "./shims.js";
import type { BuildContext } from "./tools.js";

export interface ReleaseOptions extends BuildContext {
  out: string;
  withNode?: boolean;
  shim?: string;
  symphony?: string;
}

/** Returns the archive's path. */
export async function buildRelease(options: ReleaseOptions): Promise<string> {
  const { out, withNode = false, shim, symphony, say } = options;
  const given = shim === undefined ? undefined : await checkGivenShim(shim, symphony);
  await prepareOutput(out);
  return withScratch("soam-release-", async (tree) => {
    if (withNode) await addNode(tree, options);
    say("Installing the lock file's production packages");
    const dependencies = await installDependencies(tree, options);
    const product = await addProduct(tree);
    await addShims(tree, given, options);
    await addAccountFilter(tree, options);

    const binaries = await findBinaries(tree, options);
    const contents = { tree, product, dependencies, binaries, withNode };
    await writeFile(join(tree, "REQUIREMENTS.md"), await requirementsOf(contents));
    await writeFile(join(tree, "LICENSES.txt"), await licencesOf(contents));
    await writeFile(join(tree, "sbom.cdx.json"), `${JSON.stringify(await sbomOf(contents), null, 2)}\n`);

    const name = `${product.name}-${product.version}-linux-${process.arch}${withNode ? "-node" : ""}`;
    say(`Writing ${name}.tar.gz`);
    return writeArchive(tree, name, out, options);
  });
}
