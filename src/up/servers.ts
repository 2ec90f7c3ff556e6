import type { SoamError } from "../errors.js";
import { formatAddress } from "../scaler/address.js";
import { oncePerMinute } from "../support/log.js";
import type { Verdict } from "./account-filter.js";
import { loopback, type Ports } from "./ports.js";
import { hasStorageServer } from "./python.js";
import { Server, type ServerSettings } from "./server.js";

/** Scaler's storage server and scheduler, on loopback. */
export class ScalerServers {
  readonly #ports: Ports;
  readonly #storage: Server | undefined;
  readonly #scheduler: Server;

  /** Both start to load at once. */
  constructor(release: string, ports: Ports, given: Omit<ServerSettings, "onStranger">) {
    const at = (port: number): string => formatAddress(loopback(port));
    const isNews = oncePerMinute();
    const onStranger = ({ port, uid }: Verdict): void => {
      if (uid === undefined) given.log.debug(`Dropped a connection to port ${port} whose owner had left`);
      else if (isNews(String(uid)))
        given.log.warn(
          { uid, port },
          `Another account (uid ${uid}) connected to Scaler's port ${port}, and was turned away unheard. To let other accounts run code as you, give --allow-other-accounts.`,
        );
    };
    const settings = { ...given, onStranger };
    this.#ports = ports;
    this.#storage = hasStorageServer(release)
      ? new Server("object_storage_server", [at(ports.storage)], settings)
      : undefined;
    const args = [
      ...[at(ports.scheduler), "--protected", "--monitor-address", at(ports.monitor)],
      ...(this.#storage ? ["--object-storage-address", at(ports.storage)] : []),
    ];
    this.#scheduler = new Server("scheduler", args, settings);
  }

  /** Resolves with why the first of them ended. */
  get ended(): Promise<SoamError> {
    return Promise.race([this.#storage?.ended ?? [], this.#scheduler.ended].flat());
  }

  async listen(signal: AbortSignal): Promise<void> {
    const { scheduler, storage, monitor } = this.#ports;
    // The scheduler connects to the storage as it starts.
    await this.#storage?.listen([storage], signal);
    await this.#scheduler.listen([scheduler, monitor], signal);
  }

  async kill(): Promise<void> {
    await Promise.all([this.#scheduler.kill(), this.#storage?.kill()]);
  }
}
