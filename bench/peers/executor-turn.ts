// One peer's turn, inside its namespaces: executor-turn.js PYTHON PEER PLAN. The grid has to be in there too.
import { withGrid } from "./grid.js";
import { withPrograms } from "./programs.js";

const [python = "", peer = "", plan = ""] = process.argv.slice(2);

// If the harness is killed, this ends the namespaces.
process.stdin.on("end", () => process.exit(1)).resume();

const runClient = (env: NodeJS.ProcessEnv): Promise<unknown> =>
  withPrograms(env, (start) => start(python, "bench/peers/executor_client.py", peer, plan).answer());

const measured = await (peer === "soam-bridge"
  ? withGrid({ slots: 4 }, async ({ cli, env }) => {
      await cli("deploy", "Bench", "--python", python);
      return runClient(env);
    })
  : runClient(process.env));
console.log(`=> ${JSON.stringify(measured)}`);
