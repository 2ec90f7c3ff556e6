// Which npm packages a deploy ships whole. The profile has their names, so the next deploy keeps them.
import { invalid } from "../errors.js";
import type { Service } from "../profile/model.js";
import type { Setting } from "../profile/settings.js";
import { HOST_ENV } from "../protocol/host-variables.js";
import { packageNameOf, SDK_NAME } from "./npm-packages.js";

export interface Externals {
  names: string[];
  /** Those of them that only the earlier deploy named. */
  kept: string[];
}

/** Names of packages, with commas or blanks. */
export function parseExternals(text: string): string[] {
  const names = text.split(/[\s,]+/).filter(Boolean);
  for (const name of names) {
    const whole = packageNameOf(name);
    if (whole === SDK_NAME) throw invalid(`Every package has ${SDK_NAME} already. Leave it out.`);
    if (whole !== name)
      throw invalid(
        `"${name}" is not the name of an npm package. Give ${whole ?? "one such as sql.js or @scope/name"}.`,
      );
  }
  return names;
}

export function isExternalSetting({ key }: Setting): boolean {
  return ["external", `service.env.${HOST_ENV.EXTERNAL}`].includes(key.join("."));
}

/** The flags add to the earlier deploy's list, or to that of a setting, which replaces it. */
export function externalsOf(flags: string[], settings: Setting[], earlier: Service | undefined): Externals {
  const given = settings.findLast(isExternalSetting);
  const base = parseExternals(String((given ? given.value : earlier?.env[HOST_ENV.EXTERNAL]) ?? ""));
  return {
    names: [...new Set([...base, ...flags])].sort(),
    kept: given ? [] : base.filter((name) => !flags.includes(name)),
  };
}
