// Adds one service to an application that has others, or takes it out. All else in its profile stays as it is.

import { SoamError } from "../errors.js";
import { addChild, copyInto, removeChild, setAttribute } from "../profile/edit.js";
import { COLLECT_LATER_TYPE, type Service } from "../profile/model.js";
import { parseXml } from "../profile/parse.js";
import { readProfile } from "../profile/read.js";
import { writeXml, type XmlElement } from "../profile/xml.js";
import { HOST_ENV } from "../protocol/host-variables.js";

const named = (elements: XmlElement[], name: string | undefined): XmlElement | undefined =>
  elements.find((each) => each.get("name") === name);

/** Whether soam-bridge added this service. The package's name cannot tell: we may have deployed the site's too. */
export function isAdded(service: Service): boolean {
  return Boolean(service.env[HOST_ENV.ADDED]);
}

function requireOurs(xml: string, name: string): void {
  const { application, services } = readProfile(xml);
  const service = services.find((each) => each.name === name);
  if (!service || isAdded(service)) return;
  throw new SoamError(
    "REFUSED",
    `${application}'s service ${name} is not one that soam-bridge added. Choose another name.`,
  );
}

/** `own` is a profile with that service alone. Its session type of this name comes too, if the application has none. */
export function withAddedService(xml: string, own: string, sessionType: string): string {
  const document = parseXml(xml, "the application's profile");
  const model = parseXml(own, "profile").root;
  const { root } = document;
  const service = model.descend("Service")[0] as XmlElement;
  requireOurs(xml, service.get("name") as string);
  const present = root.descend("Service");
  const earlier = named(present, service.get("name"));
  // A lone service is the default without saying so, and must stay that.
  if (present.length === 1 && !earlier)
    setAttribute(present[0] as XmlElement, "default", "true", root.origin);
  const added = addChild(root, "Service", earlier ?? present.at(-1), root.origin);
  copyInto(added, service);
  added.attributes.delete("default");
  if (earlier?.get("default"))
    setAttribute(added, "default", earlier.get("default") === "true" ? "true" : "false", root.origin);
  if (earlier) removeChild(root, earlier);

  // The runner's clients never collect later, so a site's profile is spared that type.
  const isRunner = readProfile(own).services[0]?.env[HOST_ENV.ALLOW] !== undefined;
  for (const name of isRunner ? [sessionType] : [sessionType, COLLECT_LATER_TYPE]) {
    const type = named(model.descend("SessionTypes", "Type"), name);
    if (!type || named(root.descend("SessionTypes", "Type"), name)) continue;
    const before = root.children.findLast(({ name }) => name === "Consumer" || name === "SOAM");
    const types = root.descend("SessionTypes")[0] ?? addChild(root, "SessionTypes", before, root.origin);
    copyInto(addChild(types, "Type", types.children.at(-1), root.origin), type);
  }
  return writeXml(document);
}

export function withoutAddedService(xml: string, name: string): string {
  requireOurs(xml, name);
  const { application, services, sessionTypes } = readProfile(xml);
  const user = sessionTypes.find(({ serviceName }) => serviceName === name);
  const why = user
    ? `the session type ${user.name} names it`
    : services.find((each) => each.name === name)?.isDefault && "it is the default";
  if (why)
    throw new SoamError(
      "REFUSED",
      `${name} cannot be taken out of ${application}, since ${why}. Change the profile, or undeploy it all.`,
    );
  const document = parseXml(xml, "the application's profile");
  removeChild(document.root, named(document.root.descend("Service"), name) as XmlElement);
  return writeXml(document);
}
