// An instance's end of the live link, on loopback. Where time matters, the instance's timers are fake.
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer } from "node:net";
import { join } from "node:path";
import { createServer as createTlsServer } from "node:tls";
import { afterEach, expect, it, onTestFinished, vi } from "vitest";
import { Links } from "../../src/host/links.js";
import { Run } from "../../src/host/run.js";
import { LIVE_TLS } from "../../src/protocol/live.js";
import { ignore } from "../../src/support/waits.js";
import { BAD_FRAMES, frame } from "../support/live-peers.js";
import { startDispatcher } from "../support/made-up-dispatcher.js";
import { scratch, succeed } from "../support/processes.js";

afterEach(() => vi.useRealTimers());

const KEY = Buffer.alloc(32, 1);
const useFakeTimers = () =>
  vi.useFakeTimers({ toFake: ["setTimeout", "clearTimeout", "setInterval", "clearInterval", "performance"] });

function open() {
  const links = new Links({ host: "made-up", instance: "1", onLend: ignore });
  onTestFinished(() => links.close());
  const begin = (live, attempt, asks = false) =>
    new Run({
      link: links.to(live),
      attempt,
      asks,
      isLent: false,
      startedAt: performance.now(),
      onWaiting() {},
    });
  return { links, begin };
}

async function listen(server) {
  server.on("connection", (socket) => onTestFinished(() => void socket.on("error", ignore).destroy()));
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => void server.close());
  return { host: "127.0.0.1", port: server.address().port, key: KEY };
}

async function linked() {
  const dispatcher = await startDispatcher();
  const { links, begin } = open();
  useFakeTimers();
  const first = begin(dispatcher.live, 1);
  await first.wait();
  first.end();
  return { dispatcher, links, begin: (...args) => begin(dispatcher.live, ...args) };
}

it("says nothing of short runs, and reports one that lasts, or that an ask covers", async () => {
  const { dispatcher, begin } = await linked();
  for (let attempt = 2; attempt < 10; attempt++) {
    const run = begin(attempt);
    vi.advanceTimersByTime(99);
    expect([run.mustWait, run.end()]).toEqual([false, undefined]);
  }
  const lasting = begin(10);
  vi.advanceTimersByTime(100);
  lasting.end();
  begin(11);
  dispatcher.send({ type: "ask", upTo: 11 });
  await dispatcher.next("running", 11);
  expect(dispatcher.messages.map(({ attempt, asks }) => [attempt, asks])).toEqual([
    [10, undefined],
    [11, true],
  ]);
});

it("waits once for a verdict that does not come, and drops a link that stays silent", async () => {
  const { dispatcher, begin } = await linked();
  dispatcher.verdictFor = () => undefined;
  const first = begin(2, true);
  const waited = first.wait();
  await vi.advanceTimersByTimeAsync(2000);
  await waited;
  first.end();
  const second = begin(3, true);
  vi.advanceTimersByTime(7999);
  expect([second.mustWait, second.link.isUp]).toEqual([false, true]);
  vi.advanceTimersByTime(1);
  expect(second.link.isUp).toBe(false);
  dispatcher.verdictFor = () => (dispatcher.hellos.length === 2 ? "kill" : undefined);
  vi.advanceTimersByTime(1);
  await once(second.signal, "abort");
});

it("waits for only one dispatcher on a host that does not answer", async () => {
  const live = await listen(createServer());
  const { begin } = open();
  useFakeTimers();
  const first = begin(live, 1);
  expect(first.mustWait).toBe(true);
  await Promise.all([first.wait(), vi.advanceTimersByTimeAsync(2000)]);
  expect([first.link.takeProblem(), first.link.takeProblem()]).toEqual([
    expect.stringMatching(/firewall/),
    undefined,
  ]);
  const later = [begin(live, 2, true), begin({ ...live, key: Buffer.alloc(32, 2) }, 1, true)];
  expect(later.map(({ mustWait }) => mustWait)).toEqual([false, false]);
});

it("closes a link that has been idle for minutes", async () => {
  const { dispatcher, links } = await linked();
  const link = links.to(dispatcher.live);
  vi.advanceTimersByTime(4 * 60_000);
  expect(link.isUp).toBe(true);
  vi.advanceTimersByTime(2 * 60_000);
  expect([link.isUp, links.to(dispatcher.live) === link]).toEqual([false, false]);
});

it("tells nothing to a server that has a certificate and no key", async () => {
  const pem = join(scratch(), "made-up.pem");
  const flags = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=127.0.0.1".split(" ");
  await succeed("openssl", [...flags, "-out", pem, "-keyout", `${pem}.key`]);
  const got = [];
  const server = createTlsServer(
    { ...LIVE_TLS, cert: readFileSync(pem), key: readFileSync(`${pem}.key`) },
    (socket) =>
      socket
        .on("error", ignore)
        .on("data", (chunk) => got.push(chunk))
        .write(frame({ type: "ask", upTo: 9 })),
  );
  const run = open().begin(await listen(server), 1);
  await run.wait();
  expect([run.link.takeProblem(), run.link.upTo < 0, got]).toEqual([
    expect.stringMatching(/certificate/),
    true,
    [],
  ]);
});

it("survives whatever a server with the key sends", async () => {
  const odd = [
    { type: "ask" },
    { type: "ask", upTo: 0 },
    { type: "lend", attempt: 2 },
    { type: "heard", attempt: 1, count: "x" },
  ];
  const bytes = Buffer.concat([...odd.map((each) => frame(each)), BAD_FRAMES["a negative size"]]);
  const server = createTlsServer({ ...LIVE_TLS, pskCallback: () => KEY }, (socket) =>
    socket.on("error", ignore).write(bytes),
  );
  const run = open().begin(await listen(server), 1);
  await once(server, "secureConnection");
  await once(server, "secureConnection");
  expect([run.stopReason, run.link.upTo]).toEqual([undefined, 0]);
});
