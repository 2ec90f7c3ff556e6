// How a setting's key, such as ssm.boundaries.AvailableMemory.BEV_HALT, maps onto a profile's elements.
// `profile show` uses the same names.
import { defaultService, linuxOsType } from "./read.js";
import { BOUNDARY_EVENTS, type ElementRule, own } from "./schema.js";
import type { XmlElement } from "./xml.js";

export interface Section {
  /** The elements that lead to this one from the enclosing section's. Empty if it only groups its parts. */
  path: string[];
  /** Attributes that tell it from its siblings. */
  where?: Record<string, string>;
  /** It repeats, and the key's next word is the value of this attribute. */
  namedBy?: string;
  /** It repeats, and this chooses one. */
  pick?: (candidates: XmlElement[]) => XmlElement | undefined;
  /** The key ends here, and sets this attribute, or TEXT. */
  value?: string;
  parts?: Record<string, Section>;
  /** A section whose keys stand directly in this one. */
  inline?: Section;
}

export const TEXT = "#text";

const env: Section = { path: ["env"], namedBy: "name", value: TEXT };
const exception = (type: string): Section => ({
  path: ["Exception"],
  where: { type },
  namedBy: "controlCode",
});
const namedValue = (element: string, name: string): [string, Section] => [
  name,
  { path: [element], where: { name }, value: "value" },
];

const service: Section = {
  path: ["Service"],
  inline: { path: ["osTypes", "osType"], pick: linuxOsType, parts: { env } },
  parts: {
    osTypes: { path: ["osTypes", "osType"], namedBy: "name", parts: { env } },
    control: {
      path: ["Control", "Method"],
      namedBy: "name",
      parts: {
        timeout: { path: ["Timeout"] },
        exit: { path: ["Exit"] },
        return: { path: ["Return"], namedBy: "controlCode" },
        failure: exception("failure"),
        fatal: exception("fatal"),
      },
    },
  },
};

export const PROFILE_SECTION: Section = {
  path: ["Profile"],
  parts: {
    consumer: { path: ["Consumer"] },
    soam: { path: ["SOAM"] },
    ssm: {
      path: ["SOAM", "SSM"],
      parts: {
        boundaries: {
          path: ["boundaryManagerConfig", "boundaries", "boundary"],
          namedBy: "elementName",
          parts: Object.fromEntries([
            namedValue("param", "MaxSizeReference"),
            ...BOUNDARY_EVENTS.map((name) => namedValue("event", name)),
          ]),
        },
      },
    },
    sim: { path: ["SOAM", "SIM"] },
    history: { path: ["SOAM", "DataHistory"] },
    paging: {
      path: [],
      parts: {
        tasksInput: { path: ["SOAM", "PagingTasksInput"] },
        tasksOutput: { path: ["SOAM", "PagingTasksOutput"] },
        commonData: { path: ["SOAM", "PagingCommonData"] },
        commonDataUpdates: { path: ["SOAM", "PagingCommonDataUpdates"] },
      },
    },
    sessionTypes: { path: ["SessionTypes", "Type"], namedBy: "name" },
    service: { ...service, pick: defaultService },
    services: { ...service, namedBy: "name" },
  },
};

export function ruleOf(enclosing: ElementRule, { path }: Section): ElementRule {
  return path.reduce((rule, name) => own(rule.children, name) as ElementRule, enclosing);
}

/** The section's elements that exist now, before one is chosen by name or by `pick`. */
export function candidatesOf(enclosing: XmlElement, { path, where = {} }: Section): XmlElement[] {
  return enclosing
    .descend(...path)
    .filter((element) => Object.entries(where).every(([name, value]) => element.get(name) === value));
}

export function memberName(element: XmlElement, namedBy: string): string {
  return element.get(namedBy) ?? (namedBy === "controlCode" ? "0" : "");
}
