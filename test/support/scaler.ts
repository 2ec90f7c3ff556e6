import { connect } from "node:net";
import { dirname, join } from "node:path";
import { onTestFinished } from "vitest";
import { eventually } from "./checks.js";
import { freePort, openGate } from "./gate.js";
import { pythonOf } from "./grid.js";
import { command, start } from "./processes.js";

export const RELEASES = ["newest", "2.6.0"];

const PRELUDE = `
import json, os, socket, sys
import scaler

class Client(scaler.Client):
    """Keeps all that it submits alive: 2.6.0 can take a new object for a freed one with the same id()."""
    kept = []

    def submit(self, *args, **kwargs):
        self.kept.append((args, kwargs))
        return super().submit(*args, **kwargs)

    def get(self, graph, *args, **kwargs):
        self.kept.append(graph)
        return super().get(graph, *args, **kwargs)

def show(value):
    print("=>", json.dumps(value), flush=True)

def held(port, label):
    """Runs on a compute host, until the test's gate releases it."""
    with socket.create_connection(("127.0.0.1", port)) as gate:
        gate.sendall(json.dumps({"label": label, "host": os.environ["SOAM_BRIDGE_HOST"], "pid": os.getpid(), "instance": int(os.environ["SOAM_BRIDGE_INSTANCE"])}).encode() + b"\\n")
        gate.recv(1)
    return label

def say_submitted(client):
    """A cancel is confirmed only after all that was sent before it has arrived."""
    client.submit(abs, 0).cancel()
    print("submitted", flush=True)

def watch(address, judge):
    """Returns the first verdict of the judge on a worker's line of what scaler_top shows."""
    import queue, threading
    from scaler.config.types.address import AddressConfig
    from scaler.io.network_backends import get_network_backend_from_env
    from scaler.protocol.capnp import StateScheduler
    verdicts = queue.Queue()
    def on_message(message):
        for worker in message.workerManager.workers if isinstance(message, StateScheduler) else []:
            if judge(worker):
                verdicts.put(judge(worker))
    monitor = get_network_backend_from_env().create_sync_subscriber(
        identity=os.urandom(8).hex().encode(), address=AddressConfig.from_string(address), callback=on_message, timeout=None)
    threading.Thread(target=monitor.run, daemon=True).start()
    return verdicts.get()

def failure(future):
    error = future.exception()
    return {"type": type(error).__name__, "text": str(error), "cause": str(error.__cause__)}
`;

const isListening = (port, host) =>
  new Promise((resolve) => {
    const socket = connect(port, host);
    socket.on("error", () => resolve(false)).on("connect", () => resolve(Boolean(socket.destroy())));
  });

/** Scaler's real storage server and scheduler, on loopback, until the test ends. */
export async function startScaler(
  release,
  { port, scheme = "tcp", host = "127.0.0.1", flags = [], serverFlags = [], env = {} } = {},
) {
  const python = pythonOf(release);
  const serve = async (name, on, ...args) => {
    const server = start(
      join(dirname(python), name),
      [`${scheme}://${host}:${on}`, ...serverFlags, ...args],
      {
        env,
        detached: true,
      },
    );
    onTestFinished(async () => {
      if (server.child.exitCode === null && server.child.signalCode === null)
        process.kill(-server.child.pid, "SIGKILL");
      await server.finished;
    });
    await eventually(() => isListening(on, host)).toBe(true);
    return {
      ...server,
      address: `${scheme}://${host}:${on}`,
      kill: () => process.kill(-server.child.pid, "SIGKILL"),
    };
  };
  const storage = await serve("scaler_object_storage_server", await freePort());
  const monitor = `tcp://127.0.0.1:${await freePort()}`;
  // So long that only a worker's own leaving can free its tasks within a test.
  const options = ["-osa", storage.address, "-ma", monitor, "--worker-timeout-seconds", "3600", ...flags];
  const scheduler = await serve("scaler_scheduler", port ?? (await freePort()), ...options);

  /** Runs Python with `client` connected. `shown` resolves with all that it passed to `show`. */
  const client = (body, { setup = "", options = "" } = {}) => {
    const indented = dedent(body).replace(/^/gm, "    ");
    const source = `${PRELUDE}\nADDRESS = "${scheduler.address}"\n${dedent(setup)}\nwith Client(ADDRESS, ${options}) as client:\n${indented}\n`;
    const program = start(python, ["-c", source]);
    onTestFinished(() => program.stop("SIGKILL"));
    const shown = async () => {
      const { status, stdout, stderr } = await program.finished;
      if (status !== 0) throw new Error(`The client gave ${status}:\n${stdout}${stderr}`);
      return [...stdout.matchAll(/^=> (.*)$/gm)].map(([, json]) => JSON.parse(json));
    };
    return { ...program, shown, proceed: () => program.child.stdin.write("\n") };
  };
  return { address: scheduler.address, monitor, scheduler, storage, client };
}

function dedent(text) {
  const indent = /^\n?( *)/.exec(text)[1];
  return text.replace(new RegExp(`^${indent}`, "gm"), "");
}

/** One of Scaler's own workers, until the test ends. */
export function startNativeWorker(release, address) {
  const args = [
    "baremetal_native",
    address,
    "--worker-manager-id",
    "native",
    "--mode",
    "fixed",
    "--max-task-concurrency",
    "1",
  ];
  const manager = start(join(dirname(pythonOf(release)), "scaler_worker_manager"), args, { detached: true });
  onTestFinished(async () => {
    process.kill(-manager.child.pid, "SIGKILL");
    await manager.finished;
  });
}

export function launchBridge(grid, address, application, ...flags) {
  const env = { ...grid.env, SOAM_BRIDGE_LOG_LEVEL: "debug" };
  const bridge = start(process.execPath, [command, "cluster", address, application, ...flags], { env });
  onTestFinished(() => bridge.stop("SIGKILL"));
  return bridge;
}

export async function startBridge(...args) {
  const bridge = launchBridge(...args);
  await bridge.printed(/Joined /);
  return bridge;
}

/** A scheduler, a bridge on it, and a gate for their tasks. */
export async function startCluster(grid, release, flags = ["-n", "4"], scalerOptions = {}) {
  const [scaler, gate] = [await startScaler(release, scalerOptions), await openGate()];
  const bridge = await startBridge(grid, scaler.address, "Risk", ...flags);
  return { scaler, bridge, gate, client: scaler.client };
}

/** Reads a bridge that was started with --metrics. */
export async function metricsOf(bridge, path = "/metrics") {
  const [, url] = await bridge.printed(/"url":"(.+?)"/);
  const response = await fetch(url + path);
  const text = await response.text();
  const figures = [...text.matchAll(/^soam_bridge_(\S+) (\S+)$/gm)].map(([, name, value]) => [
    name,
    Number(value),
  ]);
  return { url, status: response.status, text, ...Object.fromEntries(figures) };
}
