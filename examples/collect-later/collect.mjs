// Collects the results of the session that send.mjs left.
import { connect, MsgpackMessage } from "soam-bridge";

const connection = await connect("Square");
const session = await connection.openSession(process.argv[2]);
let sum = 0;
for await (const result of session.results(() => new MsgpackMessage(), { count: 100 })) {
  if (!result.ok) throw result.error;
  sum += result.output.value;
}
console.log("The sum of the squares:", sum);
// Until it is closed, the session stays on the grid with whatever has not been read.
await session.close();
await connection.close();
