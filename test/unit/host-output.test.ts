// The instance's log and a task's tail, in the Node runner and in a made-up site's Python service.
import { afterEach, describe, expect, it, vi } from "vitest";
import { InstanceLog, prefixOf } from "../../src/host/instance-log.js";
import { RunTail } from "../../src/host/run-tail.js";
import { MAX_TAIL_LENGTH, MAX_TAIL_PIECES } from "../../src/protocol/envelope.js";
import { fileOf, folderOf } from "../support/files.js";
import { pythonOf } from "../support/grid.js";
import { textOf } from "../support/made-up-dispatcher.js";
import { JSON_RESULTS, pickles, SERVE, startService } from "../support/made-up-service.js";
import { root, succeed } from "../support/processes.js";

/** Each has writes, as a task, a descriptor and bytes, and then the log that they must give. */
const LOGS = [
  [
    [
      ["a", 1, "one\n\ntwo"],
      ["a", 1, "!\n"],
    ],
    "[task a] one\n[task a] \n[task a] two!\n",
  ],
  [
    [
      ["a", 1, "x"],
      ["b", 1, "y"],
      ["b", 2, "z\n"],
    ],
    "[task a] x\n[task b] y\n[task b] z\n",
  ],
  [[["a", 1, "\n[task b] 1\r[task b] 2\r\n"]], "[task a] \n[task a] [task b] 1\r[task a] [task b] 2\r\n"],
  [
    [
      ["a", 1, "1\r"],
      ["a", 1, "2\r"],
      ["a", 1, "\n"],
    ],
    "[task a] 1\r[task a] 2\r\n",
  ],
  [
    [["a", 1, "\x1b[G\b\xc2\x85\xe2\x80\xa8\t\xe9\n"]],
    "[task a] \\x1b[G\\x08\\xc2\\x85\\xe2\\x80\\xa8\t\xe9\n",
  ],
  [
    [
      ["a] \n[task b", 1, "x\n"],
      [null, 1, "y\n"],
    ],
    "[task unknown] x\n[task unknown] y\n",
  ],
];

/** Every character up to U+20FF, but for the ends of lines. */
const EVERY = Array.from({ length: 0x2100 }, (_, code) =>
  String.fromCharCode(code).replace(/[\n\r]/, ""),
).join("");
const bytesOf = (text) => Buffer.from(text).toString("latin1");
const SHOWN = EVERY.replace(/(?!\t)[\p{Cc}\p{Zl}\p{Zp}]/gu, (control) =>
  Buffer.from(control).toString("hex").replace(/../g, "\\x$&"),
);
// So long that it is written in several parts.
LOGS.push([[["a", 1, bytesOf(`${EVERY}\n`).repeat(12)]], bytesOf(`[task a] ${SHOWN}\n`).repeat(12)]);

describe("each line of an instance's log says whose it is", () => {
  it("in the Node runner", () => {
    for (const [writes, expected] of LOGS) {
      let text = "";
      const log = new InstanceLog((_, bytes) => {
        text += bytes.toString("latin1");
      });
      for (const [task, number, bytes] of writes)
        log.add(prefixOf(task), number === 1 ? "stdout" : "stderr", Buffer.from(bytes, "latin1"));
      expect(text).toBe(expected);
    }
  });

  it("in a Python service", async () => {
    const source = `import json, sys
sys.path.insert(0, sys.argv[1])
import soam_bridge_log as log
from soam_bridge_envelope import seal
texts = []
log._write = lambda number, content: texts.append(texts.pop() + content.decode("latin1"))
for writes, _ in json.load(open(sys.argv[2], encoding="utf-8")):
    texts.append("")
    for task, number, text in writes: log.TaskOutput(seal({"task": task}, [])).add(number, text.encode("latin1"))
print(json.dumps(texts))`;
    const args = [
      "-B",
      "-c",
      source,
      `${root}/service-package/python`,
      fileOf("logs.json", JSON.stringify(LOGS)),
    ];
    expect(JSON.parse(await succeed(pythonOf("newest"), args))).toEqual(LOGS.map(([, expected]) => expected));
  });
});

describe("a run's tail", () => {
  afterEach(() => vi.useRealTimers());

  function open() {
    vi.useFakeTimers();
    const seen = { notBefore: 0, sent: [] };
    const tail = new RunTail({
      isUp: () => true,
      notBefore: () => seen.notBefore,
      send: ({ from, printed }) => seen.sent.push([from, textOf(printed)]),
    });
    const sentAfter = (ms) => {
      vi.advanceTimersByTime(ms);
      return seen.sent.splice(0);
    };
    return {
      seen,
      tail,
      sentAfter,
      write: (text, stream = "stdout") => tail.write(stream, Buffer.from(text)),
    };
  }

  it("goes one message at a time, no sooner than it is wanted, and again after a broken link", () => {
    const { seen, tail, write, sentAfter } = open();
    write("a");
    expect(sentAfter(50)).toEqual([[0, "a"]]);
    write("b");
    expect(sentAfter(5000)).toEqual([]);
    seen.notBefore = performance.now() + 3000;
    tail.onHeard(1);
    expect([sentAfter(2999), sentAfter(1)]).toEqual([[], [[1, "b"]]]);
    tail.onLinkChange();
    expect(sentAfter(50)).toEqual([[1, "b"]]);
  });

  it("keeps the newest characters and pieces, and no half of a pair", () => {
    const long = open();
    long.write(`${"😀".repeat(MAX_TAIL_LENGTH)}!`);
    expect(long.tail.close(true, 0)).toEqual({
      from: MAX_TAIL_LENGTH + 2,
      printed: [["stdout", `${"😀".repeat(MAX_TAIL_LENGTH / 2 - 1)}!`]],
    });
    const mixed = open();
    for (let piece = 0; piece < 5000; piece++) mixed.write("x", piece % 2 ? "stdout" : "stderr");
    expect(mixed.tail.close(true, 0).from).toBe(5000 - MAX_TAIL_PIECES);
  });

  it("goes with a success only if the run was long, and in proportion to that", () => {
    const { tail, write } = open();
    write("x".repeat(10_000));
    expect([tail.close(false, 499), tail.close(false, 1000).from]).toEqual([undefined, 2000]);
  });
});

it("gives a Python service's failures their tail, traceback and name, and logs them under their ids", async () => {
  const say = (text) => `os.write(2, ${text})`;
  const [serializer, raising, dying] = await pickles(
    JSON_RESULTS,
    `lambda: (${say('b"x" * 100000')}, os.system("echo child >/dev/stderr"), 1 / 0)`,
    `lambda: (${say('b"last words"')}, os._exit(3))`,
  );
  const service = await startService(folderOf({ "service.py": SERVE }));
  const ask = async (task, pickled) => {
    const request = { op: "run", kind: "scaler", calls: [[{ blob: 0 }, { blob: 1 }]], reportsDeath: true };
    return (await service.ask({ ...request, task }, [serializer, pickled])).body;
  };
  const raised = await ask("a1", raising);
  expect(raised).toMatchObject({
    label: "<lambda>",
    tail: { from: 100_006 - MAX_TAIL_LENGTH, printed: [["stderr", expect.stringMatching(/^x+child\n$/)]] },
    trace: expect.stringMatching(/^Traceback.*ZeroDivisionError: division by zero$/s),
  });
  expect([raised.startUpMs > 0, raised.startUpMs < raised.runMs]).toEqual([true, true]);
  expect(await ask("b2", dying)).toMatchObject({
    label: "<lambda>",
    tail: { from: 0, printed: [["stderr", "last words"]] },
    results: [{ fault: { message: expect.stringMatching(/status 3\. Its last output:\nlast words$/) } }],
  });
  expect((await service.stop()).stderr).toBe(`[task a1] ${"x".repeat(100_000)}child\n[task b2] last words`);
});
