import type { Dialect } from "./dialect.js";
import { SCALER_1_9 } from "./scaler-1.9.js";
import { SCALER_1_12 } from "./scaler-1.12.js";
import { SCALER_2_7 } from "./scaler-2.7.js";

/** In the order of probing. A scheduler answers in order, and the last probe would also be answered by the first. */
export const DIALECTS: readonly Dialect[] = [SCALER_1_12, SCALER_1_9, SCALER_2_7];
