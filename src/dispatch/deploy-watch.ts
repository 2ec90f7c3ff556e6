import { pause } from "../support/back-off.js";
import { findInstall } from "../symphony/install.js";
import { DeployNotices } from "./deploy-notices.js";

const POLL_MS = 1000;

/** Tells a dispatcher when a deploy would like its sessions closed, and when that is over. */
export class DeployWatch {
  readonly notices: DeployNotices;
  #runs = 0;

  constructor(application: string) {
    this.notices = new DeployNotices(findInstall(), application);
  }

  /** Until the result is called, no deploy's wish is passed on. */
  beginRun(): () => void {
    this.#runs++;
    return () => void this.#runs--;
  }

  async watch(tell: (news: "deploy-waiting" | "deploy-over") => void, signal: AbortSignal): Promise<void> {
    const { notices } = this;
    // Clears away what killed processes have left.
    await Promise.all([notices.list("session"), notices.list("opening")]);
    for (let wasUnderWay = false; !signal.aborted; await pause(POLL_MS, signal)) {
      const isUnderWay = (await notices.list("deploy")).length > 0;
      if (isUnderWay && this.#runs === 0) tell("deploy-waiting");
      else if (wasUnderWay && !isUnderWay) tell("deploy-over");
      wasUnderWay = isUnderWay;
    }
  }
}
