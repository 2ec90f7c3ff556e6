// Assumptions about what becomes of an idle instance. Each registers the application again, so they come late.
import { setTimeout as sleep } from "node:timers/promises";
import { editionOf } from "../../symphony/install.js";
import { ask, bytesOf, type Check, type CheckContext, confirm, NotApplicable } from "./check.js";
import type { Description } from "./requests.js";

const IDLE_SECONDS = 3;

const needs = ["run-off-main-thread"];

/** Starts one instance under these settings. `after` leaves it idle for some seconds, and then sends another task. */
async function startInstance(
  context: CheckContext,
  consumer: { taskLowWaterMark: number; enableStandbyService: boolean },
): Promise<{ first: Description; after(seconds: number): Promise<Description> }> {
  await context.registerWith(consumer);
  const session = await context.session({ commonData: bytesOf("1") });
  const describe = (): Promise<Description> => ask(session, { op: "describe" });
  return {
    first: await context.starting(undefined, describe),
    after: (seconds) => sleep(seconds * 1000).then(describe),
  };
}

async function confirmKept(
  context: CheckContext,
  consumer: Parameters<typeof startInstance>[1],
): Promise<string> {
  const { first, after } = await startInstance(context, consumer);
  const started = performance.now();
  const { instance, entries } = await after(IDLE_SECONDS);
  const tookMs = Math.round(performance.now() - started - IDLE_SECONDS * 1000);
  confirm(instance === first.instance, `Another instance answered after ${IDLE_SECONDS} s without a task.`);
  const session = entries > first.entries ? "entered its session again" : "was still in its session";
  return `After ${IDLE_SECONDS} s without a task, the instance ${session}, and answered in ${tookMs} ms.`;
}

export const SLOT_CHECKS: Check[] = [
  {
    id: "idle-instances-end",
    assumption: "With a taskLowWaterMark of 1 and no standby, an idle instance is ended.",
    needs,
    startsService: true,
    async run(context) {
      const { first, after } = await startInstance(context, {
        taskLowWaterMark: 1,
        enableStandbyService: false,
      });
      for (const seconds of [1, 2 * IDLE_SECONDS])
        if ((await after(seconds)).instance !== first.instance) return `It was gone within ${seconds} s.`;
      throw new Error(`The same instance answered after ${2 * IDLE_SECONDS} s without a task.`);
    },
  },
  {
    id: "water-mark-zero",
    assumption: "With a taskLowWaterMark of 0, an idle instance stays.",
    needs,
    startsService: true,
    run: (context) => confirmKept(context, { taskLowWaterMark: 0, enableStandbyService: false }),
  },
  {
    id: "standby",
    assumption: "With enableStandbyService, an idle instance stays, and gets the next task.",
    needs,
    startsService: true,
    async run(context) {
      if (editionOf(context.settings.install) === "developer")
        throw new NotApplicable("Developer Edition ignores standby services.");
      return confirmKept(context, { taskLowWaterMark: 1, enableStandbyService: true });
    },
  },
];
