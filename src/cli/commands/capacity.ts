import type { Command } from "commander";
import { addCapacityHostFactory } from "./capacity-hostfactory.js";
import { addCapacityPlan } from "./capacity-plan.js";
import { addCapacityRelease, addCapacityRun } from "./capacity-run.js";

export function addCapacity(program: Command): void {
  const capacity = program
    .command("capacity")
    .description("borrow hosts from a batch system while work waits, and give them back");
  addCapacityPlan(capacity);
  addCapacityRun(capacity);
  addCapacityRelease(capacity);
  addCapacityHostFactory(capacity);
}
