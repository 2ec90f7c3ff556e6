import { once } from "node:events";
import type { Command } from "commander";
import { createLog } from "../../support/log-output.js";
import { type ListenAddress, listenAddress } from "../options/listen.js";
import { FREE_PORT, isJournal, openDashboard } from "../run-dashboard.js";
import { applicationName, print } from "../shared.js";
import { watchSignals } from "../signals.js";

export function addDashboard(program: Command): void {
  program
    .command("dashboard")
    .description("serve a live page of your bridges, Pools and Executors on this machine")
    .argument("[app]", "show only this application's", applicationName)
    .option(
      "--listen <address>",
      "this port of loopback, or HOST:PORT (default: a free port of loopback)",
      listenAddress,
    )
    .action(async (application: string | undefined, { listen = FREE_PORT }: { listen?: ListenAddress }) => {
      const stopped = once(watchSignals().stop, "abort");
      const dashboard = await openDashboard(listen, createLog({ isBrief: true }), {
        shows: ({ process }) => application === undefined || process.application === application,
        onFailure(error) {
          throw error;
        },
      });
      print(isJournal(process.stdout) ? dashboard.notice : dashboard.url);
      if (process.stderr.isTTY)
        process.stderr.write("soam-bridge: Open that in a browser. Ctrl-C stops it.\n");
      await stopped;
      await dashboard.close();
    });
}
