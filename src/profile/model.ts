/** The parts of an application profile that soam-bridge acts on. */
export interface Profile {
  application: string;
  consumer: string;
  /** Empty means the default compute group. */
  resourceGroups: string[];
  /** How many instances of the default service start before any client comes. */
  preStartedInstances: number;
  /** Idle slots are given back while there are fewer unfinished tasks than this for each instance. */
  lowWaterMark: number;
  /** An instance whose slot is given back is to live on. Developer Edition ignores it. */
  standby: boolean;
  /** Sessions run strictly by priority, rather than in proportion to it. */
  priorityScheduling: boolean;
  sessionTypes: SessionType[];
  services: Service[];
}

export interface SessionType {
  name: string;
  serviceName: string | undefined;
  priority: number;
  taskRetryLimit: number;
  sessionRetryLimit: number;
  taskCleanupPeriodSeconds: number;
  suspendGracePeriodSeconds: number;
  reclaimGracePeriodSeconds: number;
  abortSessionIfTaskFail: boolean;
  abortSessionIfClientDisconnect: boolean;
  persistTaskHistory: string;
}

export interface Service {
  name: string;
  isDefault: boolean;
  packageName: string | undefined;
  startCmd: string;
  workDir: string | undefined;
  env: Record<string, string>;
  rules: ControlRule[];
}

export const CONTROL_METHODS = [
  "Register",
  "CreateService",
  "SessionEnter",
  "SessionUpdate",
  "Invoke",
  "SessionLeave",
  "DestroyService",
] as const;
export type ControlMethod = (typeof CONTROL_METHODS)[number];

export type ControlEvent = "timeout" | "exit" | "return" | "failure" | "fatal";

export interface ControlRule {
  method: string;
  event: string;
  controlCode: number;
  /** For a timeout. 0 means no limit. */
  durationSeconds: number;
  actionOnSI: string | undefined;
  actionOnWorkload: string | undefined;
}

export const DEFAULT_COMPUTE_GROUP = "ComputeHosts";

/** The session type that outlives its client. A session with `collectLater` has it by default. */
export const COLLECT_LATER_TYPE = "CollectLater";

/** What a client gets by asking for the type "". Few of IBM's defaults are public, so most values are ours. */
export const BUILT_IN_SESSION_TYPE: SessionType = {
  name: "",
  serviceName: undefined,
  priority: 1,
  taskRetryLimit: 1,
  sessionRetryLimit: 3,
  taskCleanupPeriodSeconds: 100,
  suspendGracePeriodSeconds: 100,
  reclaimGracePeriodSeconds: 0,
  abortSessionIfTaskFail: false,
  abortSessionIfClientDisconnect: true,
  persistTaskHistory: "all",
};

/** Undefined if the profile could not be read, or lacks the type. */
export function retryLimitOf(
  profile: Profile | undefined,
  sessionType: string | undefined,
): number | undefined {
  return profile?.sessionTypes.find(({ name }) => name === sessionType)?.taskRetryLimit;
}
