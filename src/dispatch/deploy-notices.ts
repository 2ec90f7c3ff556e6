// How a deploy and an application's dispatchers hear of one another. Symphony's commands do not say whose a session
// is, or whether its client would recover, so each side posts notices beside the deploy history.
import { randomBytes } from "node:crypto";
import { mkdir, readdir, rm, stat, writeFile } from "node:fs/promises";
import { basename, dirname, join } from "node:path";
import { ignore } from "../support/waits.js";
import { applicationStatePath } from "../symphony/application-state.js";
import type { Install } from "../symphony/install.js";

const FORMAT_VERSION = 1;
const RENEW_MS = 10_000;
/** A notice that has not been renewed for this long was left by a process that was killed. */
export const LAPSE_MS = 40_000;

/** `deploy`: one is under way. `session`: a dispatcher would close it for a deploy. `opening`: it has no id yet. */
type Kind = "deploy" | "session" | "opening";

export interface Notice {
  /** Resolves once others can see it, or it could not be written. */
  posted: Promise<void>;
  withdraw(): Promise<void>;
}

/** One application's notices, each an empty file. If they cannot be kept, an open session refuses a deploy like any other. */
export class DeployNotices {
  readonly #folder: string;
  readonly #prefix: string;

  constructor(install: Install, application: string) {
    const path = applicationStatePath(install, application, `.notice-${FORMAT_VERSION}.`);
    this.#folder = dirname(path);
    this.#prefix = basename(path);
  }

  post(kind: Kind, sessionId = ""): Notice {
    const name = `${this.#prefix}${kind}.${randomBytes(8).toString("hex")}.${sessionId}`;
    const file = join(this.#folder, name);
    const write = (): Promise<void> =>
      mkdir(this.#folder, { recursive: true, mode: 0o700 })
        .then(() => writeFile(file, "", { mode: 0o600 }))
        .catch(ignore);
    let written = write();
    const renewing = setInterval(() => {
      written = written.then(write);
    }, RENEW_MS).unref();
    return {
      posted: written,
      withdraw: () => {
        clearInterval(renewing);
        return written.then(() => rm(file, { force: true })).catch(ignore);
      },
    };
  }

  /** The session id of each notice of that kind, which may be empty. Those that have lapsed are removed. */
  async list(kind: Kind): Promise<string[]> {
    const start = `${this.#prefix}${kind}.`;
    const ids: string[] = [];
    for (const name of (await readdir(this.#folder).catch(ignore)) ?? []) {
      if (!name.startsWith(start)) continue;
      const file = join(this.#folder, name);
      const found = await stat(file).catch(ignore);
      if (found && Date.now() - found.mtimeMs < LAPSE_MS)
        ids.push(name.slice(start.length).replace(/^\w+\./, ""));
      else if (found) await rm(file, { force: true }).catch(ignore);
    }
    return ids;
  }
}
