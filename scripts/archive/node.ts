// The Node inside a release, laid out as nodejs.org's is, where `deploy --bundle-node` looks for its licence.
import { existsSync } from "node:fs";
import { cp } from "node:fs/promises";
import { join, resolve } from "node:path";
import { SoamError } from "../../dist/errors.js";
import { librariesOf } from "./binaries.js";
import type { BuildContext } from "./tools.js";

export const NODE_PROGRAM = "runtime/bin/node";
export const NODE_LICENCE = "runtime/LICENSE";

const LICENCE_PLACES = ["", "share/doc/nodejs", "share/doc/node", "share/licenses/nodejs"];
const ON_EVERY_HOST = /^(ld-linux.*|lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+))\.so/;

export async function addNode(tree: string, context: BuildContext): Promise<void> {
  const { execPath } = process;
  const refusal = (problem: string): SoamError =>
    new SoamError(
      "BUILD_FAILED",
      `${execPath} cannot be shipped: ${problem}. Put a Node from nodejs.org first on PATH, or leave out --with-node.`,
    );
  const others = (await librariesOf(execPath, context)).filter((name) => !ON_EVERY_HOST.test(name));
  if (others.length > 0) throw refusal(`it needs this system's ${others.join(", ")}`);
  const licence = LICENCE_PLACES.map((place) => resolve(execPath, "../..", place, "LICENSE")).find(
    existsSync,
  );
  if (!licence) throw refusal("its LICENSE file was not found");
  await cp(execPath, join(tree, NODE_PROGRAM));
  await cp(licence, join(tree, NODE_LICENCE), { dereference: true });
}
