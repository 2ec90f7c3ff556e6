// The dispatcher's end of the live link, with no rules behind it, so that a test can say what a runner is told.
import { onTestFinished } from "vitest";
import { LiveServer } from "../../src/dispatch/live-server.js";
import { sealInParts, unseal } from "../../src/protocol/envelope.js";
import { Condition } from "../../src/support/condition.js";

export const textOf = (printed) => printed.map(([, text]) => text).join("");

/** By default it lets everything run and hears all output. A test may replace `verdictFor`, or set `isDeaf`. */
export async function startDispatcher({ upTo = 0 } = {}) {
  const changed = new Condition();
  const texts = new Map();
  let peer: number | undefined;
  const send = (message, blob) => server.send(peer, message, blob);
  const until = (find) => changed.until(find).then(find);
  const next = (type, attempt, matches = () => true) =>
    until(() => dispatcher.messagesOf(attempt).find((each) => each.type === type && matches(each)));
  const hear = ({ attempt, from, printed }) => {
    const text = textOf(printed);
    if (!dispatcher.isDeaf) texts.set(attempt, dispatcher.heard(attempt).slice(0, from) + text);
    send({ type: "heard", attempt, count: dispatcher.heard(attempt).length });
  };
  const server = await LiveServer.listen(
    { host: "127.0.0.1", port: 0 },
    {
      onOpen(opened, host, instance) {
        peer = opened;
        dispatcher.hellos.push({ host, instance });
        send({ type: "ask", upTo });
        changed.notify();
      },
      onMessage(_, message, blob) {
        const { type, attempt } = message;
        dispatcher.messages.push({ ...message, ...(blob && unseal(blob)) });
        const verdict = type === "running" && dispatcher.verdictFor(message);
        if (verdict) send({ type: "verdict", attempt, verdict });
        if (type === "output") hear(message);
        if (type === "tail" && !dispatcher.isDeaf) {
          const count = message.from + textOf(message.printed).length;
          send({ type: "tail-heard", attempt, count, waitMs: 0 });
        }
        changed.notify();
      },
      onClose() {},
    },
  );
  onTestFinished(() => server.close());
  const dispatcher = {
    live: server.address,
    hellos: [],
    messages: [],
    isDeaf: false,
    verdictFor: () => "run",
    send,
    until,
    next,
    messagesOf: (attempt) => dispatcher.messages.filter((each) => each.attempt === attempt),
    heard: (attempt) => texts.get(attempt) ?? "",
    /** All that a run printed, from the link and from its reply. */
    printed: (attempt, { printedFrom = 0, results, printed = results?.[0].printed ?? [] }) =>
      dispatcher.heard(attempt).slice(0, printedFrom) + textOf(printed),
    /** The output that no client asked for, from the link and from any reply. */
    tail: (attempt, { tail } = {}) =>
      [
        ...dispatcher.messagesOf(attempt).filter(({ type }) => type === "tail"),
        ...(tail ? [tail] : []),
      ].reduce((text, { from, printed }) => text.padEnd(from).slice(0, from) + textOf(printed), ""),
    kill: (attempt) => send({ type: "verdict", attempt, verdict: "kill" }),
    /** Resolves with the `ended` message, and the reply in it. */
    lend(attempt, { request, blobs }) {
      send({ type: "lend", attempt }, sealInParts({ ...request, attempt, live: server.address }, blobs));
      return next("ended", attempt);
    },
    cut: () => server.drop(peer),
  };
  return dispatcher;
}
