import { on, once } from "node:events";
import { connect, createServer } from "node:net";
import { createInterface } from "node:readline";
import { onTestFinished } from "vitest";

/**
 * Lets a test hold tasks without sleeping. A task connects, sends a line of JSON and waits for a byte, so
 * the test learns when it starts, decides when it ends, and sees if its process dies.
 */
export async function openGate() {
  const server = createServer();
  const sockets = [];
  const connections = on(server, "connection");
  server.on("connection", (socket) => sockets.push(socket.on("error", () => {})));
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => {
    server.close();
    for (const socket of sockets) socket.destroy();
  });
  const next = async () => {
    const [socket] = (await connections.next()).value;
    const gone = new Promise((resolve) => socket.on("close", resolve));
    const [line] = await once(
      createInterface({ input: socket }).on("error", () => {}),
      "line",
    );
    return { ...JSON.parse(line), gone, release: () => socket.write("!") };
  };
  return {
    port: server.address().port,
    next,
    several: (count) => Promise.all(Array.from({ length: count }, next)),
    arrivals: () => sockets.length,
  };
}

/** A link to a loopback port that the test can cut. */
export async function openProxy(port) {
  const sockets = [];
  const server = createServer((near) => {
    const far = connect(port, "127.0.0.1");
    for (const socket of [near, far]) sockets.push(socket.on("error", () => {}));
    near.pipe(far).pipe(near);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  const cut = () => {
    server.close();
    for (const socket of sockets) socket.destroy();
  };
  onTestFinished(cut);
  return { address: `tcp://127.0.0.1:${server.address().port}`, cut };
}

export async function freePort() {
  const server = createServer();
  await once(server.listen(0, "127.0.0.1"), "listening");
  const { port } = server.address();
  await once(server.close(), "close");
  return port;
}
