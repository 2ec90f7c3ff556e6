// What the requestor remembers between calls. Times are seconds since the epoch.
import { z } from "zod";
import { savedRequestsSchema } from "../daemon/state.js";
import type { StateFormat } from "../daemon/store.js";
import { drainSchema } from "../drain.js";
import { plannerMemorySchema } from "../planner/types.js";

const grantSchema = z.object({
  /** With `launchtime`, since a cloud gives a name out again. */
  hostname: z.string(),
  launchtime: z.number().optional(),
  state: z.enum(["starting", "ready", "draining", "unavailable", "ending"]),
  since: z.number(),
  /** Closed by somebody else, so it is not ours to reopen. */
  foundClosed: z.boolean().optional(),
  /** When it was first listed. Its walltime counts from then if it has no `launchtime`. */
  listedAt: z.number().optional(),
  /** Only while it is `draining`. */
  drain: drainSchema.optional(),
});

export type Grant = z.output<typeof grantSchema>;

export function keyOf({ hostname, launchtime }: { hostname: string; launchtime?: number | null }): string {
  return `${hostname} ${launchtime ?? ""}`;
}

const schema = z.object({
  version: z.literal(1),
  history: savedRequestsSchema.shape.history,
  memory: plannerMemorySchema,
  grants: z.array(grantSchema),
  /** Hosts that we have asked for, and that HostFactory has yet to show. Oldest first. */
  ordered: z.array(z.object({ type: z.string(), at: z.number() })),
  /** What the latest call for demand showed: the granted hosts, and the number under way of each type. */
  shown: z.object({ granted: z.array(z.string()), underWay: z.array(z.tuple([z.string(), z.number()])) }),
});

export type RequestorState = z.output<typeof schema>;

export const REQUESTOR_FORMAT: StateFormat<RequestorState> = {
  version: 1,
  schema,
  empty: () => ({
    version: 1,
    history: [],
    memory: { neededAt: [] },
    grants: [],
    ordered: [],
    shown: { granted: [], underWay: [] },
  }),
};
