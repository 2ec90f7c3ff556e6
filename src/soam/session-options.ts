import type { WaitOptions } from "../support/waits.js";
import { SessionOption, ValueType } from "./abi.js";
import { checkInteger, checkText, wrongValue } from "./arguments.js";
import type { Message } from "./message.js";
import { type Serialized, serialize } from "./serialize.js";
import { MAX_HELD_TASKS } from "./task-flow.js";

export interface OpenSessionOptions extends WaitOptions {
  /** How many unfinished tasks the grid gets. Later ones wait here. Default 10,000. */
  maxPendingTasks?: number | undefined;
}

export interface SessionOptions extends OpenSessionOptions {
  /** Shown by Symphony's tools. At most 256 characters. */
  name?: string | undefined;
  /**
   * A session type of the application's profile. The default is Symphony's built-in type, or `CollectLater`
   * with `collectLater`.
   */
  type?: string | undefined;
  /** Lets Symphony's tools select sessions. At most 128 characters. */
  tag?: string | undefined;
  /** From 1 to 10,000, the highest. The default is the type's. */
  priority?: number | undefined;
  /** One of the application's services. The default is the type's. */
  serviceName?: string | undefined;
  /** Sent once to each instance, whose `onSessionEnter` receives it. */
  commonData?: Message | undefined;
  /** Asks Symphony to compress messages. */
  compression?: boolean | undefined;
  /** Leaves every result on the grid, for whoever opens the session after `detach`. */
  collectLater?: boolean | undefined;
  /** How many slots of one host each task holds while it runs: a service-to-slot ratio of 1 to this. */
  slotsPerTask?: number | undefined;
  /** Confines the tasks to the hosts of these resource groups. None leaves the type's filter. */
  resourceGroups?: string[] | undefined;
}

export interface TaskOptions extends WaitOptions {
  /** At most 128 letters, digits, `_` and `-`, and not starting with `-`. */
  tag?: string | undefined;
  /** @internal Tells `submit`'s caller the grid's id for the task. */
  onAccepted?: ((taskId: string) => void) | undefined;
}

/** A session's options once they are checked, in the form that the shim takes. */
export interface SessionSettings {
  texts: [reopen: string, name: string, type: string, tag: string, service: string];
  priority: number;
  flags: number;
  commonData: Serialized;
  maxPendingTasks: number;
  /** 0 leaves the type's. */
  slotsPerTask: number;
  /** The names, with blanks between them. */
  resourceGroups: string;
}

const MAX_SLOTS_PER_TASK = 10_000;
const MAX_RESOURCE_GROUPS = 256;

/** How long the grid gets to open or close something, unless the caller says otherwise. */
export function withDefaultTimeout({ signal, timeoutMs = 60_000 }: WaitOptions): WaitOptions {
  return { signal, timeoutMs };
}

export function sessionSettings(options: SessionOptions, reopen = ""): SessionSettings {
  const { name = "soam-bridge", type = "", tag = "", serviceName = "", priority, commonData } = options;
  const { slotsPerTask, resourceGroups = [] } = options;
  return {
    texts: [
      checkText("session id", reopen, 256),
      checkText("session name", name, 256),
      checkText("session type", type, 256),
      checkText("session tag", tag, 128),
      checkText("service name", serviceName, 256),
    ],
    priority: priority === undefined ? 0 : checkInteger("a priority", priority, 1, 10_000),
    flags:
      // An overlapped send may never be acknowledged. Its result proves that it arrived, so overlap only
      // where results come.
      (process.env.SOAM_BRIDGE_SEND === "sync" || options.collectLater || reopen
        ? 0
        : SessionOption.overlap) |
      (options.compression ? SessionOption.compress : 0) |
      (options.collectLater ? SessionOption.collectLater : 0),
    commonData:
      commonData === undefined ? { type: ValueType.absent, bytes: Buffer.alloc(0) } : serialize(commonData),
    maxPendingTasks: checkInteger("maxPendingTasks", options.maxPendingTasks ?? 10_000, 1, MAX_HELD_TASKS),
    slotsPerTask:
      slotsPerTask === undefined ? 0 : checkInteger("slotsPerTask", slotsPerTask, 1, MAX_SLOTS_PER_TASK),
    resourceGroups: checkResourceGroups(resourceGroups).join(" "),
  };
}

function checkResourceGroups(groups: string[]): string[] {
  if (!Array.isArray(groups) || groups.length > MAX_RESOURCE_GROUPS)
    throw wrongValue(`resourceGroups to be an array of at most ${MAX_RESOURCE_GROUPS} names`, groups);
  for (const name of groups) {
    if (typeof name !== "string" || !/^[\w.-]{1,128}$/.test(name))
      throw wrongValue('a resource group\'s name of 1 to 128 letters, digits, ".", "_" and "-"', name);
  }
  return [...new Set(groups)];
}

export const MAX_TASK_TAG_LENGTH = 128;
const TASK_TAG = new RegExp(`^\\w[\\w-]{0,${MAX_TASK_TAG_LENGTH - 1}}$`);

export function checkTaskTag(tag: string | undefined): string {
  if (tag === undefined || (typeof tag === "string" && TASK_TAG.test(tag))) return tag ?? "";
  throw wrongValue(
    'a task tag of at most 128 letters, digits, "_" and "-" that does not start with "-"',
    tag,
  );
}
