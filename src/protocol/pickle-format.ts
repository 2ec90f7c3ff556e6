// The few of Python's pickle opcodes that soam-bridge writes and reads.

export const opcodes = (codes: string): Buffer => Buffer.from(codes, "latin1");

function sized(opcode: string, length: number): Buffer {
  const head = opcodes(`${opcode}\0\0\0\0`);
  head.writeUInt32LE(length, 1);
  return head;
}

export function pickledText(text: string): Buffer {
  const bytes = Buffer.from(text);
  return Buffer.concat([sized("X", bytes.length), bytes]);
}

/** The opcode and the length of a bytes object. The caller appends the bytes. */
export function pickledBytesHead(length: number): Buffer {
  return sized("B", length);
}

/** For a task that failed outside Python. */
export function pickledError(
  message: string,
  type: "RuntimeError" | "TimeoutError" = "RuntimeError",
): Buffer {
  // Protocol 3, the class, a string; then make a 1-tuple, call, stop.
  return Buffer.concat([opcodes(`\x80\x03cbuiltins\n${type}\n`), pickledText(message), opcodes("\x85R.")]);
}

// The error is a RuntimeError too, like every other failure outside Python. It pickles as the plain class.
const MAKE_DEATH = `lambda base, text: type(base.__name__, (base, RuntimeError), {
  "__module__": base.__module__, "__reduce__": lambda self: (base, self.args)})(text)`;

/** For a task whose Python, instance or host died: what Scaler's own workers raise for that. */
export function pickledDeath(message: string): Buffer {
  // eval(MAKE_DEATH, {})(ProcessorDiedError, message)
  return Buffer.concat([
    opcodes("\x80\x03cbuiltins\neval\n"),
    pickledText(MAKE_DEATH),
    opcodes("}\x86Rcscaler.utility.exceptions\nProcessorDiedError\n"),
    pickledText(message),
    opcodes("\x86R."),
  ]);
}

/** By opcode, the size of its operand: PROTO, FRAME, MEMOIZE, BINPUT and TUPLE2. */
const PASSED_OVER: Record<string, number> = { "\x80": 1, "\x95": 8, "\x94": 0, q: 1, "\x86": 0 };
/** By opcode, the size of the length that comes first. */
const BYTES: Record<string, number> = { C: 1, B: 4 };
const TEXT: Record<string, number> = { "\x8c": 1, X: 4 };
/** STACK_GLOBAL, which only names a class. An exception's message follows it. */
const GLOBAL = "\x93";
const MAX_OPCODES = 64;

/** The strings and bytes with which a pickle starts. `isWhole` if they are all that it holds. */
export function readPickle(pickle: Buffer): { values: (string | Buffer)[]; isWhole: boolean } {
  const values: (string | Buffer)[] = [];
  let isPlain = true;
  for (let at = 0, turn = 0; at < pickle.length && turn < MAX_OPCODES; turn++) {
    const opcode = pickle.toString("latin1", at, ++at);
    const skip = PASSED_OVER[opcode];
    const lengthBytes = BYTES[opcode] ?? TEXT[opcode];
    if (opcode === ".") return { values, isWhole: isPlain && at === pickle.length };
    if (opcode === GLOBAL) isPlain = false;
    else if (skip !== undefined) at += skip;
    else if (lengthBytes === undefined || at + lengthBytes > pickle.length) break;
    else {
      const start = at + lengthBytes;
      at = start + pickle.readUIntLE(at, lengthBytes);
      values.push(
        opcode in TEXT
          ? pickle.toString("utf8", start, Math.min(at, start + 1000))
          : pickle.subarray(start, at),
      );
    }
  }
  return { values, isWhole: false };
}
