/** Tests a name, in any case, against patterns in which `*` stands for any text. */
export function matcherOf(patterns: string[]): (name: string) => boolean {
  const sources = patterns.map((pattern) => pattern.replace(/[^\w*]/g, "\\$&").replace(/\*+/g, ".*"));
  const expression = new RegExp(`^(?:${sources.join("|")})$`, "i");
  return (name) => expression.test(name);
}
