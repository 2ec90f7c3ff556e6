import { join } from "node:path";
import { expect, it } from "vitest";
import { pythonOf } from "../support/grid.js";
import { root, succeed } from "../support/processes.js";

const python = async (source, ...args) =>
  JSON.parse(
    await succeed(
      pythonOf("newest"),
      ["-B", "-c", `import json, sys\nfrom soam_bridge_versions import *\n${source}`, ...args],
      {
        env: { PYTHONPATH: join(root, "service-package/python") },
      },
    ),
  );

it("tells versions of Python by their code objects", async () => {
  // The number of fields, the bytecode and the table of lines of `lambda: len([])`, and then of `lambda x: x`.
  const recorded = [
    [15, "7400670083015300", "", [6, 7]],
    [16, "7400670083015300", "", [8, 9]],
    [16, "7400670083015300", "0800", [10]],
    [18, "97007401000000000000000000006700a6010000ab0100000000000000005300", "", [11]],
    [18, "9700740100000000000000006700ab010000000000005300", "", [12]],
    [18, "95005b0100000000000000002f0035010000000000002400", "", [13]],
    [18, "97007c005300", "", [11, 12]],
    // Made up, in the shape that 3.8 gives a function with a line after its return.
    [16, "7c005300", "00010401", [8, 9, 10]],
  ];
  const source = `
fields = lambda count, code, lines: [{6: bytes.fromhex(code), 13: bytes.fromhex(lines)}.get(n) for n in range(count)]
print(json.dumps([list(minor_versions_of(fields(*each[:3]))) for each in json.loads(sys.argv[1])]))`;
  expect(await python(source, JSON.stringify(recorded))).toEqual(recorded.map((each) => each[3]));
});

it("refuses none of the code of its own Python", async () => {
  const source = `
import argparse, asyncio.base_events, cloudpickle, inspect, pickle, typing
codes = [compile(inspect.getsource(each), "f", "exec") for each in (argparse, asyncio.base_events, inspect, typing)]
payload = cloudpickle.dumps(codes)
with checking_versions():
    print(json.dumps(pickle.loads(payload) == codes))`;
  expect(await python(source)).toBe(true);
});
