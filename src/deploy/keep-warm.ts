// Adapts a release's profile to Developer Edition. A release may be installed anywhere, so only a deploy
// knows the edition.
import { applySettings } from "../profile/apply.js";
import { parseXml } from "../profile/parse.js";
import { readProfile } from "../profile/read.js";
import { writeXml } from "../profile/xml.js";
import type { Edition } from "../symphony/install.js";
import { RECORD_VARIABLE, readRecord } from "./deploy-record.js";
import type { Release } from "./release.js";
import { setting } from "./templates.js";
import { isRecorded, KEEP_SLOTS, LOW_WATER_MARK } from "./unchosen-values.js";

/** The profile to register. Developer Edition ignores standby, so there the built-in template keeps its slots. */
export function keepWarm({ xml, isUsersProfile }: Release, edition: Edition): string {
  if (edition !== "developer" || isUsersProfile) return xml;
  const { standby, lowWaterMark, services } = readProfile(xml);
  const record = readRecord(services.find(({ isDefault }) => isDefault)?.env[RECORD_VARIABLE]);
  if (!standby || lowWaterMark !== 1 || isRecorded(record, LOW_WATER_MARK)) return xml;
  const document = parseXml(xml, "profile");
  applySettings(document.root, [setting(LOW_WATER_MARK, KEEP_SLOTS, "Developer Edition")]);
  return writeXml(document);
}
