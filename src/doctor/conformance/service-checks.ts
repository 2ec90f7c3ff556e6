// Assumptions about the service API, and about what a profile and a package do to an instance.
import { setTimeout as sleep } from "node:timers/promises";
import { hasCode, messageOf } from "../../errors.js";
import type { Session } from "../../soam/session.js";
import { ignore } from "../../support/waits.js";
import { viewApplication } from "../../symphony/applications.js";
import { listResources, locateRunningTasks, shortHostName } from "../../symphony/hosts.js";
import { ask, bytesOf, type Check, confirm, confirmEqual, type Trial } from "./check.js";
import { type Description, type Order, OUTLAST_MS } from "./requests.js";
import { BRIEF_PERIOD, GRACE_PERIOD, SESSION_TYPES, TIMED_SERVICE } from "./scratch-application.js";

const HOLD_MS = 20_000;

const needs = ["run-off-main-thread"];
const describe = (session: Session): Promise<Description> => ask(session, { op: "describe" });

/** Returns once the task is running. `interrupted` is its result. */
async function startHolding(
  trial: Trial,
  how: Pick<Extract<Order, { op: "hold" }>, "mark" | "onInterrupt">,
  type: string = SESSION_TYPES.plain,
): Promise<{ session: Session; interrupted: Promise<boolean> }> {
  const session = await trial.session({ type });
  const interrupted = ask<boolean>(session, { op: "hold", ms: HOLD_MS, ...how });
  interrupted.catch(ignore);
  await trial.untilRunning(session, 1);
  return { session, interrupted };
}

/** Only the instance that had the task knows, and a task cannot choose its instance. */
async function interruptOf(
  trial: Trial,
  mark: string,
  rounds = Number.POSITIVE_INFINITY,
): Promise<Description["interrupts"][string] | undefined> {
  const session = await trial.session();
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
    run: async (trial) =>
      confirmEqual("Its output", await ask(await trial.session(), { op: "spawn" }), "child"),
  },
  {
    id: "reread-input",
    assumption: "A task's input can be read again, also after a read as the wrong message.",
    needs,
    async run(trial) {
      const order = { op: "reread" } as const;
      confirmEqual("The last read", await ask(await trial.session(), order), JSON.stringify(order));
    },
  },
  {
    id: "view-tasks",
    assumption: "soamview task -s running has a row for each task, with its host.",
    needs: [...needs, "view-sessions", "egosh-resources"],
    async run(trial) {
      const { commands, settings } = trial;
      const hosts = new Set((await listResources(commands)).map(({ name }) => shortHostName(name)));
      await startHolding(trial, { onInterrupt: "return" });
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
    run: async (trial) =>
      confirmEqual("Calls of onSessionEnter", (await describe(await trial.session())).commonData.length, 0),
  },
  {
    id: "every-update",
    assumption: "An instance that enters late gets every update in turn.",
    needs: ["session-update"],
    async run(trial) {
      const session = await trial.session({ commonData: bytesOf("1") });
      for (const text of ["2", "3"]) await session.update({ commonData: bytesOf(text) });
      confirmEqual("The common data", (await describe(session)).commonData, ["1", "2", "3"]);
    },
  },
  {
    id: "interrupt",
    assumption: "onServiceInterrupt comes while onInvoke is running.",
    needs: [...needs, "view-sessions"],
    async run(trial) {
      const { session, interrupted } = await startHolding(trial, {
        mark: "suspension",
        onInterrupt: "return",
      });
      await trial.control("suspend", session);
      confirm(await interrupted, "The task ran on after its session was suspended.");
    },
  },
  {
    id: "interrupt-kind",
    assumption: "getLastInterruptEvent tells a suspension from a kill.",
    needs: ["interrupt"],
    async run(trial) {
      await (await startHolding(trial, { mark: "kill", onInterrupt: "return" })).session.close();
      const [suspension, kill] = [await interruptOf(trial, "suspension"), await interruptOf(trial, "kill")];
      confirmEqual("The events", [suspension?.type, kill?.type], ["suspended", "killed"]);
      return `A grace period of ${GRACE_PERIOD} in the profile is given as ${suspension?.gracePeriod}.`;
    },
  },
  {
    id: "suspension-is-free",
    assumption: "A task that throws after a suspension runs again without using a retry.",
    needs: ["interrupt"],
    async run(trial) {
      const { session, interrupted } = await startHolding(trial, { mark: "free", onInterrupt: "throw" });
      await trial.control("suspend", session);
      await trial.untilRunning(session, 0);
      await trial.control("resume", session);
      await interrupted;
    },
  },
  {
    id: "grace-unit",
    assumption: "suspendGracePeriod is in seconds.",
    needs: ["interrupt"],
    async run(trial) {
      const { session, interrupted } = await startHolding(
        trial,
        { onInterrupt: "outlast" },
        SESSION_TYPES.brief,
      );
      await trial.control("suspend", session);
      await trial.untilRunning(session, 0);
      const finished = await Promise.race([interrupted.catch(() => false), sleep(1000, false)]);
      confirm(finished, `With a suspendGracePeriod of ${BRIEF_PERIOD}, a task was ended within 1 s.`);
    },
  },
  {
    id: "cleanup-unit",
    assumption: "taskCleanupPeriod is in seconds.",
    needs: ["interrupt"],
    async run(trial) {
      const how = { mark: "cleanup", onInterrupt: "outlast" } as const;
      await (await startHolding(trial, how, SESSION_TYPES.brief)).session.close();
      await sleep(OUTLAST_MS);
      confirm(
        await interruptOf(trial, how.mark, 15),
        `With a taskCleanupPeriod of ${BRIEF_PERIOD}, no instance is found whose task went on for 1 s.`,
      );
    },
  },
  {
    id: "timeout-unit",
    assumption: "A Timeout's duration is in seconds.",
    needs,
    startsService: true,
    async run(trial) {
      const { name, seconds } = TIMED_SERVICE;
      const session = await trial.session({ serviceName: name });
      const hold = (ms: number): Promise<unknown> =>
        ask(session, { op: "hold", ms, onInterrupt: "return" }).catch((error: unknown) => error);
      const short = await trial.starting(name, () => hold(100));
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
    async run(trial) {
      const { variables, deployDirectory } = await describe(await trial.session());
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
    run: async (trial) =>
      confirm(
        (await describe(await trial.session())).hasProfilePath,
        "The instance has no PATH from its profile.",
      ),
  },
  {
    id: "run-bits",
    assumption: "A package's programs can be run, by their modes or by its deployment.xml.",
    needs,
    run: async (trial) =>
      confirm((await describe(await trial.session())).canRunProgram, "A program lost its run bit."),
  },
];
