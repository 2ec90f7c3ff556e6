import { describe, expect, onTestFinished, test } from "vitest";
import { ScalerMembership, scalerDemand } from "../../src/capacity/sources/scaler.js";
import { parseAddress } from "../../src/scaler/address.js";
import { Monitor } from "../../src/scaler/monitor.js";
import { killGroup } from "../../src/support/programs.js";
import { NEVER, ONE_CORE, waitingIn } from "../support/capacity-world.js";
import { eventually } from "../support/checks.js";
import { openGate } from "../support/gate.js";
import { RELEASES, startNativeWorker, startScaler } from "../support/scaler.js";

describe("Scaler", () => {
  function monitorOf(address, staleMs = 60_000) {
    const monitor = new Monitor({ address: parseAddress(address), tls: { verify: true }, staleMs });
    onTestFinished(() => monitor.close());
    return monitor;
  }

  test.each(Object.keys(RELEASES))(
    "%s: tasks wait unless they execute, and no scheduler is no answer",
    async (release) => {
      const scaler = await startScaler(release);
      const gate = await openGate();
      const monitor = monitorOf(scaler.monitor);
      const waiting = waitingIn(scalerDemand(monitor, ONE_CORE));
      scaler.client(`futures = [client.submit(held, ${gate.port}, n) for n in range(5)]; input()`);
      await eventually(waiting).toBe(5);
      const worker = startNativeWorker(release, scaler.address, "--worker-type", "risk-1");
      await gate.next();
      await eventually(() => monitor.read(NEVER)).toMatchObject({
        ...{ inactive: 0, running: 5 },
        workers: [{ sent: 5, queued: 4, busyProcessors: 1 }],
      });
      const [count, members] = await Promise.all([waiting(), new ScalerMembership(monitor, 1).list(NEVER)]);
      expect(count).toBe(4);
      if (release !== "1.9.9") {
        expect(members).toEqual([{ name: "risk-1", state: "open", cores: 1, usedCores: 1 }]);
        // As when its job is cancelled: even the task that it had started goes back.
        killGroup(worker.child, "SIGTERM");
        await eventually(() => monitor.read(NEVER)).toEqual({
          inactive: 5,
          running: 0,
          workers: [],
          unassigned: [],
        });
      }
      scaler.scheduler.kill();
      await scaler.scheduler.finished;
      await expect(waiting()).rejects.toThrow(/gave no fresh counts/);
    },
  );

  test("a scheduler that hangs gives an error, and is read again once it recovers", async () => {
    const scaler = await startScaler("2.2.0");
    const waiting = waitingIn(scalerDemand(monitorOf(scaler.monitor, 1500), ONE_CORE));
    await eventually(waiting).toBe(0);
    killGroup(scaler.scheduler.child, "SIGSTOP");
    await eventually(() => waiting().then(String, String)).toMatch(/no fresh counts \(Waited 1.5 s/);
    killGroup(scaler.scheduler.child, "SIGCONT");
    await eventually(waiting).toBe(0);
    await expect(monitorOf(scaler.address).read(NEVER)).rejects.toThrow(/Give its monitor's port/);
  });
});
