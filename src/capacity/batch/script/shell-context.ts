// Follows a shell script far enough to know how a value must be written at each point to stay text.

/** In `opaque`, no quoting is known to hold: `${...}`, `$((...))`, `$'...'`, backquotes. */
export type ShellContext = "bare" | "single" | "double" | "heredoc" | "verbatim" | "opaque";

interface Frame {
  context: ShellContext;
  /** Empty for the script itself, and for a here-document. */
  closer: string;
  heredoc?: Heredoc;
}

interface Heredoc {
  delimiter: string;
  isQuoted: boolean;
  stripsTabs: boolean;
}

const HEREDOC = /^<<(-?)[ \t]*((?:'[^'\n]*'|"[^"\n]*"|\\.|[^\s;&|<>()'"\\])+)/;
const EXPANSIONS: [opener: string, frame: Frame][] = [
  ["$((", { context: "opaque", closer: "))" }],
  ["$(", { context: "bare", closer: ")" }],
  ["${", { context: "opaque", closer: "}" }],
  ["$[", { context: "opaque", closer: "]" }],
  ["`", { context: "opaque", closer: "`" }],
];
const QUOTES: [opener: string, frame: Frame][] = [
  ["$'", { context: "opaque", closer: "'" }],
  ["'", { context: "single", closer: "'" }],
  ['"', { context: "double", closer: '"' }],
  ["((", { context: "opaque", closer: "))" }],
  ["(", { context: "bare", closer: ")" }],
];

/** Reads a shell script line by line, and says which kind of quoting is in force at each character. */
export class ShellScanner {
  readonly #frames: Frame[] = [{ context: "bare", closer: "" }];
  readonly #awaitedHeredocs: Heredoc[] = [];
  #isUnsure = false;

  /** The context of each character of the next line, which includes its newline. */
  scan(line: string): ShellContext[] {
    const contexts: ShellContext[] = [];
    if (this.endsHeredoc(line)) {
      this.#frames.pop();
      this.#startHeredoc();
      return Array(line.length).fill("opaque");
    }
    while (contexts.length < line.length) {
      const context = this.#isUnsure || this.#frames.some(isOpaque) ? "opaque" : this.#top.context;
      const length = this.#step(line, contexts.length);
      for (let index = 0; index < length; index++) contexts.push(context);
    }
    return contexts;
  }

  endsHeredoc(line: string): boolean {
    const { heredoc } = this.#top;
    return (heredoc?.stripsTabs ? line.replace(/^\t+/, "") : line).replace(/\n$/, "") === heredoc?.delimiter;
  }

  get #top(): Frame {
    return this.#frames.at(-1) as Frame;
  }

  /** Returns the number of characters that it took. */
  #step(line: string, at: number): number {
    const { context, closer } = this.#top;
    if (closer && line.startsWith(closer, at)) {
      this.#frames.pop();
      return closer.length;
    }
    if (context === "single" || context === "verbatim") return 1;
    if (line[at] === "\\" || line.startsWith("$$", at)) return 2;
    if (closer === "'" || closer === "`") return 1;
    // Within "${x:-...}", shells disagree on whether an apostrophe quotes.
    if (closer === "}" && line[at] === "'" && this.#frames.at(-2)?.context !== "bare") this.#isUnsure = true;
    const openers = context === "bare" || context === "opaque" ? [...EXPANSIONS, ...QUOTES] : EXPANSIONS;
    const opened = openers.find(([opener]) => line.startsWith(opener, at));
    if (opened) {
      this.#frames.push(opened[1]);
      return opened[0].length;
    }
    return context === "bare" && !this.#frames.some(isOpaque) ? this.#stepInCommand(line, at) : 1;
  }

  #stepInCommand(line: string, at: number): number {
    const startsWord = /[\s;&|(]/.test(line[at - 1] ?? " ");
    if (startsWord && line[at] === "#") return line.replace(/\n$/, "").length - at;
    // The ")" of its patterns cannot be told from the end of a $(...) without a whole parser.
    if (startsWord && this.#top.closer && /^case\s/.test(line.slice(at, at + 5))) this.#isUnsure = true;
    if (line[at] === "\n") this.#startHeredoc();
    if (line.startsWith("<<<", at)) return 3;
    const [whole, dash, written] = (line.startsWith("<<", at) && HEREDOC.exec(line.slice(at))) || [];
    if (!whole || !written) return 1;
    const delimiter = written.replace(/['"\\]/g, "");
    this.#awaitedHeredocs.push({ delimiter, isQuoted: delimiter !== written, stripsTabs: dash === "-" });
    return whole.length;
  }

  #startHeredoc(): void {
    const heredoc = this.#awaitedHeredocs.shift();
    if (heredoc)
      this.#frames.push({ context: heredoc.isQuoted ? "verbatim" : "heredoc", closer: "", heredoc });
  }
}

const isOpaque = (frame: Frame): boolean => frame.context === "opaque";
