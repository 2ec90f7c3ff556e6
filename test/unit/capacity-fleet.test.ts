// The drain machine by itself, and its stored states. capacity-drain.test.ts drives it through both of its users.
import { readFileSync } from "node:fs";
import { describe, expect, test } from "vitest";
import { STATE_FORMAT } from "../../src/capacity/daemon/state.js";
import { readState } from "../../src/capacity/daemon/store.js";
import { observe } from "../../src/capacity/fleet/machine.js";
import { enter, TRANSITIONS } from "../../src/capacity/fleet/states.js";
import { REQUESTOR_FORMAT } from "../../src/capacity/hostfactory/requestor-state.js";
import { fileOf } from "../support/files.js";
import { fixture } from "../support/processes.js";

test("a move that the table lacks throws, and changes nothing", () => {
  const host = { state: "ready", since: 1 };
  expect(() => enter(host, "draining", 2)).toThrow("cannot go from ready to draining");
  expect(host).toEqual({ state: "ready", since: 1 });
});

test("no listing leads to a move that the table lacks", () => {
  const moves = Object.keys(TRANSITIONS).flatMap((from) =>
    [undefined, "open", "closed", "unavailable"].flatMap((seen) =>
      [undefined, "made up"].flatMap((leaving) => {
        const facts = { member: seen && { state: seen }, lifetime: {}, timing: {} };
        const change = observe({ state: from, leaving }, facts);
        return change ? { from, to: change.to } : [];
      }),
    ),
  );
  expect(moves.length).toBeGreaterThan(30);
  expect(moves.filter(({ from, to }) => !TRANSITIONS[from].includes(to))).toEqual([]);
});

// That release's own code wrote these files, against a made-up grid.
describe.each([
  ["daemon", STATE_FORMAT, "requests", { spentHosts: [] }],
  ["requestor", REQUESTOR_FORMAT, "grants", {}],
])("the state of the %s of 0.1.0", (role, format, list, added) => {
  const file = fixture(`capacity-${role}-0.1.0.json`);
  const old = JSON.parse(readFileSync(file, "utf8"));

  test("opens whole, and tells who closed each host", () => {
    const hosts = old[list].map(({ foundClosed: _, leaving: __, ...host }) => host);
    hosts[1].state = "withdrawn";
    hosts[2].state = "closing";
    const state = readState(file, format);
    expect(state).toEqual({ ...old, ...added, version: 2, [list]: hosts });
    expect(readState(fileOf("again.json", JSON.stringify(state)), format)).toEqual(state);
  });

  test("is refused if it is damaged", () => {
    const damaged = fileOf("state.json", JSON.stringify({ ...old, [list]: [...old[list], null] }));
    expect(() => readState(damaged, format)).toThrow(`is damaged (${list}.${old[list].length}`);
  });
});
