import { readProfile } from "../profile/read.js";
import { HOST_ENV } from "../protocol/host-variables.js";
import { readStartFailures, startLogPrefix } from "../protocol/start-logs.js";
import {
  listOpenSessions,
  type RegisteredApplication,
  requireApplication,
} from "../symphony/applications.js";
import { type Commands, unlessCommandFailed } from "../symphony/commands.js";
import { describeProfile } from "./change.js";
import { historyFile, readHistory } from "./history.js";

/** What `status APP --json` prints. */
export interface ApplicationStatus {
  application: string;
  enabled: boolean;
  consumer: string;
  /** `allow` is null unless the service is the runner. */
  services: { name: string; package: string | null; allow: string[] | null; python: string | null }[];
  sessions: number | null;
  tasks: RegisteredApplication["tasks"];
  /** As far as the hosts' logs can be read from here. */
  startFailures: { host: string; reason: string }[];
  /** What rollback would go back to, the nearest first. */
  earlier: { package: string | null; replaced: string }[];
}

export async function statusOf(commands: Commands, application: string): Promise<ApplicationStatus> {
  const { enabled, profile, tasks } = await requireApplication(commands, application);
  const { earlier } = await readHistory(historyFile(commands.install, application));
  const failures = await Promise.all(
    profile.services.map((service) => readStartFailures(startLogPrefix(commands.install, service))),
  );
  return {
    application,
    enabled,
    consumer: profile.consumer,
    services: profile.services.map(({ name, packageName, env }) => ({
      name,
      package: packageName ?? null,
      allow: env[HOST_ENV.ALLOW]?.split(",") ?? null,
      python: env[HOST_ENV.PYTHON] ?? null,
    })),
    sessions: enabled
      ? ((await listOpenSessions(commands, application).catch(unlessCommandFailed))?.length ?? null)
      : 0,
    tasks,
    startFailures: failures.flat().map(({ host, reason }) => ({ host, reason })),
    earlier: earlier
      .toReversed()
      .map(({ xml, replaced }) => ({ package: describeProfile(readProfile(xml)).package, replaced })),
  };
}
