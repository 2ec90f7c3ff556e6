import { SoamError } from "../errors.js";

/** Who to log on to the grid as. */
export interface Credentials {
  /** The default is `$SOAM_USER`, or else Guest. */
  user?: string | undefined;
  /** The default is `$SOAM_PASSWORD`, or else Guest. */
  password?: string | undefined;
}

/** Whether `connect`, or one of Symphony's commands, gave the grid a password and the grid rejected it. */
export function isPasswordRefusal(error: unknown): boolean {
  return error instanceof SoamError && error.reason === "PASSWORD_REJECTED";
}

/**
 * Remembers a password that the grid rejected, so that no logon is tried with it until it changes. Each try
 * would count towards locking the account. Keep one for each place that a password is read from.
 */
export class PasswordLockout {
  #rejected: Credentials | undefined;

  /** Whether the password that was last seen had been rejected. */
  get isLocked(): boolean {
    return this.#rejected !== undefined;
  }

  /** Whether a logon may be tried with these. A changed password ends the lock-out. */
  allows({ password }: Credentials): boolean {
    if (this.#rejected?.password !== password) this.#rejected = undefined;
    return !this.isLocked;
  }

  /** Takes any error from a use of these credentials. Returns whether it was a rejection of the password. */
  noteFailure({ password }: Credentials, error: unknown): boolean {
    const isRefusal = isPasswordRefusal(error);
    if (isRefusal) this.#rejected = { password };
    return isRefusal;
  }
}
