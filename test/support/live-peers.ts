// Made-up peers of the live link, well behaved and not. Each takes a LiveAddress, and only some use its key.
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { connect } from "node:net";
import { Duplex } from "node:stream";
import { connect as connectTls } from "node:tls";
import { frameParts, parseFrames } from "../../src/protocol/frames.js";
import { LIVE_TLS, LIVE_VERSION } from "../../src/protocol/live.js";
import { parseStream } from "../../src/support/byte-reader.js";
import { Condition } from "../../src/support/condition.js";
import { ignore } from "../../src/support/waits.js";

export const HELLO = { type: "hello", version: LIVE_VERSION, host: "made-up", instance: "1" };

export const frame = (header, blobs = []) => Buffer.concat(frameParts(header, blobs));

/** The start of a frame whose header has this length. */
export function lengthOf(length) {
  const bytes = Buffer.alloc(4);
  bytes.writeUInt32LE(length);
  return bytes;
}

export const frameOfText = (text) => Buffer.concat([lengthOf(Buffer.byteLength(text)), Buffer.from(text)]);

const withKey = (psk) => ({ ...LIVE_TLS, pskCallback: () => ({ psk, identity: "made-up" }) });
const closeOf = (socket) => new Promise((resolve) => socket.on("error", ignore).on("close", resolve));

/** Resolves with all that the socket got, once it has closed. */
async function allOf(socket) {
  const chunks = [];
  await closeOf(socket.on("data", (chunk) => chunks.push(chunk)));
  return Buffer.concat(chunks);
}

/** Whether these bytes from the wire are nothing, or only one alert of TLS. */
export const isAtMostAnAlert = (bytes) => bytes.length === 0 || (bytes.length === 7 && bytes[0] === 21);

/** Connects as a runner does. `next` gives the server's next frame. With `hello` null it says nothing. */
export async function openPeer({ host, port, key }, hello = HELLO) {
  const socket = connectTls({ host, port, ...withKey(key) }).setNoDelay();
  const closed = closeOf(socket);
  const frames = [];
  const changed = new Condition();
  parseStream(
    socket,
    parseFrames(({ header: { sizes, ...message }, blobs }) => {
      frames.push({ message, blobs });
      changed.notify();
    }),
  );
  await once(socket, "secureConnect");
  const send = (header, blobs = []) => socket.write(frame(header, blobs));
  if (hello) send(hello);
  const next = () => changed.until(() => frames.length > 0).then(() => frames.shift());
  return { socket, closed, frames, send, next };
}

/** The first message of a handshake with these options, which goes nowhere. */
export function clientHello(options = withKey(randomBytes(32))) {
  return new Promise((resolve) => {
    const write = (chunk) => {
      resolve(Buffer.from(chunk));
      setImmediate(() => client.destroy());
    };
    const client = connectTls({ ...options, socket: new Duplex({ read: ignore, write }) }).on(
      "error",
      ignore,
    );
  });
}

export const clientHelloWith = (key) => clientHello(withKey(key));

// Each of these resolves once the server has dropped it, with every byte that the server put on the wire.

export function plainTcp({ host, port }, bytes = "GET / HTTP/1.1\r\n\r\n") {
  const socket = connect({ host, port });
  socket.write(bytes);
  return allOf(socket);
}

export const noKey = async (address, options = {}) => plainTcp(address, await clientHello(options));
export const wrongKey = async (address) => plainTcp(address, await clientHello());

/** Opens connections that send `bytes` and no more. `dropped` has what each got, in the order that they closed. */
export async function idleFlood({ host, port }, count, bytes = Buffer.alloc(0)) {
  const sockets = [];
  const dropped = [];
  // One at a time, so that the kernel's queue never overflows.
  while (sockets.length < count) {
    const socket = connect({ host, port, noDelay: true });
    sockets.push(socket);
    allOf(socket).then((got) => dropped.push(got));
    await once(socket, "connect");
    socket.write(bytes);
  }
  const stop = () => {
    for (const socket of sockets) socket.destroy();
  };
  return { sockets, dropped, stop };
}

/** Like idleFlood, but each sends a byte of a handshake every `everyMs`, and never the last. */
export async function slowDrips(address, count, everyMs = 10) {
  const bytes = (await clientHello()).subarray(0, -1);
  const flood = await idleFlood(address, count);
  let sent = 0;
  const timer = setInterval(() => {
    for (const socket of flood.sockets) if (socket.writable) socket.write(bytes.subarray(sent, sent + 1));
    sent++;
  }, everyMs);
  const stop = () => {
    clearInterval(timer);
    flood.stop();
  };
  return { ...flood, stop };
}

/** Proves the key and sends these bytes. Resolves once the server has dropped it, with what came through TLS. */
export function sendWithKey({ host, port, key }, bytes) {
  const socket = connectTls({ host, port, ...withKey(key) });
  socket.write(bytes);
  return allOf(socket);
}

const RUNNING = { type: "running", attempt: 1, run: 1 };
const OUTPUT = { type: "output", attempt: 1, run: 1, from: 0 };

/** Each gets its sender dropped, whether it follows a hello or not. */
export const BAD_FRAMES = {
  "a header of 4 GiB": lengthOf(2 ** 32 - 1),
  "a header of 2 MiB": lengthOf(2 ** 21),
  "an empty header": lengthOf(0),
  "a header that is not JSON": frameOfText("{"),
  "a header of null": frameOfText("null"),
  "a header nested deep": frameOfText(`${"[".repeat(100_000)}${"]".repeat(100_000)}`),
  "no sizes": frameOfText(JSON.stringify(RUNNING)),
  "sizes as text": frame({ ...RUNNING, sizes: "1" }),
  "a negative size": frame({ type: "ended", attempt: 1, sizes: [-1] }),
  "a blob on a report": frame({ ...RUNNING, sizes: [2 ** 30] }),
  "a blob on an unknown type": frame({ type: "later", sizes: [1] }),
  "a reply with nothing lent": frame({ type: "ended", attempt: 1, sizes: [2 ** 30] }),
  "no type": frame({}),
  "an attempt that is not whole": frame({ ...RUNNING, attempt: 1.5 }),
  "too much output": frame({ ...OUTPUT, printed: [["stdout", "x".repeat(2 ** 16 + 1)]] }),
  "output to an unknown stream": frame({ ...OUTPUT, printed: [["__proto__", "x"]] }),
};

/** Sends each of BAD_FRAMES after a hello, on a link of its own. Resolves with what each got through TLS. */
export const badFrames = (address) =>
  Promise.all(
    Object.values(BAD_FRAMES).map((bytes) => sendWithKey(address, Buffer.concat([frame(HELLO), bytes]))),
  );
