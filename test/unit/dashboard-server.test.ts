// The dashboard's server and command, in front of made-up processes.
import { once } from "node:events";
import { chmodSync, fstatSync, openSync, readFileSync, statSync, writeFileSync } from "node:fs";
import { request } from "node:http";
import { connect } from "node:net";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { afterEach, describe, expect, it, onTestFinished, vi } from "vitest";
import { ActivityServer } from "../../src/observe/activity/serve.js";
import { MonitorWatch } from "../../src/observe/activity/watch.js";
import { isOwnHost } from "../../src/observe/dashboard/access.js";
import { Feed } from "../../src/observe/dashboard/feed.js";
import { keptToken } from "../../src/observe/dashboard/kept-token.js";
import { MOST_ENDED_NAMED, Processes, SILENT_MS } from "../../src/observe/dashboard/processes.js";
import { MAX_CONNECTIONS, serveDashboard } from "../../src/observe/dashboard/server.js";
import { deferred } from "../../src/support/waits.js";
import { eventually } from "../support/checks.js";
import { hostRow, madeUpMonitor, overview, progress, taskRow } from "../support/made-up-monitor.js";
import { cli, command, scratch, start } from "../support/processes.js";
import { Simulation } from "../support/simulated-grid.js";

const TOKEN = "0123456789abcdef0123456789abcdef";
const ASK = `GET /tasks?token=${TOKEN} HTTP/1.1\r\nHost: localhost\r\n\r\n`;
const LOOPBACK = { host: "127.0.0.1", port: 0 };

afterEach(() => {
  vi.unstubAllEnvs();
  vi.useRealTimers();
});

function processesOf(...monitors) {
  const processes = new Processes();
  for (const monitor of monitors) processes.add(monitor);
  return processes;
}

async function serve(monitor = madeUpMonitor()) {
  const server = await serveDashboard(LOOPBACK, TOKEN, processesOf(monitor));
  onTestFinished(() => server.close());
  const port = Number(new URL(server.address).port);
  const get = async (path, options = {}) => {
    const [response] = await once(
      request({ ...LOOPBACK, port, path, agent: false, ...options }).end(),
      "response",
    );
    return { status: response.statusCode, headers: response.headers, body: await text(response) };
  };
  return { server, monitor, port, get };
}

describe("access", () => {
  it("needs the token for everything, repeats nothing of a request, and asks no process for a stranger", async () => {
    const { get, monitor } = await serve();
    for (const path of ["/", "/update", "/tasks", "/task", "/other"]) {
      for (const query of ["", "?token=", `?token=${TOKEN.slice(0, -1)}`, `?token=${TOKEN}0`]) {
        const { status, body } = await get(path + query, { headers: { authorization: "Bearer " } });
        expect([status, body], path + query).toEqual([
          403,
          expect.stringMatching(/^This needs the token\D*$/),
        ]);
      }
    }
    for (const asked of [monitor.overview, monitor.tasks, monitor.find]) expect(asked).not.toHaveBeenCalled();
  });

  it("gives a page with no token in it, and a pass that opens its data but not the page", async () => {
    const { get } = await serve();
    const { status, headers, body } = await get(`/?token=${TOKEN}`);
    expect(status).toBe(200);
    expect(headers).toMatchObject({ "referrer-policy": "no-referrer", "cache-control": "no-store" });
    expect(headers["content-security-policy"]).toMatch(
      /^default-src 'none'; script-src 'sha256-[^ ]+'; style-src 'sha256-[^ ]+';/,
    );
    expect(body).not.toContain(TOKEN);
    expect(body).toMatch(/== preact ==.*MIT.*== uplot ==.*MIT/s);
    const withPass = { headers: { authorization: `Bearer ${/data-pass="(\w+)"/.exec(body)[1]}` } };
    expect((await get("/update", withPass)).status).toBe(200);
    expect((await get("/", withPass)).status).toBe(403);
    expect((await (await serve()).get("/update", withPass)).status).toBe(403);
  });

  it("only reads, and only under its own name", async () => {
    const { get } = await serve();
    for (const method of ["POST", "PUT", "DELETE", "OPTIONS"])
      expect((await get(`/task?token=${TOKEN}`, { method })).status).toBe(405);
    expect((await get(`/?token=${TOKEN}`, { headers: { host: "other.example" } })).status).toBe(403);
    expect((await get(`/?token=${TOKEN}`, { headers: { host: "localhost:9" } })).status).toBe(200);
  });

  it.each([
    ["localhost:9000", true, true],
    ["127.0.0.1", true, true],
    ["[::1]:80", true, true],
    ["RISK01:8787", true, true],
    ["10.0.0.5:8787", false, true],
    ["risk01.other.example", false, false],
    ["localhost.other.example", false, false],
    ["127.0.0.1.other.example", false, false],
    ["other.example@localhost", false, false],
    [undefined, false, false],
  ])("Host %s is admitted on loopback: %s, and elsewhere: %s", (host, onLoopback, elsewhere) => {
    expect([true, false].map((isOnLoopback) => isOwnHost(host, ["risk01"], isOnLoopback))).toEqual([
      onLoopback,
      elsewhere,
    ]);
  });

  it("keeps a token in a private file, and replaces one that is open or damaged", () => {
    const file = join(scratch(), "dashboard/8787.token");
    const first = keptToken(file);
    expect([keptToken(file), statSync(file).mode & 0o777]).toEqual([first, 0o600]);
    chmodSync(file, 0o644);
    expect(keptToken(file)).not.toBe(first);
    writeFileSync(file, "\n");
    expect(keptToken(file)).toMatch(/^[\da-f]{32}$/);
  });
});

describe("updates", () => {
  it("carry only what has changed, and all pages share one reading", async () => {
    const hosts = Array.from({ length: 1000 }, (_, at) => hostRow(`node${at}`));
    const monitor = madeUpMonitor({ hosts });
    const feed = new Feed(processesOf(monitor));
    expect(monitor.overview).not.toHaveBeenCalled();
    const first = JSON.parse(await feed.next(0));
    expect(first.changed.hostNames).toHaveLength(1000);
    monitor.state = { hosts: hosts.with(7, hostRow("node7", { succeeded: 1 })) };
    const [next, other] = await Promise.all([feed.next(first.at), feed.next(0)]);
    expect(Object.keys(JSON.parse(next).changed)).toEqual(["hostSucceeded"]);
    expect(JSON.parse(other).changed.hostNames).toHaveLength(1000);
    expect(monitor.overview).toHaveBeenCalledTimes(2);
  });

  it("end with a last one, for a page that is waiting", async () => {
    const monitor = madeUpMonitor();
    const feed = new Feed(processesOf(monitor));
    const { at } = JSON.parse(await feed.next(0));
    feed.close();
    monitor.end.resolve(overview({ total: progress({ succeeded: 7 }) }));
    expect(JSON.parse(await feed.next(at))).toMatchObject({
      isLast: true,
      changed: { totals: { succeeded: 7 } },
    });
  });

  it("do not pile up for a client that asks again before it has its answer", async () => {
    const { port, monitor } = await serve();
    const socket = connect(port, LOOPBACK.host).on("error", () => {});
    socket.write(ASK.repeat(200));
    await new Promise((resolve) => socket.resume().on("close", resolve));
    expect(monitor.tasks).toHaveBeenCalledTimes(1);
  });

  it("go to a bounded number of connections", async () => {
    const { port, monitor } = await serve();
    const answer = deferred();
    monitor.tasks.mockReturnValue(answer.promise);
    const sockets = Array.from({ length: MAX_CONNECTIONS + 1 }, () =>
      connect(port, LOOPBACK.host).on("error", () => {}),
    );
    for (const socket of sockets) socket.resume().write(ASK);
    await new Promise((resolve) => sockets.map((socket) => socket.on("close", resolve)));
    await eventually(() => monitor.tasks.mock.calls.length).toBe(MAX_CONNECTIONS);
    answer.resolve({ tasks: [], total: 0, unbatched: 0 });
    for (const socket of sockets) socket.destroy();
  });
});

describe("processes", () => {
  it("that have ended keep their totals, however many they are", async () => {
    const monitors = Array.from({ length: 50 }, () =>
      madeUpMonitor({ total: progress({ succeeded: 1, running: 1 }) }),
    );
    const processes = processesOf(...monitors);
    await processes.read();
    for (const { end } of monitors.slice(2))
      end.resolve(overview({ total: progress({ succeeded: 2, waiting: 1 }) }));
    monitors[1].end.reject(new Error("It was killed."));
    const { all, watched } = await processes.read();
    expect(all.total).toMatchObject({ succeeded: 98, running: 1, waiting: 0, canceled: 48 });
    expect(watched.map(({ presence }) => presence)).toEqual([
      "live",
      "gone",
      ...Array(MOST_ENDED_NAMED - 1).fill("ended"),
    ]);
  });

  it("that hang hold up no other, are asked once, and are called silent until they answer", async () => {
    vi.useFakeTimers({ toFake: ["Date"] });
    const hung = madeUpMonitor();
    const answer = deferred();
    hung.overview.mockReturnValueOnce(answer.promise);
    const processes = processesOf(hung, madeUpMonitor({ total: progress({ succeeded: 1 }) }));
    const presence = async () => (await processes.read()).watched[0].presence;
    expect((await processes.read()).all.total.succeeded).toBe(1);
    vi.setSystemTime(Date.now() + SILENT_MS);
    expect([await presence(), hung.overview.mock.calls.length]).toEqual(["silent", 1]);
    answer.resolve(overview());
    expect(await presence()).toBe("live");
  });

  it("give their oldest tasks as one list, and a task by its whole id", async () => {
    const monitors = [
      [5, 1],
      [9, 3],
    ].map((ages) => {
      const monitor = madeUpMonitor();
      const tasks = ages.map((ageMs) => taskRow(`a${ageMs}`, { ageMs }));
      monitor.tasks.mockResolvedValue({ tasks, total: 10, unbatched: 1 });
      monitor.find.mockResolvedValue(tasks);
      return monitor;
    });
    const processes = processesOf(...monitors);
    expect(await processes.tasks({ limit: 3 })).toMatchObject({
      tasks: [{ id: "a9" }, { id: "a5" }, { id: "a3" }],
      total: 20,
    });
    expect([(await processes.task("a3", 0)).task.id, (await processes.task("a", 0)).task]).toEqual([
      "a3",
      null,
    ]);
  });
});

describe("over the sockets", () => {
  async function listening(application = "Risk") {
    const sim = new Simulation();
    sim.activity.process.application = application;
    const server = new ActivityServer(sim.activity, () => {});
    onTestFinished(() => server.close());
    await server.start();
    return { sim, server };
  }

  it("a process is met once, and gives its last overview as it ends", async () => {
    vi.stubEnv("SOAM_BRIDGE_SOCKETS", join(scratch(), "s"));
    const found = [];
    const watch = new MonitorWatch((monitor) => found.push(monitor));
    onTestFinished(() => watch.close());
    await watch.start();
    const { sim, server } = await listening();
    await eventually(() => watch.search().then(() => found.length)).toBe(1);
    const last = found[0].last();
    await found[0].overview({ since: 0 });
    await watch.search();
    sim.submit("a1");
    sim.run(1000);
    await server.close();
    expect([found.length, (await last).total.succeeded]).toEqual([1, 1]);
  });

  it("the command shows one application's processes, and ends on a signal", async () => {
    vi.stubEnv("SOAM_BRIDGE_SOCKETS", join(scratch(), "s"));
    await listening("Other");
    await listening("Risk");
    const running = start(process.execPath, [command, "dashboard", "Risk"]);
    onTestFinished(() => running.stop("SIGKILL"));
    const [, address, query] = await running.printed(/^(http:\/\/127\.0\.0\.1:\d+\/)(\?token=[\da-f]{32})\n/);
    const update = async () => (await fetch(`${address}update${query}`)).json();
    await eventually(update).toMatchObject({
      changed: { processes: [{ application: "Risk", presence: "live" }] },
    });
    const taken = await cli(["dashboard", "--listen", new URL(address).port]);
    expect(taken).toMatchObject({
      status: 1,
      stdout: "",
      stderr: expect.stringMatching(/EADDRINUSE.*Choose another address/),
    });
    expect(await running.stop()).toMatchObject({ status: 0, stderr: "" });
  });

  it("the command gives systemd's journal no token", async () => {
    const journal = join(scratch(), "journal");
    const { dev, ino } = fstatSync(openSync(journal, "w"), { bigint: true });
    const env = { JOURNAL_STREAM: `${dev}:${ino}`, SOAM_BRIDGE_SOCKETS: join(scratch(), "s") };
    const running = start(
      "sh",
      ["-c", 'exec "$0" "$1" dashboard >"$2"', process.execPath, command, journal],
      { env },
    );
    onTestFinished(() => running.stop("SIGKILL"));
    await eventually(() => readFileSync(journal, "utf8")).toMatch(/http:.*\n/);
    expect(readFileSync(journal, "utf8")).not.toMatch(/[\da-f]{32}/);
  });
});
