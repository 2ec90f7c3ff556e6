import { readdirSync, readFileSync, statSync } from "node:fs";
import { join } from "node:path";
import { expect, it } from "vitest";
import { HOST_ENV } from "../../src/protocol/host-variables.js";
import { root } from "../support/processes.js";

/** These are read where the commands and the SDK run. OPTION_NAME stands for any option in the help. */
const CLIENTS = "CACHE CXXFLAGS KEEP_ABORT LIVE_ADDRESS LOG_FORMAT LOG_LEVEL NO_LIVE OPTION_NAME SEND STATE"
  .split(" ")
  .map((name) => `SOAM_BRIDGE_${name}`);
/** `up` sets these for its command. */
CLIENTS.push("SOAM_BRIDGE_APPLICATION", "SOAM_BRIDGE_COMMAND", "SOAM_BRIDGE_SHIPPED", "SOAM_BRIDGE_UP");
CLIENTS.push("SOAM_BRIDGE_SOCKETS", "SOAM_BRIDGE_TASK_LOG");
const declared = Object.values(HOST_ENV);

function namesIn(...folders) {
  const files = folders
    .flatMap((folder) =>
      readdirSync(join(root, folder), { recursive: true }).map((each) => join(root, folder, each)),
    )
    .filter((file) => !file.includes("__pycache__") && statSync(file).isFile());
  const names = files.flatMap((file) => readFileSync(file, "utf8").match(/SOAM_BRIDGE_[A-Z]\w*/g) ?? []);
  return [...new Set(names)];
}

it("declares every variable of the hosts' Python, shell and profiles", () => {
  const used = namesIn("service-package", "profiles", "job-templates", "src/host", "src/protocol");
  expect(used).toContain(HOST_ENV.TASK_MEMORY);
  expect(used.filter((name) => !declared.includes(name))).toEqual([]);
});

it("declares every variable of the TypeScript, but for the clients' own", () => {
  expect(namesIn("src").filter((name) => !declared.includes(name) && !CLIENTS.includes(name))).toEqual([]);
});
