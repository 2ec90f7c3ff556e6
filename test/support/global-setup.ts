import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { build } from "esbuild";
import { BUNDLED_SERVICE, command, fixture, processesUnder, root, succeed } from "./processes.js";

export default async function setup() {
  for (const name of Object.keys(process.env))
    if (/^(SOAM_|SCALER_|BINARY_TYPE$)/.test(name)) delete process.env[name];
  // Node reads these as it starts, which can double the time of a command. Only npm needs them.
  process.env.NPM_CA_CERTS = process.env.NODE_EXTRA_CA_CERTS ?? "";
  delete process.env.NODE_EXTRA_CA_CERTS;
  const folder = mkdtempSync(join(tmpdir(), "soam-bridge-test-"));
  process.env.TMPDIR = folder;
  process.env.XDG_STATE_HOME = join(folder, "state");
  process.env.SOAM_BRIDGE_SOCKETS = join(folder, "sockets");
  process.env.SOAM_BRIDGE_LIVE_ADDRESS = "127.0.0.1";
  process.env.SOAM_BRIDGE_CACHE = join(root, ".cache/native");
  await build({
    entryPoints: [fixture("service.js")],
    outfile: BUNDLED_SERVICE,
    bundle: true,
    platform: "node",
    format: "esm",
    keepNames: true,
    external: ["koffi"],
    alias: { msgpackr: "./node_modules/msgpackr/index.js" },
  });
  // Compiles once what every test file would otherwise compile.
  await succeed(command, ["local", "exec", "--", command, "native", "build"]);

  return () => {
    // vitest's own helpers are still running at this point.
    const left = processesUnder(folder).filter((line) => !/node_modules\/(@esbuild|vitest)/.test(line));
    rmSync(folder, { recursive: true, force: true });
    if (left.length === 0) return;
    process.exitCode = 1;
    throw new Error(`The tests left processes behind:\n${left.join("\n")}`);
  };
}
