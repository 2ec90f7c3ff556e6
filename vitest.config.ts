import { defineConfig } from "vitest/config";
import { LongestFirst } from "./test/support/longest-first.js";

export default defineConfig({
  test: {
    include: ["test/**/*.test.ts"],
    globalSetup: "test/support/global-setup.ts",
    // Native code reads the real environment, which worker threads do not share.
    pool: "forks",
    // Node can load what is built, which is faster than transforming it for each file.
    server: { deps: { external: [/\/dist\//] } },
    // Three for each of CI's cores, since most files spend a third of their time waiting, and some nearly all.
    maxWorkers: 6,
    sequence: { sequencer: LongestFirst },
    maxConcurrency: 3,
    // These only end a hang. No test depends on how fast anything is.
    testTimeout: 270_000,
    hookTimeout: 450_000,
  },
});
