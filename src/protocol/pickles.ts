// Carries envelopes to and from a site's Python service, which takes a pickled function and its arguments.
// The function brings the runner's own Python along. Nothing here evaluates a pickle.
import { readFileSync } from "node:fs";
import { deflateSync } from "node:zlib";
import { SoamError } from "../errors.js";
import { shipped } from "../support/files.js";
import { opcodes, pickledBytesHead, pickledText, readPickle } from "./pickle-format.js";

/** Python modules, each of which imports only those before it. The service's own process loads just these. */
const SERVICE_MODULES = ["envelope", "modules", "inherited", "log", "interpreter"];
/** Its interpreter loads these as well. */
const INTERPRETER_MODULES =
  "preload host placement memory streams context versions generators snapshots paths code failure cache inputs calls task answers".split(
    " ",
  );

// An instance loads the modules once. They come with every task, so that none has to be sent again.
const ENTRY = `def enter(packed, envelope):
    import sys
    module = sys.modules.get("soam_bridge_interpreter")
    if getattr(module, "packed", None) != packed:
        import json, zlib
        if hasattr(module, "packed"):
            module.running.stop()
        guard_script, sources = json.loads(zlib.decompress(packed).decode())
        for name, source in sources[:${SERVICE_MODULES.length}]:
            module = sys.modules[name] = type(sys)(name)
            exec(compile(source, name + ".py", "exec"), vars(module))
        module.running = module.Interpreter(guard_script, sources)
        module.packed = packed
    return module.running.ask_or_exit(envelope)`;

/** Tells the Python runner, which also takes others' pickles, that it can have envelopes as they are. */
const MARK = "soam-bridge";

let head: Buffer | undefined;

function buildHead(): Buffer {
  const read = (file: string): string => readFileSync(shipped(`service-package/python/${file}`), "utf8");
  const sources = [...SERVICE_MODULES, ...INTERPRETER_MODULES]
    .map((name) => `soam_bridge_${name}`)
    .map((name) => [name, read(`${name}.py`)]);
  const packed = deflateSync(JSON.stringify([read("soam_bridge_guard.sh"), sources]));
  const makeEntry = `(lambda names: exec(${JSON.stringify(ENTRY)}, names) or names["enter"])({})`;
  // Protocol 3, a string that is dropped, then the start of a tuple: eval(makeEntry, {}), and the modules.
  return Buffer.concat([
    opcodes("\x80\x03"),
    pickledText(MARK),
    opcodes("0(cbuiltins\neval\n"),
    pickledText(makeEntry),
    opcodes("}\x86R"),
    pickledBytesHead(packed.length),
    packed,
  ]);
}

/** The envelope is given in parts, so that it is copied only once. */
export function wrapInPickle(envelope: Uint8Array[]): Uint8Array[] {
  head ??= buildHead();
  const size = envelope.reduce((sum, { length }) => sum + length, 0);
  return [head, pickledBytesHead(size), ...envelope, opcodes("t.")];
}

/** `isTagged` tells a pair of a tag and the envelope from the envelope alone. */
export function unwrapPickle(reply: Buffer): { envelope: Buffer; isTagged: boolean } {
  const { values, isWhole } = readPickle(reply);
  const isTagged = typeof values[0] === "string";
  const [envelope, ...others] = values.slice(isTagged ? 1 : 0);
  if (isWhole && Buffer.isBuffer(envelope) && others.length === 0) return { envelope, isTagged };
  const words = values
    .filter((value) => typeof value === "string")
    .join(" ")
    .slice(0, 1000);
  throw new SoamError(
    "BAD_MESSAGE",
    `The service's reply is not the pickled result that was asked for${words && ` (${words})`}.`,
  );
}
