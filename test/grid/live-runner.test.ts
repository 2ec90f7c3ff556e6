// The Node runner on one slot, against a made-up dispatcher.
import { constants, existsSync, readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, describe, expect, it, onTestFinished } from "vitest";
import { RUNNER_SESSION_TYPE } from "../../src/dispatch/runner-client.js";
import { HostAccount } from "../../src/host/account/account.js";
import { BytesMessage, connect } from "../../src/index.js";
import { seal, unseal } from "../../src/protocol/envelope.js";
import { decodeValue, encodeValue } from "../../src/protocol/values.js";
import { eventually } from "../support/checks.js";
import { freePort, openGate } from "../support/gate.js";
import { pythonOf, startGrid } from "../support/grid.js";
import { startDispatcher, textOf } from "../support/made-up-dispatcher.js";
import { JSON_RESULTS, pickles } from "../support/made-up-service.js";
import { scratch } from "../support/processes.js";

const HOST = "local-01";
// The GPUs are made up.
const env = { SOAM_BRIDGE_ACCOUNT: scratch(), SOAM_BRIDGE_CORES: "4", CUDA_VISIBLE_DEVICES: "5,7" };

let grid: Awaited<ReturnType<typeof startGrid>>;
let connection: Awaited<ReturnType<typeof connect>>;
let session: Awaited<ReturnType<typeof connection.createSession>>;
let inputs: Buffer[];

beforeAll(async () => {
  grid = await startGrid({ hosts: 1, slots: 1 });
  process.env.SOAM_HOME = grid.home;
  const settings = Object.entries(env).flatMap(([name, value]) => ["--set", `service.env.${name}=${value}`]);
  const run = 'lambda source: (lambda names: exec(source, names) or names.get("result"))({})';
  [inputs] = await Promise.all([
    pickles(JSON_RESULTS, run),
    grid.deploy("Live", pythonOf("newest"), "--allow", "scaler,eval,exec,shell", ...settings),
  ]);
  connection = await connect("Live");
  session = await connection.createSession({ type: RUNNER_SESSION_TYPE });
});
afterAll(async () => {
  await connection?.close();
  await grid.stop();
});

function pickledText(text) {
  const head = Buffer.from("X\0\0\0\0");
  head.writeUInt32LE(Buffer.byteLength(text), 1);
  return Buffer.concat([head, Buffer.from(`${text}.`)]);
}

const PRELUDE = `import json, os, signal, socket, subprocess, sys, threading
def wait_at(port):
    gate = socket.create_connection(("127.0.0.1", port))
    child = subprocess.Popen(["/bin/sleep", "1000"], start_new_session=True, pass_fds=[gate.fileno()])
    gate.sendall(json.dumps({"pid": os.getpid()}).encode() + b"\\n"), gate.recv(1)
    child.kill(), child.wait()
# What a Scaler client causes as it submits, without the second that Scaler takes to import.
submit = lambda: sys.modules["soam_bridge_context"]._Processor.current._on_submit(None)
`;

/** A task whose value is what its source leaves in `result`. */
const python = (source, more = {}) => ({
  request: {
    op: "run",
    kind: "scaler",
    calls: [[{ blob: 0 }, { blob: 1 }, { blob: 2 }]],
    scaler: { priority: 0, streamOutput: true },
    ...more,
  },
  blobs: [...inputs, pickledText(PRELUDE + source)],
});

const javascript = (name, more = {}, items = [0]) => ({
  request: {
    op: "run",
    kind: "eval",
    name,
    calls: items.map((_, blob) => [{ blob }]),
    streamOutput: true,
    ...more,
  },
  blobs: items.map((item) => encodeValue([item], "item")),
});

const program = (command, more = {}, call = {}) => ({
  request: { op: "run", kind: "shell", calls: [[{ blob: 0 }]], streamOutput: true, ...more },
  blobs: [encodeValue({ command, args: [], ...call }, "call")],
});

const send = async ({ request, blobs = [] }, more = {}, by = session) =>
  unseal(
    (await by.submit(new BytesMessage(seal({ ...request, ...more }, blobs)), new BytesMessage())).payload,
  );
const resultOf = async (task) => (await send(task)).body.results[0];
const jsonOf = ({ blobs }) => JSON.parse(blobs[0].toString());

async function linked(options) {
  const dispatcher = await startDispatcher(options);
  return { dispatcher, run: (attempt, task) => send(task, { attempt, live: dispatcher.live }) };
}

/** The account of another instance on the host. */
function neighbour() {
  const account = new HostAccount({ host: HOST, env });
  onTestFinished(() => account.close());
  return account;
}

const waitInNode = (port) =>
  `new Promise((done) => require("net").connect(${port}, "127.0.0.1").on("data", done).write("{}\\n"))`;

/** Each prints a line, and then waits at the gate. */
const HELD = {
  Python: ({ port }) => python(`print("é😀")\nwait_at(${port})`),
  JavaScript: ({ port }) => javascript(`console.log("é😀"); ${waitInNode(port)}`),
  program: ({ port }) => program(`echo é😀; setsid "${process.execPath}" -e '${waitInNode(port)}'`),
};

describe("the link", () => {
  it("is among the runner's abilities", async () => {
    expect((await send({ request: { op: "probe" } })).body.abilities).toEqual([
      "shared-inputs",
      "preloads",
      "live-link",
      "gpus",
      "executor",
      "executor-batches",
      "code",
    ]);
  });

  it("never starts a task that was cancelled while it was pending, nor one that is turned away", async () => {
    const file = join(scratch(), "ran");
    const tasks = [
      python(`open("${file}", "w")`),
      javascript(`require("fs").writeFileSync("${file}", "")`),
      program(`: > "${file}"`),
    ];
    const { dispatcher, run } = await linked({ upTo: 3 });
    dispatcher.verdictFor = ({ attempt }) => (attempt <= 3 ? "kill" : "turn-away");
    for (const [index, task] of tasks.entries())
      expect((await run(index + 1, task)).body.status).toBe("killed");
    expect((await run(4, program(`: > "${file}"`, { asks: true }))).body).toMatchObject({ why: "avoided" });
    expect(dispatcher.messages.filter(({ asks }) => !asks)).toEqual([]);
    expect([existsSync(file), dispatcher.hellos]).toEqual([
      false,
      [{ host: HOST, instance: expect.any(String) }],
    ]);
  });

  it("says once why it cannot be opened, and the output comes with the result", async () => {
    const live = { host: "127.0.0.1", port: await freePort(), key: Buffer.alloc(32, 1) };
    const first = await send(python('print("x" * 2**21)'), { live, attempt: 1, asks: true });
    expect(first.body.linkProblem).toMatch(/^Cannot connect to 127.0.0.1 on port \d+: .*ECONNREFUSED/);
    expect(first.body.results[0].printed).toEqual([
      ["stdout", "x".repeat(2 ** 20)],
      ["stderr", "\n[soam-bridge dropped 1048577 more characters of this task's output]\n"],
    ]);
    expect((await send(python(""), { live, attempt: 2 })).body).not.toHaveProperty("linkProblem");
  });

  it("is mended in the middle of a task, and loses no output and no answer", async () => {
    const { dispatcher, run } = await linked();
    const gate = await openGate();
    dispatcher.isDeaf = true;
    const replied = run(1, python(`print("one")\nwait_at(${gate.port})\nprint("two")\nresult = 7`));
    const task = await gate.next();
    const report = await dispatcher.next("running", 1, ({ label }) => label === "<lambda>");
    expect(report.residentBytes).toBeGreaterThan(2 ** 20);
    dispatcher.cut();
    dispatcher.messages.length = 0;
    dispatcher.isDeaf = false;
    expect(await dispatcher.next("running", 1)).toMatchObject({ run: report.run });
    await dispatcher.until(() => dispatcher.heard(1) === "one\n");
    // It is for no task that is running.
    dispatcher.kill(2);
    task.release();
    const reply = await replied;
    expect([jsonOf(reply), reply.body.run, dispatcher.printed(1, reply.body)]).toEqual([
      7,
      report.run,
      "one\ntwo\n",
    ]);
  });
});

describe("a running task", () => {
  it.each(Object.keys(HELD))("is heard, and then killed with all that it started: %s", async (kind) => {
    const { dispatcher, run } = await linked();
    const gate = await openGate();
    const replied = run(1, HELD[kind](gate));
    const { gone } = await gate.next();
    await dispatcher.until(() => dispatcher.heard(1) === "é😀\n");
    dispatcher.kill(1);
    const { body } = await replied;
    await gone;
    expect([body.status, dispatcher.printed(1, body), gate.arrivals()]).toEqual(["killed", "é😀\n", 1]);
  });

  it("leaves nothing behind when it is killed while it starts one daemon after another", async () => {
    const { dispatcher, run } = await linked();
    const gate = await openGate();
    const source = `gate = socket.create_connection(("127.0.0.1", ${gate.port}))
for count in range(200):
    subprocess.Popen(["/bin/sleep", "1000"], start_new_session=True, env={}, pass_fds=[gate.fileno()])
    if count == 3: gate.sendall(b"{}\\n")
gate.recv(1)`;
    const replied = run(1, python(source));
    const { gone } = await gate.next();
    dispatcher.kill(1);
    await gone;
    expect((await replied).body.status).toBe("killed");
  });

  it("is slowed, and not cut, while its output is being heard", async () => {
    const { dispatcher, run } = await linked();
    const expected = `a${"😀".repeat(1_200_000)}\n`;
    const tasks = [
      python('print("a" + "😀" * 1_200_000)'),
      javascript('console.log("a" + "😀".repeat(1_200_000))'),
      program("cat", {}, { input: expected }),
    ];
    for (const [index, task] of tasks.entries()) {
      const { body } = await run(index + 1, task);
      expect(dispatcher.printed(index + 1, body) === expected).toBe(true);
    }
    const texts = dispatcher.messages.flatMap(({ printed = [] }) => printed.map(([, text]) => text));
    expect(texts.every((text) => text.isWellFormed())).toBe(true);
  });

  it("keeps its time limit however much it prints", async () => {
    const { dispatcher, run } = await linked();
    const source = "n = 0\nwhile True: print(n); n += 1";
    const { body } = await run(1, python(source, { timeoutMs: 500 }));
    expect(body.results[0].fault.code).toBe("TIMEOUT");
    const lines = dispatcher.printed(1, body).split("\n").slice(0, -1);
    expect(lines.filter((line, index) => line !== String(index))).toEqual([]);
  });

  it("may print from threads, forks, and signal handlers that raise", async () => {
    const { dispatcher, run } = await linked();
    const source = `
write = sys.stdout.write
class Late(Exception): pass
armed = []
def on_alarm(*_):
    write("signal\\n")
    if armed: armed.pop(); raise Late
signal.signal(signal.SIGALRM, on_alarm), signal.setitimer(signal.ITIMER_REAL, 0.002, 0.002)
threads = [threading.Thread(target=lambda: [write("thread\\n") for _ in range(500)]) for _ in range(2)]
[each.start() for each in threads]
if os.fork() == 0: write("fork\\n"), os._exit(0)
for _ in range(40):
    try:
        armed.append(1)
        while True: write("x" * 9999 + "\\n")
    except Late: pass
signal.setitimer(signal.ITIMER_REAL, 0), [each.join() for each in threads], os.wait()
result = 1`;
    const reply = await run(1, python(source));
    const lines = dispatcher.printed(1, reply.body).trimEnd().split("\n");
    expect([jsonOf(reply), lines.filter((line) => line === "thread").length]).toEqual([1, 1000]);
    expect(new Set(lines)).toEqual(new Set(["signal", "thread", "x".repeat(9999)]));
  });

  it("is heard before it dies, whether that is a result or a failure for the grid", async () => {
    const { dispatcher, run } = await linked();
    const source = 'print("last words")\nos.kill(os.getpid(), signal.SIGILL)';
    const { body } = await run(1, python(source, { reportsDeath: true }));
    expect(body.results[0]).toMatchObject({
      mayBeHost: true,
      death: { status: null, signal: "SIGILL" },
      fault: {
        code: "CALL_FAILED",
        message: expect.stringMatching(/^\S+python was killed by SIGILL.*\nIt is Python 3/s),
      },
    });
    await expect(run(2, python(source))).rejects.toThrow(/On local-01, .* was killed by SIGILL/);
    expect([dispatcher.printed(1, body), dispatcher.heard(2)]).toEqual(["last words\n", "last words\n"]);
  });
});

const UNASKED = { scaler: { priority: 0, streamOutput: false }, streamOutput: false };

/** The lines of the instances' logs that have this text. */
function logged(text) {
  const folder = join(grid.home, "logs");
  return readdirSync(folder)
    .filter((file) => file.startsWith("Live."))
    .flatMap((file) => readFileSync(join(folder, file), "utf8").split("\n"))
    .filter((line) => line.includes(text));
}

describe("output that the client did not ask for", () => {
  it.each(Object.keys(HELD))("is heard while the task runs, and is not for the client: %s", async (kind) => {
    const { dispatcher, run } = await linked();
    const gate = await openGate();
    const { request, blobs } = HELD[kind](gate);
    const replied = run(1, { request: { ...request, ...UNASKED, task: kind }, blobs });
    const { release } = await gate.next();
    await dispatcher.until(() => dispatcher.tail(1) === "é😀\n");
    if (kind === "program") dispatcher.kill(1);
    else release();
    const { body } = await replied;
    expect([dispatcher.tail(1, body), dispatcher.printed(1, body)]).toEqual(["é😀\n", ""]);
    // A program's is its result.
    expect(logged(`[task ${kind}]`)).toEqual(kind === "program" ? [] : [`[task ${kind}] é😀`]);
  });

  it("comes with a failure, from any descriptor, and its traceback goes to neither the client nor the log", async () => {
    const source = `print("asked")
os.write(1, b"seen: C\\n"), os.system("echo seen: child >/dev/stdout")
raise KeyError("un" + "logged")`;
    const { body } = await send(python(source, { task: "a1" }));
    expect([textOf(body.results[0].printed), textOf(body.tail.printed)]).toEqual([
      "asked\n",
      "seen: C\nseen: child\n",
    ]);
    expect(body.trace).toMatch(/^Traceback .*\nKeyError: 'unlogged'$/s);
    expect([logged("seen: "), logged("unlogged")]).toEqual([
      ["[task a1] seen: C", "[task a1] seen: child"],
      [],
    ]);
  });

  it("keeps the newest of a flood for a dispatcher that hears nothing, and logs it all", async () => {
    const { dispatcher, run } = await linked();
    dispatcher.isDeaf = true;
    const source = `for (let line = 0; line < 30000; line++) console.log("flood", String(line).padStart(93));
      throw new (class Margin extends Error {})("short")`;
    const { body } = await run(1, javascript(source, { ...UNASKED, task: "b2" }));
    expect([body.tail.from, textOf(body.tail.printed).slice(-7)]).toEqual([3_000_000 - 32_768, " 29999\n"]);
    expect([body.results[0].raised, body.trace]).toEqual(["Margin", expect.stringMatching(/short\n +at /)]);
    expect(logged("[task b2] flood")).toHaveLength(30_000);
  });

  it("has a dying interpreter's last words, whether that is a result or a failure for the grid", async () => {
    const { dispatcher, run } = await linked();
    await send({ request: { op: "probe", live: dispatcher.live, linkWaitMs: 60_000 } });
    const source = 'os.write(2, b"last words")\nos._exit(3)';
    const { body } = await send(python(source, { reportsDeath: true }));
    await expect(run(2, python(source))).rejects.toThrow(/exited with status 3/);
    await dispatcher.until(() => dispatcher.tail(2).startsWith("last words"));
    expect(body.tail).toEqual({ from: 0, printed: [["stderr", "last words"]] });
  });

  it("is whole though a program has stopped the pipe from blocking, and the next task finds that mended", async () => {
    const source = `os.set_blocking(1, False)
print("whole " * 500000)
os.set_blocking(1, False)`;
    await send(python(source, { ...UNASKED, task: "c3" }));
    expect(logged("[task c3]").map((line) => line.length)).toEqual(["[task c3] ".length + 3_000_000]);
    expect((await send(python("assert os.get_blocking(1)"))).body.results).toMatchObject([{ ok: true }]);
  });

  it.each(["process.stdout._handle.setBlocking(false)", 'require("fs").closeSync(1)'])(
    "can be written by the call that follows %s",
    async (source) => {
      await send(javascript(source));
      const check = `require("fs").readFileSync("/proc/self/fdinfo/1", "utf8").match(/flags:\\s*(\\d+)/)[1]`;
      const { body, blobs } = await send(javascript(check));
      expect(body.results).toEqual([{ ok: true }]);
      expect(Number.parseInt(decodeValue(blobs[0]), 8) & constants.O_NONBLOCK).toBe(0);
    },
  );

  it("is logged under the right task, however short", async () => {
    const ids = Array.from({ length: 100 }, (_, index) => `short${index}`);
    await Promise.all(ids.map((task) => send(python(`os.write(1, b"I am ${task}")`, { task }))));
    expect(logged("I am short").sort()).toEqual(ids.map((id) => `[task ${id}] I am ${id}`).sort());
  });

  it("is logged under no task if an ended call left it behind", async () => {
    const leave = 'new Promise((go) => (globalThis.go = go)).then(() => console.log("left behind")); 0';
    await send(javascript(leave, { task: "first" }));
    await send(javascript("go(); new Promise(setImmediate)", { ...UNASKED, task: "second" }));
    expect(logged("left behind")).toEqual(["[no task] left behind"]);
  });
});

it("names a function in its reply, unless that is known or it did not load", async () => {
  const labelOf = async (task) => (await send(task)).body.label;
  const damaged = python("");
  damaged.blobs[1] = Buffer.from("no pickle");
  const tasks = [python(""), python(""), damaged, python("", { isNamed: true })];
  expect(await Promise.all(tasks.map(labelOf))).toEqual(["<lambda>", "<lambda>", undefined, undefined]);
});

describe("a host that may be sick", () => {
  it("turns away what avoids it, and is held only if it is named", async () => {
    expect((await send(python("1 / 0", { avoid: ["other", HOST] }))).body).toMatchObject({ why: "avoided" });
    const hold = async (hosts, holdMs) => (await send({ request: { op: "hold", hosts, holdMs } })).body;
    expect(await hold(["other"], 60_000)).toMatchObject({ status: "held" });
    expect((await hold([HOST], 50)).runMs).toBeGreaterThan(45);
    expect(await resultOf(python("", { avoid: ["other"] }))).toMatchObject({ ok: true });
  });

  it("says which failures may be its fault", async () => {
    const suspect = [
      python('open("/no/such/file")'),
      python("import no_such_module"),
      python("raise MemoryError"),
      javascript('require("fs").readFileSync("/no/such/file")'),
      javascript('require("no-such-module")'),
      javascript('process.kill(process.pid, "SIGKILL")'),
      program("/no/such/program", { kind: "exec" }),
      program("true", {}, { cwd: "/no/such/folder" }),
      program("ulimit -c 0; kill -ILL $$"),
    ];
    const own = [
      python("raise ValueError from OSError()"),
      python("raise TimeoutError"),
      javascript("throw null"),
      javascript("process.exit(3)"),
      program("exit 1"),
      program("kill -TERM $$"),
    ];
    const results = await Promise.all([...suspect, ...own].map(resultOf));
    expect(results.map(({ mayBeHost }) => mayBeHost === true)).toEqual([
      ...suspect.map(() => true),
      ...own.map(() => false),
    ]);
    expect(results.flatMap(({ death }) => death ?? [])).toEqual([{ status: null, signal: "SIGKILL" }]);
  });

  it("hands back the rest of a batch after such a failure", async () => {
    const source = '(code) => { if (code) throw Object.assign(new Error("no"), { code }); }';
    const { body } = await send(javascript(source, {}, ["", "MINE", "ESTALE", "", ""]));
    expect(body.results).toEqual([
      { ok: true },
      { ok: false, raised: "Error" },
      { ok: false, mayBeHost: true, raised: "ESTALE" },
    ]);
  });
});

describe("a parent", () => {
  /** Starts a task that submits and then waits at a gate, and resolves once it has said that it waits. */
  async function parent(dispatcher, start, attempt, more = {}, submit = "submit()") {
    const gate = await openGate();
    const replied = start(attempt, python(`${submit}\nwait_at(${gate.port})\nresult = os.getpid()`, more));
    const [task, report] = await Promise.all([
      gate.next(),
      dispatcher.next("running", attempt, ({ isWaiting }) => isWaiting),
    ]);
    return { ...task, report, replied };
  }

  it("names its clients, and lends its slot to one child after another in one spare interpreter", async () => {
    const { dispatcher, run } = await linked();
    const submit = `from scaler import Client
client = Client.__new__(Client)
vars(client).update(_identity=b"Client|one", _profiling=False, _stream_output=False)
client._Client__get_task_flags(), client._Client__get_task_flags()
Client.__del__ = lambda self: None`;
    const { pid, report, release, replied } = await parent(dispatcher, run, 1, {}, submit);
    expect(report.clients).toEqual(["Client|one"]);
    const child = python('print("child")\nresult = os.getpid()');
    const first = await dispatcher.lend(2, child);
    expect([jsonOf(first) === pid, dispatcher.printed(2, first.body)]).toEqual([false, "child\n"]);
    expect(jsonOf(await dispatcher.lend(3, child))).toBe(jsonOf(first));
    const cold = await dispatcher.lend(4, python("", { calls: [[{ id: "cold" }]] }));
    expect(cold.body).toMatchObject({ status: "missing", ids: ["cold"] });
    expect((await dispatcher.lend(5, python("os._exit(3)"))).body.results[0].death.status).toBe(3);
    release();
    expect(jsonOf(await replied)).toBe(pid);
    expect((await dispatcher.lend(6, child)).body.why).toBe("not-lending");
  });

  it("and its child each have their own lines in the log", async () => {
    const { dispatcher, run } = await linked();
    const submit = 'os.write(1, b"family: parent")\nsubmit()';
    const { release, replied } = await parent(dispatcher, run, 1, { task: "parent" }, submit);
    await dispatcher.lend(2, python('os.write(1, b"family: child\\n")', { task: "child" }));
    release();
    await replied;
    expect(logged("family: ").sort()).toEqual(["[task child] family: child", "[task parent] family: parent"]);
  });

  it("is killed alone, and its slot is kept until its children have ended", async () => {
    const { dispatcher, run } = await linked();
    const top = await parent(dispatcher, run, 1);
    const middle = await parent(dispatcher, dispatcher.lend, 2);
    const gate = await openGate();
    const lowest = dispatcher.lend(3, HELD.Python(gate));
    const { release } = await gate.next();
    expect((await dispatcher.lend(4, python(""))).body.why).toBe("not-lending");
    dispatcher.kill(1);
    const { body } = await dispatcher.next("ended", 1);
    expect(body.status).toBe("killed");
    await top.gone;
    release();
    expect((await lowest).body.results[0].ok).toBe(true);
    expect((await grid.stateOf("Live")).running).toBe(1);
    middle.release();
    expect([jsonOf(await middle.replied), (await top.replied).body]).toEqual([middle.pid, body]);
  });

  it("outlives a broken link, which ends the runs that it lent", async () => {
    const { dispatcher, run } = await linked();
    const top = await parent(dispatcher, run, 1);
    const child = await parent(dispatcher, dispatcher.lend, 2);
    dispatcher.cut();
    dispatcher.messages.length = 0;
    await Promise.all([child.gone, dispatcher.next("running", 1, ({ isWaiting }) => isWaiting)]);
    top.release();
    expect([jsonOf(await top.replied), dispatcher.messagesOf(2)]).toEqual([top.pid, []]);
  });

  it("ends with all its children when the grid interrupts it", async () => {
    const dispatcher = await startDispatcher();
    const own = await connection.createSession({ type: RUNNER_SESSION_TYPE });
    const run = (attempt, task) =>
      send(task, { attempt, live: dispatcher.live }, own).catch((error) => error);
    const top = await parent(dispatcher, run, 1);
    const child = await parent(dispatcher, dispatcher.lend, 2);
    await Promise.all([own.close(), top.gone, child.gone]);
    expect((await child.replied).body).toMatchObject({ status: "turned-away", why: "not-lending" });
  });

  it("shares its GPU with a child, which takes any more that it needs and never waits", async () => {
    const { dispatcher, run } = await linked();
    const { release, replied } = await parent(dispatcher, run, 1, { needs: { cores: 2, gpus: 1 } });
    const child = async (attempt, gpus) => {
      const task = program('printf %s "$CUDA_VISIBLE_DEVICES"', { needs: { cores: 4, gpus } });
      const { body } = await dispatcher.lend(attempt, task);
      return body.why ?? dispatcher.printed(attempt, body);
    };
    const grant = await neighbour().take({ cores: 2, gpus: 1 });
    expect([await child(2, 0), await child(3, 1), await child(4, 2)]).toEqual(["", "5", "busy"]);
    grant.release();
    expect([await child(5, 2), await child(6, 3)]).toEqual(["5,7", "unfit"]);
    release();
    await replied;
  });
});

describe("cores and GPUs", () => {
  const PYTHONS = 'result = [os.environ["OMP_NUM_THREADS"], os.environ["CUDA_VISIBLE_DEVICES"], os.getpid()]';

  it("go to every kind of call, and classes that alternate keep their interpreters", async () => {
    const seen = async (needs) => [
      jsonOf(await send(python(PYTHONS, { needs }))),
      decodeValue(
        (
          await send(
            javascript("[process.env.OMP_NUM_THREADS, process.env.CUDA_VISIBLE_DEVICES, process.pid]", {
              needs,
            }),
          )
        ).blobs[0],
      ),
      (await resultOf(program('echo "$OMP_NUM_THREADS/$CUDA_VISIBLE_DEVICES"', { needs }))).printed[0][1],
    ];
    const pid = expect.any(Number);
    const wide = await seen({ cores: 3, gpus: 2 });
    const ordinary = await seen();
    expect(wide).toEqual([["3", "5,7", pid], ["3", "5,7", pid], "3/5,7\n"]);
    expect(ordinary).toEqual([["1", "", pid], ["1", "", pid], "1/\n"]);
    expect([await seen({ cores: 3, gpus: 2 }), await seen()]).toEqual([wide, ordinary]);
  });

  it("are refused, tried elsewhere, or waited for outside the time limit", async () => {
    const { dispatcher, run } = await linked();
    const gpuPid = jsonOf(await send(python(PYTHONS, { needs: { cores: 1, gpus: 1 } })))[2];
    const grant = await neighbour().take({ cores: 1, gpus: 2 });
    await eventually(() => existsSync(`/proc/${gpuPid}`)).toBe(false);

    const needs = { cores: 1, gpus: 1 };
    const offers = { cores: 4, gpus: 2 };
    expect((await send(python("", { needs: { cores: 5, gpus: 0 } }))).body).toMatchObject({
      why: "unfit",
      offers,
    });
    expect((await send(python("", { needs, triesElsewhere: true }))).body).toMatchObject({
      why: "busy",
      offers,
    });
    dispatcher.verdictFor = ({ attempt }) => (attempt === 1 ? "kill" : "run");
    expect((await run(1, python("", { needs }))).body.status).toBe("killed");
    const replied = run(2, program("true", { needs, timeoutMs: 1500 }));
    // The second is a heartbeat.
    await dispatcher.until(() => dispatcher.messagesOf(2).length === 2);
    expect(dispatcher.messagesOf(2)[1].awaits).toBe("gpus");
    grant.release();
    const { body } = await replied;
    expect(body).toMatchObject({ results: [{ ok: true }], offers });
    // It had waited for at least as long as a first report takes.
    expect([body.startUpMs >= 100, body.startUpMs <= body.runMs]).toEqual([true, true]);
    await dispatcher.next("running", 2, ({ awaits }) => !awaits);
  });
});
