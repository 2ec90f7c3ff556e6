// Prometheus metrics and a health check, over plain HTTP.
import { once } from "node:events";
import { createServer } from "node:http";
import { type AddressInfo, isIPv6 } from "node:net";
import { Counter, collectDefaultMetrics, Gauge, Registry } from "prom-client";
import { describeQuarantine, describeSuspect } from "../dispatch/events.js";
import { messageOf, SoamError } from "../errors.js";
import { type BridgeStatus, TROUBLES } from "./status.js";

const MAX_CONNECTIONS = 64;
const REQUEST_TIMEOUT_MS = 10_000;

function registryOf(status: () => BridgeStatus): Registry {
  const registry = new Registry();
  const common = (name: string, help: string) => ({
    name: `soam_bridge_${name}`,
    help,
    registers: [registry],
  });
  const gauge = (name: string, help: string, read: (now: BridgeStatus) => number | boolean): Gauge =>
    new Gauge({
      ...common(name, help),
      collect() {
        this.set(Number(read(status())));
      },
    });
  const counter = (name: string, help: string, read: (now: BridgeStatus) => number): Counter =>
    new Counter({
      ...common(name, help),
      collect() {
        this.reset();
        this.inc(read(status()));
      },
    });

  gauge("healthy", "1 while tasks can run.", ({ trouble }) => trouble === undefined);
  gauge("grid_connected", "1 while there is a session on the grid.", ({ hasSession }) => hasSession);
  gauge(
    "scheduler_connected",
    "1 while the bridge is a member of the Scaler cluster.",
    ({ isMember }) => isMember,
  );
  gauge("tasks_queued", "Tasks that wait in the bridge.", ({ tally }) => tally.states.queued);
  gauge("tasks_in_flight", "Tasks that are running or pending on the grid.", ({ tally }) => tally.onGrid);
  gauge(
    "tasks_abandoned",
    "Tasks that nobody wants, and that are still on the grid.",
    ({ tally }) => tally.states.abandoned,
  );
  gauge("concurrency", "The most tasks that may be in flight now.", ({ tally }) => tally.limit);
  new Gauge({
    ...common("host_quarantined", "1 for each host that gets no tasks."),
    labelNames: ["host"],
    collect() {
      this.reset();
      for (const host of status().tally.quarantine.keys()) this.set({ host }, 1);
    },
  });
  counter(
    "tasks_resent_total",
    "Tasks that were queued again after a fault of the grid's or a host's.",
    ({ tally }) => tally.totals.resent,
  );
  counter(
    "grid_reconnects_total",
    "Sessions that were made to replace a lost one.",
    ({ tally }) => tally.reconnects,
  );
  counter("scheduler_joins_total", "Times that the bridge has joined the scheduler.", ({ joins }) => joins);
  new Counter({
    ...common("tasks_total", "Tasks that were answered, or that the scheduler cancelled or moved."),
    labelNames: ["outcome"],
    collect() {
      this.reset();
      for (const outcome of ["succeeded", "failed", "canceled"] as const)
        this.inc({ outcome }, status().tally.totals[outcome]);
    },
  });
  new Counter({
    ...common(
      "host_failures_total",
      "Instances that could not start, Pythons that died, and other failed tasks.",
    ),
    labelNames: ["host", "kind"],
    collect() {
      this.reset();
      for (const [host, counts] of status().tally.hostFailures)
        for (const [kind, times] of Object.entries(counts)) this.inc({ host, kind }, times);
    },
  });
  counter(
    "task_log_dropped_total",
    "Lines that the task log has lost.",
    ({ taskLogDropped }) => taskLogDropped,
  );
  collectDefaultMetrics({ register: registry, eventLoopMonitoringPrecision: 1000 });
  return registry;
}

export async function serveMetrics(
  listen: { host: string; port: number },
  status: () => BridgeStatus,
): Promise<{ url: string; close(): void }> {
  let now = status();
  const registry = registryOf(() => now);
  const answer = async (path: string | undefined): Promise<[code: number, body: string]> => {
    now = status();
    const { trouble, tally } = now;
    const quarantined = [...tally.quarantine.values()].map((each) =>
      describeQuarantine(each, performance.now()),
    );
    const sick = [...quarantined, ...[...tally.suspects.values()].map(describeSuspect)];
    const verdict = trouble ? TROUBLES[trouble] : sick.length > 0 ? "degraded" : "ok";
    if (path === "/metrics") return [200, await registry.metrics()];
    if (path === "/health") return [trouble ? 503 : 200, `${[verdict, ...sick].join("\n")}\n`];
    return [404, "There are /metrics and /health.\n"];
  };
  const server = createServer(
    { requestTimeout: REQUEST_TIMEOUT_MS, headersTimeout: REQUEST_TIMEOUT_MS },
    async (request, response) => {
      const [code, body] = await answer(request.url?.split("?")[0]).catch(
        (error: unknown) => [500, messageOf(error)] as const,
      );
      response.writeHead(code, { "content-type": registry.contentType }).end(body);
    },
  );
  server.maxConnections = MAX_CONNECTIONS;
  await once(server.listen(listen), "listening").catch((cause: unknown) => {
    throw new SoamError(
      "INVALID_ARGUMENT",
      `Cannot serve metrics: ${messageOf(cause)}. Give --metrics another address.`,
      { cause },
    );
  });
  const { address: host, port } = server.address() as AddressInfo;
  return {
    url: `http://${isIPv6(host) ? `[${host}]` : host}:${port}`,
    close: () => server.close().closeAllConnections(),
  };
}
