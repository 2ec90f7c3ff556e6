import { expect, it } from "vitest";
import { root, succeed } from "../support/processes.js";

it("gives up on a call that waits for a callback which threw outside it", async () => {
  const source = `import { StrayErrors } from "./dist/support/stray-errors.js";
    const call = {};
    const strays = new StrayErrors({
      running: () => call,
      onOwnError: () => console.log("its own"),
      onStalled: (_, message) => strays.exit(console.log(message)),
      mayExit: () => false,
      stallMs: 50,
    });
    strays.watch();
    // Like a connection that all calls share.
    const callbacks = [];
    setInterval(() => {}, 60_000);
    setImmediate(() => callbacks.pop()());
    await strays.run(call, () => new Promise(() => callbacks.push(() => JSON.parse("{"))));`;
  expect(await succeed(process.execPath, ["--input-type=module", "-e", source], { cwd: root })).toMatch(
    /^The call has been idle.*JSON/,
  );
});
