import { type Command, InvalidArgumentError } from "commander";
import { isOnTrial, type QuarantineEntry, QuarantineStore } from "../../dispatch/quarantine-store.js";
import { hasCode, invalid, messageOf } from "../../errors.js";
import { isSameHost } from "../../protocol/host-names.js";
import { printable } from "../../support/log.js";
import { createLog } from "../../support/log-output.js";
import { didYouMean } from "../../support/suggest.js";
import { table } from "../../support/table.js";
import { listApplications } from "../../symphony/applications.js";
import { Commands } from "../../symphony/commands.js";
import { listResources, shortHostName } from "../../symphony/hosts.js";
import { editionOf, findInstall } from "../../symphony/install.js";
import { vemInventory } from "../../symphony/inventory.js";
import { type GridFlags, reachGrid, withGridOptions } from "../options/grid.js";
import { entryAsJson, localTime, readEntries } from "../quarantine-entries.js";
import { applicationName, jsonOption, print, printJson, reasonText } from "../shared.js";

interface AddFlags extends GridFlags {
  reason?: string;
  for?: number;
  force?: boolean;
}

const UNIT_MS: Record<string, number> = { s: 1000, m: 60_000, h: 3_600_000, d: 86_400_000 };
const MAX_DAYS = 3650;
/** For a command that only adds a hint. */
const HINT_TIMEOUT_MS = 5000;

function duration(text: string): number {
  const parts = [...text.matchAll(/(\d+(?:\.\d+)?) ?([smhd]) ?/g)];
  const ms = parts.reduce((sum, [, figure, unit = ""]) => sum + Number(figure) * (UNIT_MS[unit] ?? 0), 0);
  if (parts.map(([whole]) => whole).join("") !== text || ms < 1000)
    throw new InvalidArgumentError("Give a time of 1s or more with its unit, such as 90s, 30m, 1h30m or 7d.");
  if (ms > MAX_DAYS * 86_400_000)
    throw new InvalidArgumentError(`Give at most ${MAX_DAYS}d, or leave --for out to set no end.`);
  return Math.round(ms);
}

function hostName(text: string): string {
  if (/^[\w:][\w.:-]{0,254}$/.test(text)) return text;
  throw new InvalidArgumentError("Give one host's name or address, such as node17 or node17.example.com.");
}

/** On one line, since a host chooses its own name and much of the evidence. */
const cell = (text: string): string => printable(text.replace(/[\n\t]+/g, " "));

function describe(entries: QuarantineEntry[], now: number): string {
  const until = (entry: QuarantineEntry): string => {
    if (isOnTrial(entry, now)) return "on trial";
    return entry.until === undefined ? "no end" : localTime(entry.until);
  };
  const rows = entries.map((entry) => [
    cell(entry.host),
    entry.by,
    localTime(entry.since),
    until(entry),
    entry.count,
    cell(entry.reason) || "-",
  ]);
  return table([["HOST", "BY", "SINCE", "UNTIL", "TIMES", "REASON"], ...rows]);
}

/** Nothing if the grid has the application. It rejects if the grid cannot say. */
async function applicationProblem(commands: Commands, application: string): Promise<string | undefined> {
  const names = (await listApplications(commands)).map((each) => each.application);
  if (names.includes(application)) return undefined;
  return `The application ${application} is not registered on this grid.${didYouMean(application, names)}`;
}

/** Nothing if the grid has the host, even one that is down. It rejects if the grid cannot say. */
async function hostProblem(commands: Commands, host: string): Promise<string | undefined> {
  const { install } = commands;
  const hosts =
    editionOf(install) === "developer"
      ? (await vemInventory(install.home)).hosts
      : await listResources(commands);
  const names = hosts.map(({ name }) => name);
  if (names.some((name) => isSameHost(name, host))) return undefined;
  const hint = didYouMean(host, names) || didYouMean(shortHostName(host), names.map(shortHostName));
  return `This grid has no host ${host}.${hint}`;
}

/** A mistyped application has an empty quarantine, which must not pass for the real one's. */
async function typoHint(application: string): Promise<string | undefined> {
  const commands = new Commands(findInstall(), { timeoutMs: HINT_TIMEOUT_MS });
  return applicationProblem(commands, application).catch(() => undefined);
}

async function list(
  application: string,
  host: string | undefined,
  { json }: { json?: boolean },
): Promise<void> {
  const log = createLog();
  const all = await readEntries(new QuarantineStore(findInstall(), application), log);
  const hint = all.length === 0 && (await typoHint(application));
  if (hint) log.warn(hint);
  const entries = all.filter((entry) => host === undefined || isSameHost(entry.host, host));
  const now = Date.now();
  if (json) printJson({ application, hosts: entries.map((entry) => entryAsJson(entry, now)) });
  else if (entries.length > 0) print(describe(entries, now));
  else print(`${host === undefined ? "No host is" : `${cell(host)} is not`} quarantined for ${application}.`);
}

async function add(application: string, host: string, flags: AddFlags): Promise<void> {
  const { commands, log } = await reachGrid(flags);
  if (!flags.force) {
    const unchecked = (name: string) => (error: unknown) => {
      if (hasCode(error, "ABORTED")) throw error;
      log.warn(`The name ${name} could not be checked, so it is taken as it is: ${messageOf(error)}`);
    };
    const problems = await Promise.all([
      applicationProblem(commands, application).catch(unchecked(application)),
      hostProblem(commands, host).catch(unchecked(host)),
    ]);
    const said = problems.filter(Boolean).join(" ");
    if (said) throw invalid(`${said} If the name is right and is yet to come, add --force.`);
  }
  const store = new QuarantineStore(commands.install, application);
  const earlier = (await readEntries(store, log)).find((entry) => isSameHost(entry.host, host));
  const since = Date.now();
  const until = flags.for && since + flags.for;
  // A person who keeps out a host that a dispatcher found sick still wants its evidence.
  const reason = flags.reason ?? earlier?.reason ?? "";
  await store.put({ host, by: "person", reason, since, until, count: earlier?.count ?? 1 });
  print(`${host} gets no new tasks of ${application} until ${until ? localTime(until) : "you remove it"}.`);
}

async function remove(application: string, host: string): Promise<void> {
  const store = new QuarantineStore(findInstall(), application);
  const others = (await readEntries(store, createLog())).map((entry) => entry.host);
  if (await store.remove(host)) return print(`${cell(host)} may get tasks of ${application} again.`);
  const hint = others.length === 0 && (await typoHint(application));
  throw invalid(hint || `${host} is not quarantined for ${application}.${didYouMean(host, others)}`);
}

export function addQuarantine(program: Command): void {
  const quarantine = program.command("quarantine").description("list or change the hosts that get no tasks");
  const subcommand = (name: string, description: string): Command =>
    quarantine
      .command(name)
      .description(description)
      .argument("<app>", "the application's name", applicationName);

  subcommand("list", "show the hosts that get no tasks, and why")
    .argument("[host]", "show only this host")
    .addOption(jsonOption())
    .action(list);
  withGridOptions(
    subcommand("add", "give a host no more tasks")
      .argument("<host>", "the host's name", hostName)
      .option("--reason <text>", "why, for the list", reasonText)
      .option(
        "--for <duration>",
        "for how long, such as 30m, 12h or 7d (default: until it is removed)",
        duration,
      )
      .option("--force", "do not check the names against the grid"),
  ).action(add);
  subcommand("remove", "let a host get tasks again").argument("<host>", "the host's name").action(remove);
}
