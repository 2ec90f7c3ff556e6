import type { Command } from "commander";
import { plan } from "../../capacity/planner/plan.js";
import { parseSnapshot } from "../../capacity/planner/snapshot.js";
import type { CapacityPlan, Decision } from "../../capacity/planner/types.js";
import { printable } from "../../support/log.js";
import { readTextFile } from "../../support/text-file.js";
import { jsonOption, print, printJson } from "../shared.js";

const MAX_SNAPSHOT_MIB = 64;

function asJson({ decisions, unplaceable }: CapacityPlan): object {
  return {
    launch: decisions.flatMap((each) =>
      each.action === "launch" ? { type: each.type, count: each.count } : [],
    ),
    release: decisions.flatMap((each) => (each.action === "release" ? each.host : [])),
    unplaceable,
    decisions,
  };
}

function headline(decision: Decision): string {
  if (decision.action === "launch") return `launch ${decision.count} of ${decision.type}`;
  return decision.action === "hold" ? "hold" : `${decision.action} ${decision.host}`;
}

function asText({ decisions, unplaceable }: CapacityPlan): string {
  const lines = [
    ...decisions.map((decision) => `${headline(decision)}: ${decision.reason}`),
    ...unplaceable.map(({ id, reason }) => `unplaceable ${id}: ${reason}`),
  ];
  return lines.map(printable).join("\n") || "Nothing to do: no work waits, and no host is spare.";
}

export function addCapacityPlan(capacity: Command): void {
  capacity
    .command("plan")
    .description("say which hosts to launch and release for a snapshot, and why; it changes nothing")
    .argument("<file>", "JSON with hostTypes, hosts, pending and policy")
    .addOption(jsonOption())
    .action(async (file: string, { json }: { json?: boolean }) => {
      const text = await readTextFile(file, "snapshot", MAX_SNAPSHOT_MIB);
      const answer = plan(parseSnapshot(text, file, Date.now() / 1000));
      if (json) printJson(asJson(answer));
      else print(asText(answer));
    });
}
