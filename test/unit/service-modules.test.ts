// A site's service has loaded its modules before any code of ours runs in it.
import { mkdirSync, readdirSync, renameSync, symlinkSync, utimesSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { beforeAll, expect, it } from "vitest";
import { folderOf } from "../support/files.js";
import { JSON_RESULTS, pickles, SERVE, startService } from "../support/made-up-service.js";

let blobs: Buffer[];
let clients = 0;

beforeAll(async () => {
  blobs = await pickles(JSON_RESULTS, 'lambda: sys.modules["__main__"].desk.RATE');
});

// An instance pauses before it turns a task away.
const NO_PAUSES = "\nimport time\ntime.sleep = lambda seconds: None";

function site(beginning, files = {}) {
  const folder = folderOf({ "service.py": beginning + NO_PAUSES + SERVE, ...files });
  return {
    folder,
    start: () => startService(folder, { TMPDIR: folder }),
    write: (name, rate) => writeFileSync(join(folder, name), `RATE = "${rate}"\n`),
  };
}

/** What a new client's task gets. */
async function rateOf(service) {
  const calls = [[{ blob: 0 }, { blob: 1 }]];
  const reply = await service.ask(
    { op: "run", kind: "scaler", calls, scaler: { client: String(clients++) } },
    blobs,
  );
  return reply.body.mustRestart ? "restart" : JSON.parse(reply.blobs[0].toString());
}

/** Starts it again for as long as it asks, as the bridge and Symphony do. */
async function ratesUntilServed({ start }) {
  const rates = [];
  do rates.push(await rateOf(await start()));
  while (rates.at(-1) === "restart" && rates.length < 5);
  return rates;
}

it("does not run a module that was edited between its import and the first task", async () => {
  const desk = site("import desk", { "desk.py": 'RATE = "first"\n' });
  const held = await desk.start();
  desk.write("desk.py", "edited");
  expect(await rateOf(held)).toBe("restart");
  const next = await desk.start();
  expect(await rateOf(next)).toBe("edited");
  desk.write("desk.py", "edited again");
  expect(await rateOf(next)).toBe("restart");
});

it.each(["link", "folder"])("does not run a module whose %s was swapped for an older one", async (kind) => {
  const desk = site("import sys\nsys.path.append(sys.path[0] + '/current')\nimport desk");
  const path = (name) => join(desk.folder, name);
  const put = (name) => {
    if (kind === "link") symlinkSync(path(name), path("link"));
    renameSync(path(kind === "link" ? "link" : name), path("current"));
  };
  for (const name of ["one", "two"]) {
    mkdirSync(path(name));
    desk.write(`${name}/desk.py`, name);
  }
  put("one");
  const held = await desk.start();
  renameSync(path("current"), path("retired"));
  put("two");
  expect([await rateOf(held), await rateOf(await desk.start())]).toEqual(["restart", "two"]);
});

it("does not run bytecode that missed an edit in the second that it was compiled", async () => {
  const desk = site("import desk", { "desk.py": 'RATE = "one"\n' });
  const second = Math.floor(Date.now() / 1000) - 10;
  const date = (name, fraction) => utimesSync(join(desk.folder, name), second, second + fraction);
  date("desk.py", 0.1);
  await desk.start();
  date(`__pycache__/${readdirSync(join(desk.folder, "__pycache__"))[0]}`, 0.2);
  desk.write("desk.py", "two");
  date("desk.py", 0.3);
  expect(await ratesUntilServed(desk)).toEqual(["restart", "two"]);
});

/** A script that writes a module and imports it. The arguments are Python expressions. */
const writing = (name, comment) => `import importlib, os, sys, time
# Out of the tick in which it started.
time.sleep(0.03)
name = ${name}
with open(f"{sys.path[0]}/{name}.py", "w") as file:
    file.write(f"RATE = 'made' # {${comment}}")
importlib.invalidate_caches()
desk = importlib.import_module(name)
`;

it("starts a service again only once that always writes the same module, and still sees an edit", async () => {
  const desk = site(writing('"desk"', "1"));
  expect(await ratesUntilServed(desk)).toEqual(["restart", "made"]);
  const earlier = await desk.start();
  const later = await desk.start();
  expect(await rateOf(earlier)).toBe("made");
  await desk.start();
  expect(await rateOf(earlier)).toBe("made");
  desk.write("desk.py", "edited");
  expect(await rateOf(later)).toBe("restart");
});

it.each([
  ["content", writing('"desk"', "os.getpid()")],
  ["name", writing('f"desk{os.getpid()}"', "1")],
])("stops starting a service again that writes a module with a new %s each time", async (_, script) => {
  const desk = site(`import other\n${script}`, { "other.py": "" });
  expect(await ratesUntilServed(desk)).toEqual(["restart", "restart", "made"]);
  const held = await desk.start();
  desk.write("other.py", "edited");
  expect(await rateOf(held)).toBe("restart");
});
