import { LRUCache } from "lru-cache";

const MAX_CLIENTS = 10_000;

/** Notices a client whose results come from one package and then from another. */
export class PackageWatch {
  readonly #packages = new LRUCache<string, string>({ max: MAX_CLIENTS });

  /** What to tell the client, if its last result came from another package. */
  note(client: string, packageName: string | undefined): string | undefined {
    const earlier = this.#packages.get(client);
    if (packageName === undefined || packageName === earlier) return undefined;
    this.#packages.set(client, packageName);
    return (
      earlier &&
      `The application was deployed again. This client's earlier results came from ${earlier}, and it now gets them ` +
        `from ${packageName}. If they must all come from one version, run it again.`
    );
  }
}
