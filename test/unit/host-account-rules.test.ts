// Every UUID and every listing of nvidia-smi in this file is made up.
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { mayBeSameGpu, parseGpuListing, parseVisibleDevices } from "../../src/host/account/gpu-names.js";
import { clashes, nextTurn, shareFor } from "../../src/host/account/rules.js";

const namesOf = (gpus) => gpus.map(({ name }) => name);

/** A host on which each task that may start does. */
function hostOf(cores, list) {
  let claims = [];
  const othersThan = (claim) => claims.filter((other) => other !== claim);
  const settle = () => {
    // The latest looks first, since the order of looking must not matter.
    for (const claim of [...claims].reverse()) claim.share ??= shareFor(claim, othersThan(claim));
  };
  return {
    claims: () => claims,
    ask(id, needed, gpus = 0, { hasSlots = false, visible = list } = {}) {
      const stock = { cores, gpus: parseVisibleDevices(visible) };
      claims.push({ id, needs: { cores: needed, gpus }, stock, hasSlots, turn: nextTurn(claims) });
      settle();
    },
    end(id) {
      claims = claims.filter((claim) => claim.id !== id);
      settle();
    },
    waitsForChildren(id) {
      claims.find((claim) => claim.id === id).isWaiting = true;
      settle();
    },
    running: () =>
      Object.fromEntries(
        claims.filter(({ share }) => share).map(({ id, share }) => [id, [share.cores, namesOf(share.gpus)]]),
      ),
  };
}

describe("the rules", () => {
  test("narrow tasks do not starve a wide one", () => {
    const host = hostOf(2, "");
    host.ask("first", 1);
    host.ask("wide", 2);
    host.ask("later", 1);
    expect(host.running()).toEqual({ first: [[0], []] });
    host.end("first");
    expect(host.running()).toEqual({ wide: [[0, 1], []] });
  });

  test("ordinary tasks go past the host's cores once nothing is wide", () => {
    const host = hostOf(2, "");
    host.ask("wide", 2);
    for (const id of "abc") host.ask(id, 1);
    host.end("wide");
    expect(Object.keys(host.running())).toEqual(["a", "b", "c"]);
  });

  test("a task with slots passes one that waits for cores, and leaves it its GPU", () => {
    const host = hostOf(4, "0,1");
    host.ask("first", 2);
    host.ask("wide", 4, 1);
    host.ask("slots", 6, 1, { hasSlots: true });
    host.ask("more slots", 1, 1, { hasSlots: true });
    expect(host.running()).toEqual({ first: [[0, 1], []], slots: [[2, 3, 4, 5, 6, 7], ["1"]] });
    host.end("first");
    expect(Object.keys(host.running())).toEqual(["slots"]);
  });

  test("tasks that name GPUs by index do not starve one that names them by UUID", () => {
    const host = hostOf(4, "0,1");
    host.ask("first", 1, 1, { hasSlots: true });
    host.ask("uuid", 1, 1, { hasSlots: true, visible: "GPU-aa,GPU-bb" });
    host.ask("later", 1, 1, { hasSlots: true });
    expect(Object.keys(host.running())).toEqual(["first"]);
    host.end("first");
    expect(host.running()).toEqual({ uuid: [[0], ["GPU-aa"]] });
  });

  test("a parent's children get its cores, even behind a task that wants its GPU", () => {
    const host = hostOf(2, "0");
    host.ask("parent", 2, 1);
    host.ask("rival", 1, 1);
    host.ask("child", 2);
    host.waitsForChildren("parent");
    expect(host.running()).toEqual({ parent: [[0, 1], ["0"]], child: [[0, 1], []] });
  });

  test("shares that were taken at one moment clash by a GPU, a core or their sum", () => {
    const stock = { cores: 4, gpus: parseVisibleDevices("0,1") };
    const holding = (cores, list) => {
      const gpus = parseVisibleDevices(list);
      return { stock, needs: { cores: cores.length || 1, gpus: gpus.length }, share: { cores, gpus } };
    };
    const mine = holding([0, 1], "0");
    const cases = [
      [holding([2, 3], "1")],
      [holding([2], "0")],
      [holding([1], "")],
      [holding([], ""), holding([], ""), holding([], "")],
    ];
    expect(cases.map((others) => clashes(mine, mine.share, others))).toEqual([false, true, true, true]);
  });

  test("in any order of tasks, no two share a GPU and every one runs", () => {
    const task = fc.record({
      cores: fc.integer({ min: 1, max: 4 }),
      gpus: fc.nat(2),
      hasSlots: fc.boolean(),
      visible: fc.constantFrom("0,1,2", "2,1", "GPU-a,GPU-b"),
      ends: fc.option(fc.nat(), { freq: 2 }),
    });
    const property = fc.property(fc.array(task, { maxLength: 15 }), (tasks) => {
      const host = hostOf(4, "");
      const check = () => {
        const names = Object.values(host.running()).flatMap(([, gpus]) => gpus);
        expect(new Set(names).size).toBe(names.length);
        expect(new Set(names.map((name) => name.startsWith("GPU"))).size).toBeLessThan(2);
      };
      const endOne = (choice) => {
        const ids = Object.keys(host.running());
        expect(ids).not.toEqual([]);
        host.end(ids[choice % ids.length]);
        check();
      };
      for (const [index, { cores, gpus, ends, ...rest }] of tasks.entries()) {
        host.ask(`task ${index}`, cores, gpus, rest);
        check();
        if (ends !== null) endOne(ends);
      }
      while (host.claims().length > 0) endOne(0);
    });
    fc.assert(property, { seed: 16, numRuns: 200 });
  });
});

describe("the names of GPUs", () => {
  test.each([
    ["", []],
    ["-1", []],
    ["NoDevFiles", []],
    ["3, 01,", ["3", "1"]],
    ["0,2,-1,1", ["0", "2"]],
    ["1,1,10", ["1", "10"]],
    ["GPU-ab12,GPU-AB12cd,MIG-ef", ["GPU-ab12", "MIG-ef"]],
    ["MIG-GPU-ab/1/0,MIG-GPU-ab/11/0", ["MIG-GPU-ab/1/0", "MIG-GPU-ab/11/0"]],
  ])("CUDA_VISIBLE_DEVICES=%s offers %j", (list, names) => {
    expect(namesOf(parseVisibleDevices(list))).toEqual(names);
  });

  test("a GPU that is divided is offered as its MIG devices, and one that has failed is left out", () => {
    const listing = [
      "GPU 0: Made-up A (UUID: GPU-aa)",
      "  MIG 3g.20gb     Device  0: (UUID: MIG-a0)",
      "  MIG 3g.20gb     Device  1: (UUID: MIG-a1)",
      "Unable to determine the device handle for gpu 0000:02:00.0: Unknown Error",
      "GPU 2: Made-up B (UUID: GPU-cc)",
    ];
    expect(namesOf(parseGpuListing(listing.join("\n")))).toEqual(["MIG-a0", "MIG-a1", "GPU-cc"]);
  });

  test.each([
    ["0", "1", false],
    ["1,0", "1", true],
    ["GPU-ab", "GPU-abcd", true],
    ["GPU-ab", "GPU-cd", false],
    ["1", "GPU-ab", true],
    ["MIG-a0", "GPU-cc", true],
    ["MIG-a0,GPU-cc", "GPU-cc", false],
    ["MIG-a0", "MIG-GPU-aa/1/0", true],
  ])("whether the first of %s may be the first of %s: %s", (one, other, expected) => {
    const lists = [parseVisibleDevices(one), parseVisibleDevices(other)];
    expect(mayBeSameGpu(lists[0][0], lists[1][0], lists)).toBe(expected);
  });

  test("indices in different orders may be one device", () => {
    expect(mayBeSameGpu(parseVisibleDevices("0")[0], parseVisibleDevices("1", "PCI_BUS_ID")[0], [])).toBe(
      true,
    );
  });
});
