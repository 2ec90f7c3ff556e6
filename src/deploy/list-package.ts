// Asks a deployed runner for the names at the top of its package, by whichever kind of call it allows.

import { errorOfReply, ranOf } from "../dispatch/replies.js";
import { Pool } from "../pool/pool.js";
import type { Profile, Service } from "../profile/model.js";
import { startLogPrefix } from "../protocol/start-logs.js";
import { opcodes, pickledText } from "../support/pickle.js";
import { ignore } from "../support/waits.js";
import type { Install } from "../symphony/install.js";
import { type TestOptions, unlessStartFails, withRunner } from "./test-task.js";

const IN_PYTHON = `"/".join(["", *__import__("os").listdir(__import__("os").environ["SOAM_BRIDGE_PACKAGE"]), ""])`;
const IN_JAVASCRIPT = 'require("node:fs").readdirSync(process.env.SOAM_BRIDGE_PACKAGE)';
const IN_SHELL = 'PATH=$PATH:/usr/bin:/bin; ls -A "$SOAM_BRIDGE_PACKAGE"';

/** Undefined if it cannot be asked, or does not answer. */
export async function listDeployedPackage(
  install: Install,
  profile: Profile,
  service: Service,
  options: TestOptions,
): Promise<string[] | undefined> {
  const allow = service.env.SOAM_BRIDGE_ALLOW?.split(",") ?? [];
  if (allow.every((kind) => kind === "call")) return undefined;
  options.log.info(`Asking ${profile.application} what its package holds`);
  const givenUp = new AbortController();
  const signal = AbortSignal.any([options.signal, givenUp.signal]);
  const timer = setTimeout(() => givenUp.abort(), options.testTimeoutMs);
  const own = { ...options, service: service.name, signal };
  let asking: Promise<string[] | undefined> | undefined;
  try {
    return await unlessStartFails(
      startLogPrefix(install, service),
      options.testTimeoutMs,
      () => (asking = allow.includes("scaler") ? askPython(profile, own) : askPool(profile, allow, own)),
    );
  } catch (error) {
    if (options.signal.aborted) throw error;
    return undefined;
  } finally {
    clearTimeout(timer);
    // Its session must be closed before the deploy looks for open ones.
    givenUp.abort();
    await asking?.catch(ignore);
  }
}

/** Calls eval as a Scaler task, with the default serializer. Its answer is the pickle of a string. */
function askPython(profile: Profile, options: TestOptions): Promise<string[] | undefined> {
  const inputs = [
    opcodes("\x80\x03cscaler.client.serializer.default\nDefaultSerializer\n)R."),
    opcodes("\x80\x03cbuiltins\neval\n."),
    Buffer.concat([opcodes("\x80\x03"), pickledText(`${IN_PYTHON}.encode().hex()`), opcodes(".")]),
  ];
  return withRunner(profile, options, async (runner) => {
    const calls = [inputs.map((_, blob) => ({ blob }))];
    const opened = await runner.exchange({ op: "run", kind: "scaler", calls }, inputs, {
      signal: options.signal,
    });
    const ran = ranOf(opened);
    if (!ran) throw errorOfReply(opened.reply);
    const [{ ok, output }] = ran.results;
    const hex = /2f(?:[\da-f]{2})+/.exec(Buffer.from(output).toString("latin1"))?.[0];
    return ok && hex ? Buffer.from(hex, "hex").toString().split("/").filter(Boolean) : undefined;
  });
}

async function askPool(
  { application }: Profile,
  allow: string[],
  { credentials, service, signal }: TestOptions,
): Promise<string[] | undefined> {
  const pool = await Pool.connect(application, { ...credentials, serviceName: service, signal });
  try {
    if (allow.includes("eval")) return (await pool.eval(IN_JAVASCRIPT, [], { signal })) as string[];
    const { stdout } = await (allow.includes("shell")
      ? pool.shell(IN_SHELL, { signal })
      : pool.exec("/bin/sh", ["-c", IN_SHELL], { signal }));
    const names = stdout.toString().split("\n").filter(Boolean);
    return names.length > 0 ? names : undefined;
  } finally {
    await pool.close().catch(ignore);
  }
}
