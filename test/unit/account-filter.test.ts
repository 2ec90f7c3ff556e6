// The filter, in a made-up server that reports all that it is given. Only root can connect as another account.
import { once } from "node:events";
import { connect } from "node:net";
import { describe, expect, it, onTestFinished } from "vitest";
import { buildAccountFilter, readVerdict, withAccountFilter } from "../../src/up/account-filter.js";
import { run, start } from "../support/processes.js";

const NOBODY = 65534;

// It accepts nothing until it reads a line, so that a test can finish with a connection first.
const SERVER = `
import socket, sys
server = socket.create_server(("127.0.0.1", 0))
print("port", server.getsockname()[1], flush=True)
sys.stdin.readline()
while True:
    print("got", server.accept()[0].recv(100).decode(), flush=True)
`;

const ENDINGS = {
  stays: "",
  closes: "peer.close()",
  "closes its sending side": "peer.shutdown(socket.SHUT_WR)",
  resets: 'peer.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0)); peer.close()',
};

async function startServer() {
  const env = withAccountFilter(await buildAccountFilter({}), process.env);
  const server = start("python3", ["-c", SERVER], { env });
  onTestFinished(() => server.stop("SIGKILL"));
  const port = Number((await server.printed(/port (\d+)\n/))[1]);
  /** Lets it accept, up to a connection of our own. Returns what it read, and the verdicts. */
  const serveUntilOurs = async (host = "127.0.0.1") => {
    const own = connect(port, host).on("error", () => {});
    onTestFinished(() => void own.destroy());
    await once(own, "connect");
    own.write("ours");
    server.child.stdin.write("\n");
    await Promise.all([server.printed(/got ours\n/), server.printed(/admitted.*\n/)]);
    const { stdout, stderr } = server.output;
    return { got: stdout.match(/got .*/g), verdicts: stderr.trim().split("\n").map(readVerdict) };
  };
  return { port, serveUntilOurs };
}

it("admits its own account", async () => {
  const { port, serveUntilOurs } = await startServer();
  const verdicts = [{ isAdmitted: true, port, uid: process.getuid() }];
  expect(await serveUntilOurs()).toEqual({ got: ["got ours"], verdicts });
});

it("admits its own account on an IPv6 socket", async ({ skip }) => {
  const probe = await run("python3", ["-c", "import socket; socket.socket(socket.AF_INET6)"]);
  skip(probe.status !== 0, "this machine has no IPv6");
  expect((await (await startServer()).serveUntilOurs("::ffff:127.0.0.1")).got).toEqual(["got ours"]);
});

describe.runIf(process.getuid() === 0)("another account", () => {
  it.each(Object.keys(ENDINGS))("is never read, if it sends and then %s", async (ending) => {
    const { port, serveUntilOurs } = await startServer();
    const source = `
import os, socket, struct, sys, encodings.idna
os.setuid(${NOBODY})
peer = socket.create_connection(("127.0.0.1", ${port}))
peer.sendall(b"theirs")
${ENDINGS[ending]}
print("sent", flush=True)
sys.stdin.read()
`;
    const stranger = start("python3", ["-c", source]);
    onTestFinished(() => stranger.stop("SIGKILL"));
    await stranger.printed(/sent/);
    const { got, verdicts } = await serveUntilOurs();
    expect(got).toEqual(["got ours"]);
    expect(verdicts[0]).toEqual({ isAdmitted: false, port, uid: ending === "stays" ? NOBODY : undefined });
  });
});
