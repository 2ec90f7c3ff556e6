import {
  chmodSync,
  lstatSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  statSync,
  symlinkSync,
  writeFileSync,
} from "node:fs";
import { join } from "node:path";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { SoamError } from "../../src/errors.js";
import { Condition } from "../../src/support/condition.js";
import { replaceFile, withScratch } from "../../src/support/files.js";
import { Commands } from "../../src/symphony/commands.js";
import { isPasswordRefusal, PasswordLockout } from "../../src/symphony/credentials.js";

const inFolder = (use) => () => withScratch("soam-bridge-test-", async (folder) => use(folder));

describe("Condition", () => {
  test("wakes all who wait now, and nobody who comes later", async () => {
    const condition = new Condition("a turn");
    const waits = [condition.wait(), condition.wait({ timeoutMs: 60_000 })];
    condition.notify();
    await Promise.all(waits);
    await expect(condition.wait({ timeoutMs: 1 })).rejects.toThrow("Waited 0.001 s for a turn.");
  });

  test("until asks again after each notify, with one timeout for the whole wait", async () => {
    vi.useFakeTimers();
    onTestFinished(() => void vi.useRealTimers());
    const condition = new Condition();
    let level = 0;
    const ends = [];
    for (const wanted of [0, 2, 9])
      condition
        .until(() => level >= wanted, { timeoutMs: 1000 })
        .then(
          () => ends.push(level),
          (error) => ends.push(error.code),
        );
    while (level < 3) {
      await vi.advanceTimersByTimeAsync(400);
      level++;
      condition.notify();
    }
    expect(ends).toEqual([0, 2, "TIMEOUT"]);
  });

  test("an aborted wait is forgotten, and leaves the others waiting", async () => {
    const condition = new Condition();
    const controller = new AbortController();
    const holds = vi.fn(() => false);
    const aborted = condition.until(holds, controller);
    const other = condition.wait();
    controller.abort();
    await expect(aborted).rejects.toMatchObject({ code: "ABORTED" });
    condition.notify();
    await other;
    expect(holds).toHaveBeenCalledTimes(1);
  });
});

describe("the password lock-out", () => {
  const rejection = Object.assign(new SoamError("CONNECT_FAILED", "No."), { reason: "PASSWORD_REJECTED" });

  test.each(["old", undefined])("holds the password %s back until it changes", (password) => {
    const lockout = new PasswordLockout();
    expect(lockout.allows({ password })).toBe(true);
    expect(lockout.noteFailure({ password }, rejection)).toBe(true);
    expect([lockout.allows({ password }), lockout.isLocked]).toEqual([false, true]);
    expect([lockout.allows({ password: "new" }), lockout.isLocked]).toEqual([true, false]);
    expect(lockout.allows({ password })).toBe(true);
  });

  test("takes no other failure for a rejection, whatever it says", () => {
    const lockout = new PasswordLockout();
    const error = new SoamError("COMMAND_FAILED", "Check SOAM_USER and the password.");
    expect(lockout.noteFailure({ password: "old" }, error)).toBe(false);
    expect(lockout.allows({ password: "old" })).toBe(true);
  });

  test(
    "a command's failure is a rejection only if the command was given the password",
    inFolder(async (bin) => {
      for (const name of ["soamview", "egosh"])
        writeFileSync(join(bin, name), "#!/bin/sh\necho Authentication failed >&2; exit 1", { mode: 0o755 });
      const commands = new Commands({ bin }, { logon: { user: "risk", password: "made-up" } });
      expect(await commands.run("soamview", ["app"]).catch(isPasswordRefusal)).toBe(true);
      expect(await commands.run("egosh", ["rg"]).catch(isPasswordRefusal)).toBe(false);
    }),
  );
});

describe("replaceFile", () => {
  const modeOf = (file) => statSync(file).mode & 0o777;

  test(
    "makes a private file, and leaves no draft even when it fails",
    inFolder((folder) => {
      replaceFile(join(folder, "state"), "one");
      replaceFile(join(folder, "state"), "two");
      mkdirSync(join(folder, "taken"));
      expect(() => replaceFile(join(folder, "taken"), "three")).toThrow(/EISDIR/);
      expect(readdirSync(folder)).toEqual(["state", "taken"]);
      expect(readFileSync(join(folder, "state"), "utf8")).toBe("two");
      expect(modeOf(join(folder, "state"))).toBe(0o600);
    }),
  );

  test(
    "can preserve a link and a mode",
    inFolder((folder) => {
      const file = join(folder, "file");
      const link = join(folder, "link");
      replaceFile(file, "one", { mode: 0o666, preserve: true });
      expect(modeOf(file)).toBe(0o666);
      chmodSync(file, 0o640);
      symlinkSync(file, link);
      replaceFile(link, "two", { mode: 0o666, preserve: true });
      expect(lstatSync(link).isSymbolicLink()).toBe(true);
      expect([readFileSync(file, "utf8"), modeOf(file)]).toEqual(["two", 0o640]);
    }),
  );
});
