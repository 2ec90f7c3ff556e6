import { invalid } from "../errors.js";
import type { Edition } from "../symphony/install.js";

export interface HostSize {
  slots: number;
  gpus: number;
}

/** The hosts that a grid has of its own. */
export interface GridSize {
  hosts: number;
  slots: number;
  /** How many made-up GPUs a host has. None by default. */
  gpus?: number | undefined;
  /** Only this many hosts have them, the last ones. All by default. */
  gpuHosts?: number | undefined;
}

/** What a local grid is started with. */
export interface LocalGridSettings extends GridSize {
  home: string;
  /** Added to each acknowledgement of a task. */
  latencyMs: number;
  /** The leaves of the consumer tree. Without them any consumer is accepted, as on Developer Edition. */
  consumers?: string[] | undefined;
  /** Versions of Python to have soamapi for, besides the usual ones. */
  pythonApis?: string[] | undefined;
  /** A grid by default. */
  edition?: Edition | undefined;
}

export function checkGpuHosts({ hosts, gpus, gpuHosts }: GridSize): void {
  if (gpuHosts === undefined) return;
  if (!gpus) throw invalid("--gpu-hosts needs --gpus, which says how many GPUs each of them has.");
  if (gpuHosts > hosts) throw invalid(`--gpu-hosts cannot be more than --hosts, which is ${hosts}.`);
}
