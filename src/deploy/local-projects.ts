// pip builds a local project in its own folder, where it leaves files and finds stale ones. So it gets a copy.
import { existsSync } from "node:fs";
import { copyFile, mkdir, readdir, readFile, realpath, rm, stat, symlink, writeFile } from "node:fs/promises";
import { basename, dirname, join, relative } from "node:path";
import { invalid, messageOf } from "../errors.js";
import { enterFolder, type Folder, type LeftOut, reasonToLeaveOut } from "../support/private-files.js";
import { runProgram } from "../support/programs.js";

/** What earlier builds and other tools have left, by its path in the project. */
const LEFTOVER =
  /^build\/(lib|bdist|temp|scripts)([.-][^/]*)?$|(^|\/)(\.git|__pycache__|\.(tox|nox|eggs|\w+_cache)|[^/]+\.egg-info)$/;
/** A build reads these, so they go even where the umask hides whether they are private. */
const BUILD_INPUT =
  /^(pyproject\.toml|setup\.cfg|MANIFEST\.in|requirements[^/]*\.txt|\.gitignore)$|(^|\/)(README|LICEN[CS]E|CHANGE(S|LOG)|VERSION|CMakeLists|Makefile)(\.(md|rst|txt))?$/;
/** A larger file is linked and not copied, since it is data that no build writes to. */
const MAX_COPIED_BYTES = 2 ** 23;
const GIT_TIMEOUT_MS = 120_000;

/** Gives the folder $2 the history of the working tree $1. Only the files that have changed in $1 count as changed. */
const SHARE_HISTORY = `set -e
unset GIT_DIR GIT_WORK_TREE GIT_INDEX_FILE
git clone --quiet --mirror --shared "$1" "$2/.git"
cd "$2"
git config core.bare false
git config status.showUntrackedFiles no
git read-tree HEAD
git ls-files -z | git update-index -z --skip-worktree --stdin
git -C "$1" diff --name-only --no-renames --diff-filter=a -z HEAD | git update-index -z --no-skip-worktree --stdin`;

/** Copies a project to somewhere under `into`, less the private files that are not `named`. */
export async function copyProject(
  project: string,
  into: string,
  named: string[],
  signal: AbortSignal,
): Promise<{ copy: string; leftOut: LeftOut[] }> {
  const real = await realpath(project);
  const repository = repositoryOf(real);
  const top = repository ?? dirname(real);
  const inCopy = (path: string): string => join(into, basename(top), relative(top, path));
  const copy = inCopy(real);
  const leftOut: LeftOut[] = [];

  /** With `onlyNamed`, the folder is private, and is entered for the sake of a named file. */
  const copyFolder = async (source: string, folder: Folder, onlyNamed: boolean): Promise<void> => {
    await mkdir(join(copy, relative(project, source)), { recursive: true });
    for (const name of (await readdir(source)).sort()) {
      signal.throwIfAborted();
      const path = join(source, name);
      const inProject = relative(project, path);
      const found = await stat(path).catch(() => undefined);
      if (!found || LEFTOVER.test(inProject) || isEnvironment(path)) continue;
      const target = await realpath(path);
      if (folder.within.includes(target) || into.startsWith(`${target}/`)) continue;
      const reason = await reasonToLeaveOut(path, target, found, folder);
      const isInput = reason === "unclear" && BUILD_INPUT.test(inProject);
      const staysOut = !named.includes(path) && (onlyNamed || (reason !== undefined && !isInput));
      if (staysOut && reason && !onlyNamed) leftOut.push({ path, reason });
      if (staysOut && !named.some((each) => each.startsWith(`${path}/`))) continue;
      if (found.isDirectory()) await copyFolder(path, await enterFolder(path, folder), staysOut);
      else if (found.size > MAX_COPIED_BYTES) await symlink(target, join(copy, inProject));
      else if (found.isFile()) await copyFile(path, join(copy, inProject));
    }
  };
  await copyFolder(project, await enterFolder(project), false).catch((cause: unknown) => {
    signal.throwIfAborted();
    throw invalid(
      `Cannot copy ${project} to build it: ${messageOf(cause)}. Check that you can read it, and that TMPDIR has room.`,
    );
  });
  // A build may read what lies around it, such as ../README.md.
  for (let inner = real; inner !== top; inner = dirname(inner))
    for (const name of await readdir(dirname(inner)).catch(() => [])) {
      const beside = join(dirname(inner), name);
      if (beside !== inner && name !== ".git") await symlink(beside, inCopy(beside));
    }
  // If git cannot read the repository, a build that needs it says so itself.
  if (repository)
    await runProgram("/bin/sh", ["-c", SHARE_HISTORY, "sh", repository, inCopy(repository)], {
      signal,
      timeoutMs: GIT_TIMEOUT_MS,
    });
  return { copy, leftOut };
}

function isEnvironment(path: string): boolean {
  return existsSync(join(path, "pyvenv.cfg")) || existsSync(join(path, "conda-meta"));
}

function repositoryOf(folder: string): string | undefined {
  if (existsSync(join(folder, ".git"))) return folder;
  return folder === "/" ? undefined : repositoryOf(dirname(folder));
}

/** pip notes the folder that it built from. A copy's differs each time, and so would the package's name. */
export async function forgetCopies(sitePackages: string): Promise<void> {
  for (const name of await readdir(sitePackages).catch(() => [])) {
    const origin = join(sitePackages, name, "direct_url.json");
    if (!existsSync(origin) || !JSON.parse(await readFile(origin, "utf8")).dir_info) continue;
    const record = join(sitePackages, name, "RECORD");
    await writeFile(record, (await readFile(record, "utf8")).replace(/^.*\/direct_url\.json,.*\r?\n/m, ""));
    await rm(origin);
  }
}
