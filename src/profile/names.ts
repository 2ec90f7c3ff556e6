import { SoamError } from "../errors.js";

export function checkApplicationName(name: string): string {
  const problem = applicationNameProblem(name);
  if (!problem) return name;
  const message = `${JSON.stringify(name)} cannot name a Symphony application: ${problem}. Use a name like Risk.`;
  throw new SoamError("INVALID_ARGUMENT", message);
}

function applicationNameProblem(name: string): string | undefined {
  if (!/^[ -~]+$/.test(name)) return "it must be printable ASCII, and not empty";
  if (/[\\/:*?'|&<>]/.test(name)) return "it must not hold any of \\ / : * ? ' | & < >";
  if (name !== name.trim()) return "it must not start or end with a blank";
  if (name.startsWith("-")) return "Symphony's commands would take it for an option";
  return name === "all" ? "that name is reserved" : undefined;
}

export function checkConsumer(consumer: string): string {
  if (/^(\/[ -.0-~]+)+$/.test(consumer)) return consumer;
  const message = `${JSON.stringify(consumer)} is not a consumer. Give a path like /Desks/Risk.`;
  throw new SoamError("INVALID_ARGUMENT", message);
}

export function isPackageName(name: string): boolean {
  return /^[\w.]{1,1024}$/.test(name);
}

const DIGEST_LENGTH = 16;

/** Package names allow fewer characters than application names do. */
export function packageStem(application: string): string {
  return application.replace(/[^\w.]/g, "_");
}

export function packageNameFor(application: string, digest: string): string {
  return `${packageStem(application)}_${digest.slice(0, DIGEST_LENGTH)}`;
}

/** Whether deploy would have given it this name. */
export function isPackageOf(application: string, name = ""): boolean {
  const digest = name.slice(-DIGEST_LENGTH);
  return /^[\da-f]{16}$/.test(digest) && name === packageNameFor(application, digest);
}
