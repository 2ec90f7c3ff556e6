// What outlasts the daemon. Times are seconds since the epoch.
import { z } from "zod";
import { drainSchema } from "../drain.js";
import { HOST_STATES, plannerMemorySchema, REQUEST_OUTCOMES } from "../planner/types.js";
import type { StateFormat } from "./store.js";

const requestSchema = z.object({
  name: z.string(),
  /** A full copy, since the configuration may change while the job lives. */
  type: z.object({
    name: z.string(),
    cores: z.number(),
    gpus: z.number(),
    memoryMiB: z.number().optional(),
    walltimeSeconds: z.number().optional(),
  }),
  /** `planned` has certainly not been sent. `lost` no longer counts, but is looked for in case its job appears. */
  state: z.enum(["planned", ...HOST_STATES, "lost"]),
  since: z.number(),
  jobId: z.string().optional(),
  ticket: z.string().optional(),
  /** Since when the batch system has known nothing of an unconfirmed request. */
  absentSince: z.number().optional(),
  node: z.string().optional(),
  startedAt: z.number().optional(),
  /** The member that it brought. */
  host: z.string().optional(),
  /** Why it is to go as soon as it has no work, whatever the demand. */
  leaving: z.string().optional(),
  /** Only while it is `draining`. */
  drain: drainSchema.optional(),
});

export type TrackedRequest = z.output<typeof requestSchema>;

/** All that `Requests` needs. Another format may extend it. */
export const savedRequestsSchema = z.object({
  version: z.literal(1),
  /** Oldest first. */
  requests: z.array(requestSchema),
  history: z.array(z.object({ type: z.string(), outcome: z.enum(REQUEST_OUTCOMES), at: z.number() })),
});

export type SavedRequests = z.output<typeof savedRequestsSchema>;

export const holdsJobs = ({ requests }: SavedRequests): boolean =>
  requests.some(({ state }) => state !== "lost");

const stateSchema = savedRequestsSchema.extend({
  /** The batch system that its job ids belong to. */
  system: z.string().optional(),
  /** Members that were there without us, and so are not ours even if a job of ours lands on one. */
  otherHosts: z.array(z.string()),
  /** Members that our jobs brought, for as long as they are listed. That may be longer than the jobs live. */
  ownHosts: z.array(z.string()),
  memory: plannerMemorySchema,
});

export type DaemonState = z.output<typeof stateSchema>;

export const STATE_FORMAT: StateFormat<DaemonState> = {
  version: 1,
  schema: stateSchema,
  empty: () => ({
    version: 1,
    requests: [],
    history: [],
    otherHosts: [],
    ownHosts: [],
    memory: { neededAt: [] },
  }),
};
