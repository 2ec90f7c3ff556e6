// The process in which checks run, so that an SDK that crashes or hangs costs one check and not the clean-up.
import { messageOf } from "../../errors.js";
import { ignore } from "../../support/waits.js";
import { type Check, CheckContext, type CheckSettings, NotApplicable } from "./check.js";
import type { Verdict } from "./check-process.js";
import { CHECKS } from "./checks.js";
import { WATCHED_SIGNALS } from "./client-checks.js";

// Before the SDK is loaded, so that a check can see whether they survive it.
for (const name of WATCHED_SIGNALS) process.on(name, ignore);

const disconnected = new AbortController();
process.on("disconnect", () => {
  // This ends any command that is running.
  disconnected.abort();
  setImmediate(() => process.exit(0));
});

process.on("message", async ({ id, settings }: { id: string; settings: CheckSettings }) => {
  const context = new CheckContext(settings, disconnected.signal);
  const verdict = await (CHECKS.find((each) => each.id === id) as Check).run(context).then(
    (seen): Verdict => ({ status: "holds", detail: typeof seen === "string" ? seen : "" }),
    (error: unknown): Verdict => ({
      status: error instanceof NotApplicable ? "skipped" : "fails",
      detail: messageOf(error),
    }),
  );
  await context.end();
  if (process.connected) process.send?.({ ...verdict, printed: context.transcript.entries });
});
