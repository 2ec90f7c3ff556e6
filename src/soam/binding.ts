// The one file of the SDK that imports koffi. It mirrors native/shim/soam_bridge.h.
import { isMainThread } from "node:worker_threads";
import koffi, { type LibraryHandle } from "koffi";
import { messageOf, SoamError } from "../errors.js";
import { ABI_VERSION, BUILD_ADVICE, wrongAbi } from "../symphony/stamp.js";

/** Each call that returns a number gives -1 on failure. */
export interface Binding {
  /** Whether the SDK is known to lack the calls that the `byte-array` encoding needs. */
  lacksByteArrayCalls(): boolean;
  /** The sum of the SDK's `SessionFeature`s. Undefined if the shim is older than they are. */
  readonly sessionFeatures: number | undefined;
  wakeDescriptor(): number;
  drain(buffer: Uint8Array, capacity: number): number;
  error(): string;
  uninitialize(exitStatus: number): void;
  connect(connection: number, application: string, user: string, password: string): number;
  connectionClose(connection: number, request: number): number;
  sessionStart(
    connection: number,
    session: number,
    request: number,
    reopen: string,
    name: string,
    type: string,
    tag: string,
    service: string,
    priority: number,
    options: number,
    dataType: number,
    data: Uint8Array,
    length: number,
    slotsPerTask: number,
    resourceGroups: string,
  ): number;
  sessionSend(
    session: number,
    task: number,
    tag: string,
    type: number,
    data: Uint8Array,
    length: number,
  ): number;
  sessionUpdate(session: number, request: number, type: number, data: Uint8Array, length: number): number;
  sessionFetch(session: number, request: number, count: number): number;
  sessionClose(session: number, request: number, detach: number): number;
  outputRelease(task: number): number;
  readBytes(source: number, type: number): number;
  readBegin(source: number): number;
  readValue(type: number): number;
  readEnd(): number;
  take(buffer: Uint8Array, length: number): number;
  serviceRun(service: number): number;
  serviceSetOutput(type: number, data: Uint8Array, length: number): number;
  serviceDiscard(source: number): number;
  serviceInterrupted(codeAndDetail: Int32Array): number;
  serviceReturn(status: number, controlCode: number, text: string, code: number): number;
}

// koffi unloads a library once its handle is collected.
const loaded: LibraryHandle[] = [];

function load(path: string): LibraryHandle {
  try {
    const library = koffi.load(path);
    loaded.push(library);
    return library;
  } catch (cause) {
    const next = /GLIBC|CXXABI/.test(messageOf(cause))
      ? "This host's glibc or libstdc++ is too old for it. Build it on a host no newer than this one, or run Scaler's tasks with --runner python."
      : /undefined symbol/.test(messageOf(cause))
        ? `It was compiled against another SDK than this host's. ${BUILD_ADVICE}`
        : "Check that LD_LIBRARY_PATH holds Symphony's lib64 folder.";
    throw new SoamError("NO_INSTALL", `Cannot load ${path}: ${messageOf(cause)}. ${next}`, { cause });
  }
}

/** `sdkLibrary` is loaded first, which lets the shim find it without a search path. */
export function loadBinding(shimPath: string, sdkLibrary?: string): Binding {
  if (sdkLibrary) load(sdkLibrary);
  const shim = load(shimPath);
  const version = callIfPresent(shim, "int32_t sb_abi_version()") ?? "none";
  if (version !== ABI_VERSION) throw wrongAbi(shimPath, version);
  // Ending a worker thread frees its buffers without notice, so the shim must not borrow those.
  const hub: unknown = shim.func("void* sb_open(int32_t copy)")(Number(!isMainThread));
  if (!hub) throw new SoamError("LIMIT_EXCEEDED", "The shim could not open a pipe. Raise ulimit -n.");

  const id = "uint64_t";
  const int = "int32_t";
  const size = "uint32_t";
  const text = "const char*";
  const bytes = "void*";
  const onHub = (name: string, ...parameters: string[]) =>
    shim.func(`sb_${name}`, int, ["void*", ...parameters]).bind(null, hub);
  const start = [id, id, id, text, text, text, text, text, int, int, int, bytes, size];
  const sessionFeatures = callIfPresent(shim, "int32_t sb_session_features()");
  return {
    sessionFeatures,
    lacksByteArrayCalls: () => callIfPresent(shim, "int32_t sb_has_byte_array_calls()") === 0,
    wakeDescriptor: onHub("wake_descriptor"),
    drain: onHub("drain", bytes, size),
    error: shim.func("sb_error", text, ["void*"]).bind(null, hub),
    uninitialize: shim.func("void sb_uninitialize(int32_t exit_status)"),
    connect: onHub("connect", id, text, text, text),
    connectionClose: onHub("connection_close", id, id),
    sessionStart:
      sessionFeatures === undefined
        ? withoutLastTwo(onHub("session_start", ...start))
        : onHub("session_start_placed", ...start, int, text),
    sessionSend: onHub("session_send", id, id, text, int, bytes, size),
    sessionUpdate: onHub("session_update", id, id, int, bytes, size),
    sessionFetch: onHub("session_fetch", id, id, size),
    sessionClose: onHub("session_close", id, id, int),
    outputRelease: onHub("output_release", id),
    readBytes: onHub("read_bytes", id, int),
    readBegin: onHub("read_begin", id),
    readValue: onHub("read_value", int),
    readEnd: onHub("read_end"),
    take: onHub("take", bytes, size),
    serviceRun: onHub("service_run", id),
    serviceSetOutput: onHub("service_set_output", int, bytes, size),
    serviceDiscard: onHub("service_discard", id),
    serviceInterrupted: onHub("service_interrupted", bytes),
    serviceReturn: onHub("service_return", int, int, text, int),
  };
}

function withoutLastTwo(call: (...values: unknown[]) => number): (...values: unknown[]) => number {
  return (...values) => call(...values.slice(0, -2));
}

function callIfPresent(shim: LibraryHandle, signature: string): number | undefined {
  try {
    return shim.func(signature)() as number;
  } catch {
    return undefined;
  }
}
