import { chmodSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { homedir } from "node:os";
import { dirname, join } from "node:path";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { withRounds } from "../../src/capacity/daemon/assemble.js";
import { readConfig } from "../../src/capacity/daemon/config.js";
import { STATE_FORMAT } from "../../src/capacity/daemon/state.js";
import { openStore } from "../../src/capacity/daemon/store.js";
import { fileOf, folderOf } from "../support/files.js";
import { root, scratch } from "../support/processes.js";

const EXAMPLE = readFileSync(join(root, "examples/capacity/risk.toml"), "utf8");

/** All that the daemon does before its first round. It contacts nothing. */
async function load(file, use = async () => {}) {
  const config = await readConfig(file);
  await withRounds(config, { commands: () => ({}), dryRun: false }, use);
  return config;
}

describe("the configuration", () => {
  test("of the manual is the example, which loads, and keeps its state beside it", async () => {
    expect(readFileSync(join(root, "docs/guides/capacity.md"), "utf8")).toContain(
      EXAMPLE.replace(/^#.*\n/, ""),
    );
    const file = fileOf("risk.toml", EXAMPLE);
    expect(await load(file)).toMatchObject({ name: "risk", policy: { maxHosts: 20 }, onStop: "release" });
    expect(readdirSync(dirname(file))).toEqual(["risk.state.json", "risk.state.json.lock", "risk.toml"]);
  });

  test("gets a warning at start-up where its provider's command is missing", async () => {
    const config = await readConfig(fileOf("risk.toml", EXAMPLE));
    const bin = folderOf({ sbatch: "#!/bin/sh\n" });
    const warn = vi.fn();
    const check = () =>
      withRounds(config, { commands: () => ({}), dryRun: true, log: { warn } }, async (rounds) =>
        rounds.checkProvider(new AbortController().signal),
      );
    onTestFinished(() => vi.unstubAllEnvs());
    chmodSync(join(bin, "sbatch"), 0o755);
    vi.stubEnv("PATH", bin);
    await check();
    expect(warn).not.toHaveBeenCalled();
    vi.stubEnv("PATH", scratch());
    await check();
    expect(warn.mock.calls).toEqual([[expect.stringContaining("There is no sbatch on PATH")]]);
  });

  test("has paths that start from its own folder", async () => {
    const text = `state = "var/s.json"\n${EXAMPLE.replace('"symphony-host"', '"job.sh"').replace(/^values.*/m, "")}`;
    const folder = folderOf({ "risk.toml": text, "job.sh": "#!/bin/sh\n{resourceDirectives}\ntrue\n" });
    expect((await load(join(folder, "risk.toml"))).state).toBe(join(folder, "var/s.json"));
  });

  test("takes ~ for the home folder, and values as they are written", async () => {
    const text = `state = "~/s.json"\n${EXAMPLE}`
      .replace('"symphony-host"', '"~/job.sh"\nlog_dir = "~/logs"')
      .replace("[demand]", '[demand]\ntls_ca = "~/ca.pem"')
      .replace(/^values.*/m, "values = { python = 3.10, day = 2026-10-01, n = 4 }");
    expect(await readConfig(fileOf("risk.toml", text))).toMatchObject({
      state: join(homedir(), "s.json"),
      demand: { tlsCa: join(homedir(), "ca.pem") },
      provider: {
        template: join(homedir(), "job.sh"),
        logDir: join(homedir(), "logs"),
        values: { python: "3.10", day: "2026-10-01", n: "4" },
      },
    });
    const folder = folderOf({ "risk.toml": text, "~/s.json": "{}" });
    await expect(readConfig(join(folder, "risk.toml"))).rejects.toThrow(/also a folder named ~/);
  });

  test.each([
    ["[provider]", '[provider]\nlog_dir = "$HOME/logs"', /provider\.log_dir .* Variables are not expanded/],
    ['"/opt/ibm', '"~/ibm', /values\.egoTop .* another machine/],
    ["{ egoTop", "{ umask = 0o027, egoTop", /values\.umask is 0o027, which as a number reads 23/],
    ['"Risk"', "2026-10-01", /application must be text in quotes, not a date/],
    ["version = 1", 'version = 1\nstatic_hosts = ["a, b"]', /static_hosts\[0\] must be one name/],
    ["version = 1", "", /version is missing/],
    ["version = 1", "version = 2\nnovelty = 1", /of version 2.*upgrade/],
    ["max_hosts", "max_host", /Did you mean max_hosts/],
    ["cores = 16", "cores = 0", /host_types\[0\]\.cores must be a whole number from 1/],
    ["max_hosts = 20", "max_hosts = 20\nreserved_cores = 16", /reserved_cores/],
    ["[demand]", "[demand]\ntask_cores = 17", /no host type has room for one task of 17 cores/],
    ["[demand]", "[demand]\ntask_gpus = 1", /no host type has room/],
    ["[demand]", '[demand]\nqueue = "night"', /demand\.queue is only for slurm/],
    ["[demand]", '[demand]\nhosts_join = "scaler"', /symphony-host joins symphony/],
    ["tcp://127", "127", /demand\.scheduler must be an address/],
    [/^application.*/m, "", /demand\.application is needed/],
    [/\[provider\][^[]*/, "", /has no \[provider\] table/],
    ['"symphony-host"', '"typo.sh"', /nCorePerNod\b.*Did you mean \W?nCorePerNode/s],
    ['name = "risk"', 'name = "risk; id"', /name must be/],
  ])("with %s changed to %j is refused before anything is written (report 8)", async (from, to, message) => {
    const script = "#!/bin/sh\n{resourceDirectives}\necho {egoTop} {nCorePerNod}\n";
    const folder = folderOf({ "risk.toml": EXAMPLE.replace(from, to), "typo.sh": script });
    await expect(load(join(folder, "risk.toml"))).rejects.toThrow(message);
    expect(readdirSync(folder)).toEqual(["risk.toml", "typo.sh"]);
  });

  test("may not name another batch system while the state has jobs", async () => {
    const file = fileOf("risk.toml", EXAMPLE);
    const { state } = await load(file);
    const request = { name: "risk-1", type: { name: "c", cores: 1, gpus: 0 }, state: "requested", since: 0 };
    writeFileSync(state, JSON.stringify({ ...STATE_FORMAT.empty(), system: "sge", requests: [request] }));
    await expect(load(file)).rejects.toThrow(/has jobs in sge, and the provider is now slurm/);
  });
});

describe("the state", () => {
  test.each([
    ["", /is damaged/],
    ['{"version":1,"requests":[', /is damaged/],
    ["null", /is damaged/],
    [
      JSON.stringify({ ...STATE_FORMAT.empty(), requests: [{ name: "a" }] }),
      /is damaged \(requests\.0\.type/,
    ],
    ['{"version":3}', /of version 3.*upgrade/],
  ])("%j is refused, and left as it is", async (text, message) => {
    const file = fileOf("state.json", text);
    // Twice, since a refusal must not keep the lock.
    for (const _ of [1, 2]) await expect(openStore(file, STATE_FORMAT)).rejects.toThrow(message);
    expect(readFileSync(file, "utf8")).toBe(text);
  });

  test("has one holder at a time, and is not harmed by a write that was cut short", async () => {
    const file = join(scratch(), "state.json");
    const first = await openStore(file, STATE_FORMAT);
    await expect(openStore(file, STATE_FORMAT)).rejects.toThrow(`in use by process ${process.pid}`);
    const waiting = openStore(file, STATE_FORMAT, { waitSeconds: 60 });
    first.state.ownHosts.push("a");
    first.save();
    writeFileSync(`${file}.new`, '{"version":1,"requ');
    first.close();
    const second = await waiting;
    second.close();
    expect(second.state.ownHosts).toEqual(["a"]);
  });
});
