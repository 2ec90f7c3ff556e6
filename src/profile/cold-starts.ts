// Whether a profile lets Symphony end its idle instances, and the setting that would keep them. Pure.
import type { Edition } from "./editions.js";
import { type Finding, warning } from "./findings.js";
import type { Profile } from "./model.js";
import { parseXml } from "./parse.js";
import { readProfile } from "./read.js";

const REMEDIES: Record<Edition, string> = {
  grid: 'Give its Consumer enableStandbyService="true" (--set consumer.enableStandbyService=true), which holds no slot.',
  developer:
    'Developer Edition ignores standby services, so give its Consumer taskLowWaterMark="0.0" (--set consumer.taskLowWaterMark=0).',
};

/** Undefined if the instances stay. */
export function coldStartWarning(profile: Profile, edition: Edition): string | undefined {
  const { application, lowWaterMark, standby, preStartedInstances } = profile;
  if (lowWaterMark === 0 || (standby && edition === "grid")) return undefined;
  const spared = preStartedInstances > 0 ? `, beyond the ${preStartedInstances} that it pre-starts,` : "";
  return (
    `${application}'s instances${spared} are ended whenever no task is pending, so each burst of work starts ` +
    `them again and loses their caches. ${REMEDIES[edition]}`
  );
}

/** The same, placed at the Consumer element. */
export function coldStartFindings(xml: string, edition: Edition): Finding[] {
  const message = coldStartWarning(readProfile(xml), edition);
  const [consumer] = parseXml(xml, "profile").root.descend("Consumer");
  return message && consumer ? [warning(consumer.origin, message)] : [];
}
