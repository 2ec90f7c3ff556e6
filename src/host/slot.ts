import { messageOf } from "../errors.js";
import {
  type LiveAddress,
  type Needs,
  type Printed,
  type Reply,
  type Request,
  seal,
  type TurnedAway,
  unseal,
} from "../protocol/envelope.js";
import { namesHost } from "../protocol/host-names.js";
import { MAX_NESTED_RUNS } from "../protocol/live.js";
import { FailureException } from "../soam/exceptions.js";
import { Condition } from "../support/condition.js";
import { ignore, type WaitOptions, waitFor } from "../support/waits.js";
import { HostAccount } from "./account/account.js";
import {
  type AnswerWithBlobs,
  type CallSettings,
  engineFor,
  type Order,
  runCalls,
  type Session,
} from "./calls.js";
import type { Link } from "./link.js";
import { Links } from "./links.js";
import { allotmentOf, type Holding, place, placeLent } from "./placement.js";
import { Run, type StopReason } from "./run.js";

export interface SlotSettings extends CallSettings {
  /** The instance's own. */
  env: NodeJS.ProcessEnv;
}

export interface ReplyWithBlobs {
  reply: Reply;
  blobs: Buffer[] | undefined;
}

/** A run, and what it holds of the host once it has been placed. */
interface Occupant {
  run: Run;
  holding: Holding | undefined;
}

const isRunning = ({ run }: Occupant): boolean => run.stopReason === undefined;
const turnedAway = (why: TurnedAway): AnswerWithBlobs => ({ answer: { status: "turned-away", why } });
const refused = (error: unknown): AnswerWithBlobs => ({
  answer: { status: "refused", reason: messageOf(error) },
});

function answerOfStopped(reason: StopReason): AnswerWithBlobs {
  if (reason === "kill") return { answer: { status: "killed" } };
  // Otherwise the slot has been lost, and a lent run must go elsewhere.
  return turnedAway(reason === "turn-away" ? "avoided" : "not-lending");
}

function hasFailed({ answer }: AnswerWithBlobs): boolean {
  return answer.status !== "ran" || answer.results.some(({ ok }) => !ok);
}

function addPrinted(reply: Reply, printed: Printed): void {
  if (reply.status === "killed") reply.printed = printed;
  else if (reply.status === "ran" && reply.results[0]) reply.results[0].printed = printed;
}

/** An instance's slot. It runs the grid's task and, while that waits for its children, those that are lent it. */
export class Slot {
  readonly #settings: SlotSettings;
  readonly #links: Links;
  readonly #account: HostAccount;
  /** The grid's own run comes first, until it ends. */
  readonly #occupants: Occupant[] = [];
  readonly #emptied = new Condition("the lent runs");
  /** That of the grid's task, while the instance holds one. */
  #session: Session | undefined;

  constructor(settings: SlotSettings) {
    const { host, instance, env, engines } = settings;
    this.#settings = settings;
    this.#links = new Links({
      host,
      instance,
      onLend: (link, attempt, envelope) => void this.#borrow(link, attempt, envelope),
    });
    this.#account = new HostAccount({
      host,
      env,
      onGpusLost: (gpus) => {
        for (const engine of engines.values()) void engine.leaveGpus(gpus);
      },
    });
  }

  /** Runs the grid's task, and ends only once all lent runs have too. Throws if the grid should run it again. */
  async run(order: Order, startedAt: number): Promise<ReplyWithBlobs> {
    const { live, attempt, task, asks, skip } = order.request;
    const link = live && attempt !== undefined ? this.#links.to(live) : undefined;
    const run = new Run({
      link,
      attempt: attempt ?? 0,
      task,
      asks: asks === true,
      skip,
      isLent: false,
      startedAt,
      onWaiting: this.#offerCores,
    });
    const occupant: Occupant = { run, holding: undefined };
    this.#session = order.session;
    try {
      const replied = await this.#occupy(occupant, order);
      // Its dispatcher need not wait for the lent runs, as the grid must.
      if (link && this.#occupants.some(isRunning)) this.#sendEnded(link, run.attempt, replied);
      return replied;
    } finally {
      if (this.#occupants.length > 0) await this.#emptied.until(() => this.#occupants.length === 0);
      occupant.holding?.release();
      this.#session = undefined;
    }
  }

  reply({ answer, blobs }: AnswerWithBlobs, startedAt: number): ReplyWithBlobs {
    const { host, instance, codeVersion } = this.#settings;
    return { reply: { host, instance, codeVersion, runMs: performance.now() - startedAt, ...answer }, blobs };
  }

  offers(): Promise<Needs> {
    return this.#account.offers();
  }

  /** Opens a link for a probe, and returns why it could not. */
  async checkLink(live: LiveAddress, wait: WaitOptions): Promise<string | undefined> {
    const link = this.#links.to(live);
    await link.tried(wait).catch(ignore);
    return link.takeProblem();
  }

  /** Ends every run. */
  interrupt(): void {
    for (const { run } of this.#occupants) run.stop("interrupt");
  }

  close(): void {
    this.#links.close();
    this.#account.close();
  }

  async #occupy(occupant: Occupant, order: Order): Promise<ReplyWithBlobs> {
    const { run } = occupant;
    const { request } = order;
    this.#occupants.push(occupant);
    // It may run nvidia-smi, which need not hold up a task that has no use for a GPU.
    const offering = request.needs && this.#account.offers();
    let answered: AnswerWithBlobs | FailureException;
    try {
      const engine = engineFor(this.#settings, order);
      const placing = run.isLent
        ? placeLent(this.#account, request, run, this.#holdings())
        : place(this.#account, request, run);
      const placed =
        placing instanceof Promise
          ? await run.awaiting(request.needs?.gpus ? "gpus" : "cores", placing)
          : placing;
      if (typeof placed === "string") answered = turnedAway(placed);
      else {
        occupant.holding = placed;
        if (run.isLent) this.#offerCores();
        answered = await runCalls(this.#settings, engine, order, run, allotmentOf(request, placed));
      }
    } catch (error) {
      answered = error instanceof FailureException ? error : refused(error);
    }
    if (answered instanceof FailureException && !run.stopReason) await run.flush();
    const offers = offering && (await waitFor(offering, "the host's GPUs", run).catch(() => undefined));
    if (run.stopReason) answered = answerOfStopped(run.stopReason);

    const remains = run.end(answered instanceof FailureException || hasFailed(answered));
    this.#occupants.splice(this.#occupants.indexOf(occupant), 1);
    this.#emptied.notify();
    if (this.#occupants.length > 0) this.#offerCores();
    if (answered instanceof FailureException) throw answered;
    const replied = this.reply(answered, run.startedAt);
    if (run.startUpMs !== undefined) replied.reply.startUpMs = run.startUpMs;
    if (offers) replied.reply.offers = offers;
    const linkProblem = run.link?.takeProblem();
    if (linkProblem) replied.reply.linkProblem = linkProblem;
    if (remains) {
      const { printed, ...origin } = remains;
      Object.assign(replied.reply, origin);
      if (printed.length > 0) addPrinted(replied.reply, printed);
    }
    return replied;
  }

  /** While every run waits for children, the host's other instances may have the cores, or those might never start. */
  readonly #offerCores = (): void => {
    const isIdle = this.#occupants.every(({ run }) => run.isWaiting);
    for (const holding of this.#holdings()) holding.setWaiting(isIdle);
  };

  #holdings(): Holding[] {
    return this.#occupants.flatMap(({ holding }) => holding ?? []);
  }

  /** Runs an envelope that has come over the link, and answers it that way. It never rejects. */
  async #borrow(link: Link, attempt: number, envelope: Buffer): Promise<void> {
    const startedAt = performance.now();
    const answer = (answered: AnswerWithBlobs): void =>
      this.#sendEnded(link, attempt, this.reply(answered, startedAt));
    const session = this.#session;
    if (!session || !this.#lendsTo(link, attempt)) return answer(turnedAway("not-lending"));
    let occupant: Occupant | undefined;
    try {
      const { body, blobs } = unseal<Request>(envelope, "client");
      if (body.op !== "run") throw new Error("Only a task can be lent a slot.");
      if (namesHost(body.avoid, this.#settings.host)) return answer(turnedAway("avoided"));
      const run = new Run({
        link,
        attempt,
        task: body.task,
        asks: body.asks === true,
        isLent: true,
        startedAt,
        onWaiting: this.#offerCores,
      });
      occupant = { run, holding: undefined };
      const replied = await this.#occupy(occupant, { request: body, blobs, session });
      if (run.stopReason !== "link-broke") this.#sendEnded(link, attempt, replied);
    } catch (error) {
      answer(refused(error));
    } finally {
      occupant?.holding?.release();
    }
  }

  #lendsTo(link: Link, attempt: number): boolean {
    const { length } = this.#occupants;
    const lends = ({ run }: Occupant): boolean =>
      run.isWaiting && !run.stopReason && run.link === link && run.attempt !== attempt;
    return length > 0 && length < MAX_NESTED_RUNS && this.#occupants.every(lends);
  }

  #sendEnded(link: Link, attempt: number, { reply, blobs }: ReplyWithBlobs): void {
    link.send({ type: "ended", attempt }, [seal(reply, blobs)]);
  }
}
