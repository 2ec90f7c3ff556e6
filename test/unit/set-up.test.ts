// biome-ignore-all lint/suspicious/noTemplateCurlyInString: these are shell scripts
// Set-up scripts, as the launcher reads them. `module` and the hook are made up, with harmless failures as real ones have.
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, it } from "vitest";
import { setupFiles } from "../../src/deploy/setup-script.js";
import { fileOf, folderOf } from "../support/files.js";
import { root, run, succeed } from "../support/processes.js";

const site = folderOf({
  modules: `false
module() {
  false
  [ "$2" != missing ] || { echo "Unable to locate a modulefile for $2" >&2; return 1; }
  export LOADED="\${LOADED-}$2"
}
`,
  guarded: "export LOADED=guarded\n[ -f /no/file ] && . /no/file\n",
  nested: "true\nmodule load missing\ntrue\n",
  hook: "false\nhooked() {\n  false\n  export LOADED=hooked\n}\nhooked\n",
});
const shipped = (name) => readFileSync(join(root, "service-package", name));
const NODE = '#!/bin/sh\n[ "$1" = --version ] && echo v22.0.0 || printf "started %s" "$LOADED"';

async function launch(files, { shell = "bash", env = [`PATH=${process.env.PATH}`] } = {}) {
  const folder = folderOf({ "start-service": shipped("start-service").toString(), node: NODE, ...files });
  const variables = [`SOAM_BRIDGE_START_LOG=${folder}/log`, `SOAM_BRIDGE_NODE=${folder}/node`, ...env];
  // The launcher prefers bash, so the plain sh is started as the launcher would start it.
  const entry = shell === "bash" ? "start-service" : "set-up";
  const { status, stdout } = await run("env", [
    ...["-i", `SOAM_BRIDGE_PACKAGE=${folder}`, `SITE=${site}`, ...variables],
    ...["/bin/sh", join(folder, entry)],
  ]);
  const log = join(folder, `log.${(await succeed("uname", ["-n"])).trim()}.log`);
  return status === 0 ? stdout : new TextDecoder("utf-8", { fatal: true }).decode(readFileSync(log));
}

async function withScript(script) {
  const files = await setupFiles(fileOf("site.sh", script));
  return Object.fromEntries(
    files.map(([name, { source }]) => [name, typeof source === "string" ? readFileSync(source) : source]),
  );
}

const outcomeOf = async (lines, options) => launch(await withScript(`. $SITE/modules\n${lines}`), options);

describe.each(["bash", "sh"])("under %s, a script", (shell) => {
  it.each([
    ["module load a\nexit 0\nfalse", "a"],
    ["module load a\nreturn\nfalse", "a"],
    ["module load a\n[ -f /no/file ] && . /no/file", "a"],
    ["set -eu\n[ -f /no/file ] && . /no/file\nexport LOADED=a\ntest -f /no/file && . /no/file\n\n# end", "a"],
    ["for file in /no/file; do\n  [ -r $file ] && . $file\ndone", ""],
    ["module load missing || module load b\nif module load missing; then exit 1; fi", "b"],
    ["module load missing\nif [ $? != 0 ]; then module load b; fi", "b"],
    ["set +e\nmodule load missing\nmodule load b", "b"],
    ['eval "$(cat $SITE/hook)"\nhooked\nmodule load a', "hookeda"],
    ["read -r LOADED <<END\na\nEND\nexport \\\n  LOADED", "a"],
    ["trap 'exit 9' EXIT\nPATH=\nmodule load a\nexit 0", "a"],
    ["set +o errexit\nmodule load missing\nset -o nounset\nfalse\nmodule load b", "b"],
    ['add() { [ -d "$1" ] && PATH=$1:$PATH; }; add /no/dir; export B=1', ""],
    ['add() {\n  [ -d "$1" ] && PATH=$1:$PATH\n}\nadd /no/dir\nmodule load a\nadd /no/dir', "a"],
    ['add() {\n  [ -d "$1" ] || return\n  PATH=$1:$PATH\n}\nadd /no/dir\nmodule load a', "a"],
    ['X=$(command -v no-nvcc)\nmodule load a\nif [ -n "$X" ]; then exit 1; fi', "a"],
    ['X=$(cat /no/file)\nif [ -z "$X" ]; then module load a; fi', "a"],
    ["module load missing &&\n  module load a ||\n  module load b", "b"],
    ["module load missing && { true; true; } || module load b", "b"],
    ["{ module load missing && module load a; } || module load b", "b"],
    ["if true &&\n  module load missing && true\nthen exit 1; fi\nmodule load b", "b"],
    ["try() { module load missing && true; }\nother() { module load b; }\ntry || other", "b"],
    ["module load a 2>&1 | cat\nfalse | cat\nmodule load b", "b"],
    ['eval "$(/no/conda hook)" || true\neval "$(/no/conda hook || true)"\nmodule load a', "a"],
    ['export LOADED="x; module load a"', "x; module load a"],
  ])("passes: %j", async (script, loaded) => {
    expect(await outcomeOf(script, { shell })).toBe(`started ${loaded}`);
  });

  it.each([
    [
      "module load missing\nexport A=1",
      /at line 2 \(module load missing\), with status 1\. Unable to locate/,
    ],
    ["\n# note\nmodule load missing\nexit 0", /at line 4 \(module load missing\)/],
    ["module load missing && module load b\ntrue", /at line 2 \(module load missing &&/],
    ["true\nmodule load missing && module load b", /at line 3 /],
    ["[ -d / ] && module load missing\ntrue", /at line 2 .*Unable to locate/],
    ["[ -f /no/file ] && . /no/file\n. /no/file\ntrue", /at line 3 .*\/no\/file/],
    ["[ -f /no/file ]\ntrue", /at line 2 /],
    ["true\nexit 3", /at line 3 \(exit\), with status 3/],
    ["set -e\ntrue\nfalse\ntrue", /at line 4 \(false\)/],
    ["PATH=\nlogon --password made-up\ntrue", /at line 3 \(logon\), with status 127\.(?!.*made-up).*logon/s],
    ["if true; then\n  true", /with status 2\. .*(end of file|EOF)/s],
    ["set +o nounset\nset +o xtrace +o noclobber # +e\nfalse\ntrue", /at line 4 \(false\)/],
    ['eval "$(/no/conda shell.bash hook)"', /at line 2 \(eval\), with status 127.*\/no\/conda/s],
    ["module load missing 2>&1 | cat", /at line 2 .*Unable to locate/],
  ])("fails: %j", async (script, reason) => {
    expect(await outcomeOf(script, { shell })).toMatch(reason);
  });

  it.each([
    "module load missing &&\n  module load a",
    "module load missing \\\n  && module load a",
    "module load missing && module load a # x || y",
    "module load missing && echo 'x || y'; export A=1",
    "load() { module load missing && module load a; true; }; load",
    "one() { module load missing && true; }; all() { one; true; }; all",
    "module load missing 2>&1 | tee /dev/null",
    "load() { module load missing | cat | cat; true; }; load",
    "main() { . /no/venv/bin/activate; export B=1; }; main",
    'eval "$(/no/conda shell.bash hook)"',
    'main() { eval "$(false)"; true; }; main',
    "X=$(cat /no/file)",
  ])("fails, although its last line would not: %j", async (script) => {
    expect(await outcomeOf(`${script}\nexport A=1`, { shell })).toMatch(/failed at line 2 /);
  });
});

describe("under bash, a script", () => {
  it.each([
    ["if true; then\n  module load missing\n  true\nfi", /at line 3 \(module load missing\)/],
    ["load() {\n  false\n  module load missing\n  true\n}\nload", /at line 4 \(module load missing\)/],
    [". $SITE/nested", /at line 2 of \S+\/nested \(module load missing\)/],
    ["trap 'echo oops' ERR\nmodule load missing\ntrue", /at line 3 /],
    ["set -x\nmodule load missing\ntrue", /at line 3 (?!.*soam_bridge).*Unable to locate/s],
    [". $SITE/guarded\n. /no/file\ntrue", /at line 3 /],
    [". $SITE/guarded\n. $SITE/guarded", /^started guarded$/],
    ["try() {\n  module load missing\n}\ntry || module load b", /^started b$/],
    ["set +o pipefail\nmodule load missing\ntrue", /at line 3 /],
    ["source <(/no/conda hook)\ntrue", /at line 2 .*status 127/],
    ["main() {\n  /no/program\n  true\n}\nmain", /at line 3 .*status 127/],
  ])("is followed into %j", async (script, outcome) => {
    expect(await outcomeOf(script)).toMatch(outcome);
  });

  it("may activate a real virtualenv", async () => {
    const script = `. '${root}/.venv/scaler-newest/bin/activate'\nexport LOADED=$VIRTUAL_ENV`;
    expect(await outcomeOf(script)).toMatch(/^started .*scaler-newest$/);
  });
});

describe("a script's bytes", () => {
  const latin1 = (text) => Buffer.from(text, "latin1");

  it("go as they are, less a byte order mark and carriage returns", async () => {
    const files = await withScript(latin1("\xEF\xBB\xBFA=Z\xFCrich\r\nB=Z\xC3\xBCrich\r\n"));
    expect(files["setup.sh"]).toEqual(latin1("A=Z\xFCrich\nB=Z\xC3\xBCrich\n"));
    await expect(withScript(Buffer.from("\uFEFFtrue", "utf16le"))).rejects.toThrow(
      /UTF-16.*Save it as UTF-8/,
    );
  });

  it("do not spoil the reason for a failure", async () => {
    expect(await launch(await withScript(latin1("ls /Z\xFCrich || { echo Z\xFCrich; false; }")))).toMatch(
      /failed at line 1 .*Z\?rich/s,
    );
  });
});

describe.each([[["PATH="]], [[]], [["PATH=/no/tools", "TMPDIR=/no/folder"]]])("with only %j", (env) => {
  it("a script is read by bash, and the reason for its failure is kept", async () => {
    expect(await outcomeOf("[[ -d / ]]\nmodule load a", { env })).toBe("started a");
    expect(await outcomeOf("module load missing\ntrue", { env })).toMatch(/line 2 .*Unable to locate/);
  });

  it("an environment is unpacked, or the reason is kept", async () => {
    const archive = fileOf("env.tar", "");
    const files = () => ({
      "unpack-python-env": shipped("unpack-python-env"),
      "python-env.archive": readFileSync(archive),
    });
    await succeed("tar", ["czf", archive, "-C", site, "."]);
    expect(await launch(files(), { env })).toBe("started ");
    writeFileSync(archive, "damaged".repeat(200));
    expect(await launch(files(), { env })).toMatch(/Cannot unpack.*not look like a tar archive/s);
  });
});
