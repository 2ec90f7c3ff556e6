// What a profile's Control section says to do about an event. Gaps are filled as in IBM's samples.
import type { ControlEvent, ControlMethod, ControlRule, Service } from "../profile/model.js";

export interface Reaction {
  instance: string;
  workload: string;
}

const DEFAULT_TIMEOUT_SECONDS: Partial<Record<ControlMethod, number>> = { Register: 60, DestroyService: 15 };

/** What Symphony does with a control code that has no rule is not documented. Here it counts as 0. */
export function reactionTo(
  service: Service,
  method: ControlMethod,
  event: ControlEvent,
  controlCode = 0,
): Reaction {
  const rule = ruleFor(service, method, event, controlCode) ?? ruleFor(service, method, event);
  const usual = usualReaction(method, event);
  return { instance: rule?.actionOnSI ?? usual.instance, workload: rule?.actionOnWorkload ?? usual.workload };
}

/** 0 means no limit. */
export function timeoutSecondsOf(service: Service, method: ControlMethod): number {
  return ruleFor(service, method, "timeout")?.durationSeconds ?? DEFAULT_TIMEOUT_SECONDS[method] ?? 0;
}

function ruleFor(
  { rules }: Service,
  method: ControlMethod,
  event: ControlEvent,
  controlCode = 0,
): ControlRule | undefined {
  return rules.find(
    (rule) => rule.method === method && rule.event === event && rule.controlCode === controlCode,
  );
}

function usualReaction(method: ControlMethod, event: ControlEvent): Reaction {
  if (event === "return") return { instance: "keepAlive", workload: "succeed" };
  const workload = event === "fatal" ? "fail" : "retry";
  const died = event === "timeout" || event === "exit";
  const startingUp = method === "Register" || method === "CreateService";
  if (startingUp || (died && (method === "SessionEnter" || method === "SessionUpdate")))
    return { instance: "blockHost", workload };
  return { instance: died ? "restartService" : "keepAlive", workload };
}
