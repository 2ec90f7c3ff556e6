// What the profile's variables tell an instance about sharing its host.
import { HOST_ENV, type HostVariable } from "./host-variables.js";

export interface HostSettings {
  /** For everything that the instance starts. */
  env: NodeJS.ProcessEnv;
  /** Those of the libraries' thread counts that the site has left to the runner. */
  threadVariables: string[];
  taskTimeoutMs: number | undefined;
  tasksPerInterpreter: number | undefined;
  /** Whether the launcher has run a set-up, and left it to the service to remove the start log. */
  isPrepared: boolean;
  /** Whether Python must start before the instance may take a task. */
  mustStartPython: boolean;
  /** What went wrong in the launcher, for an instance that starts all the same in order to say so. */
  problem: string | undefined;
}

// service-package/python/soam_bridge_host.py has the same two.
const CREDENTIAL = /^(SOAM|EGO)_(\w*_)?(USER(NAME)?$|PASSW|CRED|TOKEN|SECRET)/;
const THREAD_VARIABLES = ["OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"];

export function threadsFor(variables: string[], cores: number): NodeJS.ProcessEnv {
  return Object.fromEntries(variables.map((name) => [name, String(cores)]));
}

export function hostSettingsOf(inherited: NodeJS.ProcessEnv): HostSettings {
  const count = (name: HostVariable): number | undefined => {
    const text = inherited[HOST_ENV[name]];
    if (!text || /^[1-9]\d*$/.test(text)) return text ? Number(text) : undefined;
    throw new Error(`The profile's ${HOST_ENV[name]} is "${text}". Set it to a whole number above 0.`);
  };
  const threadVariables = THREAD_VARIABLES.filter((name) => inherited[name] === undefined);
  const kept = Object.entries(inherited).filter(([name]) => !CREDENTIAL.test(name));
  const seconds = count("TASK_TIMEOUT");
  const isPrepared = Boolean(inherited[HOST_ENV.PREPARED]);
  return {
    env: { ...Object.fromEntries(kept), ...threadsFor(threadVariables, 1) },
    threadVariables,
    taskTimeoutMs: seconds && seconds * 1000,
    tasksPerInterpreter: count("TASKS_PER_INTERPRETER"),
    isPrepared,
    mustStartPython: isPrepared && !inherited[HOST_ENV.ANSWER_FAILURES],
    problem: inherited[HOST_ENV.PROBLEM] || undefined,
  };
}
