// Runs the commands of the docs as they are printed.
import { spawnSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { programPath, skipUnlessInCi } from "./batch-systems.js";
import { fileOf } from "./files.js";
import { root, succeed } from "./processes.js";

/** The fenced blocks of a page, or of the section with that heading, without the indent of a list. */
export function blocksOf(page, heading) {
  const text = readFileSync(join(root, page), "utf8");
  const section = heading ? text.split(/^## /m).find((each) => each.startsWith(`${heading}\n`)) : text;
  return [...section.matchAll(/^( *)(```|~~~).*\n([\s\S]*?)^ *\2/gm)].map(([, indent, , block]) =>
    block.replace(new RegExp(`^${indent}`, "gm"), ""),
  );
}

/** Gives each block the name of its pattern. Throws for a block that has none, so that a new one cannot go unrun. */
export function nameBlocks(blocks, patterns) {
  const named = Object.entries(patterns).map(([name, pattern]) => [
    name,
    blocks.find((each) => pattern.test(each)),
  ]);
  const missing = named.find(([, block]) => block === undefined);
  if (missing) throw new Error(`No block matches ${patterns[missing[0]]}.`);
  const unknown = blocks.find((each) => !named.some(([, block]) => block === each));
  if (unknown) throw new Error(`No test runs this block. Run it, or say what does:\n${unknown}`);
  return Object.fromEntries(named);
}

export function substitute(block, replacements) {
  return Object.entries(replacements).reduce((text, [printed, actual]) => {
    if (!text.includes(printed)) throw new Error(`There is no ${printed} in:\n${text}`);
    return text.replaceAll(printed, () => actual);
  }, block);
}

const ISOLATION = [
  ...(process.getuid() === 0 ? [] : ["--map-root-user"]),
  ...["--net", "--pid", "--fork", "--kill-child", "--mount-proc"],
];

export function needsNetworkNamespace() {
  const { status, stderr, error } = spawnSync("unshare", [...ISOLATION, programPath("ip") ?? "ip", "link"]);
  if (status !== 0) skipUnlessInCi("network namespace", String(error ?? stderr).trim());
}

/** Runs a script until a command fails, with only loopback, so that printed ports are free. All that it starts ends with it. */
export function runIsolated(script, options) {
  // With one address only, glibc takes IPv4 to be unconfigured and resolves nothing.
  const network = '"$0" link set lo up && "$0" address add 127.0.0.2/8 dev lo';
  // The script is not the first process, which would be deaf to signals.
  const first = `${network} && timeout 150 bash -e -o pipefail "$1"; exit $?`;
  return succeed(
    "unshare",
    [...ISOLATION, "/bin/sh", "-c", first, programPath("ip"), fileOf("printed.sh", script)],
    options,
  );
}
