// Providers and queues, made from settings as a configuration would hold them.
import { randomBytes } from "node:crypto";
import { vi } from "vitest";
import { createProvider, providerSettings } from "../../src/capacity/batch/providers.js";
import { createQueueDemand, createQueueMembership, queueSettings } from "../../src/capacity/batch/queues.js";
import { plan } from "../../src/capacity/planner/plan.js";
import { policySchema } from "../../src/capacity/planner/policy.js";
import { checkShape, snakeCase } from "../../src/capacity/planner/schema.js";
import { folderOf } from "./files.js";

export const never = new AbortController().signal;
export const SMALL = { name: "small", cores: 1, gpus: 0 };
export const SLEEPER = "#!/bin/sh\n{resourceDirectives}\nexec sleep 600\n";

export const requestOf = (type = SMALL) => ({ name: `ours-${randomBytes(5).toString("hex")}`, type });

export function useEnvironment(env) {
  for (const [name, value] of Object.entries(env)) vi.stubEnv(name, value);
}

/** `text` is the template, unless the settings name one. Its `folder` holds the jobs' logs. */
export async function providerOf(system, text = SLEEPER, more = {}) {
  const folder = folderOf({ "job.sh": text });
  const written = { system, template: "job.sh", log_dir: ".", ...more };
  const settings = checkShape(providerSettings, written, "capacity.toml", snakeCase);
  const provider = await createProvider(settings, { folder, owner: "ours", hostTypes: [SMALL] });
  const look = async (handle) => (await provider.inspect([handle], never)).get(handle.name);
  return Object.assign(provider, { folder, look });
}

export function queueOf(system, more = {}) {
  const settings = checkShape(queueSettings, { system, ...more }, "capacity.toml", snakeCase);
  const source = createQueueDemand(settings, (name) => name.startsWith("ours-"));
  const membership = createQueueMembership(settings);
  return { ...membership, demand: () => source.read(never), members: () => membership.list(never) };
}

/** What the planner makes of a queue whose members are all ours, and all of `cores` cores. */
export async function planFor(queue, cores, maxHosts = 10) {
  const { decisions, unplaceable } = plan({
    now: Date.now() / 1000 + 1,
    hostTypes: [{ name: "node", cores, gpus: 0 }],
    policy: policySchema.parse({ maxHosts, scaleUpAfterSeconds: 0 }),
    hosts: (await queue.members()).map(({ name, usedCores }) => ({
      name,
      usedCores,
      type: "node",
      state: "ready",
    })),
    demand: await queue.demand(),
  });
  return { launched: decisions.find(({ action }) => action === "launch")?.count ?? 0, unplaceable };
}
