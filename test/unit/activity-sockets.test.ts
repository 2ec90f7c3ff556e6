// How a user's commands find their processes. The tasks here are made up.
import { once } from "node:events";
import { chmodSync, chownSync, readdirSync, rmSync, statSync, symlinkSync } from "node:fs";
import { connect, createServer } from "node:net";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { afterEach, beforeEach, expect, it, onTestFinished, vi } from "vitest";
import { findTask } from "../../src/cli/find-tasks.js";
import { describeTasks } from "../../src/cli/task-table.js";
import { findMonitors } from "../../src/observe/activity/directory.js";
import { ActivityServer } from "../../src/observe/activity/serve.js";
import { eventually } from "../support/checks.js";
import { root, run, scratch, start } from "../support/processes.js";
import { Simulation } from "../support/simulated-grid.js";

let folder: string;

beforeEach(() => {
  folder = join(scratch(), "s");
  vi.stubEnv("SOAM_BRIDGE_SOCKETS", folder);
});
afterEach(() => {
  vi.unstubAllEnvs();
  vi.useRealTimers();
});

async function serve(...ids) {
  const sim = new Simulation();
  for (const id of ids) sim.submit(id);
  const warnings = [];
  const server = new ActivityServer(sim.activity, (message) => warnings.push(message));
  onTestFinished(() => server.close());
  await server.start();
  return { sim, server, warnings, path: join(folder, `${sim.activity.id}.sock`) };
}

const program = (then) => [
  "--input-type=module",
  "-e",
  `import { Activity } from "${root}/dist/observe/activity/activity.js";
   import { ActivityServer } from "${root}/dist/observe/activity/serve.js";
   await new ActivityServer(new Activity({ kind: "pool" }), console.error).start();
   ${then}`,
];

async function leaveStaleSocket() {
  await run(process.execPath, program('process.kill(process.pid, "SIGKILL")'));
  expect(readdirSync(folder)).toHaveLength(1);
}

it("finds a process in a private folder, until it closes", async () => {
  expect(await findMonitors()).toEqual({ monitors: [], problems: [] });
  const { server } = await serve("a1");
  const [monitor] = (await findMonitors()).monitors;
  expect(monitor.process).toMatchObject({ kind: "bridge", application: "Risk", pid: process.pid });
  expect(await monitor.tasks({ limit: 1 })).toMatchObject({ tasks: [{ id: "a1" }] });
  expect(statSync(folder).mode & 0o777).toBe(0o700);
  await server.close();
  expect(readdirSync(folder)).toEqual([]);
  await expect(monitor.tasks({ limit: 1 })).rejects.toMatchObject({ code: "CLOSED" });
});

it("keeps no program from ending, and leaves no socket then", async () => {
  expect(await run(process.execPath, program(""))).toMatchObject({ status: 0, stderr: "" });
  expect(readdirSync(folder)).toEqual([]);
});

it("removes a killed process's socket, when looking and when starting", async () => {
  await leaveStaleSocket();
  expect(await findMonitors()).toEqual({ monitors: [], problems: [] });
  await eventually(() => readdirSync(folder)).toEqual([]);
  await leaveStaleSocket();
  const { sim } = await serve();
  await eventually(() => readdirSync(folder)).toEqual([`${sim.activity.id}.sock`]);
});

it("names a process that is stopped, and keeps its socket", async () => {
  const stopped = start(process.execPath, program('console.log("up"); process.stdin.resume()'));
  onTestFinished(() => stopped.stop("SIGKILL"));
  await stopped.printed(/up/);
  stopped.child.kill("SIGSTOP");
  const found = await findMonitors({ timeoutMs: 50 });
  expect(found.problems).toEqual([expect.stringContaining(`Process ${stopped.child.pid} does not answer`)]);
  expect(readdirSync(folder)).toHaveLength(1);
  await expect(findTask(found, "abc")).rejects.toThrow(/No task's id starts with abc. Process \d+ does not/);
});

it("listens again once a cleaner has removed its folder", async () => {
  vi.useFakeTimers({ toFake: ["setTimeout", "clearTimeout"] });
  await serve();
  rmSync(folder, { recursive: true });
  vi.advanceTimersByTime(70_000);
  vi.useRealTimers();
  await eventually(async () => (await findMonitors()).monitors.length).toBe(1);
});

const UNSAFE = [
  [/open to other users/, (real) => chmodSync(real, 0o755)],
  [/not a folder/, (real) => symlinkSync(real, `${real}-link`) ?? `${real}-link`],
  // Only root can give a folder away.
  ...(process.getuid() === 0 ? [[/another user/, (real) => chownSync(real, 12_345, 12_345)]] : []),
];

it.each(UNSAFE)("neither listens nor looks in a folder that is %s", async (complaint, spoil) => {
  const real = scratch();
  vi.stubEnv("SOAM_BRIDGE_SOCKETS", spoil(real) ?? real);
  expect((await serve()).warnings).toEqual([expect.stringMatching(complaint)]);
  expect(readdirSync(real)).toEqual([]);
  await expect(findMonitors()).rejects.toThrow(complaint);
});

it("refuses a path that Linux would cut short", async () => {
  vi.stubEnv("SOAM_BRIDGE_SOCKETS", join(folder, "x".repeat(100)));
  expect((await serve()).warnings).toEqual([expect.stringMatching(/too long.*SOAM_BRIDGE_SOCKETS/)]);
});

it("answers a bad request with an error, and goes on", async () => {
  const { path } = await serve();
  const ask = async (request) => JSON.parse(await text(connect(path).end(request)));
  for (const request of ["{", "null", '{"version":1,"method":"observe"}', '{"version":1,"method":"tasks"}'])
    expect(Object.keys(await ask(request))).toEqual(["error"]);
  expect((await ask('{"version":2,"method":"describe"}')).error).toMatch(/another release/);
  expect((await findMonitors()).monitors).toHaveLength(1);
});

it("takes a unique prefix across processes, and no other", async () => {
  await serve("ab12", "cd34");
  await serve("ab56");
  const found = await findMonitors();
  expect((await findTask(found, "ab5")).task.id).toBe("ab56");
  await expect(findTask(found, "ab")).rejects.toThrow(
    /Several tasks' ids start with ab, such as ab\d\d, ab\d\d/,
  );
  await expect(findTask(found, "ef")).rejects.toThrow(/No task's id starts with ef/);

  const other = createServer({ allowHalfOpen: true }, (socket) =>
    socket.resume().end('{"error":"Made up."}'),
  );
  onTestFinished(() => void other.close());
  await once(other.listen(join(folder, "1-0.sock")), "listening");
  await expect(findTask(await findMonitors(), "c")).rejects.toThrow(/could start with c too/);
});

it("shows users' names as text, on one line", async () => {
  const sim = new Simulation();
  sim.submit("a1", { owner: "desk\x1b[2J", label: { text: "one\ntwo\u202e" } });
  const [, row, ...rest] = describeTasks(await sim.activity.tasks({ limit: 1 }), false).split("\n");
  expect(row.split(/ {2,}/).slice(2, 4)).toEqual(["one\\u{a}two\\u{202e}", "desk\\u{1b}[2J"]);
  expect(rest).toEqual([""]);
});

it("leaves columns out on a narrow screen, and keeps what a task waits for", async () => {
  const sim = new Simulation();
  sim.submit("a1", { owner: "a client with a long name" });
  const listed = await sim.activity.tasks({ limit: 1 });
  const [heading, row] = describeTasks(listed, false, 80).split("\n");
  expect(heading.split(/ +/).join(" ")).toBe("ID STATE FUNCTION HOST AGE CPU MEMORY NOTE");
  expect(row).toMatch(/waits for/);
});
