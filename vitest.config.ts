import { defineConfig } from "vitest/config";

export default defineConfig({
  test: {
    include: ["test/**/*.test.ts"],
    globalSetup: "test/support/global-setup.ts",
    // Native code reads the real environment, which worker threads do not share.
    pool: "forks",
    // One more than CI has cores, since most tests spend a fifth of their time waiting.
    maxWorkers: 3,
    maxConcurrency: 3,
    // These only end a hang. No test depends on how fast anything is.
    testTimeout: 180_000,
    hookTimeout: 300_000,
  },
});
