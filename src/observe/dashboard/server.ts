// The dashboard's HTTP server. It only reads.
import { once } from "node:events";
import { createServer, type IncomingMessage, type ServerResponse } from "node:http";
import { type AddressInfo, isIPv6 } from "node:net";
import { hostname } from "node:os";
import { promisify } from "node:util";
import { constants, gzip } from "node:zlib";
import { messageOf, SoamError } from "../../errors.js";
import { ignore, waitFor } from "../../support/waits.js";
import { ENDED_STATES, type TaskFilter, UNFINISHED_STATES } from "../activity/queries.js";
import { Access, isLoopback, isOwnHost } from "./access.js";
import { Feed } from "./feed.js";
import { loadPage, type Page } from "./page.js";
import type { Processes } from "./processes.js";
import { LISTED_TASKS } from "./view.js";

export const MAX_CONNECTIONS = 64;
const IDLE_TIMEOUT_MS = 30_000;
const HEADERS_TIMEOUT_MS = 10_000;
const LAST_UPDATE_MS = 2000;
const SMALLEST_COMPRESSED = 1024;

const HEADERS = {
  "cache-control": "no-store",
  "content-security-policy": "default-src 'none'; frame-ancestors 'none'",
  "cross-origin-opener-policy": "same-origin",
  "cross-origin-resource-policy": "same-origin",
  "referrer-policy": "no-referrer",
  "x-content-type-options": "nosniff",
};

export interface Dashboard {
  /** With no token, so it is fit for a log. */
  address: string;
  isOnLoopback: boolean;
  close(): Promise<void>;
}

/** No refusal repeats any part of the request. */
interface Reply {
  status: number;
  body: string;
  headers: Record<string, string>;
}

const text = (status: number, body: string, headers = {}): Reply => ({
  status,
  body: `${body}\n`,
  headers: { "content-type": "text/plain; charset=utf-8", ...headers },
});

const json = (body: string): Reply => ({
  status: 200,
  body,
  headers: { "content-type": "application/json" },
});

const wholeNumber = (given: string | null): number => (/^\d{1,15}$/.test(given ?? "") ? Number(given) : 0);

function filterOf(query: URLSearchParams): TaskFilter {
  const states = [...UNFINISHED_STATES, ...ENDED_STATES].filter((state) =>
    query.getAll("state").includes(state),
  );
  return {
    states: states.length > 0 ? states : undefined,
    function: query.get("function") ?? undefined,
    client: query.get("client") ?? undefined,
    host: query.get("host") ?? undefined,
    limit: LISTED_TASKS,
  };
}

async function send(
  request: IncomingMessage,
  response: ServerResponse,
  { status, body, headers }: Reply,
): Promise<void> {
  const isCompressed =
    body.length >= SMALLEST_COMPRESSED && /\bgzip\b/.test(request.headers["accept-encoding"] ?? "");
  const bytes = isCompressed ? await promisify(gzip)(body, { level: constants.Z_BEST_SPEED }) : body;
  response.writeHead(status, { ...HEADERS, ...headers, ...(isCompressed && { "content-encoding": "gzip" }) });
  response.end(bytes);
}

export async function serveDashboard(
  listen: { host: string; port: number },
  token: string,
  processes: Processes,
): Promise<Dashboard> {
  const access = new Access(token);
  const feed = new Feed(processes);
  let page: Page | undefined;

  const replyTo = async ({ method, url = "", headers }: IncomingMessage): Promise<Reply> => {
    if (!isOwnHost(headers.host, names, isOnLoopback))
      return text(
        403,
        "This is not the dashboard's own name. Use the address that soam-bridge printed, or localhost.",
      );
    if (method !== "GET") return text(405, "The dashboard only reads.", { allow: "GET" });
    const [path] = url.split("?", 1);
    const query = new URLSearchParams(url.slice(path?.length));
    if (path === "/proof") return text(200, access.proofFor(query.get("challenge") ?? ""));
    if (!access.isToken(query.get("token")) && (path === "/" || !access.isPass(headers.authorization)))
      return text(
        403,
        "This needs the token. Open the whole address that soam-bridge printed, with its ?token=.",
      );
    switch (path) {
      case "/": {
        page ??= await loadPage();
        const own = { "content-type": "text/html; charset=utf-8", "content-security-policy": page.policy };
        return { status: 200, body: page.html(access.credentials()), headers: own };
      }
      case "/update":
        return json(await feed.next(wholeNumber(query.get("after"))));
      case "/tasks":
        return json(JSON.stringify(await processes.tasks(filterOf(query))));
      case "/task":
        return json(
          JSON.stringify(await processes.task(query.get("id") ?? "", wholeNumber(query.get("from")))),
        );
      default:
        return text(404, "There is no such page.");
    }
  };

  /** Until the reply has left, so that a client that reads nothing holds one reply and no more. */
  const answering = new Map<unknown, Promise<unknown>>();
  const server = createServer(
    {
      headersTimeout: HEADERS_TIMEOUT_MS,
      requestTimeout: HEADERS_TIMEOUT_MS,
      connectionsCheckingInterval: IDLE_TIMEOUT_MS,
    },
    (request, response) => {
      const { socket } = request;
      // No browser sends a request before the last has been answered.
      if (answering.has(socket) || socket.destroyed) return void socket.destroy();
      answering.set(socket, once(response, "close").catch(ignore));
      response.once("close", () => answering.delete(socket));
      void replyTo(request)
        .catch((error: unknown) => text(500, messageOf(error)))
        .then((reply) => send(request, response, reply))
        .catch(() => socket.destroy());
    },
  );
  server.maxConnections = MAX_CONNECTIONS;
  server.timeout = IDLE_TIMEOUT_MS;
  await once(server.listen(listen), "listening").catch((cause: unknown) => {
    const message = `Cannot serve the dashboard: ${messageOf(cause)}. Choose another address, or 0 for a free port.`;
    throw new SoamError("INVALID_ARGUMENT", message, { cause });
  });
  // Such as running out of descriptors as it accepts, which must not end the bridge.
  server.on("error", ignore);

  const { address, port } = server.address() as AddressInfo;
  const isOnLoopback = isLoopback(address);
  const names = isOnLoopback ? [listen.host] : [listen.host, hostname(), hostname().replace(/\..*/, "")];
  const shown = address === "0.0.0.0" || address === "::" ? hostname() : listen.host;
  return {
    address: `http://${isIPv6(shown) ? `[${shown}]` : shown}:${port}/`,
    isOnLoopback,
    async close() {
      feed.close();
      server.close();
      await waitFor(Promise.all(answering.values()), "pages", { timeoutMs: LAST_UPDATE_MS }).catch(ignore);
      server.closeAllConnections();
    },
  };
}
