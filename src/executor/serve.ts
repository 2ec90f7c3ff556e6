// The child process of python/soam_bridge's Executor: its start, its I/O and its end.
import { randomUUID } from "node:crypto";
import type { Duplex } from "node:stream";
import { lookUpApplication } from "../bridge/application.js";
import { ServiceTest, type ServiceTestSettings } from "../bridge/service-test.js";
import { Dispatcher } from "../dispatch/dispatcher.js";
import type { Observer } from "../dispatch/events.js";
import type { ListenAt } from "../dispatch/live-server.js";
import { SessionView } from "../dispatch/session-view.js";
import { CLOSE_TIMEOUT_MS, type RunnerSession } from "../dispatch/sessions.js";
import { SoamError } from "../errors.js";
import { Activity } from "../observe/activity/activity.js";
import { ActivityServer } from "../observe/activity/serve.js";
import { TaskLog } from "../observe/task-log.js";
import { directSettings, RECONNECT_TIMEOUT_MS } from "../pool/direct-settings.js";
import { retryLimitOf } from "../profile/model.js";
import { type Ready, RUNS_BATCHES, RUNS_EXECUTOR } from "../protocol/envelope.js";
import { type FrameLimits, frameParts, parseFrames } from "../protocol/frames.js";
import { takeSnapshot } from "../ship/snapshot.js";
import type { Connection } from "../soam/connection.js";
import { parseStream } from "../support/byte-reader.js";
import { type Log, printable, QUIET, warningsTo } from "../support/log.js";
import { quoteForShell } from "../support/programs.js";
import { deferred, ignore, type WaitOptions, waitFor } from "../support/waits.js";
import { flushBatches, writeBatched } from "../support/write-batched.js";
import type { Commands } from "../symphony/commands.js";
import type { Credentials } from "../symphony/credentials.js";
import type { Batch } from "./call-queue.js";
import { Calls } from "./calls.js";
import { Checkpoint } from "./checkpoint.js";
import type { FromPython, ToPython } from "./messages.js";

/** Past this many pieces that Python has yet to print, calls' output waits on their hosts. */
const MAX_UNPRINTED = 256;
const FRAME_LIMITS: FrameLimits = { maxHeaderBytes: () => 2 ** 28, allowsBlobs: () => true };

export interface ExecutorOptions
  extends Pick<ServiceTestSettings, "application" | "session" | "testTimeoutMs"> {
  commands: Commands;
  credentials: Credentials;
  clientName: string;
  /** The client's minor version of Python. */
  python: string;
  ship: { beside: string | undefined; paths: string[] } | undefined;
  checkpoint: string | undefined;
  /** `option` is how the user gave it. */
  taskLog: { file: string; option: string } | undefined;
  streamOutput: boolean;
  gpuGroup: string | undefined;
  live: ListenAt | false | undefined;
  /** Whether the start fails if the link cannot listen there. */
  needsLive: boolean;
  /** Fires when Python has gone, or has finished. */
  stop: AbortSignal;
}

/** Serves one Executor over its channel, until `stop`. */
export class ExecutorChild {
  readonly #channel: Duplex;
  readonly #options: ExecutorOptions;
  readonly #log: Log;
  readonly #view: SessionView;
  readonly #dispatcher: Dispatcher<Batch>;
  readonly #activityServer: ActivityServer;
  readonly #failed = deferred<never>();
  #service = { codeVersion: "", takesBatches: false, isCurrent: true };
  #calls: Calls | undefined;
  #taskLog: TaskLog | undefined;
  #isAdvancing = false;
  #unprinted = 0;

  constructor(channel: Duplex, options: ExecutorOptions) {
    const { application, commands, credentials, session, gpuGroup, live, needsLive } = options;
    const warn = (message: string): void => this.#send({ type: "notice", message: printable(message) });
    const shared = directSettings({
      application,
      reconnectTimeoutMs: RECONNECT_TIMEOUT_MS,
      warn,
      linkAdvice: "Give Executor a live_address that hosts can reach, or live=False.",
    });
    const observe: Observer = (event) => {
      this.#taskLog?.observe(event);
      if (event.type === "health") this.#service.isCurrent = event.health.state === "ready";
      else if (event.type === "task-started") this.#calls?.onStarted(event.task.job as Batch, true);
      else if (event.type === "transition" && event.from === "sent" && event.to === "queued")
        this.#change((calls) => calls.onStarted(event.task.job as Batch, false));
    };
    const activity = new Activity({
      kind: "executor",
      application,
      grid: commands.install.home,
      name: options.clientName,
      unbatched: () => this.#calls?.unbatched() ?? [],
    });
    this.#activityServer = new ActivityServer(activity, warn);
    this.#channel = channel;
    this.#options = options;
    this.#log = warningsTo(warn);
    this.#view = new SessionView(
      async () => commands,
      { application, sessionType: session.type, gpuGroup },
      QUIET,
    );
    this.#failed.promise.catch(ignore);
    this.#dispatcher = new Dispatcher<Batch>({
      ...shared,
      observers: [...shared.observers, observe, activity.observe],
      gpuGroup,
      gpuGroupAdvice: "give Executor the gpu_group whose hosts have more",
      live,
      needsLive,
      view: this.#view,
      readCredentials: async () => credentials,
      createSession: (connection, wait) => this.#createSession(connection, wait),
      output: ({ job }, printed) => this.#calls?.onOutput(job, printed),
      isBehind: () => this.#unprinted > MAX_UNPRINTED,
      overrun: ({ job }, overrun) => this.#change((calls) => calls.onOverrun(job, overrun)),
      answer: ({ job }, { ran, error }) =>
        this.#change((calls) => (ran ? calls.onRan(job, ran) : calls.onFailed(job, error))),
      onDefect: (error) => this.#failed.reject(error),
    });
    activity.controls = this.#dispatcher;
  }

  async run(): Promise<void> {
    const {
      application,
      session,
      python,
      ship,
      checkpoint: file,
      taskLog,
      streamOutput,
      stop: signal,
    } = this.#options;
    this.#taskLog =
      taskLog && (await TaskLog.open(taskLog.file, { ...taskLog, application, log: this.#log }));
    const exclude = [file, taskLog?.file].flatMap((path) => path ?? []);
    const snapshot = ship && (await takeSnapshot({ ...ship, exclude, signal }));
    if (snapshot?.warning) this.#log.warn(snapshot.warning);
    const scope = [application, session.serviceName, python, snapshot?.version];
    const say = (message: string): void => this.#log.warn(message);
    const checkpoint = file === undefined ? undefined : await Checkpoint.open(file, scope, say, { signal });
    const seconds = setInterval(() => this.#change((calls) => calls.onSecond()), 1000);
    try {
      await Promise.all([this.#dispatcher.start({ signal }), this.#activityServer.start()]);
      // A deploy would make all that it has kept worthless.
      if (checkpoint) this.#dispatcher.beginRun();
      this.#calls = new Calls({
        client: randomUUID(),
        clientName: this.#options.clientName,
        python,
        streamOutput,
        code: snapshot?.input,
        checkpoint,
        dispatcher: this.#dispatcher,
        service: () => this.#service,
        send: (message, blobs) => this.#send(message, blobs),
      });
      parseStream(
        this.#channel,
        parseFrames(({ header, blobs }) => this.#receive(header as FromPython, blobs), FRAME_LIMITS),
      );
      this.#send({ type: "ready", hasTimeouts: this.#service.takesBatches });
      await waitFor(this.#failed.promise, "calls", { signal }).catch((error: unknown) => {
        if (!signal.aborted) throw error;
      });
    } finally {
      clearInterval(seconds);
      this.#calls = undefined;
      const closed = new SoamError("CLOSED", "The executor has ended.");
      // Side by side, since a rerun may be waiting for the checkpoint.
      await Promise.all([
        checkpoint?.close(),
        this.#dispatcher.close(closed, { timeoutMs: CLOSE_TIMEOUT_MS }).catch(ignore),
      ]);
      await this.#taskLog?.close();
      flushBatches();
      await this.#activityServer.close();
    }
  }

  #receive(message: FromPython, blobs: Buffer[]): void {
    if (message.type === "printed") this.#unprinted--;
    else if (message.type !== "slots") this.#change((calls) => calls.receive(message, blobs));
    else
      void this.#view.survey().then(({ hosts = [] }) => {
        const value = hosts.reduce((sum, { slots }) => sum + (slots ?? 0), 0) || null;
        this.#send({ type: "reply", question: message.question, value });
      });
  }

  /** All that has come in one turn of the event loop is sent on together, so that calls can share a batch. */
  #change(change: (calls: Calls) => void): void {
    if (!this.#calls) return;
    this.#guard(change);
    if (this.#isAdvancing) return;
    this.#isAdvancing = true;
    setImmediate(() => {
      this.#isAdvancing = false;
      this.#guard((calls) => calls.advance());
    });
  }

  /** After a defect, the child ends and says why, so that no future waits for ever. */
  #guard(action: (calls: Calls) => void): void {
    try {
      if (this.#calls) action(this.#calls);
    } catch (error) {
      this.#failed.reject(error);
    }
  }

  #send(message: ToPython, blobs: Buffer[] = []): void {
    if (message.type === "output") this.#unprinted++;
    writeBatched(this.#channel, frameParts(message, blobs));
  }

  async #createSession(connection: Connection, { signal }: WaitOptions): Promise<RunnerSession> {
    const { commands, application, session, testTimeoutMs, checkpoint } = this.#options;
    const found = await lookUpApplication(commands, {
      application,
      session,
      log: this.#calls ? QUIET : this.#log,
    });
    const settings = {
      application,
      session,
      testTimeoutMs,
      byteEncoding: undefined,
      preloads: undefined,
      log: QUIET,
    };
    const { testedOn, ...opened } = await new ServiceTest(settings).run(connection, found?.service, signal);
    this.#checkService(testedOn);
    const { codeVersion } = testedOn;
    if (checkpoint !== undefined && codeVersion === undefined)
      throw new SoamError(
        "REFUSED",
        `A checkpoint must know the version of the code, which ${application}'s own service cannot tell. Use an application that soam-bridge deploy has made.`,
      );
    this.#service = {
      codeVersion: codeVersion ?? opened.codeVersion ?? "",
      isCurrent: true,
      takesBatches: testedOn.abilities?.includes(RUNS_BATCHES) ?? false,
    };
    return { ...opened, retryLimit: retryLimitOf(found?.profile, session.type) };
  }

  #checkService({ abilities, versions, host }: Ready): void {
    const { application, python } = this.#options;
    const deploy = `soam-bridge deploy ${quoteForShell(application)}`;
    if (!abilities?.includes(RUNS_EXECUTOR))
      throw new SoamError(
        "REFUSED",
        `${application} has the runner of an earlier release. Deploy it again: ${deploy}`,
      );
    if (!versions.python?.startsWith(`${python}.`))
      throw new SoamError(
        "REFUSED",
        `This is Python ${python}, and ${application} runs ${versions.python} on ${host}. Use one minor version for both: ` +
          `change this one, or run ${deploy} --python PATH`,
      );
  }
}
