// Asks a deployed runner for the names at the top of its package, by whichever kind of call it allows.

import { type CallSettings, errorOfReply, ranOf } from "../dispatch/replies.js";
import type { RunnerClient } from "../dispatch/runner-client.js";
import type { Profile, Service } from "../profile/model.js";
import type { CallKind, Executed } from "../protocol/envelope.js";
import { HOST_ENV } from "../protocol/host-variables.js";
import { opcodes, pickledText } from "../protocol/pickle-format.js";
import { startLogPrefix } from "../protocol/start-logs.js";
import { decodeValue, encodeValue } from "../protocol/values.js";
import { ignore } from "../support/waits.js";
import type { Install } from "../symphony/install.js";
import { type TestOptions, unlessStartFails, withRunner } from "./test-task.js";

const IN_PYTHON = `"/".join(["", *__import__("os").listdir(__import__("os").environ["${HOST_ENV.PACKAGE}"]), ""])`;
const IN_JAVASCRIPT = `require("node:fs").readdirSync(process.env.${HOST_ENV.PACKAGE})`;
const IN_SHELL = `PATH=$PATH:/usr/bin:/bin; ls -A "$${HOST_ENV.PACKAGE}"`;

/** Undefined if it cannot be asked, or does not answer. */
export async function listDeployedPackage(
  install: Install,
  profile: Profile,
  service: Service,
  options: TestOptions,
): Promise<string[] | undefined> {
  const allow = service.env[HOST_ENV.ALLOW]?.split(",") ?? [];
  if (allow.every((kind) => kind === "call")) return undefined;
  options.log.info(`Asking ${profile.application} what its package holds`);
  const cancellation = new AbortController();
  const signal = AbortSignal.any([options.signal, cancellation.signal]);
  const timer = setTimeout(() => cancellation.abort(), options.testTimeoutMs);
  const own = { ...options, service: service.name, signal };
  let asking: Promise<string[] | undefined> | undefined;
  try {
    return await unlessStartFails(
      startLogPrefix(install, service),
      options.testTimeoutMs,
      () => (asking = allow.includes("scaler") ? askPython(profile, own) : askNode(profile, allow, own)),
    );
  } catch (error) {
    if (options.signal.aborted) throw error;
    return undefined;
  } finally {
    clearTimeout(timer);
    // Its session must be closed before the deploy looks for open ones.
    cancellation.abort();
    await asking?.catch(ignore);
  }
}

async function callOnce(
  runner: RunnerClient,
  settings: CallSettings,
  inputs: Buffer[],
  signal: AbortSignal,
): Promise<Executed> {
  const calls = [inputs.map((_, blob) => ({ blob }))];
  const opened = await runner.exchange({ op: "run", calls, ...settings }, inputs, { signal });
  const ran = ranOf(opened);
  if (!ran) throw errorOfReply(opened.reply);
  return ran.results[0];
}

/** Calls eval as a Scaler task, with the default serializer. Its answer is the pickle of a string. */
function askPython(profile: Profile, options: TestOptions): Promise<string[] | undefined> {
  const inputs = [
    opcodes("\x80\x03cscaler.client.serializer.default\nDefaultSerializer\n)R."),
    opcodes("\x80\x03cbuiltins\neval\n."),
    Buffer.concat([opcodes("\x80\x03"), pickledText(`${IN_PYTHON}.encode().hex()`), opcodes(".")]),
  ];
  return withRunner(profile, options, async (runner) => {
    const { ok, output } = await callOnce(runner, { kind: "scaler" }, inputs, options.signal);
    const hex = /2f(?:[\da-f]{2})+/.exec(Buffer.from(output).toString("latin1"))?.[0];
    return ok && hex ? Buffer.from(hex, "hex").toString().split("/").filter(Boolean) : undefined;
  });
}

function askNode(profile: Profile, allow: string[], options: TestOptions): Promise<string[] | undefined> {
  return withRunner(profile, options, async (runner) => {
    const call = async (kind: CallKind, name: string, input: unknown): Promise<unknown> => {
      const { ok, fault, output } = await callOnce(
        runner,
        { kind, name },
        [encodeValue(input, "input")],
        options.signal,
      );
      return ok && !fault ? decodeValue(output) : undefined;
    };
    if (allow.includes("eval")) return (await call("eval", IN_JAVASCRIPT, [])) as string[] | undefined;
    const exit = (await (allow.includes("shell")
      ? call("shell", "", { command: IN_SHELL, args: [] })
      : call("exec", "", { command: "/bin/sh", args: ["-c", IN_SHELL] }))) as { stdout: Buffer } | undefined;
    const names = exit?.stdout.toString().split("\n").filter(Boolean) ?? [];
    return names.length > 0 ? names : undefined;
  });
}
