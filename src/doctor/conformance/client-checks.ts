// Assumptions about the client API.
import { spawn } from "node:child_process";
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { TaskFailedError } from "../../soam/exceptions.js";
import { BytesMessage } from "../../soam/message.js";
import type { Session } from "../../soam/session.js";
import { shipped } from "../../support/files.js";
import { describeExit } from "../../support/programs.js";
import { ignore } from "../../support/waits.js";
import { ask, bytesOf, type Check, type CheckContext, confirm, confirmEqual } from "./check.js";
import { type Description, THROWN } from "./requests.js";
import { SESSION_TYPES } from "./scratch-application.js";

export const WATCHED_SIGNALS = ["SIGINT", "SIGTERM", "SIGHUP"] as const;

const LARGE_BYTES = 64 * 2 ** 20;
const EXIT_STATUS = 7;

async function echo(session: Session, text: string): Promise<string> {
  return (await session.submit(bytesOf(text), new BytesMessage())).payload.toString();
}

async function nextResult(session: Session): Promise<string> {
  for await (const result of session.results(() => new BytesMessage(), { count: 1 })) {
    if (!result.ok) throw result.error;
    return result.output.payload.toString();
  }
  return "";
}

/** Leaves a session on the grid, and takes it over from another connection. */
async function reopened(
  context: CheckContext,
  type: string,
  prepare?: (session: Session) => Promise<void>,
): Promise<Session> {
  const connection = await context.connect();
  const session = await connection.createSession({ type, collectLater: prepare !== undefined });
  await prepare?.(session);
  await session.detach();
  await connection.close();
  return (await context.connect()).openSession(session.id);
}

/** Runs exit-main.ts. Undefined if it exits with its own status, and otherwise how it ended. */
async function wrongExit(
  { settings, signal }: CheckContext,
  isGuarded: boolean,
): Promise<string | undefined> {
  const client = [process.execPath, shipped("dist/doctor/conformance/exit-main.js"), String(EXIT_STATUS)];
  const child = spawn("/bin/sh", ["-c", 'ulimit -c 0; exec "$@"', "sh", ...client], {
    env: { ...process.env, SOAM_BRIDGE_KEEP_ABORT: isGuarded ? "" : "1" },
    stdio: ["pipe", "ignore", "pipe"],
    signal,
    killSignal: "SIGKILL",
  });
  // The settings hold the password, so they go by stdin and not on the command line.
  child.stdin.on("error", ignore).end(JSON.stringify(settings));
  let stderrTail = "";
  child.stderr.on("data", (chunk: Buffer) => {
    stderrTail = (stderrTail + chunk).slice(-1000);
  });
  const [status, killedBy] = (await once(child, "close")) as [number | null, NodeJS.Signals | null];
  return status === EXIT_STATUS ? undefined : `${describeExit(status, killedBy)}. ${stderrTail}`.trim();
}

export const CONNECTING_CHECKS: Check[] = [
  {
    id: "connect",
    assumption: "The SDK loads into Node, and connects.",
    needs: ["sdk-compiles", "profile"],
    startsService: true,
    run: (context) => context.connect(),
  },
  {
    id: "signals",
    assumption: "The SDK leaves Node's signal handlers alone.",
    needs: ["connect"],
    async run(context) {
      await context.session();
      for (const name of WATCHED_SIGNALS)
        await Promise.all([once(process, name), process.kill(process.pid, name)]);
    },
  },
  {
    id: "clean-exit",
    assumption: "The SDK lets a client exit without aborting.",
    needs: ["connect"],
    async run(context) {
      const bare = await wrongExit(context, false);
      if (!bare) return;
      const guarded = await wrongExit(context, true);
      throw new Error(
        `Without soam-bridge's guard, a client ${bare}\nWith it, which is the default, it ${guarded ?? "exits with its own status."}`,
      );
    },
  },
  {
    id: "run-off-main-thread",
    assumption: "A Node service starts, with run() off the main thread, and answers.",
    needs: ["connect"],
    startsService: true,
    async run(context) {
      const session = await context.session();
      confirmEqual("The echo", await context.starting(undefined, () => echo(session, "hello")), "hello");
    },
  },
];

const needs = ["run-off-main-thread"];

export const CLIENT_CHECKS: Check[] = [
  {
    id: "overlapped-sends",
    assumption: "SendOverlapped works with ReceiveAsync, and results match their tasks.",
    needs,
    async run(context) {
      const session = await context.session();
      confirm(
        session.overlapped,
        "The SDK refused SendOverlapped, so each send waits for its acknowledgement.",
      );
      const texts = Array.from({ length: 100 }, (_, index) => `task ${index}`);
      confirmEqual("The echoes", await Promise.all(texts.map((text) => echo(session, text))), texts);
    },
  },
  {
    id: "session-update",
    assumption: "Common data can be updated.",
    needs,
    async run(context) {
      const session = await context.session({ commonData: bytesOf("first") });
      await session.update({ commonData: bytesOf("second") });
      confirmEqual(
        "The latest common data",
        (await ask<Description>(session, { op: "describe" })).commonData.at(-1),
        "second",
      );
    },
  },
  {
    id: "send-while-fetching",
    assumption: "A reopened session can fetch on one thread while it sends on another.",
    needs,
    async run(context) {
      const session = await reopened(context, SESSION_TYPES.kept);
      const slow = ask(session, { op: "hold", ms: 1000, onInterrupt: "return" });
      confirmEqual("The answers", await Promise.all([slow, sleep(200).then(() => echo(session, "late"))]), [
        false,
        "late",
      ]);
      await session.close();
    },
  },
  {
    id: "collect-later",
    assumption: "Results that nobody fetches stay on the grid.",
    needs,
    async run(context) {
      const session = await reopened(context, SESSION_TYPES.kept, async (first) => {
        await first.sendTaskInput(bytesOf("kept"));
        // Long enough for a warm instance to finish while the first client is still there.
        await sleep(1000);
      });
      confirmEqual("The result", await nextResult(session), "kept");
      await session.close();
    },
  },
  {
    id: "fetch-one",
    assumption: "A fetch of one result takes only that one from the grid, and it is not sent again.",
    needs,
    async run(context) {
      const session = await reopened(context, SESSION_TYPES.kept, async (first) => {
        for (const text of ["one", "two"]) await first.sendTaskInput(bytesOf(text));
        await sleep(1000);
      });
      const taken = await nextResult(session);
      await session.detach();
      const next = await (await context.connect()).openSession(session.id);
      confirmEqual("The results", [taken, await nextResult(next)].sort(), ["one", "two"]);
      await next.close();
    },
  },
  {
    id: "detach",
    assumption: "DetachOnClose keeps a session whose type aborts on a disconnect.",
    needs,
    run: async (context) => (await reopened(context, SESSION_TYPES.plain)).close(),
  },
  {
    id: "read-after-close",
    assumption: "An output handle can be read on another thread, after its session has closed.",
    needs,
    async run(context) {
      const session = await context.session();
      await session.sendTaskInput(bytesOf("early"));
      while (session.unread === 0) await sleep(50);
      await session.close();
      confirmEqual("The result", await nextResult(session), "early");
    },
  },
  {
    id: "embedded-exception",
    assumption: "A failed task carries the service's own text and code.",
    needs,
    async run(context) {
      const failure = await ask(await context.session(), { op: "throw" }).catch((error: unknown) => error);
      confirm(failure instanceof TaskFailedError, `The task did not fail, but gave ${String(failure)}.`);
      confirmEqual(
        "The exception",
        [failure.serviceMessage?.includes(THROWN.text), failure.serviceCode],
        [true, THROWN.code],
      );
    },
  },
  {
    id: "empty-message",
    assumption: "A message may be empty.",
    needs,
    run: async (context) => confirmEqual("The echo", await echo(await context.session(), ""), ""),
  },
  {
    id: "large-message",
    assumption: "A message may be large. This tries 64 MiB.",
    needs,
    async run(context) {
      const payload = randomBytes(LARGE_BYTES).fill(0, 0, 1);
      const reply = await (await context.session()).submit(new BytesMessage(payload), new BytesMessage());
      confirm(reply.payload.equals(payload), "The echo differs from what was sent.");
    },
  },
];
