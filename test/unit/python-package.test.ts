import { cpSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, it } from "vitest";
import { barePython, pythonOf } from "../support/grid.js";
import { root, run, scratch, succeed } from "../support/processes.js";

it("installs with pip from a git URL, with no index, and names the command that it lacks", async () => {
  const repository = scratch();
  cpSync(join(root, "python"), join(repository, "python"), { recursive: true });
  const commit =
    "git init -q && git add . && git -c user.name=test -c user.email=test@example.com commit -qm test";
  await succeed("sh", ["-c", commit], { cwd: repository });
  const python = await barePython({ cloudpickle: true });
  const pip = ["-m", "pip", "--python", python, "install", "--no-index", "--no-deps", "--no-compile"];
  await succeed(pythonOf("newest"), [...pip, `git+file://${repository}#subdirectory=python`]);

  const script = `import importlib.metadata as installed, soam_bridge
print(installed.version("soam-bridge"), *installed.requires("soam-bridge"), "soam_bridge/py.typed" in map(str, installed.files("soam-bridge")))
soam_bridge.Executor("Risk")`;
  const { stdout, stderr } = await run(python, ["-c", script], { cwd: scratch(), env: { PATH: "/nowhere" } });
  const { version } = JSON.parse(readFileSync(join(root, "package.json"), "utf8"));
  expect(stdout).toBe(`${version} cloudpickle>=2.2 True\n`);
  expect(stderr).toMatch(/BrokenGrid: Executor needs the soam-bridge command/);
});
