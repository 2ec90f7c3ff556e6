// TypeScript against C++ and Python programs, in both directions, on the local grid's SDK.
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import fc from "fast-check";
import { TextMessage } from "soam-bridge";
import { afterAll, beforeAll, expect, it, onTestFinished } from "vitest";
import { EXTREMES, Order } from "../fixtures/messages.js";
import { eventually } from "../support/checks.js";
import { pythonVersion, startGrid } from "../support/grid.js";
import { fixture, scratch, start, succeed } from "../support/processes.js";
import { connectTo } from "../support/services.js";

let grid: Awaited<ReturnType<typeof startGrid>>;
const programs = scratch();

beforeAll(async () => {
  grid = await startGrid({ pythonApi: pythonVersion() });
  process.env.SOAM_HOME = grid.home;
  const sdk = join(grid.home, "7.3.2");
  const lib = join(sdk, "linux-x86_64/lib64");
  const compile = (name) =>
    succeed(process.env.CXX ?? "g++", [
      "-std=gnu++11",
      "-w",
      "-pthread",
      `-I${sdk}/include`,
      fixture(`${name}.cpp`),
      `${sdk}/src/SoamSrc.cpp`,
      `-L${lib}`,
      "-lsoambase",
      "-o",
      join(programs, name),
    ]);
  await Promise.all(["order_service", "order_client"].map(compile));
  await grid.register({
    name: "Cpp",
    startCmd: `"${programs}/order_service"`,
    env: { LD_LIBRARY_PATH: lib },
  });
  await grid.register({
    name: "Python",
    startCmd: `python3 "${fixture("python_service.py")}"`,
    env: { PYTHONPATH: `${lib}/pythonapi_${pythonVersion()}` },
  });
  await grid.registerService("Orders");
  await grid.registerService("Echo", { env: { ECHO: "default-message" } });
  await grid.json(["deploy", "Texts", "--service", fixture("texts.ts"), "--json"]);
});
afterAll(() => grid.stop());

it("calls a C++ service, which reads each type as its own", async () => {
  const { session } = await (await connectTo("Cpp")).open({ commonData: new Order("curves") });
  await session.update({ commonData: new Order("+vols") });
  const fields = EXTREMES.filter(([type]) => !/String|ByteArray|Double/.test(type));
  const reply = await session.submit(new Order("show", null, ...fields), new Order());
  expect(reply.fields).toEqual([
    ...fields,
    [
      "String",
      "curves+vols 1 0 -128 -1 -32768 65535 -2147483648 4294967295 -9223372036854775808 18446744073709551615 1.500000",
    ],
  ]);
  await expect(session.submit(new Order("fail"), new Order())).rejects.toMatchObject({
    serviceMessage: "refused in C++",
    serviceCode: 13,
  });
});

it.each(["Cpp", "Orders"])("gets any sequence of values back unchanged from %s", async (application) => {
  const { session } = await (await connectTo(application)).open();
  const typed = (type, values) => values.map((value) => [type, value]);
  const bytes = fc.uint8Array({ maxLength: 600 }).map((each) => Buffer.from(each));
  const field = fc.oneof(
    ...[8, 16, 32].flatMap((bits) => [
      typed(`Int${bits}`, fc.integer({ min: -(2 ** (bits - 1)), max: 2 ** (bits - 1) - 1 })),
      typed(`Uint${bits}`, fc.integer({ min: 0, max: 2 ** bits - 1 })),
    ]),
    typed("Int64", fc.bigInt({ min: -(2n ** 63n), max: 2n ** 63n - 1n })),
    typed("Uint64", fc.bigInt({ min: 0n, max: 2n ** 64n - 1n })),
    typed("Boolean", fc.boolean()),
    typed("Float", fc.float()),
    typed("Double", fc.double()),
    typed("String", fc.string({ unit: "binary" })),
    fc.tuple(
      fc.constant("ByteArray"),
      bytes,
      fc.constantFrom("default-message", "data-block", "length-prefixed"),
    ),
  );
  await fc.assert(
    fc.asyncProperty(fc.array(field, { maxLength: 40, size: "max" }), async (fields) => {
      expect((await session.submit(new Order("echo", 1, ...fields), new Order())).fields).toEqual(fields);
    }),
    { seed: 20261225, numRuns: 300 },
  );
});

it("serves a C++ client", async () => {
  expect(await grid.command(join(programs, "order_client"))).toBe(
    "1 -32768 4294967295 -9223372036854775808 0.250000 café \nFatalException 42 no use\n",
  );
});

it("runs a program in C++98, linked in the order of IBM's makefiles, with no search path in its profile", async () => {
  const sdk = join(grid.home, "7.3.2");
  const program = join(programs, "old");
  await succeed(process.env.CXX ?? "g++", [
    ...["-std=gnu++98", "-Wall", "-Werror", "-pthread", `-I${sdk}/include`, fixture("old_style.cpp")],
    ...[
      "-Wl,--as-needed",
      `-L${sdk}/linux-x86_64/lib64`,
      "-lsoambase",
      `${sdk}/src/SoamSrc.cpp`,
      "-o",
      program,
    ],
  ]);
  await grid.register({ name: "Old", startCmd: `"${program}"` });
  expect(await grid.command(program, "by name")).toBe("1 0 established curves+vols closed\n");
  expect(await grid.command("soamview", "session", "Old", "-s", "all", "-l")).toMatch(
    /by name\nType: +NoRetries/,
  );
});

it("calls a Python service", async () => {
  const { session } = await (await connectTo("Python")).open({ commonData: new TextMessage() });
  const ask = async (label, bytes) => {
    const reply = {
      onSerialize() {},
      onDeserialize: (stream) =>
        Object.assign(reply, { label: stream.readString(), bytes: [...stream.readByteArray()] }),
    };
    const onSerialize = (stream) => {
      stream.writeString(label);
      stream.writeByteArray(Buffer.from(bytes));
    };
    return session.submit({ onSerialize, onDeserialize() {} }, reply);
  };
  expect(await ask("café", [0, 128, 255])).toMatchObject({ label: "CAFÉ", bytes: [255, 128, 0] });
  expect(await ask("empty", [])).toMatchObject({ label: "EMPTY", bytes: [] });
  await expect(ask("", [])).rejects.toMatchObject({ serviceMessage: "ValueError: no label" });
  await expect(session.submit(new TextMessage("short"), new TextMessage())).rejects.toThrow(/past the end/);

  await grid.command("soamunreg", "Python", "-f");
  const log = join(
    grid.home,
    "logs",
    readdirSync(join(grid.home, "logs")).find((file) => file.startsWith("Python.")),
  );
  await eventually(() => readFileSync(log, "utf8").match(/^(create|enter|leave|destroy)$/gm)).toEqual([
    "create",
    "enter",
    "leave",
    "destroy",
  ]);
});

it("serves a Python client", async () => {
  const client = start("python3", ["-X", "utf8", fixture("python_client.py")], { env: grid.env });
  onTestFinished(() => client.stop());
  await client.printed(/waiting to be killed/);
  await grid.command("soamcontrol", "session", "kill", "Echo");
  expect(await client.finished).toMatchObject({
    status: 0,
    stderr: "",
    stdout:
      "1 CAFÉ\n2 no text\n3 TEA\n[] Texts True\nTrue [0, 255]\nwaiting to be killed\nAn administrator killed the session.\n",
  });
});

it("shows a bundled service's own source in its stack", async () => {
  const { session } = await (await connectTo("Texts")).open();
  await expect(session.submit(new TextMessage("bug"), new TextMessage())).rejects.toThrow(
    /a bug in TypeScript\n.*texts\.ts:6:/,
  );
});

it("runs no more of a Python client's tasks at once than set_max_services allows", async () => {
  const source = `import soamapi, struct
soamapi.initialize()
attributes = soamapi.SessionCreationAttributes()
attributes.set_max_services(1)
session = soamapi.connect("symping7.3.2", None).create_session(attributes)
class Duration(soamapi.Message):
    def on_serialize(self, stream):
        stream._write(4, struct.pack("<i", 600_000))
task = soamapi.TaskSubmissionAttributes()
task.set_task_input(Duration())
for _ in range(3):
    session.send_task_input(task)
print("sent", flush=True)
input()`;
  const client = start("python3", ["-c", source], { env: grid.env });
  onTestFinished(() => client.stop());
  await client.printed(/sent/);
  await eventually(() => grid.command("soamview", "service", "symping7.3.2")).toMatch(/STATUS\n.* busy\n$/);
  expect(await grid.status("symping7.3.2")).toMatchObject({ running: 1, pending: 2 });
});
