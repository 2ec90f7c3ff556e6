import { readdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, it } from "vitest";
import { command, root, run, scratch, succeed } from "../support/processes.js";

// The Monte Carlo example runs in test/slow, tasks.test.ts runs the dashboard's, and cluster-operation.test.ts reads the one for systemd.
const EXPECTED = {
  "collect-later": /The sum of the squares: 338350\n$/,
  echo: /\nhello\n$/,
  pool: /One bond: 100\.00\n10,000 bonds: 855072\.53\nRangeError: The bond has matured\.\n$/,
};

it("has a test for each example", () => {
  const folders = readdirSync(join(root, "examples"), { withFileTypes: true }).filter((entry) =>
    entry.isDirectory(),
  );
  expect(folders.map(({ name }) => name).sort()).toEqual(
    [...Object.keys(EXPECTED), "capacity", "dashboard", "monte-carlo", "systemd"].sort(),
  );
});

it.each(Object.entries(EXPECTED))("runs the example %s", async (name, output) => {
  expect(await succeed(command, ["local", "exec", "--", join(root, "examples", name, "run")])).toMatch(
    output,
  );
});

it("types a Pool from its module", async () => {
  const folder = scratch();
  const source = `import { Pool } from "${join(root, "dist/index.js")}";
    declare const pool: Pool<{ add(a: number, b: number): number; name(id: number): Promise<string>; limit: number; now(): number }>;
    export const others = [pool.call("now"), pool.call("add", [1, 2] as const), pool.map("name", [1], { settle: Math.random() > 0 })];
    // @ts-expect-error: the arguments are missing
    pool.call("add");
    export const sum: number = await pool.call("add", [1, 2]);
    export const names: string[] = await pool.map("name", [1]);
    export const outcomes: PromiseSettledResult<string>[] = await pool.map("name", [1], { settle: true });
    for await (const each of pool.stream("name", [1])) if (each.status === "fulfilled") each.value.toUpperCase();
    // @ts-expect-error: not a function
    pool.call("limit", []);
    // @ts-expect-error: the wrong arguments
    pool.call("add", [1, "2"]);
    // @ts-expect-error: map passes one argument
    pool.map("add", [1]);`;
  writeFileSync(join(folder, "typed.mts"), source);
  const options = [
    "--noEmit",
    "--strict",
    // install.test.ts checks the declarations themselves.
    "--skipLibCheck",
    "--module",
    "nodenext",
    "--types",
    "node",
    "--typeRoots",
    join(root, "node_modules/@types"),
  ];
  expect(
    await run(join(root, "node_modules/.bin/tsc"), [...options, "typed.mts"], { cwd: folder }),
  ).toMatchObject({ status: 0, stdout: "" });
});
