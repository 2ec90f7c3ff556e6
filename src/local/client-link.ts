// Serves one SOAM client's connection.
import { messageOf } from "../errors.js";
import type { Grid } from "./grid.js";
import type { Fault, GridSession, SessionClient } from "./session.js";
import type { FrameHandler, Peer } from "./wire.js";

function fieldsOf({ text, thrown }: Fault): (string | number)[] {
  return [text, 0, thrown?.type ?? "", thrown?.text ?? "", thrown?.code ?? 0];
}

export function serveClient(grid: Grid, peer: Peer): FrameHandler {
  const sessions = new Map<string, GridSession>();
  let application = "";
  const client: SessionClient = {
    done: ({ session, id }, output) => peer.send(["done", session.settings.id, id], output),
    failed: ({ session, id }, fault) => peer.send(["failed", session.settings.id, id, ...fieldsOf(fault)]),
    aborted: ({ settings: { id } }, fault) => {
      sessions.delete(id);
      peer.send(["aborted", id, ...fieldsOf(fault)]);
    },
  };
  void peer.closed.then(() => {
    for (const session of sessions.values()) session.close();
  });

  const perform = (
    verb: string | undefined,
    [first = "", second = "", third]: string[],
    payload: Buffer,
  ): string => {
    switch (verb) {
      case "connect":
        application = grid.enabledApplication(first).profile.application;
        return application;
      case "create": {
        const commonData = third === "1" ? payload : undefined;
        const session = grid.createSession(application, second, { name: first, commonData, client });
        sessions.set(session.settings.id, session);
        return session.settings.id;
      }
      case "submit": {
        const session = sessions.get(first);
        if (!session) throw new Error(`Session ${first} is no longer open.`);
        return session.submit(payload).id;
      }
      case "close":
        sessions.get(first)?.close();
        sessions.delete(first);
        peer.send(["closed", first]);
        return first;
      default:
        throw new Error(`The local grid does not know the request "${verb}". Restart it after an upgrade.`);
    }
  };

  return ([verb, request = "", ...fields], payload) => {
    let answer: (string | number)[];
    try {
      answer = ["ok", request, perform(verb, fields, payload)];
    } catch (error) {
      answer = ["refused", request, ...fieldsOf({ text: messageOf(error) })];
    }
    // Results are not held back, so with latency a task's response can overtake its acknowledgement.
    const { latencyMs } = grid.settings;
    if (verb === "submit" && latencyMs > 0) setTimeout(() => peer.send(answer), latencyMs).unref();
    else peer.send(answer);
  };
}
