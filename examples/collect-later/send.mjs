// Leaves 100 tasks with the grid, and prints their session's id.
import { connect, MsgpackMessage } from "soam-bridge";

const connection = await connect("Square");
const session = await connection.createSession({ name: "overnight", collectLater: true });
for (let number = 1; number <= 100; number++) await session.sendTaskInput(new MsgpackMessage(number));
await session.detach();
await connection.close();
console.log(session.id);
