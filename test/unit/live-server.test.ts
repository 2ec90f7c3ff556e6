import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { join } from "node:path";
import fc from "fast-check";
import { describe, expect, it, onTestFinished, vi } from "vitest";
import { boundsFor, ConnectionLimits } from "../../src/dispatch/live/connection-limits.js";
import { MAX_HELLO_BYTES } from "../../src/dispatch/live/messages.js";
import { MAX_QUEUED_BYTES } from "../../src/dispatch/live/peer.js";
import { LiveServer } from "../../src/dispatch/live-server.js";
import { LIVE_TLS, MAX_OUTPUT_LENGTH, MAX_PIECE_BYTES } from "../../src/protocol/live.js";
import { Condition } from "../../src/support/condition.js";
import { eventually } from "../support/checks.js";
import {
  BAD_FRAMES,
  badFrames,
  clientHello,
  clientHelloWith,
  frame,
  frameOfText,
  HELLO,
  idleFlood,
  isAtMostAnAlert,
  lengthOf,
  noKey,
  openPeer,
  plainTcp,
  sendWithKey,
  slowDrips,
  wrongKey,
} from "../support/live-peers.js";
import { root, run } from "../support/processes.js";

const RUNNING = { type: "running", attempt: 7, run: 9 };
const NOTHING = Buffer.alloc(0);

/** A server on loopback whose first peer is a real one. Nothing times out unless a test asks. */
async function open(bounds = {}) {
  const events = [];
  const changed = new Condition();
  const record = (...event) => {
    events.push(event);
    changed.notify();
  };
  const limits = new ConnectionLimits({ ...boundsFor(4096), timeoutMs: 600_000, ...bounds });
  const server = await LiveServer.listen(
    { host: "127.0.0.1" },
    {
      onOpen: (...args) => record("open", ...args),
      onMessage: (...args) => record("message", ...args),
      onClose: (...args) => record("close", ...args),
    },
    limits,
  );
  onTestFinished(() => server.close());
  const next = () => changed.until(() => events.length > 0).then(() => events.shift());
  const join = async () => {
    const peer = await openPeer(server.address);
    const [event, id, ...names] = await next();
    expect([event, ...names]).toEqual(["open", HELLO.host, HELLO.instance]);
    return { ...peer, id };
  };
  const real = await join();
  /** Also shows that nobody else has reached the listener. */
  const expectServed = async (peer = real) => {
    peer.send(RUNNING);
    expect(await next()).toEqual(["message", peer.id, RUNNING, undefined]);
    server.send(peer.id, { type: "ask", upTo: 7 });
    expect(await peer.next()).toEqual({ message: { type: "ask", upTo: 7 }, blobs: [] });
  };
  return { server, address: server.address, limits, events, next, join, real, expectServed };
}

describe("a runner with the key", () => {
  it("gets a lent envelope as one blob, and sends back the reply", async () => {
    const { server, real, next } = await open();
    const parts = [Buffer.from("head"), NOTHING, randomBytes(4 * MAX_QUEUED_BYTES)];
    server.send(real.id, { type: "lend", attempt: 8 }, parts);
    const { message, blobs } = await real.next();
    expect(message).toEqual({ type: "lend", attempt: 8 });
    expect(blobs.map((blob) => blob.equals(Buffer.concat(parts)))).toEqual([true]);
    real.send({ type: "ended", attempt: 8 }, [parts[2]]);
    const [, , ended, blob] = await next();
    expect([ended, blob.equals(parts[2])]).toEqual([{ type: "ended", attempt: 8 }, true]);
  });

  it("may be a later one, and may send the largest output", async () => {
    const { real, next } = await open();
    const printed = Array.from({ length: MAX_OUTPUT_LENGTH }, (_, at) => [
      at % 2 ? "stdout" : "stderr",
      "\0",
    ]);
    real.send({ type: "later" });
    real.send({ type: "output", attempt: 1, run: 2, from: 3, printed, later: true });
    const output = JSON.stringify({ type: "output", attempt: 1, run: 2, from: 3, printed });
    expect(JSON.stringify((await next())[2]) === output).toBe(true);
  });

  it("is closed once, whichever end does it", async () => {
    const { server, address, real, join, next, events, limits } = await open();
    const leaves = await join();
    const dropped = await join();
    leaves.socket.destroy();
    expect(await next()).toEqual(["close", leaves.id]);
    dropped.send(RUNNING);
    server.drop(dropped.id);
    server.drop(dropped.id);
    expect(events).toEqual([]);
    expect(await next()).toEqual(["close", dropped.id]);
    server.send(dropped.id, { type: "ask", upTo: 1 });
    const [idle] = (await idleFlood(address, 1)).sockets;
    const silent = await openPeer(address, null);
    await Promise.all([server.close(), server.close()]);
    expect(events).toEqual([["close", real.id]]);
    await Promise.all([real.closed, dropped.closed, silent.closed]);
    await eventually(() => idle.destroyed).toBe(true);
    await eventually(() => ["new", "proving", "open"].map((stage) => limits.count(stage))).toEqual([0, 0, 0]);
  });

  it("is refused past the bound, until another leaves", async () => {
    const { address, join, next, expectServed } = await open({ open: 2 });
    const second = await join();
    expect(await sendWithKey(address, Buffer.concat([frame(HELLO), frame(RUNNING)]))).toEqual(NOTHING);
    await expectServed();
    second.socket.destroy();
    await next();
    await expectServed(await join());
  });

  it("is dropped if it does not read, but not for the size of what it is lent", async () => {
    const { server, join, next, expectServed } = await open();
    const deaf = await join();
    deaf.socket.pause();
    server.send(deaf.id, { type: "lend", attempt: 1 }, [Buffer.alloc(32 * 2 ** 20)]);
    deaf.send(RUNNING);
    expect((await next())[0]).toBe("message");
    const ask = { type: "ask", upTo: 1 };
    for (let sent = 0; sent <= MAX_QUEUED_BYTES; sent += frame(ask).length) server.send(deaf.id, ask);
    expect(await next()).toEqual(["close", deaf.id]);
    deaf.socket.destroy();
    await expectServed();
  });

  it("is dropped if it asks for pieces of an input that it does not read", async () => {
    const { server, join, next } = await open();
    const deaf = await join();
    deaf.socket.pause();
    const piece = Buffer.alloc(MAX_PIECE_BYTES);
    for (let sent = 0; sent < 32; sent++)
      server.send(deaf.id, { type: "piece", attempt: 1, size: 1 }, [piece]);
    expect(await next()).toEqual(["close", deaf.id]);
    deaf.socket.destroy();
  });
});

describe("a peer without the key", () => {
  it.each([
    ["plain TCP", plainTcp],
    ["a frame in the clear", (address) => plainTcp(address, frame(HELLO))],
    ["TLS with no key", noKey],
    ["TLS 1.2", (address) => noKey(address, { maxVersion: "TLSv1.2", ciphers: "ALL:@SECLEVEL=0" })],
    ["a wrong key", wrongKey],
    ["a handshake of 16 KiB", (address) => plainTcp(address, Buffer.from("160301400001003ffc", "hex"))],
    [
      "a handshake split over records",
      (address) => plainTcp(address, Buffer.from("160301000401000100", "hex")),
    ],
  ])("gets nothing by %s", async (_, attempt) => {
    const { address, expectServed } = await open();
    expect(await attempt(address)).toSatisfy(isAtMostAnAlert);
    await expectServed();
  });

  it("cannot resume a runner's session", async () => {
    const { address, expectServed } = await open();
    const runner = await openPeer(address, null);
    const [session] = await once(runner.socket, "session");
    expect(await noKey(address, { ...LIVE_TLS, session })).toSatisfy(isAtMostAnAlert);
    await expectServed();
  });

  it.each([
    ["idle connections", idleFlood],
    ["slow drips", slowDrips],
  ])("gets no TLS state by a flood of %s, whose oldest make way for a runner", async (_, start) => {
    const { address, limits, join, expectServed } = await open({ new: 20 });
    const flood = await start(address, 100);
    onTestFinished(flood.stop);
    await eventually(() => flood.dropped.length).toBe(80);
    expect(flood.sockets.map(({ destroyed }) => destroyed).lastIndexOf(true)).toBe(79);
    expect([limits.count("new"), limits.count("proving")]).toEqual([20, 0]);
    await expectServed(await join());
    await expectServed();
    expect(Buffer.concat(flood.dropped)).toEqual(NOTHING);
  });

  it("cannot keep a runner out by replaying a handshake that it overheard", async () => {
    const { address, limits, join, expectServed } = await open({ proving: 5 });
    const flood = await idleFlood(address, 20, await clientHelloWith(address.key));
    onTestFinished(flood.stop);
    await eventually(() => flood.dropped.length).toBe(15);
    expect(limits.count("proving")).toBe(5);
    await expectServed(await join());
  });

  it("is dropped in the end, as is one with the key that says no hello", async () => {
    vi.useFakeTimers({ toFake: ["setTimeout", "clearTimeout"] });
    onTestFinished(() => vi.useRealTimers());
    const { address, expectServed } = await open({ timeoutMs: 10_000 });
    const { sockets } = await idleFlood(address, 1, (await clientHello()).subarray(0, 20));
    const silent = await openPeer(address, null);
    vi.advanceTimersByTime(10_000);
    await Promise.all([new Promise((resolve) => sockets[0].on("close", resolve)), silent.closed]);
    await expectServed();
  });
});

describe("a peer with the key is dropped", () => {
  it("unless a hello of our version comes first", async () => {
    const { address, expectServed } = await open();
    const firsts = [RUNNING, { type: "later" }, { ...HELLO, version: 2 }, { ...HELLO, host: 1 }].map(
      (header) => frame(header),
    );
    for (const bytes of [...firsts, lengthOf(MAX_HELLO_BYTES + 1), ...Object.values(BAD_FRAMES)])
      expect(await sendWithKey(address, bytes)).toEqual(NOTHING);
    await expectServed();
  });

  it("for an oversized or malformed frame, or a second hello", async () => {
    const { address, next, expectServed } = await open();
    const got = await badFrames(address);
    got.push(await sendWithKey(address, Buffer.concat([frame(HELLO), frame(HELLO), frame(RUNNING)])));
    expect(Buffer.concat(got)).toEqual(NOTHING);
    const events = [];
    while (events.length < 2 * got.length) events.push((await next())[0]);
    expect(events.sort()).toEqual([...got.map(() => "close"), ...got.map(() => "open")]);
    await expectServed();
  });

  it.each([
    [{ sizes: [2 ** 30 + 1] }],
    [{ sizes: [1, 1] }],
    [{ sizes: [] }],
    [{ sizes: [2 ** 30], attempt: "1" }],
  ])("at the header of a reply with %j, though it was lent a task", async (fields) => {
    const { server, real, next } = await open();
    server.send(real.id, { type: "lend", attempt: 1 }, [NOTHING]);
    real.send({ type: "ended", attempt: 1, ...fields });
    expect(await next()).toEqual(["close", real.id]);
  });

  it("for any bytes that are no message", async () => {
    const { join, next, expectServed } = await open();
    const garbage = fc.oneof(
      fc.json().map(frameOfText),
      fc.uint8Array().map((bytes) => Buffer.concat([lengthOf(bytes.length), bytes])),
    );
    await fc.assert(
      fc.asyncProperty(garbage, async (bytes) => {
        const peer = await join();
        peer.socket.write(Buffer.concat([bytes, frame(RUNNING)]));
        expect(await next()).toEqual(["close", peer.id]);
        await peer.closed;
        expect(peer.frames).toEqual([]);
      }),
      { numRuns: 40 },
    );
    await expectServed();
  });
});

it("leaves the process descriptors for its other work, and has room for a large grid", () => {
  for (const descriptors of [256, 1024, 4096, 524_288]) {
    const bounds = boundsFor(descriptors);
    expect(bounds.new + bounds.proving + bounds.open).toBeLessThanOrEqual((descriptors * 13) / 16);
  }
  expect(boundsFor(16_384).open).toBeGreaterThan(10_000);
});

it("loads TLS only for a handshake, and keeps no process alive", async () => {
  const program = `
    import { LiveServer } from ${JSON.stringify(join(root, "dist/dispatch/live-server.js"))};
    const hasTls = () => process.moduleLoadList.includes("NativeModule tls");
    const waiting = setInterval(() => {}, 1000);
    const onOpen = () => clearInterval(waiting);
    const { address } = await LiveServer.listen({ host: "127.0.0.1" }, { onOpen });
    console.log(hasTls());
    const { connect } = await import("node:tls");
    const pskCallback = () => ({ psk: address.key, identity: "any" });
    connect({ host: address.host, port: address.port, ...${JSON.stringify(LIVE_TLS)}, pskCallback })
      .unref()
      .write(Buffer.from("${frame(HELLO).toString("hex")}", "hex"));
    console.log(hasTls());`;
  const ended = await run(process.execPath, ["--input-type=module", "-e", program]);
  expect(ended).toMatchObject({ status: 0, stdout: "false\ntrue\n" });
});
