// The shim and the local SDK, client and service, inside real Node processes under ASan and UBSan.
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, expect, it } from "vitest";
import { eventually } from "../support/checks.js";
import { startGrid } from "../support/grid.js";
import { fixture, root, run, scratch, succeed } from "../support/processes.js";

let grid: Awaited<ReturnType<typeof startGrid>>;
let sanitized: Record<string, string>;

beforeAll(async () => {
  const SOAM_BRIDGE_CXXFLAGS =
    "-O1 -g -fno-omit-frame-pointer -fsanitize=address,undefined -fno-sanitize-recover=all";
  grid = await startGrid({ latency: 1, env: { SOAM_BRIDGE_CXXFLAGS } });
  const locate = async (name) =>
    (await succeed(process.env.CXX ?? "g++", [`-print-file-name=${name}`])).trim();
  sanitized = {
    SOAM_BRIDGE_SHIM: (await grid.json(["native", "build", "--json"])).shim,
    LD_LIBRARY_PATH: grid.env.LD_LIBRARY_PATH,
    // Node is not built with ASan, which must be loaded first and must find the C++ runtime when it starts.
    LD_PRELOAD: `${await locate("libasan.so")} ${await locate("libstdc++.so")}`,
  };
});
afterAll(() => grid.stop());

// koffi makes its calls on a stack of its own, which ASan cannot tidy after an exception and warns about.
// With use-after-return detection, locals live elsewhere, so they are still checked.
const FOREIGN_STACK =
  /^==\d+==WARNING: ASan is ignoring requested __asan_handle_no_return.*\n.*\n.*issues\/189\n/m;

function reporting() {
  const folder = scratch();
  const path = `log_path=${join(folder, "report")}`;
  const env = {
    ...sanitized,
    ASAN_OPTIONS: `${path}:detect_stack_use_after_return=1:detect_leaks=0`,
    UBSAN_OPTIONS: `${path}:print_stacktrace=1`,
  };
  const read = (name) => readFileSync(join(folder, name), "utf8").replace(FOREIGN_STACK, "");
  return { env, reports: () => readdirSync(folder).map(read).filter(Boolean) };
}

it.each([
  ["overlapped sends", {}],
  ["plain sends", { SOAM_LOCAL_QUIRKS: "no-overlap" }],
  ["sends that stay pending", { SOAM_LOCAL_QUIRKS: "stuck-pending" }],
])("finds nothing with %s", async (_, quirks) => {
  const { env, reports } = reporting();
  await grid.registerService("Orders", { env });
  await grid.registerService("Echo", { env: { ...env, ECHO: "default-message" } });
  const client = await run(process.execPath, ["--expose-gc", fixture("exercise.js")], {
    env: { ...grid.env, ...env, ...quirks },
  });
  for (const name of ["Orders", "Echo"]) await grid.command("soamunreg", name, "-f");
  await eventually(async () =>
    (await grid.json(["local", "status", "--json"])).hosts.some((host) => host.instances),
  ).toBe(false);
  expect(reports()).toEqual([]);
  expect(client).toMatchObject({ status: 0, stdout: "exercised\n" });
});

it("does catch a caller that lies to the shim about a length", async () => {
  const { env, reports } = reporting();
  await grid.registerService("Echo", { env });
  const source = `import { connect } from "soam-bridge";
    import { Hub } from "./dist/soam/hub.js";
    const { native } = await Hub.shared();
    const send = native.sessionSend;
    native.sessionSend = (session, task, type, bytes) => send(session, task, type, bytes, bytes.length + 64);
    const { BytesMessage } = await import("soam-bridge");
    await (await (await connect("Echo")).createSession()).submit(new BytesMessage(Buffer.alloc(100_000)), new BytesMessage());`;
  const { status } = await run(process.execPath, ["--input-type=module", "-e", source], {
    env: { ...grid.env, ...env },
    cwd: root,
  });
  expect(status).not.toBe(0);
  expect(reports().join()).toMatch(/heap-buffer-overflow.*bridge::Session::send/s);
});
