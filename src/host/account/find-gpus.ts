import { messageOf } from "../../errors.js";
import { findProgram, runProgram, USUAL_PATH } from "../../support/programs.js";
import { type Gpu, parseGpuListing, parseVisibleDevices } from "./gpu-names.js";

export interface FoundGpus {
  gpus: Gpu[];
  /** Where they come from, or why there are none, as a clause. */
  source: string;
}

/** An instance may have an empty PATH. The last three are those of NVIDIA's containers, of some sites, and of WSL. */
const SMI_PATH = `${USUAL_PATH}:/usr/sbin:/usr/local/nvidia/bin:/opt/bin:/usr/lib/wsl/lib`;
/** Without persistence mode, it wakes each GPU in turn. */
const SMI_TIMEOUT_MS = 30_000;
const ASK_AGAIN_MS = 30_000;

async function askNvidiaSmi(env: NodeJS.ProcessEnv): Promise<FoundGpus & { hasFailed: boolean }> {
  const program = findProgram("nvidia-smi", `${env.PATH ?? ""}:${SMI_PATH}`);
  if (!program)
    return {
      gpus: [],
      source: "CUDA_VISIBLE_DEVICES is not set, and nvidia-smi was not found",
      hasFailed: true,
    };
  try {
    const { status, stdout, stderr } = await runProgram(program, ["-L"], { timeoutMs: SMI_TIMEOUT_MS, env });
    // It fails if one GPU does, and still lists the others.
    const gpus = parseGpuListing(stdout);
    if (status === 0 && gpus.length > 0) return { gpus, source: "nvidia-smi lists them", hasFailed: false };
    const said = `${stderr} ${stdout}`.trim().replace(/\s+/g, " ").slice(0, 500) || "(nothing)";
    return { gpus, source: `${program} -L said: ${said}`, hasFailed: true };
  } catch (error) {
    return { gpus: [], source: `nvidia-smi failed: ${messageOf(error)}`, hasFailed: true };
  }
}

/** Finds the GPUs that an instance may hand out, when they are first needed. */
export class GpuFinder {
  readonly #env: NodeJS.ProcessEnv;
  #found: FoundGpus | Promise<FoundGpus> | undefined;
  #goodUntil = Number.POSITIVE_INFINITY;

  constructor(env: NodeJS.ProcessEnv) {
    this.#env = env;
    const { CUDA_VISIBLE_DEVICES: list, CUDA_DEVICE_ORDER: order } = env;
    if (list !== undefined)
      this.#found = {
        gpus: parseVisibleDevices(list, order || undefined),
        source: `CUDA_VISIBLE_DEVICES is ${JSON.stringify(list)}`,
      };
  }

  /** It never rejects, and gives no promise once it knows. */
  find(): FoundGpus | Promise<FoundGpus> {
    if (this.#found && performance.now() < this.#goodUntil) return this.#found;
    this.#goodUntil = Number.POSITIVE_INFINITY;
    this.#found = askNvidiaSmi(this.#env).then((found) => {
      this.#found = found;
      if (found.hasFailed) this.#goodUntil = performance.now() + ASK_AGAIN_MS;
      return found;
    });
    return this.#found;
  }
}
