import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { readHistory } from "../../src/deploy/history.js";
import { manifestSchema } from "../../src/deploy/stored-formats.js";
import { listFiles, shipped } from "../../src/support/files.js";
import { fileOf } from "../support/files.js";

// Made up, in the shapes that version 1 has always had.
const EARLIER = { xml: "<Profile/>", enabled: true, ours: false, replaced: "2026-01-02T03:04:05.000Z" };
const HISTORY = { earlier: [EARLIER], registered: { sent: "a", seen: "b", ours: true } };
const MANIFEST = {
  version: 1,
  application: "Risk",
  package: "Risk_0123",
  archive: "Risk_0123.tar.gz",
  profile: "profile.xml",
  isUsersProfile: false,
  namesConsumer: true,
  isAddition: false,
  sha256: { "profile.xml": "a", "Risk_0123.tar.gz": "b", "../profile.xml": "c" },
};

const historyWith = (change) =>
  readHistory(fileOf("history.json", JSON.stringify({ version: 1, ...HISTORY, ...change })));

test("a history of version 1 opens whole", async () => {
  expect(await historyWith({})).toEqual(HISTORY);
  expect(await historyWith({ registered: null })).toEqual({ ...HISTORY, registered: null });
});

test.each([
  [{ version: 2 }, "it has format 2"],
  [{ earlier: {} }, "damaged at earlier."],
  [{ earlier: [{ ...EARLIER, enabled: "false" }] }, "damaged at earlier.0.enabled."],
  [{ registered: { sent: "a" } }, "damaged at registered.seen."],
])("a history with %j is refused", async (change, why) => {
  await expect(historyWith(change)).rejects.toThrow(why);
});

test("a manifest of version 1 opens whole, with or without a package", () => {
  for (const manifest of [MANIFEST, { ...MANIFEST, package: null, archive: null }])
    expect(manifestSchema.parse(manifest)).toEqual(manifest);
});

test.each([
  { profile: "../profile.xml" },
  { profile: "constructor" },
  { archive: "other.tar.gz" },
  { archive: null },
  { package: "-f" },
  { isUsersProfile: "false" },
])("a manifest with %j is refused", (change) => {
  expect(manifestSchema.safeParse({ ...MANIFEST, ...change }).success).toBe(false);
});

test("zod is not in what compute hosts load", async () => {
  const files = await listFiles(shipped("dist/bundle"));
  expect(files).toContain("runner.mjs");
  const hasZod = (file) => readFileSync(shipped(`dist/bundle/${file}`), "utf8").includes("node_modules/zod/");
  expect(files.filter(hasZod)).toEqual([]);
});
