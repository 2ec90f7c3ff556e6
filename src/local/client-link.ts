import { messageOf } from "../errors.js";
import type { Grid } from "./grid.js";
import { hasQuirk } from "./quirks.js";
import type { GridFault, GridSession, SessionClient } from "./session.js";
import type { FrameHandler, Peer } from "./wire.js";

type Field = string | number;

/** See native/local-sdk/base/streams.h. */
const VALUE_HEAD_BYTES = 5;

function fieldsOf({ text, thrown }: GridFault): Field[] {
  return [text, 0, thrown?.type ?? "", thrown?.text ?? "", thrown?.code ?? 0];
}

/** Serves one SOAM client's connection. */
export class ClientLink implements SessionClient {
  readonly #grid: Grid;
  readonly #peer: Peer;
  readonly #sessions = new Map<string, GridSession>();
  #application = "";
  #reopened = "";

  constructor(grid: Grid, peer: Peer) {
    this.#grid = grid;
    this.#peer = peer;
    void peer.closed.then(() => {
      for (const session of this.#sessions.values()) session.onClientGone();
    });
  }

  readonly result: SessionClient["result"] = (end) => {
    const ids = [end.task.session.settings.id, end.task.id];
    if ("output" in end) this.#peer.send(["done", ...ids], end.output);
    else this.#peer.send(["failed", ...ids, ...fieldsOf(end.fault)]);
  };

  lost({ settings: { id } }: GridSession, fault: GridFault): void {
    this.#sessions.delete(id);
    this.#peer.send(["aborted", id, ...fieldsOf(fault)]);
  }

  readonly onFrame: FrameHandler = ([verb = "", request = "", ...fields], payload) => {
    // Results are not held back, so with latency a task's response can overtake its acknowledgement.
    const latencyMs = verb === "submit" ? this.#grid.settings.latencyMs : 0;
    const answer = (...frame: Field[]): void => {
      if (latencyMs > 0) setTimeout(() => this.#peer.send(frame), latencyMs).unref();
      else this.#peer.send(frame);
    };
    try {
      const value = this.#perform(verb, fields, payload);
      answer("ok", request, value);
      // Results start only after the answer, which tells the client the session's id.
      if ((verb === "create" || verb === "open") && fields.at(-1) === "1")
        this.#session(value).askFor(Number.POSITIVE_INFINITY);
    } catch (error) {
      answer("refused", request, ...fieldsOf({ text: messageOf(error) }));
    }
  };

  #perform(verb: string, fields: string[], payload: Buffer): string {
    const [first = "", second = ""] = fields;
    switch (verb) {
      case "connect":
        this.#application = this.#grid.enabledApplication(first).profile.application;
        return this.#application;
      case "create": {
        const [name = "", type = "", tag = "", service = "", priority, compression, hasData, maxServices] =
          fields;
        // The Python SDK sends neither. The last field is always the one that onFrame reads.
        const [slotsPerTask = "1", resourceGroups = ""] = fields.slice(8, -1);
        const commonData = hasData === "1" ? payload : undefined;
        const requested = {
          name,
          type,
          tag,
          service,
          priority: Number(priority),
          maxServices: Number(maxServices),
          compression: compression === "1",
          commonData,
          slotsPerTask: Number(slotsPerTask),
          resourceGroups: resourceGroups.split(/\s+/).filter(Boolean),
        };
        return this.#attach(this.#grid.createSession(this.#application, requested));
      }
      case "open":
        if (this.#sessions.has(first)) throw new Error(`This connection has session ${first} open already.`);
        this.#reopened = first;
        return this.#attach(this.#grid.liveSession(this.#application, first));
      case "submit":
        this.#refuseByQuirk(first, payload);
        return this.#session(first).submit(payload, second).id;
      case "update":
        this.#session(first).update(payload);
        return first;
      case "fetch":
        this.#session(first).askFor(Number(second));
        return first;
      case "close":
      case "detach":
        this.#sessions.get(first)?.[verb === "detach" && hasQuirk("detach-aborts") ? "onClientGone" : verb]();
        this.#sessions.delete(first);
        this.#peer.send(["closed", first]);
        return first;
      default:
        throw new Error(`The local grid does not know the request "${verb}". Restart it after an upgrade.`);
    }
  }

  #refuseByQuirk(session: string, { length }: Buffer): void {
    if (hasQuirk("reopened-read-only") && session === this.#reopened)
      throw new Error("A reopened session takes no tasks.");
    if (hasQuirk("no-empty-messages") && length <= VALUE_HEAD_BYTES) throw new Error("The message is empty.");
    if (hasQuirk("small-messages") && length > 2 ** 20) throw new Error("The message is over 1 MiB.");
  }

  #attach(session: GridSession): string {
    session.attach(this);
    this.#sessions.set(session.settings.id, session);
    return session.settings.id;
  }

  #session(id: string): GridSession {
    const session = this.#sessions.get(id);
    if (!session) throw new Error(`Session ${id} is no longer open.`);
    return session;
  }
}
