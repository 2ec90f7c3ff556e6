// The scratch application's Node service. It is bundled, and runs on compute hosts.
import { execFile } from "node:child_process";
import { randomUUID } from "node:crypto";
import { existsSync } from "node:fs";
import { hostname } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";
import { HOST_ENV } from "../../protocol/host-variables.js";
import type { ServiceContext, SessionContext, TaskContext } from "../../soam/contexts.js";
import { FailureException, FatalException } from "../../soam/exceptions.js";
import { BytesMessage, type Message } from "../../soam/message.js";
import { ServiceContainer } from "../../soam/service.js";
import { findProgram } from "../../support/programs.js";
import { ignore } from "../../support/waits.js";
import {
  type Description,
  EVERY_BYTE,
  LINK,
  OUTLAST_MS,
  PROFILE_PATH,
  PROGRAM,
  type ServiceRequest,
  THROWN,
  Values,
} from "./requests.js";

const json = (value: unknown): Message => new BytesMessage(Buffer.from(JSON.stringify(value)));

/** The shim reads ahead as bytes, so a task may be read as the wrong message before the right one. */
function readAgain(task: TaskContext): string {
  try {
    task.populateTaskInput({ onSerialize: ignore, onDeserialize: (stream) => void stream.readInt8() });
  } catch {
    // Whether a wrong read is noticed is another check.
  }
  return task.populateTaskInput(new BytesMessage()).payload.toString();
}

class ConformanceService extends ServiceContainer {
  readonly #instance = randomUUID();
  #entries = 0;
  #deployDirectory = "";
  #commonData: { sessionId: string; texts: string[] } | undefined;
  readonly #interrupts: Description["interrupts"] = {};

  override onCreateService(service: ServiceContext): void {
    this.#deployDirectory = service.deployDirectory;
  }

  override onSessionEnter(session: SessionContext): void {
    this.#entries++;
    this.#commonData = { sessionId: session.sessionId, texts: [] };
    this.onSessionUpdate(session);
  }

  override onSessionUpdate(session: SessionContext): void {
    try {
      this.#commonData?.texts.push(session.populateCommonData(new BytesMessage()).payload.toString());
    } catch {
      this.#commonData?.texts.push("(unreadable)");
    }
  }

  override async onInvoke(task: TaskContext): Promise<void> {
    const input = task.populateTaskInput(new BytesMessage());
    const isRequest = input.payload.subarray(0, 1).toString() === "{";
    task.setTaskOutput(
      isRequest ? await this.#answer(JSON.parse(input.payload.toString()) as ServiceRequest, task) : input,
    );
  }

  async #answer(request: ServiceRequest, task: TaskContext): Promise<Message> {
    switch (request.op) {
      case "describe":
        return json(this.#describe(task));
      case "reread":
        return json(readAgain(task));
      case "spawn":
        return json((await promisify(execFile)("/bin/sh", ["-c", "printf child"])).stdout);
      case "throw":
        throw new FatalException(THROWN.text, THROWN.code);
      case "write-values":
        return new Values();
      case "write-bytes":
        return new BytesMessage(EVERY_BYTE, { encoding: request.encoding });
      case "hold":
        return json(await this.#hold(request, task));
    }
  }

  /** Returns whether it was interrupted. */
  async #hold(
    { ms, mark = "", onInterrupt }: Extract<ServiceRequest, { op: "hold" }>,
    { signal }: TaskContext,
  ): Promise<boolean> {
    // A task that runs again after an interrupt has nothing to wait for.
    if (this.#interrupts[mark]) return false;
    await sleep(ms, undefined, { signal }).catch(ignore);
    if (!signal.aborted) return false;
    if (onInterrupt === "outlast") await sleep(OUTLAST_MS);
    if (mark) this.#interrupts[mark] = signal.reason;
    if (onInterrupt === "throw") throw new FailureException(THROWN.text);
    return true;
  }

  #describe({ sessionId }: TaskContext): Description {
    const {
      PATH = "",
      CHECK_HOME = "",
      CHECK_DEPLOY_DIR = "",
      CHECK_VERSION = "",
      [HOST_ENV.PACKAGE]: packageFolder = "",
    } = process.env;
    return {
      hasProfilePath: PATH.split(":").includes(PROFILE_PATH),
      instance: this.#instance,
      host: process.env[HOST_ENV.HOST] || hostname(),
      entries: this.#entries,
      variables: { home: CHECK_HOME, deployDirectory: CHECK_DEPLOY_DIR, version: CHECK_VERSION },
      deployDirectory: this.#deployDirectory,
      canRunProgram: findProgram(join(packageFolder, PROGRAM)) !== undefined,
      hasLink: existsSync(join(packageFolder, LINK)),
      commonData: this.#commonData?.sessionId === sessionId ? this.#commonData.texts : [],
      interrupts: this.#interrupts,
    };
  }
}

await new ConformanceService().run();
