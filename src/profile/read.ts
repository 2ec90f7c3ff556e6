import { SoamError } from "../errors.js";
import {
  BUILT_IN_SESSION_TYPE,
  type ControlRule,
  type Profile,
  type Service,
  type SessionType,
} from "./model.js";
import { parseXml } from "./parse.js";
import type { XmlElement } from "./xml.js";

/** Reads what the model holds, and passes over the rest. */
export function readProfile(xml: string, source = "profile"): Profile {
  const { root } = parseXml(xml, source);
  const [consumer] = root.descend("Consumer");
  if (root.name !== "Profile" || !consumer) throw invalid("it needs a Profile element that holds a Consumer");
  const services = root.descend("Service");
  const main = defaultService(services);
  return {
    application: required(consumer, "applicationName"),
    consumer: required(consumer, "consumerId"),
    resourceGroups: consumer.get("resourceGroupName")?.split(/\s+/).filter(Boolean) ?? [],
    preStartedInstances: flag(consumer, "preStartApplication")
      ? integer(consumer, "numOfSlotsForPreloadedServices", 1)
      : 0,
    lowWaterMark: Number(consumer.get("taskLowWaterMark")?.trim() || 1),
    standby: flag(consumer, "enableStandbyService"),
    priorityScheduling: consumer.get("policy") === "R_PriorityScheduling",
    sessionTypes: root.descend("SessionTypes", "Type").map(readSessionType),
    services: services.map((service) => readService(service, service === main)),
  };
}

export function defaultService(services: XmlElement[]): XmlElement | undefined {
  return services.length === 1 ? services[0] : services.find((service) => flag(service, "default"));
}

export function linuxOsType(osTypes: XmlElement[]): XmlElement | undefined {
  const named = (pattern: RegExp): XmlElement | undefined =>
    osTypes.find((each) => pattern.test(each.get("name") ?? ""));
  return named(/^(X86_64|LINUX.*)$/i) ?? named(/^all$/) ?? osTypes[0];
}

function readSessionType(type: XmlElement): SessionType {
  const defaults = BUILT_IN_SESSION_TYPE;
  return {
    name: required(type, "name"),
    serviceName: type.get("serviceName") || undefined,
    priority: integer(type, "priority", defaults.priority),
    taskRetryLimit: integer(type, "taskRetryLimit", defaults.taskRetryLimit),
    sessionRetryLimit: integer(type, "sessionRetryLimit", defaults.sessionRetryLimit),
    taskCleanupPeriodSeconds: integer(type, "taskCleanupPeriod", defaults.taskCleanupPeriodSeconds),
    suspendGracePeriodSeconds: integer(type, "suspendGracePeriod", defaults.suspendGracePeriodSeconds),
    reclaimGracePeriodSeconds: integer(type, "reclaimGracePeriod", defaults.reclaimGracePeriodSeconds),
    abortSessionIfTaskFail: flag(type, "abortSessionIfTaskFail"),
    abortSessionIfClientDisconnect: flag(
      type,
      "abortSessionIfClientDisconnect",
      defaults.abortSessionIfClientDisconnect,
    ),
    persistTaskHistory: type.get("persistTaskHistory") || defaults.persistTaskHistory,
  };
}

function readService(service: XmlElement, isDefault: boolean): Service {
  const name = required(service, "name");
  const osType = linuxOsType(service.descend("osTypes", "osType"));
  if (!osType) throw invalid(`the service ${name} needs an osType element`);
  return {
    name,
    isDefault,
    packageName: service.get("packageName") || undefined,
    startCmd: required(osType, "startCmd"),
    workDir: osType.get("workDir") || undefined,
    env: Object.fromEntries(osType.descend("env").map((env) => [required(env, "name"), env.text])),
    rules: service.descend("Control", "Method").flatMap(readRules),
  };
}

function readRules(method: XmlElement): ControlRule[] {
  return method.children.map((rule) => ({
    method: required(method, "name"),
    event: rule.name === "Exception" ? required(rule, "type") : rule.name.toLowerCase(),
    controlCode: integer(rule, "controlCode", 0),
    durationSeconds: integer(rule, "duration", 0),
    actionOnSI: rule.get("actionOnSI"),
    actionOnWorkload: rule.get("actionOnWorkload"),
  }));
}

function required(element: XmlElement, attribute: string): string {
  const value = element.get(attribute);
  if (!value) throw invalid(`${element.name} needs the attribute ${attribute}`);
  return value;
}

function integer(element: XmlElement, attribute: string, fallback: number): number {
  const value = element.get(attribute)?.trim();
  if (!value) return fallback;
  if (!/^[-+]?\d+$/.test(value))
    throw invalid(`${element.name} has ${attribute}="${value}", not a whole number`);
  return Number(value);
}

export function flag(element: XmlElement, attribute: string, fallback = false): boolean {
  const value = element.get(attribute)?.trim();
  return value ? /^(true|1)$/i.test(value) : fallback;
}

function invalid(problem: string): SoamError {
  return new SoamError("INVALID_ARGUMENT", `The application profile is not valid: ${problem}.`);
}
