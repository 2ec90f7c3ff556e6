// The process in which checks run, so that an SDK that crashes or hangs costs one check and not the clean-up.
import { messageOf } from "../../errors.js";
import { ignore } from "../../support/waits.js";
import { type Check, NotApplicable, Trial, type TrialSettings } from "./check.js";
import type { Verdict } from "./check-process.js";
import { CHECKS } from "./checks.js";
import { WATCHED_SIGNALS } from "./client-checks.js";

// Before the SDK is loaded, so that a check can see whether they survive it.
for (const name of WATCHED_SIGNALS) process.on(name, ignore);

const dismissed = new AbortController();
process.on("disconnect", () => {
  // This ends any command that is running.
  dismissed.abort();
  setImmediate(() => process.exit(0));
});

process.on("message", async ({ id, settings }: { id: string; settings: TrialSettings }) => {
  const trial = new Trial(settings, dismissed.signal);
  const verdict = await (CHECKS.find((each) => each.id === id) as Check).run(trial).then(
    (seen): Verdict => ({ status: "holds", detail: typeof seen === "string" ? seen : "" }),
    (error: unknown): Verdict => ({
      status: error instanceof NotApplicable ? "skipped" : "fails",
      detail: messageOf(error),
    }),
  );
  await trial.end();
  if (process.connected) process.send?.({ ...verdict, printed: trial.transcript.entries });
});
