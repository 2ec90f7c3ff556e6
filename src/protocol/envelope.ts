// An envelope is "SBEV", a u16 version, a u32 length, a msgpack header of that length, then raw blobs.
// Integers are little-endian. The first ten bytes keep this meaning in every version.
import { Packr } from "msgpackr";
import { messageOf, SoamError } from "../errors.js";
import { checkMessageSize } from "../soam/serialize.js";

const ENVELOPE_VERSION = 1;

/** Below this size, sending an input again costs less than a miss would. */
export const MIN_CACHED_BYTES = 64 * 1024;

/** An instance has room for an input of this size. One that has less, such as an earlier runner, only misses more. */
export const INPUT_CACHE_BYTES = 2 ** 30;

export const CALL_KINDS = ["scaler", "call", "eval", "exec", "shell"] as const;
export type CallKind = (typeof CALL_KINDS)[number];

/** `blob` alone is a plain input. With `id`, a Scaler task's is also cached, and `id` alone names a cached one. */
export interface InputRef {
  id?: string;
  blob?: number;
}

/** What a task needs of its host, or what a host offers. */
export interface Needs {
  cores: number;
  gpus: number;
}

/** What a task needs unless it says otherwise. */
export const ORDINARY: Needs = { cores: 1, gpus: 0 };

/** Where a dispatcher listens for the live link. The key must reach no log and no task. A Python service cannot read it. */
export interface LiveAddress {
  host: string;
  port: number;
  key: Uint8Array;
}

/** Where and how an envelope may run. A runner that soam-bridge 0.1.0 deployed ignores it all. */
export interface Placement {
  /** The dispatcher's number for this envelope. Later ones have higher numbers. */
  attempt?: number | undefined;
  /** The task's id, for the instance's log. */
  task?: string | undefined;
  /** The dispatcher knows its function's name, so the host need not give a `label`. */
  isNamed?: boolean | undefined;
  live?: LiveAddress | undefined;
  /** It must ask over the live link before it starts, since it may have been lent meanwhile. */
  asks?: boolean | undefined;
  /** These hosts turn it away. */
  avoid?: string[] | undefined;
  /** The default is one core and no GPU. */
  needs?: Needs | undefined;
  /** The grid has reserved a slot for each of its cores. */
  hasSlots?: boolean | undefined;
  /** If the host has too little free just now, it is turned away, and does not wait there. */
  triesElsewhere?: boolean | undefined;
  /** The death of its Python is a result, and no failure for the grid to retry. */
  reportsDeath?: boolean | undefined;
  /** A batch goes on after a call that its host may have failed. Otherwise it stops, and hands back the rest. */
  runsOn?: boolean | undefined;
  /** The places of a batch's calls that are not to run. */
  skip?: number[] | undefined;
}

/** One call, or a batch of one kind. */
export interface RunRequest extends Placement {
  op: "run";
  kind: CallKind;
  /** The export to call, or the source to evaluate. */
  name?: string | undefined;
  /** The inputs of each call. */
  calls: InputRef[][];
  /** The snapshot of the user's code that Python's calls run with. Its id is its version. */
  code?: InputRef | undefined;
  /** The functions and shared values that an Executor's calls refer to. */
  values?: InputRef[] | undefined;
  /** The time limit of each call. */
  timeoutMs?: number | undefined;
  env?: Record<string, string> | undefined;
  scaler?: ScalerCall | undefined;
  /** In place of `scaler`. Whoever may run Scaler's tasks may run these, so their kind is the same. */
  executor?: ExecutorCall | undefined;
  /** Collects what a call that is not Scaler's prints. */
  streamOutput?: boolean | undefined;
}

/** What a Scaler task needs besides its inputs. */
export interface ScalerCall {
  priority: number;
  streamOutput: boolean;
  /** How many threads numerical libraries get. Default 1. */
  cores?: number;
  /** The addresses of Scaler's scheduler and storage, for a client that is made inside the task. */
  scheduler: string;
  /** Absent where objects go through the scheduler. */
  storage?: string | undefined;
  /** Set if both are on the loopback of the machine with this name, where no other can reach them. */
  onlyFrom?: string | undefined;
  /** An interpreter checks that its modules are current before it runs a task of a client that is new to it. */
  client?: string;
  /** The ids of the function, and of any arguments after it, that an interpreter loads once for all tasks. */
  sharedIds?: string[];
  /** An earlier task had the same function, so a generator in that cannot have been seeded for one task. */
  isRepeated?: boolean;
  /**
   * The bridge's --preload, which an interpreter runs before its first task. A call with no inputs runs only these,
   * and its blob is the text of any problem.
   */
  preloads?: string[] | undefined;
}

/** What an Executor's calls need besides their inputs, of which each has one. */
export interface ExecutorCall {
  /** As in a ScalerCall. */
  client: string;
  streamOutput: boolean;
  /** The client's minor version, such as "3.12". */
  python: string;
  /** For each of the envelope's `values`: the number by which calls name it, and whether it may be loaded again. */
  values: [number: number, isReloaded: boolean][];
}

/** What a task printed, in order. */
export type Printed = [stream: "stdout" | "stderr", text: string][];

// soam_bridge_log.py and soam_bridge_failure.py, in service-package/python, have the same limits.
export const MAX_TAIL_LENGTH = 32 * 1024;
export const MAX_TAIL_PIECES = 1000;
export const MAX_TRACE_LENGTH = 16 * 1024;

/** The newest of what a run has printed and its client has not asked for. It starts after the first `from` characters. */
export interface Tail {
  from: number;
  printed: Printed;
}

/**
 * A probe with `holdMs` keeps its slot for that long, so that other probes spread over the hosts. `packages` asks for
 * Python's packages, and `offers` for the host's cores and GPUs. With `restart`, an instance that has said `mustRestart` ends, so that no real task loses a retry.
 * With `live`, the runner opens the live link, waits for that for up to `linkWaitMs`, and gives any `linkProblem`.
 *
 * A `hold` keeps its slot for `holdMs` on one of `hosts`, and ends at once on any other. No task can choose its host,
 * so this is how the task behind it gets past the idle instances of a host that has turned it away.
 */
export type Request = (
  | {
      op: "probe";
      holdMs?: number;
      packages?: boolean;
      offers?: boolean;
      restart?: boolean;
      live?: LiveAddress;
      linkWaitMs?: number;
    }
  | { op: "hold"; holdMs: number; hosts: string[] }
  | RunRequest
) & {
  sessionAgeMs?: number;
};

export interface Usage {
  runMs: number;
  cpuMs: number;
  /** How far the call raised its process's resident memory. */
  peakMemoryBytes: number;
  /** That memory as the call ended. */
  residentBytes?: number;
}

export const NO_USAGE: Usage = { runMs: 0, cpuMs: 0, peakMemoryBytes: 0 };

/** A call that raised has `ok` false, and its error as its blob. With a fault, the runner failed it, and
 * the blob is empty or holds a program's output so far. */
export interface CallResult {
  ok: boolean;
  usage?: Usage;
  /** A batch's is all in its first result. It starts after the reply's `printedFrom`. */
  printed?: Printed;
  /** It failed in a way that may be its host's fault, such as by a missing file or module, or a death. */
  mayBeHost?: boolean;
  /** How its interpreter ended under it. `fault` has the words. */
  death?: { status: number | null; signal: NodeJS.Signals | null };
  /** The type of an exception, the code of a system error, or a few words in its place. */
  raised?: string | null;
  /** Identifies the state in which a shared input's random generator was loaded, if it has one of its own. */
  generator?: string;
  fault?: {
    code: "TIMEOUT" | "REFUSED" | "CALL_FAILED" | "INVALID_ARGUMENT" | "LIMIT_EXCEEDED";
    message: string;
  };
}

/** A call's result together with its blob. On its host, one that raised also has its part of the reply's `trace`. */
export type Executed = CallResult & { output: Buffer; trace?: string | undefined };

/** `node` is null for the Python runner, and the others where Scaler's tasks are not allowed. */
export interface Versions {
  node: string | null;
  python: string | null;
  cloudpickle: string | null;
  /** By name, if they were asked for. */
  packages?: Record<string, string>;
}

/** The runner honours a ScalerCall's `client` and `sharedIds`. soam_bridge_answers.py says so too. */
export const SHARES_INPUTS = "shared-inputs";

/** The runner honours a ScalerCall's `preloads`. soam_bridge_answers.py says so too. */
export const RUNS_PRELOADS = "preloads";

/** The runner can open the live link. */
export const HAS_LIVE_LINK = "live-link";
/** The runner gives each task the GPUs that it needs. */
export const ASSIGNS_GPUS = "gpus";

/** The runner runs an Executor's calls. soam_bridge_answers.py says so too. */
export const RUNS_EXECUTOR = "executor";
/** It takes those in batches, and gives each its time limit. */
export const RUNS_BATCHES = "executor-batches";

/** The runner honours an envelope's `code`. soam_bridge_answers.py says so too. */
export const TAKES_CODE = "code";

export type TurnedAway =
  /** The envelope's `avoid`, or the dispatcher's verdict, names this host. */
  | "avoided"
  /** The host has fewer cores or GPUs in all than it needs. */
  | "unfit"
  /** It `triesElsewhere`, and too few are free. */
  | "busy"
  /** It was lent, and the instance has no slot to lend. */
  | "not-lending";

export type Answer =
  /** One result and one blob for each call that was started, and at least one. Those in `skipped` have none. */
  | { status: "ran"; results: CallResult[]; skipped?: number[] }
  /** Nothing ran, for want of these cached inputs. */
  | { status: "missing"; ids: string[] }
  /** Nothing ran, and it should go to another host. */
  | { status: "turned-away"; why: TurnedAway }
  /** The dispatcher's verdict ended it, or kept it from starting. */
  | { status: "killed"; printed?: Printed }
  /** The answer to a `hold`. */
  | { status: "held" }
  /** Nothing ran, because this host cannot start an interpreter. */
  | { status: "unavailable"; reason: string; mustRestart?: boolean }
  /** A runner that soam-bridge 0.1.0 deployed gives no `abilities`. */
  | { status: "ready"; versions: Versions; allow: string[]; abilities?: string[] }
  | { status: "refused"; reason: string };

export interface Origin {
  host: string;
  instance: string;
  /** The name of the runner's package, which ends in a hash of the content. A site's own service has none. */
  codeVersion?: string | undefined;
  runMs: number;
  /** The part of `runMs`, if any, that went on waiting for cores or GPUs, starting an interpreter and unpacking code. */
  startUpMs?: number | undefined;
  /** The live link's number for this run, and how many characters of its output went that way and are left out here. */
  run?: number | undefined;
  printedFrom?: number | undefined;
  /** What the live link has not carried. A short run that succeeds has none. */
  tail?: Tail | undefined;
  /** The tracebacks or stacks of the calls that failed, for people. */
  trace?: string | undefined;
  /** The name of a Scaler task's function, unless the envelope `isNamed`. */
  label?: string | undefined;
  /** All that the host has, if the envelope had `needs`. */
  offers?: Needs | undefined;
  /** Why the live link could not be opened. An instance says so once for each dispatcher. */
  linkProblem?: string | undefined;
}

export type Reply = Answer & Origin;
export type Ready = Extract<Reply, { status: "ready" }>;

const MAGIC = Buffer.from("SBEV");
const PREFIX_BYTES = 10;
const packr = new Packr({ useRecords: false, variableMapSize: true });

export function seal(body: Request | Reply, blobs: Uint8Array[] = []): Buffer {
  return Buffer.concat(sealInParts(body, blobs));
}

export function sealInParts(body: Request | Reply, blobs: Uint8Array[] = []): Uint8Array[] {
  const sizes = blobs.map((blob) => blob.length);
  const header = packr.pack({ sizes, ...body });
  checkMessageSize(sizes.reduce((sum, size) => sum + size, PREFIX_BYTES + header.length));
  const prefix = Buffer.allocUnsafe(PREFIX_BYTES);
  MAGIC.copy(prefix);
  prefix.writeUInt16LE(ENVELOPE_VERSION, 4);
  prefix.writeUInt32LE(header.length, 6);
  return [prefix, header, ...blobs];
}

export function isEnvelope(bytes: Buffer): boolean {
  return bytes.length >= PREFIX_BYTES && MAGIC.compare(bytes, 0, MAGIC.length) === 0;
}

/** The blobs share the envelope's memory. */
export function unseal<Body extends Request | Reply>(
  envelope: Buffer,
  from: "client" | "runner" = "runner",
): { body: Body; blobs: Buffer[] } {
  if (!isEnvelope(envelope)) {
    throw new SoamError("BAD_MESSAGE", "The message is not a soam-bridge envelope.");
  }
  const version = envelope.readUInt16LE(4);
  if (version !== ENVELOPE_VERSION) {
    const [client, runner] = from === "client" ? [version, ENVELOPE_VERSION] : [ENVELOPE_VERSION, version];
    const advice = client < runner ? "Upgrade the client's soam-bridge" : "Upgrade the runner: deploy again";
    const message = `The client's envelopes have version ${client}, and the runner's version ${runner}. ${advice}.`;
    throw new SoamError("BAD_MESSAGE", message);
  }
  try {
    let offset = PREFIX_BYTES + envelope.readUInt32LE(6);
    const { sizes, ...body } = packr.unpack(envelope.subarray(PREFIX_BYTES, offset)) as { sizes: number[] };
    const blobs = sizes.map((size) => {
      if (!Number.isInteger(size) || size < 0) throw new Error("a size is not valid");
      offset += size;
      return envelope.subarray(offset - size, offset);
    });
    if (offset !== envelope.length) throw new Error("its sizes do not add up");
    return { body: body as Body, blobs };
  } catch (cause) {
    throw new SoamError("BAD_MESSAGE", `The envelope is damaged: ${messageOf(cause)}.`, { cause });
  }
}

export function describeVersions({ node, python, cloudpickle }: Versions): string {
  return [node && `Node ${node}`, python && `Python ${python} and cloudpickle ${cloudpickle}`]
    .filter(Boolean)
    .join(", ");
}
