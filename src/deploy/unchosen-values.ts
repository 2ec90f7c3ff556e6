// Tells which differences from today's template are soam-bridge's own, so that no deploy keeps them as settings. Pure.
import { COLLECT_LATER_TYPE } from "../profile/model.js";
import type { Edition } from "../symphony/install.js";
import type { DeployRecord } from "./deploy-record.js";
import { covers, type FlatProfile } from "./kept-settings.js";

export const LOW_WATER_MARK = "consumer.taskLowWaterMark";
/** The low-water mark that a deploy gives Developer Edition. */
export const KEEP_SLOTS = "0";

const COLLECT_LATER = `sessionTypes.${COLLECT_LATER_TYPE}`;
/** The template of 0.1.0 lacked these, and had 100 for each of the periods. */
const ADDED_SINCE = ["consumer.enableStandbyService", COLLECT_LATER];
const PERIODS = ["Recoverable", "Unrecoverable"]
  .flatMap((kind) => [`${kind}AllHistoricalData`, `${kind}NoHistoricalData`])
  .flatMap((type) => [`sessionTypes.${type}.suspendGracePeriod`, `sessionTypes.${type}.taskCleanupPeriod`]);

/** Whether a deploy was given this key, alone or as a part of another. */
export function isRecorded(record: DeployRecord | undefined, key: string): boolean {
  return [...(record?.settings ?? []), ...(record?.overrides ?? [])].some((each) => covers(each, key));
}

export function unchosenKeys(
  flat: FlatProfile,
  record: DeployRecord | undefined,
  edition: Edition,
): string[] {
  const unrecorded = (keys: string[]): string[] => keys.filter((key) => !isRecorded(record, key));
  const absent = unrecorded(ADDED_SINCE).filter((key) => !flat.has(key));
  const periods = unrecorded(PERIODS).filter((key) => flat.get(key) === "100");
  // A release that 0.1.0 packaged gains a record when it is deployed with settings. It is told by both
  // signs of the old template together, since either alone could be the user's edit.
  const isEarlierTemplate = !record || (absent.includes(COLLECT_LATER) && periods.length > 0);
  const keepsSlots = edition === "developer" && flat.get(LOW_WATER_MARK) === KEEP_SLOTS;
  return [
    ...(isEarlierTemplate ? [...absent, ...periods] : []),
    ...unrecorded(keepsSlots ? [LOW_WATER_MARK] : []),
  ];
}
