// Sends tasks to a service that may be unable to start.
import { hasCode, TimeoutError } from "../errors.js";
import type { Profile, Service } from "../profile/model.js";
import { RUNNER_SESSION_TYPE, RunnerClient } from "../runner/client.js";
import type { Versions } from "../runner/envelope.js";
import { type ConnectOptions, connect } from "../soam/connection.js";
import type { Session } from "../soam/session.js";
import type { Log } from "../support/log.js";
import { deferred, ignore } from "../support/waits.js";
import type { Install } from "../symphony/install.js";
import { type StartFailure, startLogPrefix, watchStartFailures } from "./start-logs.js";

export interface TestOptions {
  credentials: Pick<ConnectOptions, "user" | "password">;
  testTimeoutMs: number;
  signal: AbortSignal;
  log: Log;
}

export type TestResult = Versions & { host: string };

/** Once a host has said that it cannot start the service, the others get this share of the timeout. */
const SHARE_AFTER_FAILURE = 1 / 8;

export function mainService({ services }: Profile): Service | undefined {
  return services.find(({ isDefault }) => isDefault);
}

export function runsRunner(profile: Profile): boolean {
  return Boolean(mainService(profile)?.env.SOAM_BRIDGE_ALLOW);
}

export async function withRunner<T>(
  profile: Profile,
  { credentials, signal }: TestOptions,
  use: (runner: RunnerClient, session: Session) => Promise<T>,
): Promise<T> {
  const connection = await connect(profile.application, { ...credentials, signal });
  try {
    const type = profile.sessionTypes.find(({ name }) => name === RUNNER_SESSION_TYPE)?.name;
    const session = await connection.createSession({ name: "soam-bridge test", type, signal });
    return await use(new RunnerClient(session), session);
  } finally {
    await connection.close().catch(ignore);
  }
}

/** Follows `work`, which waits for a service to start, unless hosts report that it cannot. */
export async function unlessStartFails<T>(
  prefix: string | undefined,
  timeoutMs: number,
  work: () => Promise<T>,
  onFailure: (failure: StartFailure) => void = ignore,
): Promise<T> {
  const failures: StartFailure[] = [];
  const givenUp = deferred<never>();
  let timer: NodeJS.Timeout | undefined;
  const watch = await watchStartFailures(prefix, (failure) => {
    failures.push(failure);
    onFailure(failure);
    timer ??= setTimeout(
      () => givenUp.reject(new TimeoutError("No host started it.")),
      timeoutMs * SHARE_AFTER_FAILURE,
    );
  });
  try {
    return await Promise.race([work(), givenUp.promise]).finally(watch.stop);
  } catch (cause) {
    if (!hasCode(cause, "TIMEOUT") || failures.length === 0) throw cause;
    const reasons = failures.slice(0, 5).map(({ host, reason }) => `On ${host}: ${reason}`);
    throw new TimeoutError(`The service cannot start.\n${reasons.join("\n")}`, { cause });
  } finally {
    clearTimeout(timer);
  }
}

/** Null for a service that is not ours, whose messages are unknown. `onSession` learns the test's own session. */
export async function runTestTask(
  install: Install,
  profile: Profile,
  options: TestOptions,
  onSession: (id: string) => void = ignore,
): Promise<TestResult | null> {
  if (!runsRunner(profile)) return null;
  const { testTimeoutMs: timeoutMs, signal, log } = options;
  log.info(`Running a test task on ${profile.application}`);
  return withRunner(profile, options, async (runner, session) => {
    onSession(session.id);
    const { host, versions } = await unlessStartFails(
      startLogPrefix(install, mainService(profile)),
      timeoutMs,
      () => runner.probe({ signal, timeoutMs }),
      (failure) =>
        log.warn({ host: failure.host }, `The service cannot start on ${failure.host}: ${failure.reason}`),
    );
    return { host, ...versions };
  });
}
