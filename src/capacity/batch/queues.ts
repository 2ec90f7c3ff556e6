// Adds hosts to a batch cluster: its waiting jobs are the demand, and its nodes are the members.
import type { ClusterMembership, DemandSource } from "../model.js";
import { BatchCommands, operand } from "./commands.js";
import { demandOf } from "./demand.js";
import type { QueueSettings } from "./settings.js";
import { SYSTEMS } from "./systems.js";

export { type QueueSettings, queueKeys, queueSettings } from "./settings.js";

/** `isOwnJob` knows the names of our requests for hosts, which would otherwise ask for hosts themselves. */
export function createQueueDemand(
  settings: QueueSettings,
  isOwnJob: (jobName: string) => boolean,
): DemandSource {
  return {
    async read(signal) {
      const view = await SYSTEMS[settings.system].queue(
        new BatchCommands(settings.timeoutSeconds, signal),
        settings.queue,
      );
      return demandOf(view, isOwnJob, Date.now() / 1000);
    },
    async close() {},
  };
}

export function createQueueMembership({ system, queue, timeoutSeconds }: QueueSettings): ClusterMembership {
  const { members, setOpen } = SYSTEMS[system];
  const setting = (isOpen: boolean) => async (host: string, signal: AbortSignal) => {
    await setOpen(new BatchCommands(timeoutSeconds, signal), operand(host), isOpen);
  };
  return {
    list: (signal) => members(new BatchCommands(timeoutSeconds, signal), queue),
    close: setting(false),
    open: setting(true),
    // A node's definition is the administrator's, so it is left there, closed.
    remove: setting(false),
  };
}
