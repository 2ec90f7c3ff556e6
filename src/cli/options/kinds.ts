// What an option's value is, which decides how one from a file or a variable is read.
import type { Option } from "commander";

/** A `list` is one value, of names with commas between. `paths` is several values, each of which is a path. */
export type Kind = "text" | "number" | "path" | "paths" | "list";

const KINDS = new WeakMap<object, Kind>();

/** Declares the kind of every option that has this parser. */
export function ofKind<Parser extends object>(kind: Kind, parser: Parser): Parser {
  KINDS.set(parser, kind);
  return parser;
}

export function kindOf({ parseArg }: Option): Kind {
  return (parseArg && KINDS.get(parseArg)) ?? "text";
}
