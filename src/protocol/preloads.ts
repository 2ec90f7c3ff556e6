// What --preload names: modules to import, and calls as Scaler writes them, module:function(arguments).
// Only Python reads the arguments, in soam_bridge_preload.py.
import { invalid } from "../errors.js";

const MODULE = /^[\p{L}_][\p{L}\d_]*(\.[\p{L}_][\p{L}\d_]*)*$/u;
/** Scaler takes any module that importlib can find, such as one with a hyphen. */
const CALL = /^[\p{L}\d_][\p{L}\d_.-]*:\s*[\p{L}_][\p{L}\d_]*\s*(\(.*\))?$/su;
/** One of Python's strings, or else one character. */
const TOKEN = /("""|'''|"|')(?:\\.|[^\\])*?\1|./gsu;

const ADVICE =
  "Name modules as import would, or calls with literal arguments, with commas between: numpy,desk.curves:load('eur', days=30).";

/** Splits at the commas that are outside brackets and quotes. */
export function parsePreloads(text: string): string[] {
  const items = [""];
  let depth = 0;
  for (const [token] of text.matchAll(TOKEN)) {
    if (token === '"' || token === "'") throw invalid(`A quote is not closed. ${ADVICE}`);
    depth += Number("([{".includes(token)) - Number(")]}".includes(token));
    if (token === "," && depth === 0) items.push("");
    else items[items.length - 1] += token;
  }
  if (depth !== 0) throw invalid(`The brackets do not match. ${ADVICE}`);
  const preloads = items.map((item) => item.trim());
  if (!preloads.every((each) => MODULE.test(each) || CALL.test(each))) throw invalid(ADVICE);
  return preloads;
}

/** For SOAM_BRIDGE_PRELOAD. Calls are percent-encoded, so that no comma, `${…}` or line break in one is acted on. */
export function encodePreloads(preloads: string[]): string {
  return preloads.map((each) => each.replace(/[,%$@\\\p{Cc}]/gu, encodeURIComponent)).join();
}
