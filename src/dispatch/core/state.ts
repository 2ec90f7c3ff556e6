import type { Concurrency } from "./concurrency.js";
import type { HostHealth } from "./host-health.js";
import type { Hosts } from "./hosts.js";
import type { Parents } from "./parents.js";
import type { Peers } from "./peers.js";
import type { Results } from "./results.js";
import type { CoreSettings } from "./settings.js";
import type { StallWatch } from "./stall-watch.js";
import type { Step } from "./stimuli.js";
import type { TaskTable } from "./task-table.js";

/** What the core's rules share. */
export interface CoreState<Job> {
  settings: CoreSettings;
  step: Step<Job>;
  table: TaskTable<Job>;
  results: Results<Job>;
  concurrency: Concurrency;
  peers: Peers;
  parents: Parents<Job>;
  hosts: Hosts<Job>;
  health: HostHealth<Job>;
  watch: StallWatch;
}
