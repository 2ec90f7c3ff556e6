// The part of `doctor` that looks at one application and at its hosts.

import { isScalersService, type TestOptions } from "../deploy/test-task.js";
import { chooseService, isRunner } from "../dispatch/choose-service.js";
import type { ListenAt } from "../dispatch/live-server.js";
import { hasCode, SoamError } from "../errors.js";
import { checkProfile } from "../profile/check.js";
import { coldStartFindings } from "../profile/cold-starts.js";
import { formatFinding } from "../profile/findings.js";
import type { Profile } from "../profile/model.js";
import { parseXml } from "../profile/parse.js";
import { describeVersions } from "../protocol/envelope.js";
import { HOST_ENV } from "../protocol/host-variables.js";
import { readStartFailures, startLogFile, startLogPrefix } from "../protocol/start-logs.js";
import { connect } from "../soam/connection.js";
import { count } from "../support/log.js";
import { findProgram, quoteForShell } from "../support/programs.js";
import { type RegisteredApplication, requireEnabled } from "../symphony/applications.js";
import { type Commands, unlessCommandFailed } from "../symphony/commands.js";
import { type Edition, editionOf } from "../symphony/install.js";
import { findInventory, groupsOf, type Host } from "../symphony/inventory.js";
import { listPackages } from "../symphony/packages.js";
import type { Checklist } from "./checklist.js";
import { compareHosts } from "./compare-hosts.js";
import { type HostReport, sameHost, surveyHosts } from "./host-survey.js";
import { withLiveLink } from "./live-link.js";

export interface ApplicationOptions extends TestOptions {
  /** Where to listen for the live link, or false to do without. */
  live: ListenAt | false | undefined;
}

const MAX_NAMED_HOSTS = 20;

export async function examineApplication(
  checklist: Checklist,
  commands: Commands,
  application: string,
  hasShim: boolean,
  options: ApplicationOptions,
): Promise<void> {
  const registered = await checklist.attempt(
    "application",
    () => requireEnabled(commands, application),
    ({ profile }) => `${application} is enabled in ${profile.consumer}.`,
  );
  if (!registered) return checklist.skip("It needs the application.", "hosts");
  const { profile } = registered;
  examineProfile(checklist, registered, editionOf(commands.install));
  await checklist.attempt("package", () => describePackages(commands, profile));
  if (!hasShim) return checklist.skip("It needs the shim.", "connection", "hosts");
  if (!(await checklist.attempt("connection", () => tryConnecting(application, options))))
    return checklist.skip("It needs a connection.", "hosts");
  await checklist.attempt("hosts", () => examineHosts(checklist, commands, profile, options));
}

function examineProfile(
  checklist: Checklist,
  { xml, profile }: RegisteredApplication,
  edition: Edition,
): void {
  const findings = [...coldStartFindings(xml, edition), ...checkProfile(parseXml(xml, "profile"))]
    .slice(0, 10)
    .map((finding) => formatFinding("profile", finding));
  const fix = `To see it: soamview app ${quoteForShell(profile.application)} -p`;
  // The grid has accepted it, so nothing here is more than a warning.
  if (findings.length > 0)
    checklist.add({ check: "profile", status: "warning", detail: [...findings, fix].join("\n") });
  else checklist.add({ check: "profile", status: "ok", detail: "It has none of the known traps." });
}

async function describePackages(commands: Commands, { consumer, services }: Profile): Promise<string> {
  let missing = [...new Set(services.flatMap(({ packageName }) => packageName ?? []))];
  const found = missing.length > 0 ? `${missing.join(", ")} is deployed.` : "The profile names none.";
  // A package also serves the consumers below its own.
  for (let path = consumer; missing.length > 0; path = path.slice(0, path.lastIndexOf("/"))) {
    const packages = await listPackages(commands, path || "/").catch((error: unknown) => {
      // Those above may be closed to this user.
      if (path === consumer) throw error;
      return unlessCommandFailed(error);
    });
    missing = missing.filter((name) => !packages?.includes(name));
    if (!path) break;
  }
  if (missing.length === 0) return found;
  throw new SoamError(
    "REFUSED",
    `soamdeploy view shows no ${missing.join(", ")} in ${consumer} or above it. Deploy again.`,
  );
}

async function tryConnecting(application: string, { credentials, signal }: TestOptions): Promise<string> {
  const connection = await connect(application, { ...credentials, signal }).catch((cause: unknown) => {
    if (hasCode(cause, "CONNECT_FAILED"))
      cause.message += " A client needs SOAM_USER and SOAM_PASSWORD even after soamlogon.";
    throw cause;
  });
  await connection.close();
  return "A client can connect with these credentials.";
}

async function examineHosts(
  checklist: Checklist,
  commands: Commands,
  profile: Profile,
  options: ApplicationOptions,
): Promise<string | undefined> {
  const service = chooseService(profile, options.service);
  if (!isRunner(service) && !isScalersService(service)) {
    for (const { host, reason } of await readStartFailures(startLogPrefix(commands.install, service)))
      checklist.add({ check: "host", host, status: "failed", detail: reason });
    const { [HOST_ENV.NODE]: node = "", [HOST_ENV.NODE_FALLBACK]: fallback } = service?.env ?? {};
    if (node.startsWith("/") && !fallback && !findProgram(node)) {
      const detail = `The service's Node, ${node}, is not on this machine. Check that the hosts have it, or deploy with another --node.`;
      checklist.add({ check: "hosts", status: "warning", detail });
      return undefined;
    }
    checklist.skip("The service is not the runner, so doctor has no task to send it.", "hosts");
    return undefined;
  }
  const listed = await listHosts(commands, profile);
  options.log.info(`Sending test tasks to the hosts, for ${options.testTimeoutMs / 1000} s at most`);
  const [reports, diagnoseLink] = await withLiveLink(service, options.live, (live) =>
    surveyHosts(commands.install, profile, listed, options, live),
  );
  for (const report of reports) checklist.add({ check: "host", host: report.host, ...describeHost(report) });
  const answers = reports.flatMap((report) => ("versions" in report ? report : []));
  for (const finding of compareHosts(answers)) checklist.add(finding);
  checklist.add(diagnoseLink(answers));

  const silent = listed
    .filter(({ name }) => !reports.some(({ host }) => sameHost(host, name)))
    .map(({ name }) => name);
  if (reports.length > 0 && silent.length === 0)
    return `${count(reports.length, "host")} answered${listed.length > 0 ? ", which is all that the grid lists" : ""}.`;
  const who =
    reports.length === 0
      ? "No host answered"
      : `${count(silent.length, "host")} did not answer (${silent.slice(0, MAX_NAMED_HOSTS).join(", ")})`;
  checklist.add({
    check: "hosts",
    status: reports.length === 0 ? "failed" : "warning",
    detail:
      `${who}. Either other work holds the slots (raise --test-timeout), or the service cannot start there: read ` +
      `${startLogFile(service?.env[HOST_ENV.START_LOG] ?? "its log", "HOST")} on such a host. If its Node or glibc is too old, deploy with --runner python.`,
  });
  return undefined;
}

function describeHost(report: HostReport): { status: "ok" | "failed"; detail: string } {
  return "problem" in report
    ? { status: "failed", detail: report.problem }
    : { status: "ok", detail: `${describeVersions(report.versions)}.` };
}

/** Empty if the grid does not say. */
async function listHosts(commands: Commands, { resourceGroups }: Profile): Promise<Host[]> {
  return (await findInventory(commands, groupsOf(resourceGroups), () => undefined))?.hosts ?? [];
}
