import { BytesMessage, ServiceContainer, type TaskContext } from "soam-bridge";

class Echo extends ServiceContainer {
  override async onInvoke(task: TaskContext): Promise<void> {
    const input = task.populateTaskInput(new BytesMessage());
    task.setTaskOutput(new BytesMessage(input.payload));
  }
}

await new Echo().run();
