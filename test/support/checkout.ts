import { cpSync } from "node:fs";
import { basename, join } from "node:path";
import { root, scratch, succeed } from "./processes.js";

const GENERATED = [".git", "node_modules", "dist", ".venv", ".cache"];

/** For the files whose tests run npm: gives back what the global set-up took away. */
export function letNpmReachItsRegistry() {
  if (process.env.NPM_CA_CERTS) process.env.NODE_EXTRA_CA_CERTS = process.env.NPM_CA_CERTS;
}

/** A repository of the working tree as it is now, with nothing installed or built. */
export async function freshCheckout() {
  const folder = join(scratch(), "checkout");
  cpSync(root, folder, {
    recursive: true,
    filter: (path) => path === root || !GENERATED.includes(basename(path)),
  });
  const git = (...args) =>
    succeed("git", ["-c", "user.name=test", "-c", "user.email=test@example.invalid", ...args], {
      cwd: folder,
    });
  await git("init", "--quiet");
  await git("add", "--all");
  await git("commit", "--quiet", "--no-gpg-sign", "--no-verify", "--message", "A copy for a test");
  return folder;
}

/** The rows of the demo's two tables. */
export function readDemo(stdout) {
  const rows = (pattern) => [...stdout.matchAll(pattern)].map(({ groups }) => groups);
  return {
    prices: rows(/^(?:call|put) .*% +(?<simulated>[\d.]+) +[\d.]+ +(?<exact>[\d.]+) {2}ok$/gm),
    instances: rows(/^(?<host>local-\d+) +(?<instance>\d+) +(?<tasks>\d+)$/gm),
  };
}
