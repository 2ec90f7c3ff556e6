// What a profile's Control section says to do about an event. Gaps are filled as in IBM's samples.
import type { ControlEvent, ControlMethod, Service } from "../profile/model.js";

export interface Reaction {
  instance: string;
  workload: string;
}

const DEFAULT_TIMEOUT_SECONDS: Partial<Record<ControlMethod, number>> = { Register: 60, DestroyService: 15 };

export function reactionTo(service: Service, method: ControlMethod, event: ControlEvent): Reaction {
  const rule = ruleFor(service, method, event);
  const usual = usualReaction(method, event);
  return { instance: rule?.actionOnSI ?? usual.instance, workload: rule?.actionOnWorkload ?? usual.workload };
}

/** 0 means no limit. */
export function timeoutSecondsOf(service: Service, method: ControlMethod): number {
  return ruleFor(service, method, "timeout")?.durationSeconds ?? DEFAULT_TIMEOUT_SECONDS[method] ?? 0;
}

function ruleFor({ rules }: Service, method: ControlMethod, event: ControlEvent) {
  return rules.find((rule) => rule.method === method && rule.event === event && rule.controlCode === 0);
}

function usualReaction(method: ControlMethod, event: ControlEvent): Reaction {
  if (event === "return") return { instance: "keepAlive", workload: "succeed" };
  const workload = event === "fatal" ? "fail" : "retry";
  const died = event === "timeout" || event === "exit";
  const startingUp = method === "Register" || method === "CreateService";
  if (startingUp || (died && method === "SessionEnter")) return { instance: "blockHost", workload };
  return { instance: died ? "restartService" : "keepAlive", workload };
}
