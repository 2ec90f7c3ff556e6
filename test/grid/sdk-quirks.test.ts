// What users get on an SDK that aborts as a client exits, or that gives a task's input only once.
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, describe, expect, it } from "vitest";
import { folderOf } from "../support/files.js";
import { startGrid } from "../support/grid.js";
import { command, root, run, scratch } from "../support/processes.js";

let grid: Awaited<ReturnType<typeof startGrid>>;
beforeAll(async () => {
  grid = await startGrid({ hosts: 1, slots: 1, env: { SOAM_LOCAL_QUIRKS: "input-read-once" } });
  await grid.json(["deploy", "Shell", "--allow", "shell,exec", "--json"]);
});
afterAll(() => grid.stop());

const SDK = JSON.stringify(join(root, "dist/index.js"));
const CLOSES = `await (await (await import(${SDK})).connect("Shell")).close();`;
const node = (source) => [process.execPath, join(folderOf({ "main.mjs": source }), "main.mjs")];

/** With core dumps allowed as far as this machine lets them be. */
async function ending(quirk, argv, env = {}) {
  const cwd = scratch();
  const limit = env.SOAM_BRIDGE_KEEP_ABORT ? "0" : '"$(ulimit -H -c)"';
  const ended = await run("sh", ["-c", `ulimit -c ${limit}; exec "$@"`, "sh", ...argv], {
    cwd,
    env: { ...grid.env, SOAM_LOCAL_QUIRKS: quirk, ...env },
  });
  return { ...ended, files: readdirSync(cwd) };
}

describe.each(["aborts-at-exit", "aborts-in-uninitialize"])("with %s", (quirk) => {
  it("a client does abort once the guard is off", async () => {
    expect((await ending(quirk, node(CLOSES), { SOAM_BRIDGE_KEEP_ABORT: "1" })).signal).toBe("SIGABRT");
  });

  it("a command keeps its status, and all of its output in a pipe or a file", async () => {
    const argv = [command, "run", "Shell", "--", "sh", "-c", "head -c 300000 /dev/zero; exit 5"];
    const piped = await ending(quirk, argv);
    expect([piped.status, piped.stdout.length, piped.files]).toEqual([5, 300_000, []]);
    const file = join(scratch(), "out");
    const redirected = await ending(quirk, ["sh", "-c", 'exec "$@" > "$0"', file, ...argv]);
    expect([redirected.status, readFileSync(file).length]).toEqual([5, 300_000]);
  });

  it.each([
    ["ends by itself", "", 0, ""],
    ["calls exit", "process.exit(3)", 3, ""],
    ["throws", "throw new Error()", 1, ""],
    [
      "has an exit listener",
      'process.on("exit", () => { console.log("last"); process.exitCode = 4; })',
      4,
      "last\n",
    ],
  ])("a user's program that %s keeps its status", async (_, source, status, stdout) => {
    expect(await ending(quirk, node(CLOSES + source))).toMatchObject({ status, stdout, files: [] });
  });
});

it("guards a program that loads the SDK only in a worker thread", async () => {
  const source = `import { isMainThread, Worker } from "node:worker_threads";
    if (isMainThread) new Worker(new URL(import.meta.url)).on("exit", () => { process.exitCode = 6; });
    else { ${CLOSES} }`;
  expect(await ending("aborts-at-exit", node(source))).toMatchObject({ status: 6, files: [] });
});

it("does not hide a program's own abort", async () => {
  const argv = node(`${CLOSES} process.on("exit", () => process.abort())`);
  expect((await ending("", ["sh", "-c", 'ulimit -c 0; exec "$@"', "sh", ...argv])).signal).toBe("SIGABRT");
});

it("fails, and never misreads, a typed input that follows a byte message when it cannot be read twice", async () => {
  const service = `import { BytesMessage, ServiceContainer, TextMessage } from ${SDK};
    await new (class extends ServiceContainer {
      onInvoke(task) {
        task.setTaskOutput(task.populateTaskInput(task.taskId === "1" ? new BytesMessage() : new TextMessage()));
      }
    })().run();`;
  await grid.registerService("Mixed", {
    startCmd: node(service)
      .map((word) => `"${word}"`)
      .join(" "),
  });
  const client = `import { BytesMessage, connect, TextMessage } from ${SDK};
    const connection = await connect("Mixed");
    for (const type of ["NoRetries", "RecoverableAllHistoricalData"]) {
      const session = await connection.createSession({ type });
      await session.submit(new BytesMessage(), new BytesMessage());
      console.log(await session.submit(new TextMessage("typed"), new TextMessage()).then(({ text }) => text, ({ code }) => code));
    }
    await connection.close();`;
  expect((await ending("", node(client))).stdout).toBe("TASK_FAILED\ntyped\n");
});
