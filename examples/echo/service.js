import { BytesMessage, ServiceContainer } from "soam-bridge";

class Echo extends ServiceContainer {
  async onInvoke(task) {
    const input = task.populateTaskInput(new BytesMessage());
    task.setTaskOutput(new BytesMessage(input.payload));
  }
}

await new Echo().run();
