// Assumptions about the service API, and about what a profile and a package do to an instance.

import { setTimeout as sleep } from "node:timers/promises";
import { hasCode, messageOf } from "../../errors.js";
import { SHORT_ID_LENGTH } from "../../protocol/short-id.js";
import type { Session } from "../../soam/session.js";
import { MAX_TASK_TAG_LENGTH } from "../../soam/session-options.js";
import { ignore } from "../../support/waits.js";
import { viewApplication } from "../../symphony/applications.js";
import { listResources, locateRunningTasks, shortHostName } from "../../symphony/hosts.js";
import { listTasks } from "../../symphony/tasks.js";
import {
  ask,
  bytesOf,
  type Check,
  type CheckContext,
  confirm,
  confirmEqual,
  requestMessage,
} from "./check.js";
import { type Description, OUTLAST_MS, type ServiceRequest } from "./requests.js";
import { BRIEF_PERIOD, GRACE_PERIOD, SESSION_TYPES, TIMED_SERVICE } from "./scratch-application.js";

const HOLD_MS = 20_000;

const needs = ["run-off-main-thread"];
const describe = (session: Session): Promise<Description> => ask(session, { op: "describe" });

/** Returns once the task is running. `interrupted` is its result. */
async function startHolding(
  context: CheckContext,
  how: Pick<Extract<ServiceRequest, { op: "hold" }>, "mark" | "onInterrupt">,
  type: string = SESSION_TYPES.plain,
): Promise<{ session: Session; interrupted: Promise<boolean> }> {
  const session = await context.session({ type });
  const interrupted = ask<boolean>(session, { op: "hold", ms: HOLD_MS, ...how });
  interrupted.catch(ignore);
  await context.untilRunning(session, 1);
  return { session, interrupted };
}

/** Finds the interrupt that a marked task got. Only its instance knows, so this sends tasks until one lands there. */
async function interruptOf(
  context: CheckContext,
  mark: string,
  rounds = Number.POSITIVE_INFINITY,
): Promise<Description["interrupts"][string] | undefined> {
  const session = await context.session();
  for (let round = 0; round < rounds; round++) {
    const answers = await Promise.all(Array.from({ length: 8 }, () => describe(session)));
    const found = answers.find(({ interrupts }) => interrupts[mark])?.interrupts[mark];
    if (found) return found;
    await sleep(200);
  }
  return undefined;
}

export const SERVICE_CHECKS: Check[] = [
  {
    id: "child-process",
    assumption: "A service can start a child process.",
    needs,
    run: async (context) =>
      confirmEqual("Its output", await ask(await context.session(), { op: "spawn" }), "child"),
  },
  {
    id: "reread-input",
    assumption: "A task's input can be read again, also after a read as the wrong message.",
    needs,
    async run(context) {
      const request = { op: "reread" } as const;
      confirmEqual("The last read", await ask(await context.session(), request), JSON.stringify(request));
    },
  },
  {
    id: "view-tasks",
    assumption: "soamview task -s running has a row for each task, with its host.",
    needs: [...needs, "view-sessions", "egosh-resources"],
    async run(context) {
      const { commands, settings } = context;
      const hosts = new Set((await listResources(commands)).map(({ name }) => shortHostName(name)));
      await startHolding(context, { onInterrupt: "return" });
      // For the report, which then shows the counts of an application that is at work.
      await viewApplication(commands, settings.application);
      const located = await locateRunningTasks(commands, settings.application, hosts);
      confirm(located?.length === 1, "The host of a running task is not seen.");
    },
  },
  {
    id: "enter-needs-data",
    assumption: "Enter and leave are called only with common data.",
    needs,
    run: async (context) =>
      confirmEqual("Calls of onSessionEnter", (await describe(await context.session())).commonData.length, 0),
  },
  {
    id: "every-update",
    assumption: "An instance that enters late gets every update in turn.",
    needs: ["session-update"],
    async run(context) {
      const session = await context.session({ commonData: bytesOf("1") });
      for (const text of ["2", "3"]) await session.update({ commonData: bytesOf(text) });
      confirmEqual("The common data", (await describe(session)).commonData, ["1", "2", "3"]);
    },
  },
  {
    id: "view-task-states",
    assumption:
      "soamview task APP:SESSION -s pending, and -s running, list those tasks by the ids that the API gives.",
    needs: [...needs, "view-sessions"],
    async run(context) {
      const session = await context.session({ type: SESSION_TYPES.plain });
      const listed = () => listTasks(context.commands, context.settings.application, session.id, 2);
      await describe(session);
      await context.control("suspend", session);
      const hold = requestMessage({ op: "hold", ms: HOLD_MS, onInterrupt: "return" });
      const id = await (await session.sendTaskInput(hold)).waitForSubmissionComplete();
      confirmEqual("The lists before it starts", await listed(), { running: [], pending: [id] });
      await context.control("resume", session);
      await context.untilRunning(session, 1);
      confirmEqual("The lists while it runs", await listed(), { running: [id], pending: [] });
    },
  },
  {
    id: "view-task-tags",
    assumption: "A task may have a tag of 128 characters, which its row of soamview task shows.",
    needs,
    async run(context) {
      const session = await context.session({ type: SESSION_TYPES.plain });
      const tag = "0123456789ab_tagged".padEnd(MAX_TASK_TAG_LENGTH, "_");
      const hold = requestMessage({ op: "hold", ms: HOLD_MS, onInterrupt: "return" });
      await (await session.sendTaskInput(hold, { tag })).waitForSubmissionComplete();
      const listed = await context.commands.run("soamview", [
        "task",
        `${context.settings.application}:${session.id}`,
      ]);
      // A narrow column would do, if it has as much of an id as people are shown.
      confirm(
        listed.includes(tag.slice(0, SHORT_ID_LENGTH)),
        `The tag is not shown. It printed:\n${listed.trim()}`,
      );
    },
  },
  {
    id: "interrupt",
    assumption: "onServiceInterrupt comes while onInvoke is running.",
    needs: [...needs, "view-sessions"],
    async run(context) {
      const { session, interrupted } = await startHolding(context, {
        mark: "suspension",
        onInterrupt: "return",
      });
      await context.control("suspend", session);
      confirm(await interrupted, "The task ran on after its session was suspended.");
    },
  },
  {
    id: "interrupt-kind",
    assumption: "getLastInterruptEvent tells a suspension from a kill.",
    needs: ["interrupt"],
    async run(context) {
      await (await startHolding(context, { mark: "kill", onInterrupt: "return" })).session.close();
      const suspension = await interruptOf(context, "suspension");
      const kill = await interruptOf(context, "kill");
      confirmEqual("The events", [suspension?.type, kill?.type], ["suspended", "killed"]);
      return `A grace period of ${GRACE_PERIOD} in the profile is given as ${suspension?.gracePeriod}.`;
    },
  },
  {
    id: "suspension-is-free",
    assumption: "A task that throws after a suspension runs again without using a retry.",
    needs: ["interrupt"],
    async run(context) {
      const { session, interrupted } = await startHolding(context, { mark: "free", onInterrupt: "throw" });
      await context.control("suspend", session);
      await context.untilRunning(session, 0);
      await context.control("resume", session);
      await interrupted;
    },
  },
  {
    id: "grace-unit",
    assumption: "suspendGracePeriod is in seconds.",
    needs: ["interrupt"],
    async run(context) {
      const { session, interrupted } = await startHolding(
        context,
        { onInterrupt: "outlast" },
        SESSION_TYPES.brief,
      );
      await context.control("suspend", session);
      await context.untilRunning(session, 0);
      const finished = await Promise.race([interrupted.catch(() => false), sleep(1000, false)]);
      confirm(finished, `With a suspendGracePeriod of ${BRIEF_PERIOD}, a task was ended within 1 s.`);
    },
  },
  {
    id: "cleanup-unit",
    assumption: "taskCleanupPeriod is in seconds.",
    needs: ["interrupt"],
    async run(context) {
      const how = { mark: "cleanup", onInterrupt: "outlast" } as const;
      await (await startHolding(context, how, SESSION_TYPES.brief)).session.close();
      await sleep(OUTLAST_MS);
      confirm(
        await interruptOf(context, how.mark, 15),
        `With a taskCleanupPeriod of ${BRIEF_PERIOD}, no instance is found whose task went on for 1 s.`,
      );
    },
  },
  {
    id: "timeout-unit",
    assumption: "A Timeout's duration is in seconds.",
    needs,
    startsService: true,
    async run(context) {
      const { name, seconds } = TIMED_SERVICE;
      const session = await context.session({ serviceName: name });
      const hold = (ms: number): Promise<unknown> =>
        ask(session, { op: "hold", ms, onInterrupt: "return" }).catch((error: unknown) => error);
      const short = await context.starting(name, () => hold(100));
      confirm(short === false, `With a duration of ${seconds}, a task of 0.1 s failed: ${messageOf(short)}`);
      confirm(
        hasCode(await hold(HOLD_MS), "TASK_FAILED"),
        `With a duration of ${seconds}, a task of 20 s was not failed.`,
      );
    },
  },
  {
    id: "variables",
    assumption: "SOAM_HOME and SOAM_DEPLOY_DIR are substituted in a service's variables.",
    needs,
    async run(context) {
      const { variables, deployDirectory } = await describe(await context.session());
      const trimmed = (path: string): string => path.replace(/\/+$/, "");
      confirm(variables.home.startsWith("/"), `SOAM_HOME gave "${variables.home}".`);
      confirmEqual("SOAM_DEPLOY_DIR", trimmed(variables.deployDirectory), trimmed(deployDirectory));
      return `VERSION_NUM gave "${variables.version.slice(1)}".`;
    },
  },
  {
    id: "path",
    assumption: "An instance gets the PATH that its profile sets.",
    needs,
    run: async (context) =>
      confirm(
        (await describe(await context.session())).hasProfilePath,
        "The instance has no PATH from its profile.",
      ),
  },
  {
    id: "run-bits",
    assumption: "A package's programs can be run, by their modes or by its deployment.xml.",
    needs,
    run: async (context) =>
      confirm((await describe(await context.session())).canRunProgram, "A program lost its run bit."),
  },
  {
    id: "package-links",
    assumption: "A symbolic link within a package can be followed once that is unpacked.",
    needs,
    run: async (context) => confirm((await describe(await context.session())).hasLink, "A link was lost."),
  },
];
