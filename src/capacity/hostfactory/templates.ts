// How a configuration's host types and HostFactory's templates correspond.
import { invalid } from "../../errors.js";
import { didYouMean } from "../../support/suggest.js";
import type { Config } from "../daemon/config.js";
import type { OfferedType } from "../planner/policy.js";

export interface HostFactoryTemplate {
  prov_name: string;
  template_name: string;
}

/** What a requestor asks for, by host type. */
export function templatesToOrder({ file, hostTypes, hostfactory }: Config): Map<string, HostFactoryTemplate> {
  const names = hostTypes.map(({ name }) => name);
  const own = new Map(Object.entries(hostfactory.templates));
  const stray = [...own.keys()].find((name) => !names.includes(name));
  if (stray !== undefined)
    throw invalid(`${file}: hostfactory.templates.${stray} names no host type.${didYouMean(stray, names)}`);
  for (const type of hostTypes) {
    const twin = hostTypes.find(
      ({ cores, gpus, memoryMiB }) =>
        cores === type.cores && (gpus !== type.gpus || memoryMiB !== type.memoryMiB),
    );
    if (twin)
      throw invalid(
        `${file}: ${type.name} and ${twin.name} differ in GPUs or memory but not in cores, which is all that HostFactory says of a host. Give each a requestor of its own.`,
      );
  }
  return new Map(
    names.map((name) => {
      const { provider = hostfactory.provider, template = name } = own.get(name) ?? {};
      if (provider) return [name, { prov_name: provider, template_name: template }];
      throw invalid(
        `${file}: no provider is named for ${name}. Add a [hostfactory] table with provider = "NAME".`,
      );
    }),
  );
}

/** The type that a host of this size is taken for. A cloud may count a template's cores in another way than we do. */
export function nearestType(
  types: OfferedType[],
  { ncpus, ncores }: { ncpus?: number | null; ncores?: number | null },
): OfferedType {
  const distance = ({ cores }: OfferedType): number => Math.abs(cores - (ncpus || 1) * (ncores || 1));
  return types.reduce((best, type) => (distance(type) < distance(best) ? type : best));
}

/** A provider's templates must state their memory. */
export function checkOffered({ file, hostTypes }: Config): void {
  const type = hostTypes.find(({ memoryMiB }) => memoryMiB === undefined);
  if (type)
    throw invalid(`${file}: HostFactory needs each template's memory. Give ${type.name} a memory_mib.`);
}
