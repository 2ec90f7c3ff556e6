// What differs, for a worker, between Scaler's releases. No message carries a version, but the release that
// renumbered the messages also raised the version in the transport's greeting.

export interface Dialect {
  /** The releases known to speak it. */
  releases: string;
  clientDisconnectTag: number;
  leave: { tag: number; namesWorker: boolean };
}

/** By the last byte of the greeting. */
export const DIALECTS: ReadonlyMap<number, Dialect> = new Map([
  [1, { releases: "2.3 to 2.6", clientDisconnectTag: 20, leave: { tag: 11, namesWorker: true } }],
  [2, { releases: "2.7 and later", clientDisconnectTag: 18, leave: { tag: 26, namesWorker: false } }],
]);
