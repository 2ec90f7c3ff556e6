// A client that connects, closes cleanly, and exits with the status that it is given.
import { json } from "node:stream/consumers";
import { connect } from "../../soam/connection.js";
import type { CheckSettings } from "./check.js";
import { SESSION_TYPES } from "./scratch-application.js";

const { application, credentials } = (await json(process.stdin)) as CheckSettings;
const connection = await connect(application, credentials);
await (await connection.createSession({ type: SESSION_TYPES.plain })).close();
await connection.close();
process.exitCode = Number(process.argv[2]);
