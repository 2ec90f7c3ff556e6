// An instance does not start in its package's folder, so a start command must name the package's files in full.
import { list } from "tar";
import { SoamError } from "../errors.js";
import { didYouMean } from "../support/suggest.js";
import type { Contents } from "./contents.js";

const DEPLOY_DIR = `\${SOAM_DEPLOY_DIR}/`;

/** Where the contents are not known, only `./` marks a file as the package's. */
export function anchorStartCommand(command: string, contents: Contents | undefined): string {
  const start = command.search(/\S/);
  return command.replace(/(?:"[^"]*"|\S)+/g, (word: string, at: number) => {
    const [, quote = "", bare = word] = /^(")([^"]*)"$/.exec(word) ?? [];
    const prefix = [DEPLOY_DIR, "./"].find((each) => bare.startsWith(each)) ?? "";
    const path = bare.slice(prefix.length);
    const anchored = quote + DEPLOY_DIR + path + quote;
    if (!contents) return prefix ? anchored : word;
    const entry = contents.get(path);
    const isProgram = at === start;
    if (!entry && prefix && isProgram) {
      const message = `The package has no ${path}, which --start-cmd runs.${didYouMean(path, contents.keys()) || " Check --package."}`;
      throw new SoamError("INVALID_ARGUMENT", message);
    }
    // A bare word, such as serve, is more likely an argument than the file of that name.
    if (!entry || !(prefix || (entry !== "folder" && (isProgram || /[./]/.test(word))))) return word;
    if (isProgram && (entry === "folder" || !entry.runs))
      throw new SoamError(
        "INVALID_ARGUMENT",
        `--start-cmd runs ${path}, which has no run bit. Set it: chmod +x ${path}`,
      );
    return anchored;
  });
}

/** Undefined for an archive that is no tar file. Its own deployment.xml may set run bits, so all count as set. */
export async function contentsOfArchive(archive: string, name: string): Promise<Contents | undefined> {
  if (!/\.(tar|tar\.gz|tgz)$/.test(archive)) return undefined;
  const contents: Contents = new Map();
  await list({
    file: archive,
    strict: true,
    onReadEntry: ({ path, type }) =>
      void contents.set(
        path.replace(/^\.\/|\/$/g, ""),
        type === "Directory" ? "folder" : { source: "", runs: true },
      ),
  }).catch((cause: Error) => {
    throw new SoamError(
      "INVALID_ARGUMENT",
      `${name} is not a whole tar archive (${cause.message}). Make it again.`,
      { cause },
    );
  });
  return contents;
}
