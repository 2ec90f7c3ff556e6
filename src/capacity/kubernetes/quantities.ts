// Kubernetes' own arithmetic for what a pod requests. Amounts are in thousandths, which keeps sums exact.
import { unreadable } from "../batch/commands.js";

export type Quantities = Record<string, string>;

export interface Resources {
  requests?: Quantities | undefined;
  limits?: Quantities | undefined;
}

export interface PodResources {
  containers: { resources?: Resources | undefined }[];
  initContainers?: { resources?: Resources | undefined; restartPolicy?: string | undefined }[] | undefined;
  overhead?: Quantities | undefined;
  resources?: Resources | undefined;
}

type Amounts = Map<string, bigint>;

export const GPU = "nvidia.com/gpu";
const QUANTITY = /^\+?(?=\.?\d)(\d*)(?:\.(\d*))?(?:([KMGTPE])i|([numkMGTPE])|[eE]([+-]?\d+))?$/;
const POWERS_OF_TEN: Record<string, number> = { n: -9, u: -6, m: -3, k: 3, M: 6, G: 9, T: 12, P: 15, E: 18 };

/** Reads `1500m`, `2Gi`, `2G` or `2e9`. Like Kubernetes, it rounds up. */
export function thousandths(quantity: string): bigint {
  const [, whole, fraction = "", binary, decimal = "", exponent = "0"] = QUANTITY.exec(quantity) ?? [];
  if (whole === undefined) throw unreadable("kubectl", quantity);
  const digits = BigInt(whole + fraction) * 1024n ** BigInt(binary ? "KMGTPE".indexOf(binary) + 1 : 0);
  const power = 3 - fraction.length + (POWERS_OF_TEN[decimal] ?? Number(exponent));
  // Kubernetes accepts 1e999999, and one such pod must not stop the reading of all.
  const scale = 10n ** BigInt(Math.min(Math.abs(power), 30));
  return power >= 0 ? digits * scale : (digits + scale - 1n) / scale;
}

function amountsOf(quantities: Quantities = {}): Amounts {
  return new Map(Object.entries(quantities).map(([name, quantity]) => [name, thousandths(quantity)]));
}

/** A limit with no request is also the request. */
const requestedBy = ({ requests, limits }: Resources = {}): Amounts => amountsOf({ ...limits, ...requests });

function combine(first: Amounts, second: Amounts, by: (a: bigint, b: bigint) => bigint): Amounts {
  const combined = new Map(first);
  for (const [name, amount] of second) combined.set(name, by(first.get(name) ?? 0n, amount));
  return combined;
}

const plus = (first: Amounts, second: Amounts): Amounts => combine(first, second, (a, b) => a + b);
const larger = (first: Amounts, second: Amounts): Amounts =>
  // biome-ignore lint/complexity/useMathMinMax: Math.max takes no bigint.
  combine(first, second, (a, b) => (a > b ? a : b));

function amountsOfPod({ containers, initContainers = [], overhead, resources }: PodResources): Amounts {
  // Init containers run one at a time, each beside the sidecars that were started before it.
  let sidecars: Amounts = new Map();
  let startUp: Amounts = new Map();
  for (const container of initContainers) {
    const together = plus(sidecars, requestedBy(container.resources));
    if (container.restartPolicy === "Always") sidecars = together;
    startUp = larger(startUp, together);
  }
  const running = containers.map((container) => requestedBy(container.resources)).reduce(plus, sidecars);
  // A request of the pod as a whole replaces its containers'. Its limit counts only where they have none.
  const own = new Map([
    ...amountsOf(resources?.limits),
    ...larger(running, startUp),
    ...amountsOf(resources?.requests),
  ]);
  return plus(own, amountsOf(overhead));
}

export interface PodSize {
  cores: number;
  gpus: number;
  memoryMiB: number;
  /** The names of whatever else it needs that not every node has, such as hugepages-2Mi. */
  others: string[];
}

export function sizeOfPod(spec: PodResources): PodSize {
  const amounts = amountsOfPod(spec);
  const whole = (name: string): number => Number(((amounts.get(name) ?? 0n) + 999n) / 1000n);
  return {
    // A pod that requests no CPU still needs a node, and keeps one busy.
    cores: Math.max(1, Number(amounts.get("cpu") ?? 0n)) / 1000,
    gpus: whole(GPU),
    memoryMiB: whole("memory") / 2 ** 20,
    others: [...amounts]
      .filter(([name, amount]) => amount > 0n && !["cpu", "memory", "ephemeral-storage", GPU].includes(name))
      .map(([name]) => name),
  };
}
