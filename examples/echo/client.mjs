import { BytesMessage, connect } from "soam-bridge";

const connection = await connect("Echo");
const session = await connection.createSession();
const reply = await session.submit(new BytesMessage(Buffer.from("hello")), new BytesMessage());
console.log(reply.payload.toString());
await connection.close();
