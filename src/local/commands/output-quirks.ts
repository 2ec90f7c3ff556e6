// The quirks that change what a command prints, or its exit status.
import { QUIRKS } from "../quirks.js";
import type { CommandReply, CommandRequest } from "./messages.js";

/** By quirk: the command line that it affects, and what it does to that command's output. */
const OUTPUT_QUIRKS: Record<string, [command: RegExp, from: RegExp, to: string]> = {
  "other-status-label": [/^soamview app .* -l/, /^Status:/m, "State:"],
  "partial-profile": [/^soamview app .* -p/, /<Control>[\s\S]*?<\/Control>/g, ""],
  "no-consumer-column": [/^soamview app$/, / +\/.*/g, ""],
  "other-session-states": [/^soamview session/, /closed/g, "ended"],
  "hostless-tasks": [/^soamview task/, /local-\d+/g, "-"],
  "untagged-tasks": [/^soamview task/, / +\S+$/gm, ""],
  "renumbered-tasks": [/^soamview task/, /^(?=\d)/gm, "9"],
  "numbered-packages": [/^soamdeploy view/, /\n(?=.)/g, "\n1  "],
  "no-consumer-paths": [/^egosh consumer list/, / +\/.*/g, ""],
  "other-group-layout": [/^egosh rg ./, /Resource List:/, "Members:"],
  "nameless-resources": [/^egosh resource list -ll -o/, /^"NAME"/, '"RESOURCE"'],
  "hostless-symping": [/^symping/, /^(HOST|local-).*\n/gm, ""],
};

export function withQuirks({ name, args }: CommandRequest, result: CommandReply): CommandReply {
  let { status, text } = result;
  for (const [quirk, [command, from, to]] of Object.entries(OUTPUT_QUIRKS))
    if (QUIRKS.has(quirk) && command.test([name, ...args].join(" "))) text = text.replace(from, to);
  if (QUIRKS.has("plain-statuses")) status = Math.min(status, 1);
  return { ...result, status, text };
}
