// The output of soamview here is made up.
import { afterEach, expect, it, vi } from "vitest";
import { StallWatch } from "../../src/dispatch/core/stall-watch.js";
import { SessionView } from "../../src/dispatch/session-view.js";
import { Commands } from "../../src/symphony/commands.js";
import { folderOf } from "../support/files.js";

afterEach(() => vi.restoreAllMocks());

it("reads soamview again after a passing fault, but never again with a password that it refused", async () => {
  const bin = folderOf({
    soamview: `#!/bin/sh
      case "$*" in
        *"-x passing") echo Internal error; exit 1 ;;
        *"-x right") printf 'SESSION STAT PRI DONE RUN ERR CANL PEND\\n7 open 1 0 4 0 0 2\\n8 open 1 0 1 0 0 9\\n' ;;
        *) echo Authentication failed; exit 1 ;;
      esac`,
  });
  let password = "";
  const view = new SessionView(
    async () => new Commands({ bin }, { logon: { user: "u", password } }),
    "Risk",
    { warn() {} },
  );
  const attempts = vi.spyOn(Commands.prototype, "attempt");
  const clock = vi.spyOn(performance, "now");
  const seen = [];
  for (password of ["passing", "passing", "wrong", "wrong", "right"]) {
    clock.mockReturnValue(seen.length * 60_000);
    seen.push([await view.sample(["7"]), attempts.mock.calls.length]);
  }
  const none = undefined;
  expect(seen).toEqual([
    [none, 1],
    [none, 2],
    [none, 3],
    [none, 3],
    [{ running: 4, pending: 2, othersPending: 9, othersRunning: 1 }, 4],
  ]);
});

it("counts a first task as progress, unless a host has just turned it away", () => {
  const progressAfter = (refusedAt) => {
    const watch = new StallWatch(60_000);
    watch.refusal = { at: refusedAt };
    watch.onFirstSent(60_000);
    return watch.progressAt;
  };
  expect([progressAfter(59_999), progressAfter(1)]).toEqual([0, 60_000]);
});
