// The local grid's folder, laid out like a Symphony install.
import { existsSync } from "node:fs";
import { chmod, mkdir, readdir, readFile, rm, symlink, writeFile } from "node:fs/promises";
import { delimiter, dirname, join } from "node:path";
import { SoamError } from "../errors.js";
import { digestFiles, listFiles, shipped } from "../support/files.js";
import { quoteForShell } from "../support/programs.js";
import { type BuildOptions, buildCached } from "../symphony/compiler.js";
import { editionOf, type Install, installAt, isLocalHome, LOCAL_MARKER } from "../symphony/install.js";
import { minorOf, pythonApiFolder, USUAL_PYTHON_APIS } from "../symphony/python-api.js";
import { sdkNameSource } from "../symphony/stamp.js";
import { COMMAND_NAMES } from "./commands/usage.js";
import type { LocalGridSettings } from "./settings.js";

/** A shim loads only on an SDK of the name that it was built for. It changes only if soam.h breaks compiled code. */
const SDK_NAME = "the local grid's SDK f0ee57c3";
const COMMAND_PROGRAM = "local-command";
const HOST_LIST = "conf/vem_resource.conf";

export function localInstall(home: string): Install {
  return installAt(home, "7.3.2", "linux-x86_64");
}

/** The name of one of the hosts that the grid has of its own. */
export function ownHostName(index: number): string {
  return `local-${String(index + 1).padStart(2, "0")}`;
}

/** What Symphony's profile script would set, and one setting of ours. Search paths go in front of their present values. */
function settingsOf(home: string): { plain: Record<string, string>; searchPaths: Record<string, string> } {
  const install = localInstall(home);
  const { version, platform, bin, library } = install;
  const hasEgo = editionOf(install) === "grid";
  return {
    plain: {
      SOAM_HOME: home,
      ...(hasEgo && { EGO_TOP: home }),
      SOAM_VERSION: version,
      BINARY_TYPE: platform,
      // Every host is this machine, so the live link need not listen on a network.
      SOAM_BRIDGE_LIVE_ADDRESS: "127.0.0.1",
    },
    searchPaths: {
      PATH: bin,
      LD_LIBRARY_PATH: dirname(library),
      PYTHONPATH: [join(dirname(library), "pythonapi"), dirname(library)].join(delimiter),
    },
  };
}

export function gridEnvironment(home: string, base: NodeJS.ProcessEnv): NodeJS.ProcessEnv {
  const { plain, searchPaths } = settingsOf(home);
  const joined = Object.entries(searchPaths).map(([name, first]) => [
    name,
    [first, base[name]].filter(Boolean).join(delimiter),
  ]);
  return { ...base, ...plain, ...Object.fromEntries(joined) };
}

export function gridEnvironmentScript(home: string): string {
  const { plain, searchPaths } = settingsOf(home);
  return [
    ...Object.entries(plain).map(([name, value]) => `export ${name}=${quoteForShell(value)}\n`),
    ...Object.entries(searchPaths).map(
      ([name, first]) => `export ${name}=${quoteForShell(first)}"\${${name}:+:$${name}}"\n`,
    ),
  ].join("");
}

/** Returns the folder that holds libsoambase and the grid's programs. A release has them compiled already. */
export async function buildLocalSdk(options: BuildOptions): Promise<string> {
  const prebuilt = shipped("prebuilt/local-sdk");
  const sdk = shipped("native/local-sdk");
  if (existsSync(prebuilt)) return prebuilt;
  const sources = (await listFiles(sdk)).filter((file) => /\.(h|cpp)$/.test(file));
  const compile = (folder: string, source: string, object: string): string[] => [
    ...["-I", join(sdk, "include"), "-c", join(sdk, source), "-o", join(folder, object)],
  ];
  const link = (folder: string, target: string, ...objects: string[]): string[] => [
    ...["-o", join(folder, target), ...objects.map((object) => join(folder, object))],
  ];
  return buildCached(
    {
      name: "local-sdk",
      description: "the local grid's SDK",
      inputs: [await digestFiles(sdk, sources)],
      files: { "name.cpp": sdkNameSource(SDK_NAME) },
      stages: (folder) => [
        [
          compile(folder, "base/client.cpp", "client.o"),
          compile(folder, "base/service.cpp", "service.o"),
          compile(folder, "src/SoamSrc.cpp", "sdk.o"),
          compile(folder, "sympingservice.cpp", "symping.o"),
          [join(sdk, "command.cpp"), "-o", join(folder, COMMAND_PROGRAM)],
        ],
        [
          [
            ...link(folder, "libsoambase.so", "client.o", "service.o", "name.cpp"),
            "-shared",
            "-Wl,-soname,libsoambase.so,-Bsymbolic-functions",
          ],
        ],
        [[...link(folder, "sympingservice", "symping.o", "sdk.o"), `-L${folder}`, "-lsoambase"]],
      ],
    },
    options,
  );
}

/** Makes the folder private and puts the install in it. Packages and applications from before stay. */
export async function layOutHome(settings: LocalGridSettings, built: string): Promise<void> {
  const { home, pythonApis = [], edition } = settings;
  if (/[:;\n]|\$/.test(home)) {
    const message = `The local grid cannot live in ${home}: search paths cannot hold ":", ";" or "$". Choose another folder.`;
    throw new SoamError("INVALID_ARGUMENT", message);
  }
  const cannotWrite = (cause: Error): never => {
    const message = `Cannot make ${home}: ${cause.message}. Choose a folder with --dir, or set XDG_STATE_HOME to one of yours.`;
    throw new SoamError("INVALID_ARGUMENT", message, { cause });
  };
  await mkdir(home, { recursive: true, mode: 0o700 }).catch(cannotWrite);
  if (!isLocalHome(home) && (await readdir(home)).length > 0) {
    throw new SoamError(
      "INVALID_ARGUMENT",
      `${home} holds other files. Give the local grid an empty folder.`,
    );
  }
  await chmod(home, 0o700).catch(cannotWrite);
  await writeFile(join(home, LOCAL_MARKER), "").catch(cannotWrite);

  const { sdk, bin, library } = localInstall(home);
  await rm(sdk, { recursive: true, force: true });
  for (const folder of [
    bin,
    dirname(library),
    ...["accounts", "conf", "logs", "work"].map((name) => join(home, name)),
  ]) {
    await mkdir(folder, { recursive: true });
  }
  for (const folder of ["include", "src"]) {
    await copyFolder(shipped(`native/local-sdk/${folder}`), join(sdk, folder));
  }
  await layOutPythonApis(dirname(library), pythonApis);
  // A site edits it, so it is not replaced.
  const plan = join(home, "kernel/conf/ConsumerTrees.xml");
  if (!existsSync(plan)) await copy(shipped("native/local-sdk/ConsumerTrees.xml"), plan, 0o644);
  await copy(join(built, "libsoambase.so"), library, 0o755);
  for (const name of ["sympingservice", COMMAND_PROGRAM])
    await copy(join(built, name), join(bin, name), 0o755);
  await layOutEdition(settings);
  for (const name of COMMAND_NAMES.filter((each) => each !== "egosh" || edition !== "developer")) {
    const inNode = [process.execPath, shipped("dist/local/command-main.js"), home, name];
    const words = [join(bin, COMMAND_PROGRAM), ...inNode].map(quoteForShell);
    // Node reads NODE_EXTRA_CA_CERTS as it starts, which can take longer than all else that a command does.
    const script = `#!/bin/sh\nunset NODE_EXTRA_CA_CERTS\nexec ${words.join(" ")} "$@"\n`;
    await writeFile(join(bin, name), script, { mode: 0o755 });
  }
}

/** Developer Edition lists its hosts in a file, and lacks EGO's script. The folder may have been the other edition. */
async function layOutEdition(settings: LocalGridSettings): Promise<void> {
  const { home, edition } = settings;
  const script = join(home, "conf/profile.soam");
  const egoScript = join(home, "profile.platform");
  if (edition === "developer") {
    await rm(egoScript, { force: true });
    await listHosts(settings);
  } else if (editionOf(localInstall(home)) === "developer") await rm(join(home, HOST_LIST));
  // editionOf looks for this script, and the script's text depends on the edition. So it is first made empty.
  await writeFile(script, "");
  for (const file of edition === "developer" ? [script] : [script, egoScript])
    await writeFile(file, gridEnvironmentScript(home));
}

/** Writes Developer Edition's list of hosts. */
export async function listHosts({ home, hosts, slots }: LocalGridSettings): Promise<void> {
  const lines = Array.from(
    { length: hosts },
    (_, index) => `AGENT: 8000:${ownHostName(index)}:5:${slots}:LINUX86:1\n`,
  );
  await writeFile(join(home, HOST_LIST), lines.join(""));
}

/** IBM has a folder for each version of Python, and profiles name them. Here they are links to one. */
async function layOutPythonApis(lib64: string, added: string[]): Promise<void> {
  await copyFolder(shipped("native/local-sdk/python/soamapi"), join(lib64, "pythonapi/soamapi"));
  await copy(shipped("native/local-sdk/python/soamapiversion.py"), join(lib64, "soamapiversion.py"), 0o644);
  const folders = new Map(USUAL_PYTHON_APIS.map((version) => [minorOf(version), version]));
  for (const version of added) {
    const minor = minorOf(version);
    folders.set(minor, version === minor ? (folders.get(minor) ?? `${minor}.0`) : version);
  }
  for (const version of folders.values()) await symlink("pythonapi", join(lib64, pythonApiFolder(version)));
}

/** Modes are not copied: those of a read-only install would keep the grid from removing its own files. */
async function copy(source: string, target: string, mode: number): Promise<void> {
  await mkdir(dirname(target), { recursive: true });
  await writeFile(target, await readFile(source), { mode });
}

async function copyFolder(source: string, target: string): Promise<void> {
  for (const file of await listFiles(source)) await copy(join(source, file), join(target, file), 0o644);
}
