// The command line of scripts/release.
import { resolve } from "node:path";
import { Command, InvalidArgumentError } from "commander";
import { messageOf } from "../../dist/errors.js";
import { shipped } from "../../dist/support/files.js";
import { buildRelease, type ReleaseOptions } from "./release.js";

function parseVersion(text: string): string {
  if (/^\d+(\.\d+)+$/.test(text)) return text;
  throw new InvalidArgumentError("Give a version such as 7.3.2.");
}

const program = new Command("scripts/release")
  .description("Build an archive that installs with no root, registry or compiler, and print its path.")
  .option("--out <folder>", "where to write it (default: out/ in the checkout)")
  .option("--with-node", "put the Node that runs this command inside")
  .option("--shim <file>", "a shim that `soam-bridge native build` compiled on a Symphony host")
  .option(
    "--symphony <version>",
    "the Symphony that the shim must fit (default: the install that $SOAM_HOME names, or else 7.3.2)",
    parseVersion,
  )
  .configureOutput({ outputError: (text, write) => write(text.replace(/^error:/, "soam-bridge:")) })
  .exitOverride(({ exitCode }) => process.exit(exitCode === 0 ? 0 : 2));

const options = program
  .parse()
  .opts<Partial<Pick<ReleaseOptions, "out" | "withNode" | "shim" | "symphony">>>();
if (options.symphony && options.shim === undefined) program.error("error: --symphony needs --shim.");

const stop = new AbortController();
for (const signal of ["SIGINT", "SIGTERM", "SIGHUP"]) process.on(signal, () => stop.abort());

try {
  const out = resolve(options.out ?? shipped("out"));
  const say = (text: string): void => console.error(`== ${text}`);
  console.log(await buildRelease({ ...options, out, say, signal: stop.signal }));
} catch (error) {
  console.error(
    `soam-bridge: ${stop.signal.aborted ? "Stopped. No archive was written." : messageOf(error)}`,
  );
  process.exitCode = stop.signal.aborted ? 130 : 1;
}
