// The nvidia-smi of this file, and its GPUs, are made up.
import { randomUUID } from "node:crypto";
import {
  chmodSync,
  existsSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  renameSync,
  rmSync,
  statSync,
  symlinkSync,
  utimesSync,
  writeFileSync,
} from "node:fs";
import { availableParallelism } from "node:os";
import { basename, dirname, join } from "node:path";
import { afterEach, describe, expect, onTestFinished, test, vi } from "vitest";
import { HostAccount, NoAccountError, UnfitError } from "../../src/host/account/account.js";
import { accountFolder } from "../../src/host/account/claim-files.js";
import { isRunning, thisProcess } from "../../src/host/account/owners.js";
import { deferred } from "../../src/support/waits.js";
import { eventually } from "../support/checks.js";
import { folderOf } from "../support/files.js";
import { fixture, scratch, start } from "../support/processes.js";

const needs = (cores, gpus = 0) => ({ cores, gpus });
const ORDINARY = needs(1);
const NOW = { waits: false };

afterEach(() => {
  vi.restoreAllMocks();
});

/** Its account is an old one, so the first GPU is granted without a pause. */
function hostOf(cores, visible) {
  const env = {
    SOAM_BRIDGE_ACCOUNT: scratch(),
    SOAM_BRIDGE_CORES: String(cores),
    CUDA_VISIBLE_DEVICES: visible,
  };
  const folder = accountFolder("node1", env);
  mkdirSync(folder, 0o700);
  writeFileSync(join(folder, "made"), "");
  utimesSync(join(folder, "made"), 1, 1);
  return {
    env,
    folder,
    files: () =>
      readdirSync(folder, { recursive: true })
        .filter((name) => name !== "made" && name !== "wide")
        .map((name) => join(folder, name)),
    instance(more = {}, options = {}) {
      const account = new HostAccount({ host: "node1", env: { ...env, ...more }, ...options });
      onTestFinished(() => account.close());
      return account;
    },
    process(...args) {
      const started = start(process.execPath, [fixture("account-holder.js"), ...args], { env });
      onTestFinished(() => started.stop("SIGKILL"));
      return started;
    },
  };
}

describe("taking turns", () => {
  test("4 cores and 2 GPUs go to A(2, 1), B(1, 1), C(1, 1) and D(1, 0) in that order", async () => {
    const host = hostOf(4, "0,1");
    const a = await host.instance().take(needs(2, 1));
    const b = await host.instance().take(needs(1, 1));
    expect([a, b]).toMatchObject([
      { cores: [0, 1], gpus: ["0"] },
      { cores: [2], gpus: ["1"] },
    ]);
    const c = host.instance().take(needs(1, 1));
    const d = host.instance().take(ORDINARY);
    expect(await host.instance().take(ORDINARY, NOW)).toBeUndefined();
    a.release();
    expect(await Promise.all([c, d])).toMatchObject([
      { cores: [0], gpus: ["0"] },
      { cores: [1], gpus: [] },
    ]);
    await expect(host.instance().take(needs(5))).rejects.toThrow(
      "The task needs 5 cores and 0 GPUs, and node1 has 4 cores and 2 GPUs.",
    );
  });

  test("2 hosts of 8 cores take 4 tasks of 3 cores, and refuse one of 9", async () => {
    const { instance } = hostOf(8, "");
    const granted = [];
    for (const host of ["node1", "node2"]) {
      for (let task = 0; task < 3; task++)
        granted.push((await instance({}, { host }).take(needs(3), NOW))?.cores.join());
      const refusal = await instance({}, { host })
        .take(needs(9))
        .catch((error) => error);
      expect([refusal instanceof UnfitError, refusal.offers]).toEqual([true, needs(8)]);
    }
    expect(granted).toEqual(["0,1,2", "3,4,5", undefined, "0,1,2", "3,4,5", undefined]);
  });

  test("a cancelled wait lets those behind it go, and leaves nothing", async () => {
    const host = hostOf(4, "");
    const first = await host.instance().take(needs(3));
    const cancel = new AbortController();
    const wide = host.instance().take(needs(4), { signal: cancel.signal });
    const behind = host.instance().take(ORDINARY);
    cancel.abort();
    await expect(wide).rejects.toMatchObject({ code: "ABORTED" });
    await expect(host.instance().take(ORDINARY, { signal: cancel.signal })).rejects.toMatchObject({
      code: "ABORTED",
    });
    for (const grant of [await behind, first, first]) grant.release();
    expect(readdirSync(host.folder)).toEqual(["made"]);
  });

  test("a task with slots is counted, and is never unfit for cores", async () => {
    const host = hostOf(2, "0");
    await host.instance().take(needs(2));
    const slots = { hasSlots: true, waits: false };
    expect(await host.instance().take(needs(8, 1), slots)).toMatchObject({ gpus: ["0"] });
    expect(await host.instance().take(needs(1, 1), slots)).toBeUndefined();
    expect(host.instance().take(ORDINARY, slots)).toHaveProperty("release");
    expect(await host.instance({ SOAM_BRIDGE_CORES: "12" }).take(needs(2), NOW)).toBeUndefined();
  });

  test.each([[ORDINARY], [needs(2, 1)]])(
    "a task of %j that waits for children leaves its cores",
    async (own) => {
      const host = hostOf(2, "0");
      const parent = await host.instance().take(own);
      parent.setWaiting(true);
      const gpu = await host.instance().take(needs(1, 1), NOW);
      expect(gpu?.gpus).toEqual(own.gpus === 0 ? ["0"] : undefined);
      gpu?.release();
      (await host.instance().take(needs(2), NOW)).release();
      parent.setWaiting(false);
      expect(await host.instance().take(needs(2), NOW)).toBeUndefined();
    },
  );

  test.each([[needs(0)], [needs(1.5)], [needs(1, -1)], [needs(1e9)]])("%j is not a need", async (bad) => {
    const taken = hostOf(2, "").instance().take(bad, { hasSlots: true });
    await expect(taken).rejects.toMatchObject({ code: "INVALID_ARGUMENT" });
  });
});

describe("ordinary tasks", () => {
  test("never wait while nothing is wide, and a run of them writes one file", async () => {
    const host = hostOf(2, "");
    const account = host.instance();
    account.take(ORDINARY).release();
    const files = host.files();
    for (let task = 0; task < 1000; task++) account.take(ORDINARY).release();
    expect([files.length, host.files()]).toEqual([1, files]);
    await eventually(host.files).toEqual([]);
    for (let task = 0; task < 5; task++) expect(host.instance().take(ORDINARY)).toHaveProperty("release");
  });

  test("are counted from their start, and not once they have ended", async () => {
    const host = hostOf(3, "");
    const running = host.instance().take(ORDINARY);
    expect(await host.instance().take(needs(3), NOW)).toBeUndefined();
    host.instance().take(ORDINARY).release();
    const pair = await host.instance().take(needs(2));
    expect(pair.cores).toEqual([1, 2]);
    for (const grant of [running, pair]) grant.release();
    host.instance().take(ORDINARY).release();
    expect(await host.instance().take(needs(3), NOW)).toMatchObject({ cores: [0, 1, 2] });
  });
});

describe("what a host offers", () => {
  const smiOf = (script) => folderOf({ "nvidia-smi": `#!/bin/sh\necho "$@" >> "$0.calls"\n${script}\n` });
  const LISTS = 'echo "GPU 0: Made up (UUID: GPU-aa)"; echo "GPU 1: Made up (UUID: GPU-bb)"';

  test("cores are the process's own, unless the site says", async () => {
    const { instance } = hostOf("", "-1");
    expect(await instance().offers()).toEqual(needs(availableParallelism()));
    expect(() => instance({ SOAM_BRIDGE_CORES: "4.5" })).toThrow('SOAM_BRIDGE_CORES is "4.5"');
  });

  test("nvidia-smi is asked once, when a task first needs a GPU, and its UUIDs are handed out", async () => {
    const PATH = smiOf(LISTS);
    const account = hostOf(4).instance({ PATH });
    for (const cores of [1, 2]) (await account.take(needs(cores))).release();
    expect(readdirSync(PATH)).toEqual(["nvidia-smi"]);
    const grants = await Promise.all([account.take(needs(1, 1)), account.take(needs(1, 1))]);
    expect(grants).toMatchObject([{ gpus: ["GPU-aa"] }, { gpus: ["GPU-bb"] }]);
    expect(await account.offers()).toEqual(needs(4, 2));
    expect(readFileSync(join(PATH, "nvidia-smi.calls"), "utf8")).toBe("-L\n");
  });

  test("a failure of nvidia-smi is named, and forgotten", async () => {
    const PATH = smiOf(`[ -e "$0.mended" ] || { echo "Made up: no driver" >&2; exit 9; }; ${LISTS}`);
    const account = hostOf(4).instance({ PATH });
    await expect(account.take(needs(1, 1))).rejects.toThrow(/0 GPUs \(.*Made up: no driver\)/);
    writeFileSync(join(PATH, "nvidia-smi.mended"), "");
    expect(await account.offers()).toEqual(needs(4));
    vi.spyOn(performance, "now").mockReturnValue(performance.now() + 60_000);
    expect(await account.offers()).toEqual(needs(4, 2));
  });

  test("instances with different lists share no device", async () => {
    const host = hostOf(8);
    const take = (list) => host.instance({ CUDA_VISIBLE_DEVICES: list }).take(needs(1, 1), NOW);
    const grants = [await take("1,2"), await take("1,0"), await take("0,1"), await take("GPU-aa")];
    expect(grants.map((grant) => grant?.gpus)).toEqual([["1"], ["0"], undefined, undefined]);
  });

  test("an instance hears of a GPU that another has had, however briefly, and of no other", async () => {
    const host = hostOf(4, "0,1");
    const lost = deferred();
    const account = host.instance({}, { onGpusLost: lost.resolve });
    for (let task = 0; task < 2; task++) (await account.take(needs(1, 2))).release();
    (await host.instance({ CUDA_VISIBLE_DEVICES: "1" }).take(needs(1, 1))).release();
    expect(await lost.promise).toEqual(["1"]);
  });
});

describe("the account's folder", () => {
  test("depends on the host's name, and not on its case or on TMPDIR", () => {
    const folder = accountFolder("Node1", { TMPDIR: "/made-up" });
    expect(folder).toBe(accountFolder("node1", {}));
    expect(dirname(accountFolder("../../x", {}))).toBe(dirname(folder));
    expect(accountFolder("a.b", {})).not.toBe(accountFolder("a_b", {}));
  });

  test.each([
    ["other users can write to it", (folder) => chmodSync(folder, 0o777)],
    [
      "it belongs to another user",
      (folder) => vi.spyOn(process, "geteuid").mockReturnValue(statSync(folder).uid + 1),
    ],
    [
      "it is not a folder",
      (folder) => [renameSync(folder, `${folder}-moved`), symlinkSync(`${folder}-moved`, folder)],
    ],
    ["ENOENT", (folder) => rmSync(dirname(folder), { recursive: true })],
    ["has format 2", (folder) => writeFileSync(join(folder, "abc-1-1-later"), '{"version":2}\n')],
    ["is damaged", (folder) => writeFileSync(join(folder, "abc-1-1-torn"), "{\n")],
  ])("where %s, only a GPU task is refused", async (cause, spoil) => {
    const host = hostOf(2, "0");
    spoil(host.folder);
    const account = host.instance();
    const refusal = await account.take(needs(1, 1)).catch((error) => error);
    expect([refusal instanceof NoAccountError, refusal.message]).toEqual([
      true,
      expect.stringContaining(cause),
    ]);
    expect(account.take(ORDINARY)).toHaveProperty("release");
    expect(await account.take(needs(2))).toHaveProperty("release");
  });

  test("a GPU stays with its holder when a cleaner removes the folder, and the new one is private", async () => {
    const host = hostOf(4, "0");
    await host.instance().take(needs(1, 1));
    rmSync(host.folder, { recursive: true });
    // However slow this machine is, the new folder stays new.
    const made = () => statSync(join(host.folder, "made"), { throwIfNoEntry: false });
    vi.spyOn(Date, "now").mockImplementation(() => made()?.mtimeMs ?? 0);
    expect(await host.instance().take(needs(1, 1), NOW)).toBeUndefined();
    expect([host.folder, ...host.files()].map((path) => statSync(path).mode & 0o077)).toEqual([0, 0]);
  });

  /** Leaves the claim of a GPU behind, under the name of an owner that differs from this process. */
  async function leaveClaim(host, changeOwner) {
    const grant = await host.instance().take(needs(1, 1));
    const [file] = host.files();
    const text = readFileSync(file);
    grant.release();
    const left = join(
      dirname(file),
      changeOwner(...basename(file).split("-"))
        .concat("left")
        .join("-"),
    );
    mkdirSync(dirname(left));
    writeFileSync(left, text);
    return left;
  }

  test("a process that has a dead owner's pid does not keep its claim", async () => {
    const host = hostOf(4, "0");
    await leaveClaim(host, (space, pid, started) => [space, pid, Number(started) - 1]);
    expect(await host.instance().take(needs(1, 1), NOW)).toMatchObject({ gpus: ["0"] });
  });

  test("a claim from another boot or container counts until it is no longer touched", async () => {
    const host = hostOf(4, "0");
    const left = await leaveClaim(host, () => ["abc", 4_000_000, 1]);
    expect(await host.instance().take(needs(1, 1), NOW)).toBeUndefined();
    utimesSync(left, 1, 1);
    expect(await host.instance().take(needs(1, 1), NOW)).toMatchObject({ gpus: ["0"] });
  });
});

describe("real processes", () => {
  test("a stopped holder keeps its share, and a killed holder or waiter loses it", async () => {
    const host = hostOf(2, "0");
    const holder = host.process("hold", JSON.stringify(needs(1, 1)));
    await holder.printed(/^has/m);
    const waiter = host.process("hold", JSON.stringify(needs(2)));
    await waiter.printed(/^asked/m);
    holder.child.kill("SIGSTOP");
    expect(await host.instance().take(ORDINARY, NOW)).toBeUndefined();
    await waiter.stop("SIGKILL");
    (await host.instance().take(ORDINARY, NOW)).release();
    expect(await host.instance().take(needs(1, 1), NOW)).toBeUndefined();
    const next = host.instance().take(needs(2, 1));
    await holder.stop("SIGKILL");
    expect(await next).toMatchObject({ cores: [0, 1], gpus: ["0"] });
    (await next).release();
    expect(existsSync(join(host.folder, "wide"))).toBe(false);
  });

  test("an owner runs for as long as any of its threads does", async () => {
    const source = `import ctypes, sys, threading
threading.Thread(target=sys.stdin.read).start()
ctypes.CDLL(None).pthread_exit(0)`;
    const { child, stop } = start("python3", ["-c", source]);
    onTestFinished(() => stop("SIGKILL"));
    const fields = () => readFileSync(`/proc/${child.pid}/stat`, "latin1").split(") ")[1].split(" ");
    await eventually(() => fields()[0]).toBe("Z");
    const owner = { ...thisProcess(), pid: String(child.pid), started: fields()[19] };
    expect(isRunning(owner, thisProcess())).toBe(true);
    await stop("SIGKILL");
    expect(isRunning(owner, thisProcess())).toBe(false);
  });

  test("no two hold one GPU while they contend and are killed", async () => {
    const host = hostOf(4, "0,1,2");
    const socketName = randomUUID();
    const contend = async (rounds) => {
      for (const round of rounds) {
        const instance = host.process("churn", socketName);
        await instance.printed(new RegExp(`^round ${round}$`, "m"));
        expect(await instance.stop("SIGKILL")).toMatchObject({ signal: "SIGKILL", stderr: "" });
      }
    };
    await Promise.all([[5, 20, 30], [15, 10, 30], [25, 30], [55]].map(contend));
    expect(await host.instance().take(needs(4, 3), NOW)).toMatchObject({ gpus: ["0", "1", "2"] });
    expect(host.files()).toHaveLength(1);
  });
});
