// Every command output in this file is made up. The egosh ones follow what public scripts parse.
import { describe, expect, it } from "vitest";
import { parseHostFile } from "../../src/bridge/host-file.js";
import { sizeOf } from "../../src/bridge/sizing.js";
import {
  hostsOfGroup,
  parseGroupHosts,
  parseGroupSlots,
  parseResourceList,
  parseVemResources,
} from "../../src/symphony/inventory.js";
import { parseSympingHosts } from "../../src/symphony/symping.js";

describe("symping's hosts", () => {
  it.each([
    [
      "a table",
      "Host Name   Tasks   Avg time\n---------   -----   --------\nalpha   12   50.1\nbeta.example.org   8   49.0\nTotal   20   49.6\n",
    ],
    [
      "a table split by single blanks",
      "TASK HOST TIME\r\n1 alpha 50\r\n2 beta.example.org 51\r\n3 alpha 50\r\n",
    ],
    [
      "a table with bars",
      "| Task | Compute host | ms |\n|---|---|---|\n| 1 | alpha | 50 |\n| 2 | beta.example.org | 50 |\n",
    ],
    ["CSV", '"task","hostname"\n"1","alpha"\n"2","beta.example.org"\n'],
    [
      "labels",
      "Client host: desk\nSSM host: boss\nTask 1: host=alpha time=50\nTask 2: Host name : <beta.example.org>\n",
    ],
    [
      "sentences",
      "Connected to the session manager on host boss.\nTask 1 ran on host alpha.\nTask 2 ran on host beta.example.org.\n",
    ],
  ])("are found in %s", (_, output) => {
    expect(parseSympingHosts(output)).toEqual(["alpha", "beta.example.org"]);
  });

  it("are found in any layout when the inventory knows them", () => {
    const known = ["alpha.example.org", "beta", "gamma.a.org", "gamma.b.org", "delta", "desk"];
    const output = "Client: desk\n(ALPHA) 50 ms; beta.example.org 51 ms; gamma 2 ms; delta-2 1 ms";
    expect(parseSympingHosts(output, known)).toEqual(["alpha.example.org", "beta"]);
  });

  it.each([
    "",
    "Number of hosts: 12",
    "Host: 12\nHost: N/A",
    "Average time on each host\n50 ms 2 3 4",
    "Processing time per host: 50ms",
  ])("are not invented from %j", (output) => {
    expect(parseSympingHosts(output)).toEqual([]);
  });
});

describe("egosh", () => {
  const resources = parseResourceList(
    '"NAME","status","ncpus"\r\n"a","ok","8"\r\n"b","unavail","4"\r\n"c","ok","16"\r\n"d","ok","-"\r\n',
  );
  const slotsOf = (...args) => hostsOfGroup(...args).map(({ name, slots }) => `${name}:${slots}`);

  it("gives a group's slots and hosts", () => {
    expect(
      parseGroupSlots("NAME HOSTS SLOTS FREE\nComputeHostsGpu 1 2 2\nComputeHosts 3 28 9\n", "ComputeHosts"),
    ).toBe(28);
    expect(parseGroupSlots("ComputeHosts is not available", "ComputeHosts")).toBeNull();
    expect(parseGroupHosts("NHOSTS : 3\nResource List: a b\n    c\n  Description: x y\n")).toEqual([
      "a",
      "b",
      "c",
    ]);
    expect(parseGroupHosts("No resource found")).toEqual([]);
  });

  it("gives a slot for each CPU of the hosts that are ok, when the group's total agrees", () => {
    for (const total of [28, 24, null])
      expect(slotsOf(["a", "b", "c"], total, resources)).toEqual(["a:8", "c:16"]);
  });

  it("spreads the total when it does not, and otherwise does not guess", () => {
    expect(slotsOf(["a", "b", "c"], 6, resources)).toEqual(["a:2", "c:2"]);
    expect(slotsOf(["a", "c"], 6, [])).toEqual(["a:3", "c:3"]);
    expect(slotsOf(["d"], null, resources)).toEqual(["d:null"]);
  });
});

it("reads vem_resource.conf, less comments and hosts with no slots", () => {
  const text =
    "# AGENT: 1:old:1:1:X:1\nAGENT: 8000:desk:5:6:LINUX86:1\n agent : 8000 : boss : 5 : 0 : X : 1\nAGENT: 8000:odd:5:many:X:1\n";
  expect(parseVemResources(text)).toEqual([
    { name: "desk", slots: 6 },
    { name: "odd", slots: null },
  ]);
});

describe("saved output", () => {
  const namesIn = (text, only) => parseHostFile(text, "file", only).hosts.map(({ name }) => name);

  it("counts each row of egosh's table that is ok, though cut-off names look alike", () => {
    const table =
      "egosh> resource list\nNAME     status   mem  swp\nrisk-co* ok       14G   0M\nrisk-co* ok         -    -\nrisk-co* unavail    -    -\nn4       closed    2G   0M\n";
    expect(namesIn(table)).toEqual(["risk-co*", "risk-co*"]);
    expect(() => namesIn(table.replaceAll(" ok ", " no "))).toThrow(/No host in file is ok/);
  });

  const clean = '"NAME","status","ncpus"\n"a","ok","16"\n"b","ok","8"\n"c","closed","4"\n';

  it.each([
    ["each host twice", clean + clean.replace(/.*\n/, "").toUpperCase()],
    ["the list twice, in two orders", `${clean}ncpus,name,status\n16,a,ok\n`],
    ["blanks round cells", clean.replace('"ok"', '" ok "').replace('"NAME",', '" NAME " , ')],
    ["16.0", clean.replace("16", "16.0")],
    ["columns in another order", "ncpus,status,NAME\n16,ok,a\n8,ok,b\n4,closed,c\n"],
    ["a plain table in another order", "status  ncpus  NAME\nok  16  a\nok  8  b\n"],
    ["semicolons and decimal commas", "NAME;status;ncpus\na;ok;16,00\n;;\nb;ok;8\n"],
    ["tabs and empty cells", "\tNAME\tmem\tstatus\tncpus\n0\ta\t\tok\t16\n\tb\t2 G\tok\t8\n"],
    ["a title, and notes", '"Hosts, today\nNAME,note,status,ncpus\na,"x, ""y""\nz",ok,16\nb,19" rack,ok,8'],
  ])("is the same with %s", (_, text) => {
    expect(parseHostFile(text, "file").hosts).toEqual([
      { name: "a", slots: 16 },
      { name: "b", slots: 8 },
    ]);
  });

  it.each([
    [`${clean}a,ok,32\n`, /file:5: a is ok with ncpus 32, but on line 2 it is ok with ncpus 16/],
    [`${clean}c,ok,4\n`, /file:5: c is ok .* on line 4 it is not ok/],
    [`${clean}d,ok,1.000\n`, /file:5: ncpus is "1.000"/],
    [`${clean}"d,ok,4\n`, /not valid CSV/],
    ["NAME status\nrisk-co* ok\n".repeat(2), /more than once, and cuts names short/],
    ["AGENT: 1:desk:5:6:X:1\nAGENT: 1:desk:5:8:X:1", /AGENT lines for desk that differ/],
  ])("is refused if it is ambiguous: %j", (text, message) => {
    expect(() => namesIn(text)).toThrow(message);
  });

  it("counts a repeated agent once", () => {
    expect(namesIn("AGENT: 1:desk:5:6:X:1\n".repeat(2))).toEqual(["desk"]);
  });

  it("is stricter than egosh's own output, of which a damaged row is passed over", () => {
    expect(parseResourceList(`${clean}"d","o`).map(({ name }) => name)).toEqual(["a", "b", "c"]);
  });

  it("leaves out management hosts by name, unless they are all that there is", () => {
    const csv = (...names) => ['"NAME","status"', ...names.map((name) => `"${name}","ok"`)].join("\n");
    const names = [
      "g-primary-0.a.org",
      "g-secondary-0",
      "g-management-node-0",
      "worker-0.master.org",
      "masterful",
    ];
    expect(parseHostFile(csv(...names), "file")).toMatchObject({
      source: "egosh",
      leftOut: names.slice(0, 3),
    });
    expect(namesIn(csv("master"))).toEqual(["master"]);
  });

  it("is told apart by its content, and is never turned into a number that it does not hold", () => {
    expect(parseHostFile("AGENT: 1:desk:5:6:X:1", "file")).toMatchObject({
      source: "vem",
      hosts: [{ slots: 6 }],
    });
    expect(parseHostFile("Task 1 ran on host alpha.", "file")).toMatchObject({
      source: "symping",
      hosts: [{ slots: null }],
    });
    expect(() => namesIn("AGENT: 1:desk:5:6:X:1", "egosh")).toThrow(/names no host as egosh would/);
    expect(() => namesIn("Cannot connect to grid")).toThrow(/names no host/);
  });
});

it("cuts each host separately for --cores-per-task", () => {
  const concurrency = (cores, ...slots) =>
    sizeOf(
      "egosh",
      slots.map((each) => ({ name: "a", slots: each })),
      cores,
    ).concurrency;
  expect([concurrency(3, 8, 8), concurrency(3, 8, 2), concurrency(1, 8, 8), concurrency(2, 8, null)]).toEqual(
    [4, 2, 16, null],
  );
});
