import { MessageChannel } from "node:worker_threads";

export const LARGE_BYTES = 16 * 2 ** 20;

/** Frees its memory now. An instance makes so little garbage that it might not be collected for hours. */
export function freeIfLarge({ buffer, length }: Buffer): void {
  if (length < LARGE_BYTES) return;
  const { port1 } = new MessageChannel();
  port1.close();
  port1.postMessage(null, [buffer as ArrayBuffer]);
}
