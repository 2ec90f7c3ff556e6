// Sends tasks to a service that may be unable to start.

import { chooseService, isRunner } from "../dispatch/choose-service.js";
import { identifyService } from "../dispatch/identify.js";
import { RUNNER_SESSION_TYPE, RunnerClient } from "../dispatch/runner-client.js";
import { hasCode, TimeoutError } from "../errors.js";
import type { Profile, Service } from "../profile/model.js";
import type { Origin, Versions } from "../protocol/envelope.js";
import { HOST_ENV } from "../protocol/host-variables.js";
import { type StartFailure, startLogPrefix, watchStartFailures } from "../protocol/start-logs.js";
import { connect } from "../soam/connection.js";
import type { Session } from "../soam/session.js";
import type { Log } from "../support/log.js";
import { deferred, ignore } from "../support/waits.js";
import type { Credentials } from "../symphony/credentials.js";
import type { Install } from "../symphony/install.js";

export interface TestOptions {
  credentials: Credentials;
  /** Where the application has several. */
  service?: string | undefined;
  testTimeoutMs: number;
  signal: AbortSignal;
  log: Log;
}

export type TestResult = Versions & { host: string };

/** Once a host has said that it cannot start the service, the others get this share of the timeout. */
const SHARE_AFTER_FAILURE = 1 / 8;

export function runsRunner(profile: Profile, service?: string): boolean {
  return isRunner(chooseService(profile, service));
}

/** Of the services that get test tasks, all but the Node runner are written in Python. */
export function isPythonService(service: Service | undefined): boolean {
  return !isRunner(service) || Boolean(service?.env[HOST_ENV.PYTHON_SERVICE]);
}

/** Recognises Scaler's own Python services by their file names. No task is sent to any other service but the runner. */
export function isScalersService(service: Service | undefined): boolean {
  return /\b(pickle_runner|scaler_service)\.py\b/.test(service?.startCmd ?? "");
}

export async function withRunner<T>(
  profile: Profile,
  { service: name, credentials, signal, testTimeoutMs }: TestOptions,
  use: (runner: RunnerClient) => Promise<T>,
  onSession: (id: string) => void = ignore,
): Promise<T> {
  const service = chooseService(profile, name);
  const connection = await connect(profile.application, { ...credentials, signal });
  try {
    const type = profile.sessionTypes.find(({ name }) => name === RUNNER_SESSION_TYPE)?.name;
    const createSession = async (): Promise<Session> => {
      const session = await connection.createSession({
        name: "soam-bridge test",
        type,
        serviceName: service?.name,
        signal,
      });
      onSession(session.id);
      return session;
    };
    // Only between C++ and Python is the byte encoding in doubt.
    return await use(
      isPythonService(service)
        ? (await identifyService(createSession, { signal, timeoutMs: testTimeoutMs })).runner
        : new RunnerClient(await createSession()),
    );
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
  const cancellation = deferred<never>();
  let timer: NodeJS.Timeout | undefined;
  const watch = await watchStartFailures(prefix, (failure) => {
    failures.push(failure);
    onFailure(failure);
    timer ??= setTimeout(
      () => cancellation.reject(new TimeoutError("No host started it.")),
      timeoutMs * SHARE_AFTER_FAILURE,
    );
  });
  try {
    return await Promise.race([work(), cancellation.promise]).finally(watch.stop);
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
  if (!runsRunner(profile, options.service)) return null;
  const { testTimeoutMs: timeoutMs, signal, log } = options;
  log.info(`Running a test task on ${profile.application}`);
  const cancellation = new AbortController();
  const own = { ...options, signal: AbortSignal.any([signal, cancellation.signal]) };
  let testing: Promise<Origin & { versions: Versions }> | undefined;
  try {
    const { host, versions } = await unlessStartFails(
      startLogPrefix(install, chooseService(profile, options.service)),
      timeoutMs,
      () =>
        (testing = withRunner(
          profile,
          own,
          (runner) => runner.probe({ signal: own.signal, timeoutMs }),
          onSession,
        )),
      (failure) =>
        log.warn({ host: failure.host }, `The service cannot start on ${failure.host}: ${failure.reason}`),
    );
    return { host, ...versions };
  } finally {
    // Its session must be closed before anything is put back.
    cancellation.abort();
    await testing?.catch(ignore);
  }
}
