import { describe, expect, it } from "vitest";
import { policySchema } from "../../src/capacity/planner/policy.js";
import { checkShape, snakeCase } from "../../src/capacity/planner/schema.js";
import { parseSnapshot } from "../../src/capacity/planner/snapshot.js";
import { parseToml } from "../../src/support/toml.js";
import { soleError } from "../support/checks.js";
import { fileOf } from "../support/files.js";
import { cli } from "../support/processes.js";

const SMALLEST = {
  hostTypes: [{ name: "c4", cores: 4 }],
  hosts: [{ name: "a", type: "c4", usedCores: 1 }],
  pending: [{ id: "j1", cores: 3 }],
  policy: { maxHosts: 10, batchSize: 10, reservedCores: 0, scaleUpAfterSeconds: 0 },
};
const changed = (changes) => JSON.stringify({ ...SMALLEST, ...changes });
const planFor = (changes, ...flags) =>
  cli(["capacity", "plan", fileOf("now.json", changed(changes)), ...flags]);

describe("capacity plan", () => {
  it("answers the smallest snapshot", async () => {
    const { status, stdout } = await planFor({}, "--json");
    expect(status).toBe(0);
    expect(JSON.parse(stdout)).toEqual({
      launch: [{ type: "c4", count: 1 }],
      release: [],
      unplaceable: [],
      decisions: [{ action: "launch", type: "c4", count: 1, reason: expect.stringContaining("3 cores") }],
    });
  });

  it("lists released hosts by name, and in words gives each reason on a line of its own", async () => {
    const changes = {
      now: 90,
      hosts: [{ name: "a", type: "c4", lastActiveAt: 0 }],
      pending: [{ id: "j\u001b", cores: 6 }],
    };
    expect(JSON.parse((await planFor(changes, "--json")).stdout).release).toEqual(["a"]);
    expect((await planFor(changes)).stdout.split("\n")).toEqual([
      "release a: It has been idle for 90 s.",
      "unplaceable j\\x1b: It needs 6 cores on one host, and no host type has more than 4 cores.",
      "",
    ]);
  });

  it("refuses a host type with no cores before any round is planned", async () => {
    expect(soleError(await planFor({ hostTypes: [{ name: "c4", cores: 0 }] }, "--json"))).toMatch(
      /hostTypes\[0\].cores must be a whole number from 1 to \d+, not 0/,
    );
  });
});

describe("a snapshot is refused", () => {
  const policy = (more) => ({ policy: { maxHosts: 10, ...more } });

  it.each([
    ["if the reserve leaves no core", policy({ reservedCores: 4 }), "leaves no host type a core"],
    ["for a minimum above the maximum", policy({ minHosts: 11 }), "above the maxHosts of 10"],
    ["for a misspelt key", policy({ idleSecond: 1 }), "Did you mean idleSeconds?"],
    ["for a key that is like none", policy({ idleSecs: 1 }), "The keys are minHosts, maxHosts,"],
    ["for a key in both spellings", policy({ max_hosts: 1 }), "policy.maxHosts is given twice"],
    ["without a maximum", { policy: {} }, "policy.maxHosts is missing"],
    ["without a queue, which is not an empty one", { pending: undefined }, "pending is missing"],
    ["for a number in quotes", { pending: [{ id: 1, cores: "3" }] }, 'not "3"'],
    [
      "for an unknown state",
      { hosts: [{ name: "a", type: "c4", state: "up" }] },
      'must be one of "unconfirmed"',
    ],
    ["for an unknown type", { hosts: [{ name: "a", type: "c44" }] }, "Did you mean c4?"],
    ["for a host listed twice", { hosts: [...SMALLEST.hosts, ...SMALLEST.hosts] }, "listed twice"],
    [
      "for a type listed twice",
      { hostTypes: [...SMALLEST.hostTypes, ...SMALLEST.hostTypes] },
      "two host types",
    ],
    ["for a later version", { version: 2 }, "version must be 1"],
    ["for a flood of faults, briefly", { pending: Array(50).fill(0) }, "There are 40 more faults."],
    [
      "if hosts would retire as they start",
      {
        hostTypes: [{ name: "c4", cores: 4, walltimeSeconds: 600 }],
        ...policy({ retireBeforeSeconds: 600 }),
      },
      "could be retired as it starts",
    ],
    [
      "if hosts would be reclaimed before they are closed",
      {
        hostTypes: [{ name: "c4", cores: 4, walltimeSeconds: 600 }],
        ...policy({ reclaimBeforeSeconds: 61 }),
      },
      "reclaimBeforeSeconds is 61, and retireBeforeSeconds is 60",
    ],
  ])("%s", (_, changes, message) => {
    expect(() => parseSnapshot(changed(changes), "now.json", 0)).toThrow(message);
  });
});

it("a policy in TOML means what it does in JSON, and its faults are named as TOML spells them", () => {
  const read = (text) => checkShape(policySchema, parseToml(text, "a.toml"), "a.toml", snakeCase);
  expect(read("max_hosts = 3\nidle_seconds = 1.5")).toEqual(
    policySchema.parse({ maxHosts: 3, idleSeconds: 1.5 }),
  );
  expect(() => read("max_host = 3")).toThrow("Did you mean max_hosts?");
});
