// What goes from a user's folders and requirements into a package. The secrets are made up.
import { chmodSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { basename, join, relative } from "node:path";
import { pathToFileURL } from "node:url";
import { describe, expect, it, onTestFinished } from "vitest";
import { copyProject } from "../../src/deploy/local-projects.js";
import { withoutEditables } from "../../src/deploy/requirements.js";
import { addFiles } from "../../src/deploy/user-files.js";
import { listFiles } from "../../src/support/files.js";
import { fileOf, folderOf } from "../support/files.js";
import { scratch, succeed } from "../support/processes.js";

async function pack(folder, ...named) {
  const contents = new Map();
  const paths = [{ path: folder, inPlace: true }, ...named.map((name) => ({ path: join(folder, name) }))];
  const leftOut = await addFiles(contents, paths);
  return {
    packed: [...contents].flatMap(([name, entry]) => (entry === "folder" ? [] : [name])).sort(),
    leftOut: leftOut.map(({ path }) => relative(folder, path)),
  };
}

describe("a folder", () => {
  const KEY = "-----BEGIN RSA PRIVATE KEY-----\nmade up";

  it("goes without its credentials, whatever their mode and however they are linked", async () => {
    const secret = {
      ".env": "",
      ".env.production": "",
      ".netrc": "",
      "tls/server.pem": KEY,
      "x/.ssh/config": "",
    };
    const plain = { ".env.example": "", "ca.pem": "CERTIFICATE", "credentials.py": "", "tenors.key": "1Y" };
    const folder = folderOf({ ...secret, ...plain });
    symlinkSync(join(folderOf({ ".aws/config": "" }), ".aws/config"), join(folder, "cloud"));
    expect(await pack(folder)).toEqual({
      packed: Object.keys(plain),
      leftOut: [".env", ".env.production", ".netrc", "cloud", "tls/server.pem", "x/.ssh"],
    });
  });

  it("goes without what not everybody can read, unless that is named", async () => {
    const folder = folderOf({
      "a.py": "",
      "conf/db": "",
      "mine/one": "",
      "mine/two": "",
      team: "",
      ".env": "",
    });
    for (const [name, mode] of Object.entries({ "conf/db": 0o600, mine: 0o700, team: 0o640 }))
      chmodSync(join(folder, name), mode);
    expect(await pack(folder)).toEqual({ packed: ["a.py"], leftOut: [".env", "conf/db", "mine", "team"] });
    expect(await pack(folder, ".env", "conf/db", "mine/one")).toEqual({
      packed: [".env", "a.py", "conf/db", "db", "mine/one", "one"],
      leftOut: ["mine", "team"],
    });
  });

  it("goes without keys of any name, and backups of credentials", async () => {
    const names = [
      ".env~",
      "#.env#",
      ".netrc.bak",
      ".secrets.toml.swp",
      "credentials (1).json",
      "client_secret_123.json",
    ];
    const secret = {
      ...Object.fromEntries(names.map((name) => [name, ""])),
      deploy_key: KEY.replace("RSA", "OPENSSH"),
    };
    const folder = folderOf({
      ...secret,
      "a.py~": "",
      "keys.py": 'START = "-----BEGIN RSA PRIVATE KEY-----"',
    });
    expect(await pack(folder)).toEqual({ packed: ["a.py~", "keys.py"], leftOut: Object.keys(secret).sort() });
  });

  it("goes without what a link finds in a private folder, unless that holds it too", async () => {
    const home = folderOf({ "proj/a.py": "", "open/rates": "", "vault/deep/token": "" });
    for (const folder of [home, join(home, "vault")]) chmodSync(folder, 0o700);
    for (const target of ["open/rates", "vault/deep/token", "vault/deep"])
      symlinkSync(join(home, target), join(home, "proj", basename(target)));
    expect(await pack(join(home, "proj"))).toEqual({ packed: ["a.py", "rates"], leftOut: ["deep", "token"] });
  });

  it("takes two named files of one name, each in its place", async () => {
    const folder = folderOf({ "a/.env": "", "b/.env": "" });
    expect(await pack(folder, "a/.env", "b/.env")).toEqual({ packed: ["a/.env", "b/.env"], leftOut: [] });
  });

  it.each([0o077, 0o027])(
    "goes with only its code where the umask %i has closed every file",
    async (umask) => {
      const before = process.umask(umask);
      onTestFinished(() => void process.umask(before));
      const folder = folderOf({
        "a.py": "",
        "lib/b.py": "",
        start: "#!/bin/sh",
        "db.ini": "",
        "rates.csv": "",
        ".env": "",
      });
      chmodSync(join(folder, "rates.csv"), 0o644);
      expect(await pack(folder)).toEqual({
        packed: ["a.py", "lib/b.py", "rates.csv", "start"],
        leftOut: [".env", "db.ini"],
      });
      chmodSync(join(folder, "a.py"), 0o644);
      expect(await pack(folder)).toEqual({
        packed: ["a.py", "rates.csv"],
        leftOut: [".env", "db.ini", "lib", "start"],
      });
    },
  );
});

it("a local project is copied without stale or private files, and keeps its version from git", async () => {
  const kept = ["lib/mylib/a.py", "lib/mylib/named.env", "lib/setup.py"];
  const dropped = [
    "lib/build/lib/mylib/gone.py",
    "lib/mylib.egg-info/SOURCES.txt",
    "lib/mylib/.env",
    "lib/v/pyvenv.cfg",
  ];
  const top = folderOf(Object.fromEntries([...kept, ...dropped, "docs/about"].map((name) => [name, "1"])));
  const git = (cwd, ...args) =>
    succeed("git", ["-c", "user.name=t", "-c", "user.email=t@invalid", ...args], { cwd });
  for (const line of ["init", "add -f .", "commit -m one", "tag v1.2"]) await git(top, ...line.split(" "));
  const copied = () =>
    copyProject(join(top, "lib"), scratch(), [join(top, kept[1])], new AbortController().signal);

  const { copy, leftOut } = await copied();
  expect((await listFiles(copy)).map((name) => `lib/${name}`).sort()).toEqual(kept);
  expect(leftOut).toEqual([{ path: join(top, "lib/mylib/.env"), reason: "credentials" }]);
  expect(readFileSync(join(copy, "../docs/about"), "utf8")).toBe("1");
  expect((await git(copy, "describe", "--tags", "--dirty")).trim()).toBe("v1.2");
  writeFileSync(join(top, kept[0]), "22");
  expect((await git((await copied()).copy, "describe", "--tags", "--dirty")).trim()).toBe("v1.2-dirty");
});

describe("requirements", () => {
  const copyOf = async (project) => `${project}-copy`;
  const plain = async (text) =>
    readFileSync(await withoutEditables(fileOf("r.txt", text), scratch(), copyOf), "utf8").trim();
  const here = pathToFileURL(join(process.cwd(), "docs-copy")).href;
  const original = here.replace(/-copy$/, "");

  it.each([
    ...[
      "-e ./docs",
      "-e./docs",
      "-e docs  # ours",
      "--editable ./docs",
      "--editable=docs",
      "--edit docs",
    ].map((line) => [line, here]),
    ...[
      '\uFEFF  -e "./docs"\r\n',
      "-e \\\n  ./docs",
      "-e file:./docs",
      `-e ${original}`,
      "./docs",
      "docs/",
      original,
    ].map((line) => [line, here]),
    ["-e docs[fast]", join(process.cwd(), "docs-copy[fast]")],
    [`lib @ ${original} ; os_name == "posix"`, `lib @ ${here} ; os_name == "posix"`],
    ["-e git+file:///lib@v1#egg=lib", "git+file:///lib@v1#egg=lib"],
    ["--extra-index-url file:///wheels\n-e docs", `--extra-index-url file:///wheels\n${here}`],
  ])("have %j installed as code", async (text, expected) => {
    expect(await plain(text)).toBe(expected);
  });

  it("go to pip as they are if none is editable", async () => {
    const file = fileOf("r.txt", "numpy # -e lib\ndocs\n./package.json\n");
    expect(await withoutEditables(file, scratch(), copyOf)).toBe(file);
  });

  it("are refused if they loop, or name a folder that is not there", async () => {
    await expect(plain("-r r.txt")).rejects.toThrow(/includes itself/);
    await expect(plain("-e nowhere")).rejects.toThrow(/There is no \S+nowhere.*current folder/);
  });
});
