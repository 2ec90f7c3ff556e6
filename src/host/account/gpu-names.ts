// The names by which CUDA knows GPUs, and when two of them may be one device.

/** A GPU, as one instance names it. */
export interface Gpu {
  /** For CUDA_VISIBLE_DEVICES. */
  name: string;
  /** Only names of one kind can be compared: `uuid`, `mig`, or the order in which an index counts. */
  kind: string;
}

function parseGpu(name: string, order: string): Gpu | undefined {
  if (/^\d+$/.test(name)) return { name: String(Number(name)), kind: `index ${order}` };
  if (/^GPU-[\w-]+$/.test(name)) return { name, kind: "uuid" };
  // Drivers before R470 name a MIG device by its GPU and two numbers.
  if (/^MIG-GPU-[\w-]+\/\d+\/\d+$/.test(name)) return { name, kind: "mig path" };
  return /^MIG-[\w-]+$/.test(name) ? { name, kind: "mig" } : undefined;
}

function isSameName(a: Gpu, b: Gpu): boolean {
  if (a.kind !== b.kind) return false;
  // CUDA takes the start of a UUID for the whole.
  const [first = "", ...firstPath] = a.name.toLowerCase().split("/");
  const [second = "", ...secondPath] = b.name.toLowerCase().split("/");
  if (a.kind.startsWith("index")) return first === second;
  return (first.startsWith(second) || second.startsWith(first)) && firstPath.join() === secondPath.join();
}

/** Like CUDA, it stops at the first entry that names no device, such as -1. */
export function parseVisibleDevices(list: string, order = "FASTEST_FIRST"): Gpu[] {
  const gpus: Gpu[] = [];
  for (const entry of list.split(",")) {
    const gpu = parseGpu(entry.trim(), order);
    if (!gpu) break;
    if (!gpus.some((earlier) => isSameName(earlier, gpu))) gpus.push(gpu);
  }
  return gpus;
}

/** Reads `nvidia-smi -L`. A GPU that is divided into MIG devices is offered as those. */
export function parseGpuListing(text: string): Gpu[] {
  const names = text.split(/^(?=GPU \d+:)/m).flatMap((section) => {
    const uuids = [...section.matchAll(/\(UUID: ((?:GPU|MIG)-[\w/-]+)\)/g)].map(([, uuid]) => uuid);
    return uuids.length > 1 ? uuids.slice(1) : uuids;
  });
  return parseVisibleDevices(names.join());
}

/**
 * Nothing says which UUID an index stands for, since CUDA's order is its own. So names of different kinds are taken
 * for one device, unless one of `lists` has both.
 */
export function mayBeSameGpu(a: Gpu, b: Gpu, lists: Gpu[][]): boolean {
  if (a.kind === b.kind) return isSameName(a, b);
  return !lists.some((list) => [a, b].every((gpu) => list.some((each) => isSameName(each, gpu))));
}
