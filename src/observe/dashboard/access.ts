// Who may see the dashboard.
import { createHash, createHmac, randomBytes, timingSafeEqual } from "node:crypto";
import { isIP } from "node:net";
import type { Credentials } from "./view.js";

export const newSecret = (): string => randomBytes(16).toString("hex");

const digest = (text: string): Buffer => createHash("sha256").update(text).digest();
const isSame = (a: string, b: string): boolean => timingSafeEqual(digest(a), digest(b));

export const isLoopback = (address: string): boolean =>
  address === "::1" || (isIP(address) === 4 && address.startsWith("127."));

/**
 * A web site that points its own name at this machine still sends that name as `Host`. So only `names` are admitted, and IP
 * addresses, which cannot be pointed elsewhere. The port is not checked, since an SSH tunnel may have another.
 */
export function isOwnHost(header: string | undefined, names: string[], isOnLoopback: boolean): boolean {
  const [, bracketed, plain] = /^(?:\[([\da-f:.]+)\]|([\w.-]+))(?::\d{1,5})?$/i.exec(header ?? "") ?? [];
  const host = (bracketed ?? plain ?? "").toLowerCase();
  if (isIP(host)) return !isOnLoopback || isLoopback(host);
  return ["localhost", ...names].some((name) => name.toLowerCase() === host);
}

/**
 * The token may outlast this process, and another account may listen on the port once it has ended. So an open page
 * sends only a pass, which ends with the process. It sends the token again only to a server that proves that it has it.
 */
export class Access {
  readonly #token: string;
  readonly #pass = newSecret();

  constructor(token: string) {
    this.#token = token;
  }

  isToken(given: string | null): boolean {
    return isSame(given ?? "", this.#token);
  }

  isPass(authorization: string | undefined): boolean {
    return isSame(authorization ?? "", `Bearer ${this.#pass}`);
  }

  proofFor(challenge: string): string {
    return createHmac("sha256", this.#token).update(challenge).digest("hex");
  }

  credentials(): Credentials {
    const challenge = newSecret();
    return { pass: this.#pass, challenge, proof: this.proofFor(challenge) };
  }
}
