// A group of workers against Scaler's real scheduler and client, with no grid behind it.
import { expect, it, onTestFinished, vi } from "vitest";
import { parseAddress } from "../../src/scaler/address.js";
import { newWorkerIdentity } from "../../src/scaler/identity.js";
import { QUEUE_SIZE, SchedulerLink } from "../../src/scaler/scheduler.js";
import { WorkerGroup } from "../../src/scaler/worker-group.js";
import { QUIET } from "../../src/support/log.js";
import { releasesWith, startScaler } from "../support/scaler.js";

async function join(address, offersGpus) {
  const { signal } = new AbortController();
  const endpoint = { address: parseAddress(address), tls: { verify: true } };
  const link = await SchedulerLink.open(endpoint, newWorkerIdentity(), { timeoutMs: 30_000 });
  const messages = [];
  const member = {
    slots: 1,
    load: () => ({ queuedTasks: 0, full: false, processors: [], running: [] }),
    onMessage: (message) => messages.push(message),
  };
  // No heartbeat is due within the test.
  const terms = { queueSize: QUEUE_SIZE, heartbeatMs: 3_600_000, capabilities: [], offersGpus };
  const group = new WorkerGroup(link, member, { terms, isStopping: () => false, log: QUIET });
  onTestFinished(() => group.leave());
  await group.join(signal);
  const first = (type) =>
    vi.waitUntil(() => messages.find((each) => each.type === type), { timeout: 60_000 });
  return { group, messages, first };
}

it.each(releasesWith("capabilities"))(
  "gets a task that needs a GPU only if it offers one, and streams its output up to a cancel, with Scaler %s",
  async (release) => {
    const flags = ["--policy-content", "allocate=capability; scaling=no"];
    const scaler = await startScaler(release, { flags });
    const without = await join(scaler.address, false);
    const program = scaler.client(
      `
      future = client.submit_verbose(abs, (0,), {}, capabilities={"cores": 4, "gpu": 1})
      print("submitted", flush=True)
      input()
      show(future.cancel())`,
      { options: "stream_output=True" },
    );
    await program.printed(/submitted/);
    const { group, first } = await join(scaler.address, true);
    const { task } = await first("task");
    expect(task.capabilities).toEqual([
      { name: "cores", value: 4 },
      { name: "gpu", value: 1 },
    ]);

    const flood = `${"x".repeat(2 ** 16)}\n`;
    group.sendOutput(task.id, [
      ["stdout", "half a "],
      ["stderr", "trouble\n"],
      ["stdout", "line\n\0é"],
      ["stdout", "😀\n"],
    ]);
    expect(group.isCongested).toBe(false);
    for (let n = 0; n < 70; n++) group.sendOutput(task.id, [["stdout", flood]]);
    expect(group.isCongested).toBe(true);
    await vi.waitUntil(() => !group.isCongested, { timeout: 60_000 });

    program.proceed();
    const cancel = await first("cancel");
    group.sendOutput(task.id, [["stdout", "last words\n"]]);
    group.answerCancel(cancel, "canceled", () => {});
    const { stdout, stderr } = await program.finished;
    expect(stdout.replaceAll(flood, ".")).toContain(
      `half a line\n\0é😀\n${".".repeat(70)}last words\n=> true`,
    );
    expect(stderr).toContain("trouble\n");
    expect(without.messages.filter(({ type }) => type === "task")).toEqual([]);
  },
);
