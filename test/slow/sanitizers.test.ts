// The shim and the local SDK, client and service, inside real Node processes under the sanitizers.
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, describe, expect, it } from "vitest";
import { eventually } from "../support/checks.js";
import { startGrid } from "../support/grid.js";
import { fixture, root, run, scratch, succeed } from "../support/processes.js";

const CXX = process.env.CXX ?? "g++";

// Node is not built for the sanitizers, and has leaks and unseen locks of its own. So a leak or a race
// counts only if it passes through one of these; every other kind of report counts wherever it is.
const OURS = /libsoam|native\/(shim|local-sdk)\//;

// koffi makes its calls on a stack of its own, which ASan cannot tidy after an exception and warns about.
// With use-after-return detection, locals live elsewhere, so they are still checked.
const FOREIGN_STACK =
  /^==\d+==WARNING: ASan is ignoring requested __asan_handle_no_return.*\n.*\n.*issues\/189\n/m;

function findingsIn(log) {
  const [errors, leaks = ""] = log.replace(FOREIGN_STACK, "").split(/^=+\n==\d+==ERROR: LeakSanitizer.*$/m);
  const reports = errors.split(/^=+$|^ThreadSanitizer: reported.*$/m).filter((report) => report.trim());
  const accesses = (report) => report.split(/^ {2}(?:Location|Mutex|Thread) /m)[0];
  return [
    ...reports.filter(
      (report) => !report.includes("ThreadSanitizer: data race") || OURS.test(accesses(report)),
    ),
    ...leaks.split("\n\n").filter((leak) => OURS.test(leak)),
  ];
}

function sanitizedGrid(sanitizers, runtime) {
  // Unoptimised code compiles in half the time, and none of its accesses is left out.
  const flags = `-O0 -g1 -fno-omit-frame-pointer -fsanitize=${sanitizers} -fno-sanitize-recover=undefined`;
  const state = { flags };
  beforeAll(async () => {
    state.grid = await startGrid({ hosts: 1, latency: 1, env: { SOAM_BRIDGE_CXXFLAGS: flags } });
    const locate = async (name) => (await succeed(CXX, [`-print-file-name=${name}`])).trim();
    state.env = {
      SOAM_BRIDGE_SHIM: (await state.grid.json(["native", "build", "--json"])).shim,
      LD_LIBRARY_PATH: state.grid.env.LD_LIBRARY_PATH,
      // The runtime must be loaded first, and must find the C++ library when it starts.
      LD_PRELOAD: `${await locate(runtime)} ${await locate("libstdc++.so")}`,
    };
  });
  afterAll(() => state.grid.stop());

  state.watch = () => {
    const folder = scratch();
    // Reports are judged here, so they must not also change the exit status.
    const common = `log_path=${join(folder, "report")}:exitcode=0`;
    const env = {
      ...state.env,
      // GCC 12's ASan misreads a thread's local storage that happens to start 16 bytes into a page, and its leak check
      // then crashes. That storage comes from malloc, so it is checked without the interception.
      ASAN_OPTIONS: `${common}:detect_stack_use_after_return=1:intercept_tls_get_addr=0`,
      UBSAN_OPTIONS: `${common}:print_stacktrace=1`,
      TSAN_OPTIONS: common,
    };
    return {
      env,
      node: (args, more) =>
        run(process.execPath, args, { env: { ...state.grid.env, ...env, ...more }, cwd: root }),
      findings: () =>
        readdirSync(folder).flatMap((name) => findingsIn(readFileSync(join(folder, name), "utf8"))),
    };
  };

  it.each([
    ["overlapped sends", {}],
    ["plain sends", { SOAM_LOCAL_QUIRKS: "no-overlap" }],
    ["sends that stay pending", { SOAM_LOCAL_QUIRKS: "stuck-pending" }],
  ])("finds nothing with %s", async (_, quirks) => {
    const { grid } = state;
    const { env, node, findings } = state.watch();
    await grid.registerService("Orders", { env });
    await grid.registerService("Echo", { env: { ...env, ECHO: "default-message" } });
    const client = await node(["--expose-gc", fixture("exercise.js")], quirks);
    for (const name of ["Orders", "Echo"]) await grid.command("soamunreg", name, "-f");
    await eventually(async () => (await grid.state()).hosts.some((host) => host.instances)).toBe(false);
    expect(findings()).toEqual([]);
    expect(client).toMatchObject({ status: 0, stdout: "exercised\n" });
  });
  return state;
}

describe("AddressSanitizer with UBSan", () => {
  const state = sanitizedGrid("address,undefined", "libasan.so");

  it("does catch a caller that lies to the shim about a length", async () => {
    const { env, node, findings } = state.watch();
    await state.grid.registerService("Echo", { env });
    const source = `import { BytesMessage, connect } from "soam-bridge";
      import { Hub } from "./dist/soam/hub.js";
      const { native } = await Hub.shared();
      const send = native.sessionSend;
      native.sessionSend = (...args) => send(...args.slice(0, -1), args.at(-1) + 64);
      await (await (await connect("Echo")).createSession()).submit(new BytesMessage(Buffer.alloc(100_000)), new BytesMessage());`;
    await node(["--input-type=module", "-e", source]);
    expect(findings().join()).toMatch(/heap-buffer-overflow.*bridge::Session::send/s);
  });
});

describe("ThreadSanitizer", () => {
  const state = sanitizedGrid("thread", "libtsan.so");

  it("does catch a race", async () => {
    const { node, findings } = state.watch();
    const library = join(scratch(), "libsoamrace.so");
    await succeed(CXX, [
      ...state.flags.split(" "),
      "-shared",
      "-fPIC",
      "-pthread",
      fixture("race.cpp"),
      "-o",
      library,
    ]);
    await node(["-e", 'require("koffi").load(process.argv[1]).func("int race()")()', library]);
    expect(findings().join()).toMatch(/data race.*race\.cpp/s);
  });
});
