// The page's side of the server: its updates, and what it does once they stop.
import { useEffect, useState } from "preact/hooks";
import { extended, NO_HISTORY } from "../history.js";
import { type Credentials, type History, UPDATE_MS, type Update, type View } from "../view.js";

const TIMEOUT_MS = 8000;
const HIDDEN_UPDATE_MS = 10_000;

const { pass, challenge, proof } = document.body.dataset as unknown as Credentials;

/** `ended` was said by the server. `replaced` is a server on the same address that has another token. */
export type Link = "live" | "lost" | "ended" | "replaced";

export interface Live {
  link: Link;
  /** Undefined until the first update. */
  view: View | undefined;
  history: History;
  at: number;
}

export const sleep = (ms: number): Promise<void> => new Promise((resolve) => setTimeout(resolve, ms));

/** Paths are relative, so that the page also works behind a proxy. */
async function get(path: string): Promise<Response> {
  const response = await fetch(path, {
    headers: { authorization: `Bearer ${pass}` },
    signal: AbortSignal.timeout(TIMEOUT_MS),
  });
  if (!response.ok) throw new Error(`The server answered ${response.status}.`, { cause: response.status });
  return response;
}

export async function ask<T>(path: string, query: string[][]): Promise<T> {
  return (await get(`${path}?${new URLSearchParams(query)}`)).json();
}

/** A restarted server refuses the pass. Loading the page again would give it the token, so it must first show that it has that. */
async function isSuccessor(): Promise<boolean> {
  return (await (await get(`proof?challenge=${challenge}`)).text()).trim() === proof;
}

/** A hidden page only keeps its title true. */
function whileHidden(): Promise<unknown> {
  if (!document.hidden) return Promise.resolve();
  return new Promise((resolve) => {
    const signal = AbortSignal.timeout(HIDDEN_UPDATE_MS);
    signal.addEventListener("abort", resolve);
    document.addEventListener("visibilitychange", resolve, { signal });
  });
}

async function following(live: Live): Promise<Live> {
  try {
    const { at, changed, history, isLast } = await ask<Update>("update", [["after", String(live.at)]]);
    const view = { ...live.view, ...changed } as View;
    return { link: isLast ? "ended" : "live", view, history: extended(live.history, history, at), at };
  } catch (error) {
    const isRefused = (error as Error).cause === 403;
    const isOurs = isRefused ? await isSuccessor().catch(() => undefined) : undefined;
    if (isOurs) location.reload();
    return { ...live, link: isOurs === false ? "replaced" : live.link === "ended" ? "ended" : "lost" };
  }
}

export function useLive(): Live {
  const [shown, show] = useState<Live>({ link: "live", view: undefined, history: NO_HISTORY, at: 0 });
  useEffect(() => {
    void (async () => {
      for (let live = shown; ; ) {
        live = await following(live);
        show(live);
        // The server holds each request until it has news.
        await (live.link === "live" ? whileHidden() : sleep(UPDATE_MS));
      }
    })();
  }, []);
  return shown;
}

/** Runs `step` again and again, until `key` changes or it returns false. A step that fails is tried again. */
export function usePolling(
  key: string,
  everyMs: number,
  step: (isWanted: () => boolean) => Promise<boolean>,
): void {
  useEffect(() => {
    let isWanted = true;
    void (async () => {
      while (isWanted && (await step(() => isWanted).catch(() => true)))
        await sleep(everyMs).then(whileHidden);
    })();
    return () => {
      isWanted = false;
    };
  }, [key]);
}
