// No name here is looked up, and nothing listens but on loopback.
import { lookup } from "node:dns/promises";
import { hostname } from "node:os";
import { Command } from "commander";
import { afterEach, describe, expect, it, onTestFinished, vi } from "vitest";
import { layerOptions } from "../../src/cli/options/layers.js";
import { liveAddressOption, noLiveOption } from "../../src/cli/options/live.js";
import { announcedHost, cannotListen, resolveHost } from "../../src/dispatch/live/address.js";
import { LiveServer, parseLiveAddress } from "../../src/dispatch/live-server.js";
import { diagnoseLink, withLiveLink } from "../../src/doctor/live-link.js";
import { HAS_LIVE_LINK } from "../../src/protocol/envelope.js";
import { HOST_ENV } from "../../src/protocol/host-variables.js";
import { fileOf } from "../support/files.js";
import { HELLO, openPeer } from "../support/live-peers.js";

vi.mock("node:dns/promises", () => ({ lookup: vi.fn(async () => [{ address: "127.0.0.1", family: 4 }]) }));
afterEach(() => {
  vi.useRealTimers();
  vi.unstubAllEnvs();
});

const failure = (code) => Object.assign(new Error(`made-up ${code}`), { code });

async function listen(at = undefined) {
  const server = await LiveServer.listen(at, {});
  onTestFinished(() => server.close());
  return server.address;
}

describe("an address", () => {
  it.each([
    ["login1", { host: "login1" }],
    [" login1.example:7400\r", { host: "login1.example", port: 7400 }],
    ["10.0.0.5:0", { host: "10.0.0.5", port: 0 }],
    [":7400", { port: 7400 }],
    ["[fd00::5]:7400", { host: "fd00::5", port: 7400 }],
    ["[::]", { host: "::" }],
    ["fd00::5", { host: "fd00::5" }],
  ])("is read from %j", (text, expected) => {
    expect(parseLiveAddress(text)).toStrictEqual(expected);
  });

  it.each([
    ["", /empty/],
    ["7400", /as in :7400/],
    ["tcp://login1:7400", /no scheme/],
    ["login1:", /port must/],
    ["login1:65536", /port must/],
    ["login1:http", /port must/],
    ["[login1]:1", /brackets/],
    ["10.5", /whole IPv4/],
    ["010.0.0.5", /whole IPv4/],
    ["a b", /neither/],
    ["a:1:2", /neither/],
  ])("is not %j", (text, why) => {
    expect(() => parseLiveAddress(text)).toThrow(why);
  });
});

describe("listening", () => {
  it("is by default on this host's name, with a port and a key of its own", async () => {
    const [one, other] = await Promise.all([listen(), listen()]);
    expect(lookup).toHaveBeenLastCalledWith(hostname(), { all: true });
    expect([one.host, one.key.length]).toEqual(["127.0.0.1", 32]);
    expect(one.port).not.toBe(other.port);
    expect(one.key).not.toEqual(other.key);
  });

  it("prefers an address that other machines can reach", async () => {
    const ranked = ["10.0.0.5", "fd00::5", "127.0.1.1", "::1", "fe80::5"];
    for (const [at, best] of ranked.entries()) {
      const found = ranked.slice(at).map((address) => ({ address, family: address.includes(":") ? 6 : 4 }));
      lookup.mockResolvedValueOnce(found.reverse());
      expect(await resolveHost()).toBe(best);
    }
  });

  it("gives hosts this host's name for a wildcard", () => {
    expect(["0.0.0.0", "::", "10.0.0.5"].map(announcedHost)).toEqual([hostname(), hostname(), "10.0.0.5"]);
  });

  it("fails with the cause and the next step", async () => {
    lookup.mockRejectedValueOnce(failure("ENOTFOUND"));
    await expect(listen()).rejects.toThrow(/this host's name .* \(ENOTFOUND\).*--live-address.*--no-live/);
    const { port } = await listen();
    await expect(listen({ port })).rejects.toMatchObject({
      code: "CONNECT_FAILED",
      message: expect.stringMatching(`127.0.0.1:${port}: the port is taken.*--live-address.*--no-live`),
    });
    expect(cannotListen({ host: "fd00::5", port: 0 }, failure("EADDRNOTAVAIL")).message).toMatch(
      /on \[fd00::5\]: that is not an address of this machine.*--live-address.*--no-live/,
    );
  });

  it("does not wait for ever for a name", async () => {
    vi.useFakeTimers();
    lookup.mockReturnValueOnce(new Promise(() => {}));
    const refused = expect(listen({ host: "made-up" })).rejects.toThrow(/name made-up .*no answer in 5 s/);
    await vi.runAllTimersAsync();
    await refused;
  });
});

describe("the options", () => {
  async function flagsOf({ args = [], variable = "", toml = "" }) {
    vi.stubEnv("SOAM_BRIDGE_LIVE_ADDRESS", "");
    vi.stubEnv("SOAM_BRIDGE_NO_LIVE", variable);
    const command = new Command()
      .exitOverride()
      .configureOutput({ writeErr() {} })
      .option("--config <file>")
      .addOption(liveAddressOption())
      .addOption(noLiveOption())
      .parse([...args, "--config", fileOf("bridge.toml", toml)], { from: "user" });
    await layerOptions(command, { positionals: [] });
    return command.opts();
  }

  it.each([
    [{}, true],
    [{ args: ["--no-live"], variable: "0" }, false],
    [{ variable: "1" }, false],
    [{ variable: "true" }, false],
    [{ variable: "false", toml: "no-live = true" }, true],
    [{ toml: "no-live = true" }, false],
    [{ toml: "no_live = false" }, true],
  ])("with %j have the link on: %j", async (given, live) => {
    expect((await flagsOf(given)).live).toBe(live);
  });

  it("take an address from a file, and refuse what is unclear", async () => {
    expect((await flagsOf({ toml: 'live-address = "a:1"' })).liveAddress).toEqual({ host: "a", port: 1 });
    await expect(flagsOf({ toml: "live-address = 7400" })).rejects.toThrow(/as in :7400/);
    await expect(flagsOf({ toml: "live = false" })).rejects.toThrow(/no option live/);
    await expect(flagsOf({ variable: "off" })).rejects.toThrow(/NO_LIVE is "off"\. Give true or false/);
  });
});

describe("doctor", () => {
  const RUNNER = { env: { [HOST_ENV.ALLOW]: "scaler" } };
  const LOST = /a cancel retires the session, output .* with the result, .* --nested-depth/;
  const answer = (host, more = {}) => ({
    host,
    versions: { node: "20" },
    abilities: [HAS_LIVE_LINK],
    ...more,
  });
  const warningOf = ({ status, detail }) => {
    expect([status, detail]).toEqual(["warning", expect.stringMatching(LOST)]);
    return detail;
  };

  it("believes only a host that has connected, and then stops listening", async () => {
    const [peer, diagnose] = await withLiveLink(RUNNER, undefined, async (live) => {
      const peer = await openPeer(live);
      await peer.next();
      return peer;
    });
    await peer.closed;
    expect(diagnose([answer(HELLO.host)]).status).toBe("ok");
    expect(warningOf(diagnose([answer(HELLO.host), answer("b")]))).toMatch(
      /^1 of 2 hosts.*\nb: .*is loopback/s,
    );
    expect(diagnose([]).status).toBe("skipped");
  });

  it("names the hosts by cause, within bounds", () => {
    const blocked = Array.from({ length: 22 }, (_, at) => answer(`b${at}`, { linkProblem: "Timed out." }));
    const odd = Array.from({ length: 6 }, (_, at) => answer(`o${at}`, { linkProblem: `Cause ${at}.` }));
    const found = diagnoseLink(
      { host: "10.0.0.5", port: 1 },
      [answer("a"), ...odd, ...blocked],
      new Set(["a", "o0"]),
    );
    expect(warningOf(found)).toMatch(
      /^28 of 29 hosts cannot reach this machine at 10\.0\.0\.5:1\.\nb0, .* b19 and 2 more: Timed out\.\no0: Cause 0\.\n.*\no4, o5: Other causes\.\n.*--live-address HOST:PORT.*firewall.*--no-live\.$/s,
    );
  });

  it("says that an earlier runner has no link", () => {
    const found = diagnoseLink({ host: "a", port: 1 }, [answer("a", { abilities: undefined })], new Set());
    expect(warningOf(found)).toMatch(/earlier soam-bridge.*deploy again/s);
  });

  it("says that a Python service has none, and sends it no key, which it could not read", async () => {
    const service = { env: { ...RUNNER.env, [HOST_ENV.PYTHON_SERVICE]: "made-up.py" } };
    const [given, diagnose] = await withLiveLink(service, undefined, async (live) => [live]);
    expect(given).toEqual([undefined]);
    expect(warningOf(diagnose([answer("a")]))).toMatch(/a Python one.*--runner node/s);
  });

  it("still asks the hosts when it cannot listen", async () => {
    const [given, diagnose] = await withLiveLink(RUNNER, await listen(), async (live) => [live]);
    expect(given).toEqual([undefined]);
    expect(warningOf(diagnose([answer("a")]))).toMatch(/the port is taken/);
  });
});
