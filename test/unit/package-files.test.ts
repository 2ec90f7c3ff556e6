// What goes from a user's folders and requirements into a package. The secrets are made up.
import { chmodSync, readFileSync, symlinkSync } from "node:fs";
import { join, relative } from "node:path";
import { pathToFileURL } from "node:url";
import { describe, expect, it, onTestFinished } from "vitest";
import { withoutEditables } from "../../src/deploy/requirements.js";
import { addFiles } from "../../src/deploy/user-files.js";
import { fileOf, folderOf } from "../support/files.js";
import { scratch } from "../support/processes.js";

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

  it("goes without what only its owner can read, unless that is named", async () => {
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
    expect(await pack(folder)).toEqual({ packed: ["a.py", "team"], leftOut: [".env", "conf/db", "mine"] });
    expect(await pack(folder, ".env", "conf/db", "mine/one")).toEqual({
      packed: [".env", "a.py", "conf/db", "db", "mine/one", "one", "team"],
      leftOut: ["mine"],
    });
  });

  it("goes by names alone where the umask has made every file private", async () => {
    const before = process.umask(0o077);
    onTestFinished(() => void process.umask(before));
    const folder = folderOf({ "a.py": "", "lib/b.py": "", ".env": "" });
    expect(await pack(folder)).toEqual({ packed: ["a.py", "lib/b.py"], leftOut: [".env"] });
    chmodSync(join(folder, "a.py"), 0o644);
    expect(await pack(folder)).toEqual({ packed: ["a.py"], leftOut: [".env", "lib"] });
  });
});

describe("requirements", () => {
  const plain = async (text) =>
    readFileSync(await withoutEditables(fileOf("r.txt", text), scratch()), "utf8").trim();
  const here = pathToFileURL(join(process.cwd(), "docs")).href;

  it.each([
    ...[
      "-e ./docs",
      "-e./docs",
      "-e docs  # ours",
      "--editable ./docs",
      "--editable=docs",
      "--edit docs",
    ].map((line) => [line, here]),
    ...['\uFEFF  -e "./docs"\r\n', "-e \\\n  ./docs", "-e file:./docs", `-e ${here}`].map((line) => [
      line,
      here,
    ]),
    ["-e docs[fast]", join(process.cwd(), "docs[fast]")],
    ["-e git+file:///lib@v1#egg=lib", "git+file:///lib@v1#egg=lib"],
    ["--extra-index-url file:///wheels\n-e docs", `--extra-index-url file:///wheels\n${here}`],
  ])("have %j installed as code", async (text, expected) => {
    expect(await plain(text)).toBe(expected);
  });

  it("go to pip as they are if none is editable", async () => {
    const file = fileOf("r.txt", "numpy # -e lib\n");
    expect(await withoutEditables(file, scratch())).toBe(file);
  });

  it("are refused if they loop, or name a folder that is not there", async () => {
    await expect(plain("-r r.txt")).rejects.toThrow(/includes itself/);
    await expect(plain("-e nowhere")).rejects.toThrow(/There is no \S+nowhere.*current folder/);
  });
});
