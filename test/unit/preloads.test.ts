// --preload, from the command line to the Python that runs it.
import { join } from "node:path";
import { expect, it } from "vitest";
import { describeSetting } from "../../src/deploy/kept-settings.js";
import { runnerVariable } from "../../src/deploy/templates.js";
import { encodePreloads, parsePreloads } from "../../src/protocol/preloads.js";
import { pythonOf } from "../support/grid.js";
import { root, succeed } from "../support/processes.js";

const python = async (source, ...args) =>
  JSON.parse(
    await succeed(pythonOf("newest"), ["-B", "-c", `import json, os, pickle, sys\n${source}`, ...args], {
      env: { PYTHONPATH: join(root, "service-package/python"), SOAM_BRIDGE_HOST: "node-7" },
    }),
  );

it.each([
  ["numpy, desk.curves", ["numpy", "desk.curves"]],
  ["my-desk:warm,b:g()", ["my-desk:warm", "b:g()"]],
  [
    `a,m:f("x,)", 'it\\'s', [1, 2], k={'a': (1,)}),b`,
    ["a", `m:f("x,)", 'it\\'s', [1, 2], k={'a': (1,)})`, "b"],
  ],
  [`m:f('''a'b,''', ""),b`, [`m:f('''a'b,''', "")`, "b"]],
])("splits %s", (text, expected) => expect(parsePreloads(text)).toEqual(expected));

it.each([
  ["a,,b", /as import would/],
  ["m:", /as import would/],
  ["m:a.b()", /as import would/],
  ["desk/curves.py:f()", /as import would/],
  ["m:f(1", /brackets/],
  ["m:f('x)", /quote/],
])("refuses %s", (text, why) => expect(() => parsePreloads(text)).toThrow(why));

it("stores modules as they are, and shows a stored call as it would be typed", () => {
  expect(encodePreloads(["numpy", "désk.curves"])).toBe("numpy,désk.curves");
  const stored = runnerVariable("PRELOAD", encodePreloads(['m:f("$%", 2)']), "--preload");
  expect(describeSetting(stored)).toBe(`--preload 'm:f("$%", 2)'`);
});

it("passes the arguments that Scaler's own parser finds, and says why a call fails", async () => {
  const good = ["m:f", "m:f()", `m:f(-1, 2.5, "a,%2C\\n", b'x', (1,), {1: [None]}, k=True, é='''\n''')`];
  const bad = ["m:f(os.sep)", "m:f(1 2)", "m:g", "nmupy:f", "sys:exit(3)"];
  const outcomes = await python(
    `from scaler.worker.preload import _parse_preload_spec
from soam_bridge_host import preload
m = sys.modules["m"] = type(sys)("m")
def outcome(typed, stored):
    calls = []
    m.f = lambda *a, **k: calls.append((list(a), k))
    os.environ["SOAM_BRIDGE_PRELOAD"] = stored
    problem = preload()
    return problem or calls == [(_parse_preload_spec(typed)[2] or [], _parse_preload_spec(typed)[3] or {})]
print(json.dumps([outcome(*pair) for pair in json.loads(sys.argv[1])]))`,
    JSON.stringify([...good, ...bad].map((each) => [each, encodePreloads(parsePreloads(each))])),
  );
  expect(outcomes).toEqual([
    ...good.map(() => true),
    ...[
      /not a literal.*Write module:/,
      /SyntaxError.*Write module:/,
      /no attribute 'g'/,
      /nmupy.*Ship it/,
      /SystemExit: 3/,
    ].map((why) => expect.stringMatching(why)),
  ]);
});

it("keeps an interpreter for one bridge's preloads, and runs no task after one that fails", async () => {
  const seen = await python(`from soam_bridge_task import Tasks
ANSWER = os.dup(1)
good, bad = {"preloads": ["os:getpid"]}, {"preloads": ["nmupy"]}
used, failing = Tasks(), Tasks()
used.run([], good, None)
result, output = failing.run(["an input"], bad, None)
outdated = [used.is_outdated_for(call) for call in (good, bad, {})]
os.write(ANSWER, json.dumps([outdated, result["ok"], failing.is_spent, str(pickle.loads(output))]).encode())`);
  expect(seen).toEqual([
    [false, true, true],
    false,
    true,
    expect.stringMatching(/^On node-7: Cannot preload nmupy/),
  ]);
});

it("names the host in the cause of an exception, however its class guards itself", async () => {
  const seen = await python(`import dataclasses, threading
from soam_bridge_failure import pickle_failure
@dataclasses.dataclass(frozen=True)
class Frozen(Exception): pass
class OwnState(Exception):
    def __setstate__(self, state): pass
def trip(error):
    copy = pickle.loads(pickle_failure(error, "on node-7"))
    return [type(copy).__name__, str(copy) == str(error), str(copy.__cause__).startswith("on node-7:")]
print(json.dumps([trip(each) for each in (Frozen(), OwnState("a"), ValueError(threading.Lock()), SystemExit(3))]))`);
  expect(seen).toEqual([
    ["Frozen", true, true],
    ["OwnState", true, true],
    ["RuntimeError", false, true],
    ["RuntimeError", false, true],
  ]);
});
