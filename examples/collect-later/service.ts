import { MsgpackMessage, ServiceContainer, type TaskContext } from "soam-bridge";

class Square extends ServiceContainer {
  override onInvoke(task: TaskContext): void {
    const { value } = task.populateTaskInput(new MsgpackMessage<number>());
    task.setTaskOutput(new MsgpackMessage(value * value));
  }
}

await new Square().run();
