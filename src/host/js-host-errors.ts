import { constants } from "node:os";

/** Besides the system's own: names that cannot be looked up, and modules that cannot be found or loaded. */
const CODES = new Set<unknown>([
  ...Object.keys(constants.errno),
  "EAI_AGAIN",
  "ENOTFOUND",
  "MODULE_NOT_FOUND",
  "ERR_MODULE_NOT_FOUND",
  "ERR_DLOPEN_FAILED",
]);

/** libuv has no name for some errors, such as a stale NFS handle. */
const NUMBERS = new Set<unknown>(Object.values(constants.errno).map((number) => -number));

/** Whether a call that threw this might succeed on another host. */
export function mayBeHost(thrown: unknown): boolean {
  try {
    const { code, errno, syscall } = thrown as NodeJS.ErrnoException;
    return CODES.has(code) || (typeof syscall === "string" && NUMBERS.has(errno));
  } catch {
    // Anything can be thrown, even null.
    return false;
  }
}
