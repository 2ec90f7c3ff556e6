import { SoamError } from "../errors.js";
import {
  BUILT_IN_SESSION_TYPE,
  type ControlRule,
  type Profile,
  type Service,
  type SessionType,
} from "./model.js";
import { descend, parseXml, type XmlElement } from "./xml.js";

/** Reads what the model holds, and passes over the rest. */
export function readProfile(xml: string): Profile {
  const root = parseXml(xml);
  const [consumer] = descend(root, "Consumer");
  if (root.name !== "Profile" || !consumer) throw invalid("it needs a Profile element that holds a Consumer");
  const services = descend(root, "Service");
  return {
    application: required(consumer, "applicationName"),
    consumer: required(consumer, "consumerId"),
    resourceGroups: consumer.attributes.resourceGroupName?.split(/\s+/).filter(Boolean) ?? [],
    preStartedInstances: flag(consumer, "preStartApplication")
      ? integer(consumer, "numOfSlotsForPreloadedServices", 1)
      : 0,
    priorityScheduling: consumer.attributes.policy === "R_PriorityScheduling",
    sessionTypes: descend(root, "SessionTypes", "Type").map(readSessionType),
    services: services.map((service) => readService(service, services.length === 1)),
  };
}

function readSessionType(type: XmlElement): SessionType {
  const defaults = BUILT_IN_SESSION_TYPE;
  return {
    name: required(type, "name"),
    serviceName: type.attributes.serviceName || undefined,
    priority: integer(type, "priority", defaults.priority),
    taskRetryLimit: integer(type, "taskRetryLimit", defaults.taskRetryLimit),
    sessionRetryLimit: integer(type, "sessionRetryLimit", defaults.sessionRetryLimit),
    taskCleanupPeriodMs: integer(type, "taskCleanupPeriod", defaults.taskCleanupPeriodMs),
    suspendGracePeriodMs: integer(type, "suspendGracePeriod", defaults.suspendGracePeriodMs),
    abortSessionIfTaskFail: flag(type, "abortSessionIfTaskFail"),
    abortSessionIfClientDisconnect: flag(
      type,
      "abortSessionIfClientDisconnect",
      defaults.abortSessionIfClientDisconnect,
    ),
    persistTaskHistory: type.attributes.persistTaskHistory || defaults.persistTaskHistory,
  };
}

function readService(service: XmlElement, alone: boolean): Service {
  const name = required(service, "name");
  const osTypes = descend(service, "osTypes", "osType");
  const osType =
    osTypes.find((each) => /^(all|X86_64|LINUX.*)$/i.test(each.attributes.name ?? "")) ?? osTypes[0];
  if (!osType) throw invalid(`the service ${name} needs an osType element`);
  return {
    name,
    isDefault: alone || flag(service, "default"),
    packageName: service.attributes.packageName || undefined,
    startCmd: required(osType, "startCmd"),
    workDir: osType.attributes.workDir || undefined,
    env: Object.fromEntries(descend(osType, "env").map((env) => [required(env, "name"), env.text.trim()])),
    rules: descend(service, "Control", "Method").flatMap(readRules),
  };
}

function readRules(method: XmlElement): ControlRule[] {
  return method.children.map((rule) => ({
    method: required(method, "name"),
    event: rule.name === "Exception" ? required(rule, "type") : rule.name.toLowerCase(),
    controlCode: integer(rule, "controlCode", 0),
    durationSeconds: integer(rule, "duration", 0),
    actionOnSI: rule.attributes.actionOnSI,
    actionOnWorkload: rule.attributes.actionOnWorkload,
  }));
}

function required(element: XmlElement, attribute: string): string {
  const value = element.attributes[attribute];
  if (!value) throw invalid(`${element.name} needs the attribute ${attribute}`);
  return value;
}

function integer(element: XmlElement, attribute: string, fallback: number): number {
  const value = element.attributes[attribute]?.trim();
  if (!value) return fallback;
  if (!/^-?\d+$/.test(value))
    throw invalid(`${element.name} has ${attribute}="${value}", not a whole number`);
  return Number(value);
}

function flag(element: XmlElement, attribute: string, fallback = false): boolean {
  const value = element.attributes[attribute]?.trim();
  return value ? /^(true|1)$/i.test(value) : fallback;
}

function invalid(problem: string): SoamError {
  return new SoamError("INVALID_ARGUMENT", `The application profile is not valid: ${problem}.`);
}
