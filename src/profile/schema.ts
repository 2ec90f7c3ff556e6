// What is publicly known of a profile's elements and attributes. IBM's own schema is not public, so this
// is incomplete: whatever it lacks is a warning.
import { CONTROL_METHODS } from "./model.js";

export type ValueRule =
  | { type: "text"; maxLength?: number }
  | { type: "boolean" | "decimal" }
  | { type: "integer"; lowest: number; highest: number }
  /** Other values may exist. */
  | { type: "choice"; known: readonly string[] };

export interface ElementRule {
  attributes?: Record<string, ValueRule>;
  required?: string[];
  /** In the order that they come. */
  children?: Record<string, ElementRule>;
  /** Several may come, which these attributes tell apart. */
  identity?: string[];
  /** Its content is not known, so is not checked. */
  open?: boolean;
}

export const PROFILE_NAMESPACE = "http://www.platform.com/Symphony/Profile/Application";
export const BOUNDARY_EVENTS = ["BEV_PROACTIVE", "BEV_SEVERE", "BEV_CRITICAL", "BEV_HALT"] as const;

const text: ValueRule = { type: "text" };
const name: ValueRule = { type: "text", maxLength: 256 };
const requirement: ValueRule = { type: "text", maxLength: 512 };
const flag: ValueRule = { type: "boolean" };
const decimal: ValueRule = { type: "decimal" };
const integer = (lowest: number, highest: number): ValueRule => ({ type: "integer", lowest, highest });
const amount = integer(0, Number.POSITIVE_INFINITY);
const positive = integer(1, Number.POSITIVE_INFINITY);
const choice = (...known: string[]): ValueRule => ({ type: "choice", known });

const consumer: ElementRule = {
  required: ["applicationName", "consumerId"],
  attributes: {
    applicationName: text,
    consumerId: text,
    resourceGroupName: text,
    resReq: requirement,
    preStartApplication: flag,
    numOfSlotsForPreloadedServices: amount,
    taskHighWaterMark: decimal,
    taskLowWaterMark: decimal,
    policy: choice("R_Proportional", "R_PriorityScheduling", "R_MinimumServices"),
    ssmBalanceAllocationBetweenHosts: flag,
    enableStandbyService: flag,
    enableSelectiveReclaim: flag,
    preemptionCriteria: text,
    preemptionScope: text,
    resourcePreference: text,
    schedulingAffinity: text,
    workloadType: text,
    autoUnblockPromotedServiceBlockHost: flag,
    collectTaskMetricsInterval: amount,
    enableTaskBulletin: flag,
    enablePodmanForServiceInstance: flag,
  },
};

const namedValue = (...names: string[]): ElementRule => ({
  identity: ["name"],
  required: ["name", "value"],
  attributes: { name: choice(...names), value: amount },
});

const boundary: ElementRule = {
  identity: ["elementName"],
  required: ["elementName"],
  attributes: { elementName: choice("AvailableMemory", "ProcessMemory", "AvailableVirtualAddressSpace") },
  children: { param: namedValue("MaxSizeReference"), event: namedValue(...BOUNDARY_EVENTS) },
};

const paging: ElementRule = { attributes: { blockSize: amount, diskSpace: amount, path: text } };

const soam: ElementRule = {
  attributes: { version: text },
  children: {
    SSM: {
      attributes: {
        resReq: requirement,
        resourceGroupName: text,
        workDir: text,
        startUpTimeout: positive,
        shutDownTimeout: positive,
        inactiveTimeout: amount,
        balanceSessionAssignment: flag,
        disableFlowControl: flag,
        enableOptimizedHostQueue: flag,
      },
      children: { boundaryManagerConfig: { children: { boundaries: { children: { boundary } } } } },
    },
    SIM: {
      attributes: { startUpTimeout: amount, blockHostOnTimeout: flag, blockHostOnVersionMismatch: flag },
    },
    DataHistory: { attributes: { fileSwitchSize: amount, lastingPeriod: amount, path: text } },
    PagingTasksInput: paging,
    PagingTasksOutput: paging,
    PagingCommonData: paging,
    PagingCommonDataUpdates: paging,
  },
};

const sessionType: ElementRule = {
  identity: ["name"],
  required: ["name"],
  attributes: {
    name,
    serviceName: text,
    priority: integer(1, 10_000),
    recoverable: flag,
    abortSessionIfClientDisconnect: flag,
    abortSessionIfTaskFail: flag,
    taskRetryLimit: amount,
    taskRetryLimitforFailedHost: amount,
    sessionRetryLimit: amount,
    suspendGracePeriod: amount,
    taskCleanupPeriod: amount,
    reclaimGracePeriod: amount,
    transientDisconnectionTimeout: amount,
    persistTaskHistory: choice("all", "error", "none"),
    persistIncompleteAttemptHistory: text,
    resourceGroupFilter: text,
    minServices: amount,
    maxServices: amount,
    discardResultsOnDelivery: flag,
    serviceToSlotRatio: text,
  },
};

const actions = {
  actionOnSI: choice("keepAlive", "restartService", "blockHost"),
  actionOnWorkload: choice("succeed", "retry", "retryWithoutPenalty", "fail"),
  customizedDebugAction: text,
};
const controlCode = integer(-(2 ** 31), 2 ** 31 - 1);

const method: ElementRule = {
  identity: ["name"],
  required: ["name"],
  attributes: { name: choice(...CONTROL_METHODS) },
  children: {
    Timeout: { attributes: { duration: amount, ...actions } },
    Exit: { attributes: actions },
    Return: { identity: ["controlCode"], attributes: { controlCode, ...actions } },
    Exception: {
      identity: ["type", "controlCode"],
      required: ["type"],
      attributes: { type: choice("failure", "fatal"), controlCode, ...actions },
    },
  },
};

const osType: ElementRule = {
  identity: ["name"],
  required: ["name", "startCmd"],
  attributes: {
    name: text,
    startCmd: text,
    workDir: text,
    logDirectory: text,
    subDirectoryPattern: text,
    fileNamePattern: text,
  },
  children: { env: { identity: ["name"], required: ["name"], attributes: { name: text } } },
};

const service: ElementRule = {
  identity: ["name"],
  required: ["name"],
  attributes: {
    name,
    description: name,
    default: flag,
    packageName: text,
    maxOtherInstances: amount,
    cleanupTimeout: integer(1, 2 ** 32 - 1),
    debugSetting: choice("none", "customized", "full"),
  },
  children: { osTypes: { children: { osType } }, Control: { children: { Method: method } } },
};

export const PROFILE_RULE: ElementRule = {
  attributes: { version: text },
  children: {
    Consumer: consumer,
    MDS: { open: true },
    Docker: { open: true },
    ResourceGroupConfigs: { open: true },
    MultiSSM: { open: true },
    SOAM: soam,
    MapReduce: { open: true },
    SessionTypes: { children: { Type: sessionType } },
    Service: service,
  },
};

/** Looks up a user's word among the table's own keys, since the word may be `constructor`. */
export function own<T>(table: Record<string, T> | undefined, word: string): T | undefined {
  return table && Object.hasOwn(table, word) ? table[word] : undefined;
}
