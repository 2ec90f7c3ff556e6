import { SoamError } from "../errors.js";

/** Where something was written: in the file, or by a setting. */
export type XmlOrigin = { line: number; column: number } | { setting: string };

export interface Finding {
  severity: "error" | "warning";
  origin: XmlOrigin;
  message: string;
}

export const error = (origin: XmlOrigin, message: string): Finding => ({
  severity: "error",
  origin,
  message,
});
export const warning = (origin: XmlOrigin, message: string): Finding => ({
  severity: "warning",
  origin,
  message,
});

const MAX_SHOWN = 20;

/** Gives FILE:LINE:COLUMN, as compilers do, so that editors can follow it. */
export function placeOf(source: string, { origin }: Finding): string {
  return "setting" in origin ? origin.setting : `${source}:${origin.line}:${origin.column}`;
}

export function formatFinding(source: string, finding: Finding): string {
  return `${placeOf(source, finding)}: ${finding.severity}: ${finding.message}`;
}

/** Thrown for XML that cannot be used. It lists each error with its place in `source`. */
export class InvalidXml extends SoamError {
  readonly findings: Finding[];

  constructor(source: string, findings: Finding[]) {
    const lines = [...new Set(findings.map((finding) => `${placeOf(source, finding)}: ${finding.message}`))];
    const more = lines.length > MAX_SHOWN ? `\nThere are ${lines.length - MAX_SHOWN} more.` : "";
    super("INVALID_ARGUMENT", lines.slice(0, MAX_SHOWN).join("\n") + more);
    this.findings = findings;
  }
}

/** Throws if any is an error. Otherwise they are all warnings, and are returned. */
export function refuseErrors(source: string, findings: Finding[]): Finding[] {
  const errors = findings.filter(({ severity }) => severity === "error");
  if (errors.length > 0) throw new InvalidXml(source, errors);
  return findings;
}
