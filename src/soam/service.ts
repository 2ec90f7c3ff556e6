import type { ServiceContext, ServiceHandlers, SessionContext, TaskContext } from "./contexts.js";
import { Hub } from "./hub.js";
import { ServiceInstance } from "./service-instance.js";

/** Extend this class to write a Symphony service. Handlers may be async. All but `onServiceInterrupt` run one at a time. */
export abstract class ServiceContainer implements ServiceHandlers {
  /** @internal Tracing an uncaught error to its task slows every promise in the process. */
  protected readonly tracesStrays: boolean = true;

  onCreateService(_service: ServiceContext): void | Promise<void> {}

  /** Called only for a session that has common data. */
  onSessionEnter(_session: SessionContext): void | Promise<void> {}

  /** Called for each update of the common data, in order, before the next task. */
  onSessionUpdate(_session: SessionContext): void | Promise<void> {}

  abstract onInvoke(task: TaskContext): void | Promise<void>;

  /** Called only for a session that has common data. */
  onSessionLeave(): void | Promise<void> {}

  onDestroyService(): void | Promise<void> {}

  /** Called while a task is running, when the grid wants it to stop. An error here is only logged. */
  onServiceInterrupt(_service: ServiceContext): void | Promise<void> {}

  /** Serves until the grid ends this instance. Clean up in `onDestroyService`: later code may never run. */
  async run(): Promise<void> {
    await new ServiceInstance(await Hub.shared(), this, this.tracesStrays).run();
  }
}
