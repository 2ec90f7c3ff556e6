import { pbsPro } from "./pbs/pbs-pro.js";
import { torque } from "./pbs/torque.js";
import type { QueueSettings } from "./settings.js";
import { sge } from "./sge/sge.js";
import { slurm } from "./slurm/slurm.js";
import type { BatchSystem } from "./system.js";

export const SYSTEMS: Record<QueueSettings["system"], BatchSystem> = { slurm, sge, torque, pbs: pbsPro };
