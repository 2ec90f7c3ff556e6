// Ways in which a real grid might differ from this one. $SOAM_LOCAL_QUIRKS turns them on, so that tests can
// show that `doctor --conformance` notices each. The C++ and Python SDKs have more of their own.

export type Quirk =
  | "drops-run-bits"
  | "drops-links"
  | "skips-install"
  | "no-path"
  | "unexpanded-variables"
  | "enters-always"
  | "drops-updates"
  | "latest-update-only"
  | "no-interrupts"
  | "always-killed"
  | "suspension-costs-retry"
  | "grace-in-milliseconds"
  | "ignores-standby"
  | "always-releases"
  | "never-releases"
  | "ignores-slot-ratio"
  | "ignores-group-filter"
  | "duration-in-milliseconds"
  | "drops-unfetched"
  | "resends-fetched"
  | "detach-aborts"
  | "reopened-read-only"
  | "bare-exceptions"
  | "no-empty-messages"
  | "small-messages"
  | "stays-disabled"
  | "ignores-disabled";

export const QUIRKS: ReadonlySet<string> = new Set(process.env.SOAM_LOCAL_QUIRKS?.split(","));

export function hasQuirk(quirk: Quirk): boolean {
  return QUIRKS.has(quirk);
}
