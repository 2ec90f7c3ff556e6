import { SoamError } from "../errors.js";
import { CALL_KINDS, type CallKind } from "../runner/envelope.js";

/** What an application's service is: the runner, or a user's own ServiceContainer. */
export type ServiceSpec =
  | { kind: "runner"; allow: CallKind[]; python: string | undefined; module: string | undefined }
  | { kind: "own"; file: string };

export interface ServiceChoices {
  /** As the compute hosts know it. */
  python?: string | undefined;
  module?: string | undefined;
  allow?: CallKind[] | undefined;
  service?: string | undefined;
}

export function parseKinds(text: string): CallKind[] {
  const names = text.split(",").map((name) => name.trim());
  const unknown = names.find((name) => !(CALL_KINDS as readonly string[]).includes(name));
  if (unknown === undefined) return CALL_KINDS.filter((kind) => names.includes(kind));
  throw invalid(`"${unknown}" is not a kind of call. List some of ${CALL_KINDS.join(", ")}, with commas.`);
}

export function specOf({ python, module, allow, service }: ServiceChoices): ServiceSpec {
  if (service) {
    if (python || module || allow)
      throw invalid("--service replaces the runner, so leave out --python, --module and --allow.");
    return { kind: "own", file: service };
  }
  const needs = [
    ["scaler", "--python", python],
    ["call", "--module", module],
  ] as const;
  const kinds = allow ?? needs.filter(([, , given]) => given).map(([kind]) => kind);
  if (kinds.length === 0)
    throw invalid("Say what to deploy: --python PATH, --module FILE, --allow KINDS or --service FILE.");
  for (const [kind, flag, given] of needs) {
    if (kinds.includes(kind) && !given) throw invalid(`--allow ${kind} needs ${flag}.`);
    if (!kinds.includes(kind) && given)
      throw invalid(`${flag} has no use unless --allow names ${kind}. Add it.`);
  }
  return { kind: "runner", allow: kinds, python, module };
}

function invalid(message: string): SoamError {
  return new SoamError("INVALID_ARGUMENT", message);
}
