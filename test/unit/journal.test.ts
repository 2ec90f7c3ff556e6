import { createHash } from "node:crypto";
import * as fs from "node:fs";
import { join } from "node:path";
import { afterEach, describe, expect, it, vi } from "vitest";
import { Journal } from "../../src/checkpoint/journal.js";
import { flock } from "../../src/support/flock.js";
import { fileOf } from "../support/files.js";
import { scratch } from "../support/processes.js";

vi.mock("node:fs", { spy: true });
vi.mock("../../src/support/flock.js", { spy: true });
afterEach(() => {
  vi.resetAllMocks();
  vi.useRealTimers();
});

const newPath = () => join(scratch("journal"), "tonight.journal");
const bytes = (text) => Buffer.from(text, "latin1");
const claim = (journal, call) => journal.claim(bytes(call));

/** One run. It gives what the journal had for each call, and records what `compute` gives for the others. */
async function run(path, calls, compute = (_call, _index): string | undefined => undefined) {
  const journal = await Journal.open(path);
  const claims = calls.map((call) => claim(journal, call));
  // The last ends first.
  for (const [index, each] of [...claims.entries()].reverse()) {
    const result = each.output ? undefined : compute(calls[index], index);
    if (result !== undefined) journal.record(each, bytes(result));
  }
  await journal.close();
  return claims.map(({ output }) => output?.toString("latin1"));
}

describe("a rerun", () => {
  it("gets each result of an equal call, in any order, and no other", async () => {
    const path = newPath();
    const calls = Array.from({ length: 5000 }, (_, index) => `call ${index}`);
    const resultOf = (call) => (call === "call 7" ? "" : call.repeat(call.endsWith("000") ? 200_000 : 1));
    await run(path, calls, resultOf);
    expect(fs.statSync(path).mode & 0o777).toBe(0o600);
    calls.reverse();
    expect(await run(path, ["new", ...calls])).toEqual([undefined, ...calls.map(resultOf)]);
  });

  it("tells identities apart by every byte, and by where their parts end", async () => {
    const path = newPath();
    const long = "x".repeat(4088);
    const identities = [
      ["ab", "c"],
      ["a", "bc"],
      ["abc"],
      ["abc", ""],
      [long, "a"],
      [long, "b"],
      [`${long}xa`],
      [`${long}xb`],
    ];
    const first = await Journal.open(path);
    for (const [index, parts] of identities.entries())
      first.record(first.claim(parts.map(bytes)), Buffer.of(index));
    await first.close();
    const second = await Journal.open(path);
    for (const [index, parts] of [...identities.entries()].reverse())
      expect(second.claim(parts.map(bytes)).output).toEqual(Buffer.of(index));
    expect(second).toMatchObject({ stored: 8, reused: 8 });
    await second.close();
  });

  it("keeps equal calls apart and in their places, even if only the quick ones ended", async () => {
    const path = newPath();
    const calls = ["draw", "draw", "draw", "draw"];
    await run(path, calls, (_, index) => (index % 2 ? `quick ${index}` : undefined));
    expect(await run(path, ["draw"])).toEqual([undefined]);
    const resumed = await run(path, calls, (_, index) => `slow ${index}`);
    expect(resumed).toEqual([undefined, "quick 1", undefined, "quick 3"]);
    const more = await run(path, ["other", ...calls, "draw"]);
    expect(more).toEqual([undefined, "slow 0", "quick 1", "slow 2", "quick 3", undefined]);
  });

  it("adds nothing to a journal that has all its results", async () => {
    const path = newPath();
    await run(path, ["a", "b"], String);
    const before = fs.readFileSync(path);
    await run(path, ["a", "b"], String);
    expect(fs.readFileSync(path)).toEqual(before);
  });
});

it("answers no call with a result of the same run", async () => {
  const journal = await Journal.open(newPath());
  journal.record(claim(journal, "draw"), bytes("first"));
  journal.flush();
  expect(claim(journal, "draw").output).toBeUndefined();
  await journal.close();
  expect(() => claim(journal, "draw")).toThrow(/is closed/);
});

it("reads version 1 as its reference gives it", async () => {
  const sha256 = (data) => createHash("sha256").update(data).digest();
  const key = sha256(bytes("\x02\0\0\0hi")).subarray(0, 16);
  const entries = [key, bytes("\0\0\0\0\xff\xff\xff\xff"), key, bytes("\x01\0\0\0\x03\0\0\0out")];
  const covered = Buffer.concat([bytes("\x06\0\0\0\0\0\0\0"), Buffer.of(75, 0, 0, 0), ...entries]);
  const path = newPath();
  const content = Buffer.concat([bytes("SBJL\x01\0SBRC"), sha256(covered).subarray(0, 8), covered]);
  fs.writeFileSync(path, content, { mode: 0o600 });
  expect(await run(path, ["hi", "hi"])).toEqual([undefined, "out"]);
});

describe("damage", () => {
  const calls = ["a", "b", "c"];
  const upper = (call) => call.toUpperCase();

  /** A journal with one record for each call, and where each ends. Opening it again takes no lock, and waits for no disk. */
  async function written() {
    vi.mocked(flock).mockResolvedValue(true);
    vi.mocked(fs.fdatasync).mockImplementation((_, done) => done(null));
    for (const sync of [fs.fdatasyncSync, fs.fsyncSync]) vi.mocked(sync).mockReturnValue();
    const path = newPath();
    const journal = await Journal.open(path);
    const ends = calls.map((call) => {
      journal.record(claim(journal, call), bytes(upper(call)));
      journal.flush();
      return fs.statSync(path).size;
    });
    await journal.close();
    return { path, ends, whole: fs.readFileSync(path) };
  }

  it.each([0, 5000])("drops a record that is torn at any byte, with %i zeros after it", async (zeros) => {
    const { path, ends, whole } = await written();
    // The header is on the disk before anything follows it.
    for (let length = zeros ? 6 : 0; length <= whole.length; length++) {
      fs.writeFileSync(path, Buffer.concat([whole.subarray(0, length), Buffer.alloc(zeros)]));
      const kept = calls.map((call, index) => (ends[index] <= length ? upper(call) : undefined));
      expect(await run(path, calls, () => "again"), `at ${length}`).toEqual(kept);
      expect(await run(path, calls)).toEqual(kept.map((result) => result ?? "again"));
      expect(fs.statSync(path).size).toBeLessThan(1000);
    }
  });

  it("to any byte loses only the record that it is in", async () => {
    const { path, ends, whole } = await written();
    for (let at = 6; at < whole.length; at++) {
      fs.writeFileSync(path, whole.with(at, whole[at] ^ 0x41));
      const lost = ends.findIndex((end) => at < end);
      expect(await run(path, calls), `at ${at}`).toEqual(calls.map(upper).with(lost, undefined));
    }
  });

  it("to a result that holds a journal does not bring that one's records to light", async () => {
    const { whole } = await written();
    const path = newPath();
    await run(path, ["copy"], () => whole.toString("latin1"));
    fs.writeFileSync(path, fs.readFileSync(path).fill(0, 6, 30));
    expect(await run(path, calls)).toEqual([undefined, undefined, undefined]);
  });

  it("to a large result keeps those that follow it", async () => {
    const path = newPath();
    await run(path, ["large"], () => "SBRC".repeat(10).padEnd(3e6));
    await run(path, calls, upper);
    fs.writeFileSync(path, fs.readFileSync(path).fill(1, 2e6, 2e6 + 1));
    const results = await run(path, ["large", ...calls]);
    expect(results.map((result) => result?.slice(0, 10))).toEqual([undefined, "A", "B", "C"]);
  });

  it("that comes after the journal was opened gives no wrong result", async () => {
    const { path, ends, whole } = await written();
    const journal = await Journal.open(path);
    fs.writeFileSync(path, whole.with(ends[0] - 1, 0));
    expect(calls.map((call) => claim(journal, call).output?.toString())).toEqual([undefined, "B", "C"]);
    await journal.close();
  });
});

describe("opening", () => {
  it.each([
    ["a later version", "SBJL\x02\0more", 0o600, /has version 2.*Upgrade/],
    ["another kind of file", "id,price\n1,2\n", 0o664, /is not a journal/],
    ["a file that starts with zeros", "\0".repeat(100), 0o600, /is not a journal/],
    ["a file that its group can write", "SBJL\x01\0torn", 0o620, /can be written by other accounts/],
    ["a file that anyone can write", "", 0o602, /can be written by other accounts/],
  ])("refuses %s, and leaves it as it is", async (_, content, mode, message) => {
    const path = fileOf("file", content);
    fs.chmodSync(path, mode);
    await expect(Journal.open(path)).rejects.toMatchObject({
      code: "REFUSED",
      message: expect.stringMatching(message),
    });
    expect(fs.readFileSync(path, "latin1")).toBe(content);
    expect(fs.statSync(path).mode & 0o777).toBe(mode);
  });

  it("refuses another account's file", async () => {
    const path = newPath();
    await run(path, ["a"], String);
    vi.spyOn(process, "geteuid").mockReturnValueOnce(fs.statSync(path).uid + 1);
    await expect(Journal.open(path)).rejects.toThrow(/belongs to another account/);
  });

  it("makes an empty file a private journal", async () => {
    const path = fileOf("file", "");
    fs.chmodSync(path, 0o644);
    await run(path, ["a"], String);
    expect(fs.statSync(path).mode & 0o777).toBe(0o600);
    expect(await run(path, ["a"])).toEqual(["a"]);
  });

  it("says what is wrong with a path", async () => {
    await expect(Journal.open(join(newPath(), "below"))).rejects.toThrow(/ENOENT.*a folder that exists/);
    await expect(Journal.open(scratch())).rejects.toThrow(/EISDIR.*Name a file/);
    await expect(Journal.open("")).rejects.toThrow(/Give a path/);
  });

  it("refuses a second run by any name, but waits for one that is ending", async () => {
    const path = newPath();
    const first = await Journal.open(path);
    fs.symlinkSync(path, `${path}.link`);
    await expect(Journal.open(`${path}.link`, { timeoutMs: 50 })).rejects.toThrow(/in use by another run/);
    const abandoned = Journal.open(path, { signal: AbortSignal.timeout(20) });
    await expect(abandoned).rejects.toMatchObject({ code: "ABORTED" });
    const second = run(path, ["a"]);
    first.record(claim(first, "a"), bytes("late"));
    await first.close();
    expect(await second).toEqual(["late"]);
  });
});

describe("writing", () => {
  const full = new Error("ENOSPC: no space left on device");

  it("says that the disk is full, and goes on once it has room", async () => {
    const { writeSync } = await vi.importActual<typeof fs>("node:fs");
    const path = newPath();
    const journal = await Journal.open(path);
    vi.mocked(fs.writeSync)
      .mockImplementationOnce(((file, data, start, _, at) => writeSync(file, data, start, 200, at)) as never)
      .mockImplementationOnce(() => {
        throw full;
      });
    journal.record(claim(journal, "a"), Buffer.alloc(500));
    expect(() => journal.flush()).toThrow(/Cannot write to the checkpoint .*ENOSPC/);
    journal.record(claim(journal, "b"), bytes("B"));
    await journal.close();
    expect(await run(path, ["a", "b"])).toEqual([undefined, "B"]);
  });

  it("syncs a second after each write, and passes on a failure of that", async () => {
    const journal = await Journal.open(newPath());
    vi.useFakeTimers();
    vi.mocked(fs.fdatasync).mockImplementation((_, done) => done(full));
    for (const syncs of [1, 2]) {
      journal.record(claim(journal, "a"), bytes("A"));
      journal.flush();
      await vi.advanceTimersByTimeAsync(1000);
      expect(fs.fdatasync).toHaveBeenCalledTimes(syncs);
      expect(() => journal.flush()).toThrow(/ENOSPC/);
    }
    journal.record(claim(journal, "a"), bytes("A"));
    await expect(journal.close()).rejects.toMatchObject({ code: "CHECKPOINT_FAILED" });
  });
});
