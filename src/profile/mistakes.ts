// Mistakes that are well-formed, and that a grid reports late or not at all.
import { messageOf } from "../errors.js";
import { didYouMean } from "../support/suggest.js";
import { error, type Finding, warning, type XmlOrigin } from "./findings.js";
import { checkApplicationName, checkConsumer, isPackageName, packageStem } from "./names.js";
import { flag } from "./read.js";
import { BOUNDARY_EVENTS, PROFILE_NAMESPACE } from "./schema.js";
import type { XmlDocument, XmlElement } from "./xml.js";

const EMPTY_IN_DEVELOPER_EDITION = ["VERSION_NUM", "EGO_MACHINE_TYPE"];
export const SYMPHONY_VARIABLES = [
  "SOAM_HOME",
  "EGO_SHARED_TOP",
  "SOAM_DEPLOY_DIR",
  ...EMPTY_IN_DEVELOPER_EDITION,
];
const WITH_WORKLOAD = ["SessionEnter", "SessionUpdate", "Invoke"];
/** A period this long was probably meant in milliseconds. */
const LONG_PERIOD_SECONDS = 1000;

export function* findMistakes({ prologue, root }: XmlDocument): Generator<Finding> {
  if (/^\s+<\?xml/.test(prologue)) {
    const message = "Blanks or blank lines come before the XML declaration, which XML forbids. Remove them.";
    yield warning({ line: 1, column: 1 }, message);
  }
  const prefix = root.tag.slice(0, -root.name.length - 1);
  if (root.get(root.tag.includes(":") ? `xmlns:${prefix}` : "xmlns") !== PROFILE_NAMESPACE)
    yield warning(root.origin, `Profile is not in Symphony's namespace. Add xmlns="${PROFILE_NAMESPACE}".`);
  for (const { origin } of root.descend("MapReduce"))
    yield warning(origin, "Symphony rejects an ordinary application that has a MapReduce section.");
  yield* consumerMistakes(root);
  yield* serviceChoiceMistakes(root);
  for (const type of root.descend("SessionTypes", "Type")) yield* periodMistakes(type);
  for (const service of root.descend("Service")) yield* serviceMistakes(service);
  for (const boundary of root.descend("SOAM", "SSM", "boundaryManagerConfig", "boundaries", "boundary"))
    yield* boundaryMistakes(boundary);
  for (const { name, origin } of variablesIn(root)) {
    if (EMPTY_IN_DEVELOPER_EDITION.includes(name)) {
      const message = `Developer Edition is reported to leave \${${name}} empty, which gives a wrong path and no error. Write its value out.`;
      yield warning(origin, message);
    } else if (!SYMPHONY_VARIABLES.includes(name))
      yield warning(
        origin,
        `\${${name}} is not a variable that Symphony is known to fill.${didYouMean(name, SYMPHONY_VARIABLES)}`,
      );
  }
}

function* consumerMistakes(root: XmlElement): Generator<Finding> {
  const [consumer] = root.descend("Consumer");
  if (!consumer) {
    yield error(root.origin, "Profile needs a Consumer element, which names the application. Add one first.");
    return;
  }
  for (const [attribute, check] of Object.entries({
    applicationName: checkApplicationName,
    consumerId: checkConsumer,
  })) {
    try {
      if (consumer.get(attribute)) check(consumer.get(attribute) as string);
    } catch (problem) {
      yield error(consumer.originOf(attribute), messageOf(problem));
    }
  }
  const requirement = consumer.get("resReq")?.trim();
  if (requirement && !/^(select|order)\s*\(.*\)$/s.test(requirement))
    yield warning(
      consumer.originOf("resReq"),
      "resReq is known only as select(...), then order(...). Wrap it in select().",
    );
  if (Number(consumer.get("taskLowWaterMark")) > 1)
    yield warning(
      consumer.originOf("taskLowWaterMark"),
      "taskLowWaterMark is above 1, at which the high-water mark is fixed. Give 1.0 to release idle slots, or 0.0 to keep them.",
    );
  const high = Number(consumer.get("taskHighWaterMark") || 1);
  if (high < 1 || high > 1)
    yield warning(
      consumer.originOf("taskHighWaterMark"),
      "taskHighWaterMark is documented as fixed. Give 1.0.",
    );
}

function* periodMistakes(type: XmlElement): Generator<Finding> {
  for (const [attribute, unit] of Object.entries({
    suspendGracePeriod: "is in seconds",
    taskCleanupPeriod: "is probably in seconds",
  })) {
    const seconds = Number(type.get(attribute));
    if (seconds >= LONG_PERIOD_SECONDS)
      yield warning(
        type.originOf(attribute),
        `${attribute} ${unit}, so an interrupted task may keep its slot for ${Math.round(seconds / 60)} minutes. If milliseconds were meant, give ${Math.round(seconds / 1000)}.`,
      );
  }
}

function* serviceChoiceMistakes(root: XmlElement): Generator<Finding> {
  const services = root.descend("Service");
  const names = new Set(services.map((service) => service.get("name") ?? ""));
  const [first, second] = services.filter((service) => flag(service, "default"));
  if (services.length === 0) yield error(root.origin, "Profile needs a Service element. Add one last.");
  if (services[1] && !first)
    yield error(
      services[1].origin,
      `None of the ${services.length} services is the default. Give one default="true".`,
    );
  if (second)
    yield error(
      second.originOf("default"),
      `${first?.get("name")} is the default service already. Keep one default.`,
    );
  for (const type of root.descend("SessionTypes", "Type")) {
    const name = type.get("serviceName");
    if (!name || names.has(name)) continue;
    const some = [...names].slice(0, 20);
    const hint = didYouMean(name, some) || ` Name one of ${some.join(", ")}, or leave it out.`;
    yield error(
      type.originOf("serviceName"),
      `The session type ${type.get("name")} names ${name}, which is no service here.${hint}`,
    );
  }
}

function* serviceMistakes(service: XmlElement): Generator<Finding> {
  const packageName = service.get("packageName");
  if (packageName && !isPackageName(packageName)) {
    const fault = packageName.includes("-") ? "has a hyphen" : "is not valid";
    const message = `The package name ${packageName} ${fault}: only letters, digits, "." and "_" are allowed. Use ${packageStem(packageName)}.`;
    yield error(service.originOf("packageName"), message);
  }
  if (service.descend("osTypes", "osType").length === 0)
    yield error(
      service.origin,
      `The service ${service.get("name")} needs osTypes, with an osType that has a startCmd.`,
    );
  const deployDir = variablesIn(service).find(({ name }) => name === "SOAM_DEPLOY_DIR");
  if (deployDir && !packageName)
    yield warning(
      deployDir.origin,
      `\${SOAM_DEPLOY_DIR} is a package's folder, but the service has no packageName.`,
    );

  let blocking: XmlOrigin | undefined;
  for (const method of service.descend("Control", "Method")) {
    const name = method.get("name") ?? "";
    for (const rule of method.children) {
      if (name === "Register" && rule.get("actionOnSI") === "blockHost")
        blocking ??= rule.originOf("actionOnSI");
      if (rule.get("actionOnWorkload") && !WITH_WORKLOAD.includes(name))
        yield warning(
          rule.originOf("actionOnWorkload"),
          `actionOnWorkload is known only in ${WITH_WORKLOAD.join(", ")}.`,
        );
      const goesOn = rule.get("actionOnSI") === "keepAlive" || rule.get("actionOnWorkload") === "succeed";
      if (goesOn && (rule.name === "Timeout" || rule.name === "Exit"))
        yield warning(
          rule.origin,
          `After ${rule.name} the instance is gone, so keepAlive and succeed are unlikely to be accepted.`,
        );
    }
  }
  if (blocking)
    yield warning(
      blocking,
      "With blockHost, a service that cannot start blocks each host that it meets. restartService does not.",
    );
}

function* boundaryMistakes(boundary: XmlElement): Generator<Finding> {
  const events = BOUNDARY_EVENTS.flatMap(
    (name) => boundary.descend("event").find((each) => each.get("name") === name) ?? [],
  );
  for (const [index, event] of events.entries()) {
    const previous = events[index - 1];
    if (previous && Number(event.get("value")) > Number(previous.get("value")))
      yield warning(
        event.originOf("value"),
        `${event.get("name")} is above ${previous.get("name")}. In known profiles these never rise.`,
      );
  }
}

function variablesIn(top: XmlElement): { name: string; origin: XmlOrigin }[] {
  const inText = (text: string, origin: XmlOrigin): { name: string; origin: XmlOrigin }[] =>
    [...new Set(text.match(/(?<=\$\{)\w+(?=\})/g))].map((name) => ({ name, origin }));
  return top
    .all()
    .flatMap((element) => [
      ...element.ownAttributes.flatMap((name) => inText(element.get(name) ?? "", element.originOf(name))),
      ...inText(element.text, element.gaps[0]?.origin ?? element.origin),
    ]);
}
