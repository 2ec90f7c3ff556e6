// The part of `doctor` that finds whether hosts can reach this machine over the live link.
import { isPythonService } from "../deploy/test-task.js";
import { formatLiveAddress, isLoopback, type ListenAt } from "../dispatch/live/address.js";
import { LiveServer } from "../dispatch/live-server.js";
import { messageOf } from "../errors.js";
import type { Service } from "../profile/model.js";
import { HAS_LIVE_LINK, type LiveAddress } from "../protocol/envelope.js";
import { count } from "../support/log.js";
import { ignore } from "../support/waits.js";
import type { Diagnosis } from "./checklist.js";
import { nameHosts } from "./compare-hosts.js";
import type { HostAnswer } from "./host-survey.js";

const MAX_NAMED_HOSTS = 20;
const MAX_NAMED_CAUSES = 5;
const LOST =
  "Tasks still run without the link, but a cancel retires the session, output comes only with the result, and nested tasks need --nested-depth.";

const diagnosis = (status: Diagnosis["status"], ...lines: string[]): Diagnosis => ({
  check: "live-link",
  status,
  detail: lines.join("\n"),
});

/** Listens as a dispatcher would while `survey` sends probes, and judges the answers. With false, it does not listen. */
export async function withLiveLink<T>(
  service: Service | undefined,
  at: ListenAt | false | undefined,
  survey: (live: LiveAddress | undefined) => Promise<T>,
): Promise<[found: T, diagnose: (answers: HostAnswer[]) => Diagnosis]> {
  if (at === false)
    return [await survey(undefined), () => diagnosis("skipped", `--no-live turns it off. ${LOST}`)];
  if (isPythonService(service)) {
    const fix = "To have it, deploy with --runner node, which needs Node on the hosts.";
    const found = diagnosis("warning", "The service is a Python one, which has no live link.", LOST, fix);
    return [await survey(undefined), () => found];
  }
  const connected = new Set<string>();
  let server: LiveServer;
  try {
    server = await LiveServer.listen(at, {
      onOpen(peer, host) {
        connected.add(host);
        server.send(peer, { type: "ask", upTo: 0 });
      },
      onMessage: ignore,
      onClose: ignore,
    });
  } catch (error) {
    return [await survey(undefined), () => diagnosis("warning", messageOf(error), LOST)];
  }
  try {
    return [await survey(server.address), (answers) => diagnoseLink(server.address, answers, connected)];
  } finally {
    await server.close();
  }
}

/** It is never a failure, since no answer depends on the link. Pure. */
export function diagnoseLink(
  address: { host: string; port: number },
  answers: HostAnswer[],
  connected: Set<string>,
): Diagnosis {
  if (answers.length === 0) return diagnosis("skipped", "It needs a host that can run tasks.");
  if (answers.some(({ abilities }) => !abilities?.includes(HAS_LIVE_LINK))) {
    const fix = "To have it, deploy again.";
    return diagnosis(
      "warning",
      "An earlier soam-bridge deployed this runner, which has no live link.",
      LOST,
      fix,
    );
  }
  const where = `this machine at ${formatLiveAddress(address)}`;
  const failed = answers.filter(({ host, linkProblem }) => linkProblem || !connected.has(host));
  if (failed.length === 0) return diagnosis("ok", `${count(answers.length, "host")} can reach ${where}.`);
  const fix = isLoopback(address.host)
    ? `${address.host} is loopback, which other machines cannot reach. Give --live-address an address of this machine that they can.`
    : "Choose a port with --live-address HOST:PORT, where HOST is an address of this machine that they can reach, and have any firewall admit them to it.";
  return diagnosis(
    "warning",
    `${failed.length} of ${count(answers.length, "host")} cannot reach ${where}.`,
    ...describeCauses(failed),
    LOST,
    `${fix} To do without the link, give --no-live.`,
  );
}

/** One line for each cause, the commonest first. */
function describeCauses(failed: HostAnswer[]): string[] {
  const hostsBy = new Map<string, string[]>();
  for (const { host, linkProblem = "It had not connected by the time that it answered." } of failed)
    hostsBy.set(linkProblem, [...(hostsBy.get(linkProblem) ?? []), host]);
  const causes = [...hostsBy].sort((a, b) => b[1].length - a[1].length);
  const rest = causes.splice(MAX_NAMED_CAUSES).flatMap(([, hosts]) => hosts);
  if (rest.length > 0) causes.push(["Other causes.", rest]);
  return causes.map(([cause, hosts]) => `${nameHosts(hosts, MAX_NAMED_HOSTS)}: ${cause}`);
}
