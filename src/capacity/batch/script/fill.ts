// Fills the {name} placeholders of a job template.
import { invalid } from "../../../errors.js";
import { didYouMean } from "../../../support/suggest.js";
import { quoteForQsub, quoteForSbatch, quoteInShell } from "./quoting.js";
import { type ShellContext, ShellScanner } from "./shell-context.js";

export interface JobTemplate {
  text: string;
  /** Names it in errors. */
  file: string;
}

export type DirectivePrefix = "#SBATCH" | "#$" | "#PBS";

export interface TemplateInput {
  values: ReadonlyMap<string, string>;
  /** What marks a directive for the system that gets the script. It reads other systems' directives as comments. */
  prefix: DirectivePrefix;
  /** Lines of template that take the place of {resourceDirectives}. */
  directives: string[];
}

export const DIRECTIVES = "resourceDirectives";
const DIRECTIVES_LINE = new RegExp(`^\\s*\\{${DIRECTIVES}\\}\\s*$`);
/** Takes in near misses too, such as {n-node} and {nNode:d}, so that they are errors and not text. */
export const BRACES = /\{\{([A-Za-z_][^\s{}]*)\}\}|(?<![$\\])\{([A-Za-z_][\w-]*(?:[.:!]\w+)?)\}/g;

export function fillTemplate({ text, file }: JobTemplate, input: TemplateInput): string {
  const scanner = new ShellScanner();
  const faults: string[] = [];
  const lines = text.replace(/\n?$/, "\n").split(/(?<=\n)/);
  const filled = lines.flatMap((written, index) => {
    const fault = (message: string): void => void faults.push(`${file}:${index + 1}: ${message}`);
    const expanded = DIRECTIVES_LINE.test(written) ? input.directives.map((line) => `${line}\n`) : [written];
    return expanded.map((line) => {
      const result = fillLine(line, scanner.scan(line), input, fault);
      if (result !== line && scanner.endsHeredoc(result))
        fault("A value would end this here-document. Rename its end mark.");
      return result;
    });
  });
  if (faults.length > 0) throw invalid(faults.slice(0, 10).join("\n"));
  return filled.join("");
}

function fillLine(
  line: string,
  contexts: ShellContext[],
  { values, prefix }: TemplateInput,
  fault: (message: string) => void,
): string {
  const quote = (value: string, at: number, end: number): string | undefined => {
    const before = line.slice(0, at);
    if (!line.startsWith(prefix)) {
      return quoteInShell(value, line.startsWith("#!") ? "opaque" : (contexts[at] ?? "opaque"), before);
    }
    return prefix === "#SBATCH"
      ? quoteForSbatch(value, before)
      : quoteForQsub(value, before, line.slice(end));
  };
  return line.replace(BRACES, (whole, literal: string | undefined, name: string, at: number) => {
    if (literal !== undefined) {
      if (values.has(literal) && line[at - 1] !== "$")
        fault(`Write {${literal}}, with single braces, for its value.`);
      return `{${literal}}`;
    }
    const value = values.get(name);
    if (value === undefined) {
      fault(whyUnknown(name, values));
      return whole;
    }
    // Grid Engine finds directives on any line, even within quotes.
    if (/\p{Cc}/u.test(value) || (at === 0 && value.startsWith(prefix))) {
      fault(`The value of ${whole} holds a line break, a control character or a directive. Remove it.`);
      return whole;
    }
    const quoted = quote(value, at, at + whole.length);
    if (quoted !== undefined) return quoted;
    const next = line.startsWith(prefix)
      ? "A directive's value cannot be empty or hold # \\ or quotes, and one with other punctuation must end the line."
      : `Set a variable first, as in x=${whole}, and use "$x" here.`;
    fault(`${whole} is ${JSON.stringify(value)}, which would not stay text here. ${next}`);
    return whole;
  });
}

export function whyUnknown(name: string, values: TemplateInput["values"]): string {
  if (name === DIRECTIVES) return `{${name}} must have a line to itself.`;
  const hint = didYouMean(name, [...values.keys(), DIRECTIVES]);
  return `{${name}} has no value.${hint} Give it one under the provider's values, or write {{${name}}} for the text itself.`;
}
