import { SoamError } from "../errors.js";
import type { Profile, Service } from "../profile/model.js";
import { HOST_ENV } from "../protocol/host-variables.js";
import { didYouMean } from "../support/suggest.js";

export function isRunner(service: Service | undefined): boolean {
  return Boolean(service?.env[HOST_ENV.ALLOW]);
}

/** The one that is named. Or else the usual one, unless that is the site's own and the runner is beside it. */
export function chooseService(
  { application, services }: Profile,
  name?: string,
  usualName?: string,
): Service | undefined {
  const named = (wanted: string | undefined): Service | undefined =>
    services.find((each) => each.name === wanted);
  if (name === undefined) {
    const usual = named(usualName) ?? services.find(({ isDefault }) => isDefault);
    return isRunner(usual) ? usual : (services.find(isRunner) ?? usual);
  }
  if (named(name)) return named(name);
  const names = services.map((each) => each.name);
  const hint = didYouMean(name, names) || ` It has: ${names.join(", ")}.`;
  throw new SoamError("INVALID_ARGUMENT", `${application} has no service ${name}.${hint}`);
}
