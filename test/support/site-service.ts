import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { folderOf } from "./files.js";
import { pythonVersion } from "./grid.js";
import { command, fixture, root, succeed } from "./processes.js";

/** Sets a Python service up by hand, step by step as Scaler's guide has it. Returns what the steps printed. */
export async function setUpByHand(
  grid,
  name,
  python,
  { script = "pickle_runner.py", files = {}, settings = [], standby = true } = {},
) {
  const fixtures = ["pickle_runner.py", "scaler_service.py"].map((file) => [
    file,
    readFileSync(fixture(file)),
  ]);
  const contents = { ...Object.fromEntries(fixtures), ...files };
  const cwd = folderOf(contents);
  const step = (file, ...args) => succeed(file, args, { cwd, env: grid.env });
  const chosen = [
    `python="${python}"`,
    `script=${script}`,
    `service.packageName=${name}Service`,
    // The guide's is for Python 3.8.
    `service.env.PYTHONPATH=\${SOAM_DEPLOY_DIR}:${grid.env.LD_LIBRARY_PATH.split(":")[0]}/pythonapi_${pythonVersion()}`,
    // The guide's profile has none, so its instances end when they are idle.
    ...(standby ? ["consumer.enableStandbyService=true"] : []),
    ...settings,
  ];
  const guides = ["--template", "python", "--settings", join(root, "examples/pickle-runner.toml")];
  writeFileSync(
    join(cwd, "profile.xml"),
    await step(command, "profile", "generate", name, ...guides, ...chosen.flatMap((each) => ["--set", each])),
  );

  await step("tar", "-czf", "service.tar.gz", ...Object.keys(contents));
  await step("soamdeploy", "add", `${name}Service`, "-p", "service.tar.gz", "-c", `/${name}`);
  return {
    packages: await step("soamdeploy", "view", "-c", `/${name}`),
    registered: await step("soamreg", "profile.xml"),
  };
}
