import { homedir } from "node:os";
import { dirname, join } from "node:path";
import { Command } from "commander";
import { describe, expect, it, onTestFinished, vi } from "vitest";
import { bridgeFlagsOf, withBridgeOptions } from "../../src/cli/options/bridge.js";
import { addOptionsWithoutEffect, givenWithoutEffect } from "../../src/cli/options/scaler-flags.js";
import { credentialsFrom } from "../../src/cli/shared.js";
import { makeProfile } from "../../src/deploy/templates.js";
import { parseSettings } from "../../src/profile/settings.js";
import { readStartFailures } from "../../src/protocol/start-logs.js";
import { decodeText } from "../../src/support/text-file.js";
import { parseToml } from "../../src/support/toml.js";
import { vemInventory } from "../../src/symphony/inventory.js";
import { fileOf, folderOf } from "../support/files.js";

const latin1 = (text) => Buffer.from(text, "latin1");

describe("text", () => {
  it.each([
    [latin1("Z\xc3\xbcrich\r\n\xef\xbf\xbd\r# caf\xe9\nend"), /^line 3 is not valid UTF-8/],
    [latin1("\xef\xbb\xbfa\n\xe9"), /^line 2 is not valid UTF-8/],
    [latin1('<?xml version="1.0" encoding="UTF-8"?>\n<a>\xfc</a>'), /^line 2 is not valid UTF-8/],
    [Buffer.from("\uFEFFa\n\ud800b\n", "utf16le"), /^line 2 is not valid UTF-16LE/],
    [Buffer.from("a = 1\n", "utf16le"), /UTF-16 with no byte-order mark/],
    [Buffer.from('<?xml version="1.0" encoding="ISO-8859-1"?><a>ü</a>'), /but is saved as UTF-8/],
  ])("in doubt is refused: case %#", (bytes, message) => {
    expect(() => decodeText(bytes)).toThrow(message);
  });

  it("of a password is neither changed nor shown", async () => {
    await expect(credentialsFrom(fileOf("p", latin1("s\xe9cret\n")))).rejects.toThrow(
      /\/p: line 1 is not valid UTF-8\. Save the file as UTF-8\.$/,
    );
  });

  it("that the user did not write is read all the same", async () => {
    const folder = folderOf({
      "start.h1.log": latin1("\xe9chec\0"),
      "conf/vem_resource.conf": latin1("# \xa9\nAGENT: 1:desk:5:6:X:1\n"),
    });
    expect(await readStartFailures(join(folder, "start"))).toMatchObject([{ reason: "\uFFFDchec\0" }]);
    expect((await vemInventory(folder)).hosts).toEqual([{ name: "desk", slots: 6 }]);
  });
});

describe("TOML", () => {
  it("gives each number and date as it was written, wherever it is", () => {
    const text = `1.5 = 1.50 # = 2 "
      s = ["= 1 \\" [", '= 2', """\n= 3 "" """", '''= '4''''']
      [[7.8]]
      a = [ # ]
        [0o7, -inf], { 9 = 1_0, b = 1979-05-27 07:32:00Z }, 07:32:00, true]
      [3]`;
    expect(parseToml(text, "f", ({ written }) => `<${written}>`)).toEqual({
      1: { 5: "<1.50>" },
      s: ['= 1 " [', "= 2", '= 3 "" "', "= '4''"],
      7: {
        8: [{ a: [["<0o7>", "<-inf>"], { 9: "<1_0>", b: "<1979-05-27 07:32:00Z>" }, "<07:32:00>", true] }],
      },
      3: {},
    });
  });

  const profileWith = async (text) =>
    (await makeProfile("Risk", { kind: "runner" }, parseSettings(text, "s.toml"))).xml;

  it.each(["0o027", "0x1F", "2026.10", "1_000", "+44", "1e3", "2026-10-01"])(
    "never makes other text of the setting %s",
    async (written) => {
      await expect(profileWith(`service.env.X = ${written}`)).rejects.toThrow(/service\.env\.X .*in quotes/);
    },
  );

  it("still takes a number where one is wanted, and plain digits as text", async () => {
    const xml = await profileWith("sim.startUpTimeout = 1_000\nservice.env.X = 27");
    expect(xml).toMatch(/startUpTimeout="1000".*name="X">27</s);
  });
});

describe("the bridge's options", () => {
  async function flagsFrom(text, ...args) {
    const file = fileOf("bridge.toml", text);
    const command = new Command().exitOverride().configureOutput({ writeErr: () => {} });
    withBridgeOptions(command, {});
    command.parse(["--config", file, ...args], { from: "user" });
    return { ...(await bridgeFlagsOf(command, { positionals: [] })), folder: dirname(file) };
  }

  it("are what the file meant", async () => {
    const flags = await flagsFrom(`
      task_log = "~/x"
      password_file = "secret"
      logging_paths = ["a.log", "~/b.log", "/dev/stdout"]
      session_tag = 2026.10
      session_name = 2026-10-01
      worker_name = 0x10
      capabilities = ["linux", "gpu=4"]
      max_concurrency = 1_000
      dialect = 1.12`);
    expect(flags).toMatchObject({
      taskLog: join(homedir(), "x"),
      passwordFile: join(flags.folder, "secret"),
      loggingPaths: [join(flags.folder, "a.log"), join(homedir(), "b.log"), "/dev/stdout"],
      sessionTag: "2026.10",
      sessionName: "2026-10-01",
      workerName: "0x10",
      capabilities: [
        { name: "linux", value: -1 },
        { name: "gpu", value: 4 },
      ],
      maxConcurrency: 1000,
      dialect: { name: "1.12" },
    });
  });

  it("have ~ expanded in variables and flags too", async () => {
    vi.stubEnv("SOAM_BRIDGE_TASK_LOG", "~/x");
    onTestFinished(() => vi.unstubAllEnvs());
    expect(await flagsFrom("", "--password-file=~/p", "--logging-paths", "~/a", "b")).toMatchObject({
      taskLog: join(homedir(), "x"),
      passwordFile: join(homedir(), "p"),
      loggingPaths: [join(homedir(), "a"), "b"],
    });
  });

  it.each([
    ["task_log = false", /task_log is false\. Give a path/],
    ['task_log = ""', /Give a path/],
    ['task_log = "~ann/x"', /Only your own ~/],
    ['logging_paths = ["$HOME/x"]', /Variables are not expanded/],
    ['logging_paths = "a.log,b.log"', /would be one path/],
    ["session_tag = [1.10]", /session_tag is \["1\.10"\]\. Give one value/],
    ["capabilities = { gpu = 4 }", /is a table\. Give a list/],
    ['task_log = "a"\ntask-log = "b"', /are one option/],
  ])("refuse %j", async (text, message) => {
    await expect(flagsFrom(text)).rejects.toThrow(message);
  });

  it("are ignored only if they were declared so, whatever their help says", () => {
    const command = new Command().option("--real <value>");
    addOptionsWithoutEffect(command);
    for (const option of command.options) option.helpGroup("Options:");
    command.parse(["--real", "1", "--io-threads", "2"], { from: "user" });
    expect(givenWithoutEffect(command)).toEqual(["--io-threads"]);
  });
});
