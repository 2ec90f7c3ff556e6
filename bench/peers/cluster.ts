// A real Scaler cluster with one kind of worker, and a client that runs workloads on it.
import { join } from "node:path";
import { CLI, type Grid, type GridSize, withGrid } from "./grid.js";
import { freeAddress, type Program, withPrograms } from "./programs.js";
import { megabytesRead, ownCpuMs, treeCpuMs } from "./usage.js";

export interface Peer extends GridSize {
  worker: "bridge" | "symphony" | "native" | "ceiling";
  release: "newest" | "2.6.0";
  flags?: string[];
}

export interface Measured {
  seconds: number;
  cpuMs: Record<"worker" | "client" | "scaler" | "grid" | "hosts", number>;
  /** All that the grid's broker read. */
  gridMegabytes: number;
}

export interface Cluster {
  grid: Grid;
  worker: Program;
  /** Runs one of the workloads of scaler_client.py, or with none only measures `meanwhile`. */
  measure(workload: (string | number)[], meanwhile?: () => Promise<unknown>): Promise<Measured>;
}

const programOf = ({ release }: Peer, name: string): string =>
  join(process.cwd(), `.venv/scaler-${release}/bin`, name);

function workerCommand(peer: Peer, address: string, monitor: string): [string, ...string[]] {
  const manager = programOf(peer, "scaler_worker_manager");
  const managed = [address, "--worker-manager-id", "bench", "--max-task-concurrency", String(peer.slots)];
  switch (peer.worker) {
    case "bridge":
      return [
        process.execPath,
        CLI,
        "cluster",
        address,
        "Bench",
        "--monitor-address",
        monitor,
        ...(peer.flags ?? []),
      ];
    case "symphony":
      return [manager, "symphony", ...managed, "--service-name", "Bench"];
    case "native":
      return [manager, "baremetal_native", ...managed, "--mode", "fixed"];
    case "ceiling":
      return [process.execPath, ".cache/peers/ceiling.js", address];
  }
}

export function withCluster<T>(peer: Peer, use: (cluster: Cluster) => Promise<T>): Promise<T> {
  const python = programOf(peer, "python");
  return withGrid(peer, (grid) =>
    withPrograms(grid.env, async (start) => {
      const address = await freeAddress();
      const storage = await freeAddress();
      const monitor = await freeAddress();
      const servers = [
        start(programOf(peer, "scaler_object_storage_server"), storage),
        start(programOf(peer, "scaler_scheduler"), address, "-osa", storage, "-ma", monitor),
      ];
      // The Python runner is also the service that Scaler's own worker expects.
      const runner = peer.worker === "symphony" ? ["--runner", "python"] : [];
      if (peer.worker === "symphony" || peer.worker === "bridge")
        await grid.cli("deploy", "Bench", "--python", python, ...runner);
      const expectation = peer.worker === "ceiling" ? ["--answers-none"] : [];
      const client = start(python, "bench/peers/scaler_client.py", address, ...expectation);
      await client.answer();
      const worker = start(...workerCommand(peer, address, monitor));

      const cpuMs = (): Measured["cpuMs"] => ({
        worker: treeCpuMs(worker.pid),
        client: treeCpuMs(client.pid),
        scaler: servers.reduce((sum, { pid }) => sum + treeCpuMs(pid), 0),
        grid: ownCpuMs(grid.pid),
        hosts: treeCpuMs(grid.pid) - ownCpuMs(grid.pid),
      });
      const measure: Cluster["measure"] = async (workload, meanwhile) => {
        const before = cpuMs();
        const read = megabytesRead(grid.pid);
        const started = performance.now();
        if (workload.length > 0) client.say(JSON.stringify(workload));
        await meanwhile?.();
        const { seconds } =
          workload.length > 0
            ? await client.answer<{ seconds: number }>()
            : { seconds: (performance.now() - started) / 1000 };
        const used = cpuMs();
        for (const part of Object.keys(used) as (keyof typeof used)[]) used[part] -= before[part];
        return { seconds, cpuMs: used, gridMegabytes: megabytesRead(grid.pid) - read };
      };
      return use({ grid, worker, measure });
    }),
  );
}
