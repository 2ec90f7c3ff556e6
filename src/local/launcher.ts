import { readFile } from "node:fs/promises";
import { join } from "node:path";
import type { Profile, Service } from "../profile/model.js";
import type { Log } from "../support/log.js";
import type { Install } from "../symphony/install.js";
import { launchOf } from "./launch.js";
import type { Launch } from "./service-process.js";
import type { GridFault } from "./session.js";
import type { HostSize } from "./settings.js";
import type { GridStore } from "./store.js";

/** One instance that is about to start. */
export interface InstanceStart {
  profile: Profile;
  service: Service;
  host: string;
  size: HostSize;
  /** Lets the broker tell which instance has connected. */
  token: string;
  logFile: string;
}

const SHOWN_LOG_LENGTH = 1000;

/** Does the file work of starting an instance: its package, its command line and its log. */
export class InstanceLauncher {
  readonly #install: Install;
  readonly #store: GridStore;
  readonly #log: Log;
  readonly #logFolder: string;
  #logFiles = 0;

  constructor(install: Install, store: GridStore, log: Log) {
    this.#install = install;
    this.#store = store;
    this.#log = log;
    this.#logFolder = join(install.home, "logs");
  }

  newLogFile(application: string, host: string): string {
    return join(this.#logFolder, `${application}.${host}.${++this.#logFiles}.log`);
  }

  /** Unpacks the package, and gives the launch and the fields of the CreateService call. */
  async prepare(start: InstanceStart): Promise<{ launch: Launch; context: string[] }> {
    const { profile, service, host, size, token, logFile } = start;
    const deployDirectory = await this.#unpack(start);
    const placement = { install: this.#install, host, size, deployDirectory, token, logFile };
    return {
      launch: launchOf(service, placement, process.env),
      context: [service.name, profile.application, profile.consumer, deployDirectory, this.#logFolder],
    };
  }

  /** Logs the failure, and returns that text. It quotes the instance's log, which a throwaway grid deletes. */
  async reportFailure(
    { profile, logFile }: InstanceStart,
    { text, hint, thrown }: GridFault,
  ): Promise<string> {
    const logged = (await readFile(logFile, "utf8").catch(() => "")).trim().slice(-SHOWN_LOG_LENGTH);
    const report = [`${profile.application}: ${text}`, hint, thrown?.text, logged].filter(Boolean).join("\n");
    this.#log.warn(report);
    return report;
  }

  async #unpack({ profile, service, host }: InstanceStart): Promise<string> {
    if (!service.packageName) return "";
    const stored = this.#store.findPackage(service.packageName, profile.consumer);
    if (!stored) throw new Error(`the package ${service.packageName} is no longer deployed.`);
    return this.#store.unpack(stored, host);
  }
}
