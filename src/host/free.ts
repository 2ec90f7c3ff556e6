import { MessageChannel } from "node:worker_threads";

/** Frees its memory now. An instance makes so little garbage that it might not be collected for hours. */
export function free({ buffer }: Buffer): void {
  const { port1 } = new MessageChannel();
  port1.close();
  port1.postMessage(null, [buffer as ArrayBuffer]);
}
