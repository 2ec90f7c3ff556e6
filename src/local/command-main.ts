// The local grid's soamview, soamreg and the rest, where native/local-sdk/command.cpp cannot finish them.
import { createInterface } from "node:readline";
import { Writable } from "node:stream";
import { HOST_ENV } from "../protocol/host-variables.js";
import type { CommandReply } from "./commands/messages.js";
import { usageOf } from "./commands/usage.js";
import { askGrid } from "./remote.js";

const SESSION_DIRECTOR_DOWN = 85;

/** The answers, a line each. There are fewer if the input ends first. */
async function ask(prompts: { text: string; secret?: boolean }[]): Promise<string[]> {
  // On a terminal, readline echoes what is typed itself, so a password can be kept from showing.
  let hidden = false;
  const echo = new Writable({
    write(chunk, _, done) {
      if (!hidden) process.stdout.write(chunk);
      done();
    },
  });
  const reader = createInterface({ input: process.stdin, output: echo, terminal: process.stdin.isTTY });
  const lines = reader[Symbol.asyncIterator]();
  const answers: string[] = [];
  for (const { text, secret = false } of prompts) {
    hidden = secret;
    reader.setPrompt(text);
    process.stdout.write(text);
    const line = await lines.next();
    if (secret || !process.stdin.isTTY) process.stdout.write("\n");
    if (line.done) break;
    answers.push(line.value);
  }
  reader.close();
  process.stdin.destroy();
  return answers;
}

async function confirm(question: string): Promise<boolean> {
  const [answer = ""] = await ask([{ text: `${question} (Y/N) ` }]);
  return /^\s*y/i.test(answer);
}

async function runOnGrid(home: string, name: string, args: string[]): Promise<CommandReply | undefined> {
  if (/^egosh ego start( -f)?$/.test([name, ...args].join(" ")))
    return (await import("./start-host.js")).startHost(home);
  const request = { name, args, cwd: process.cwd(), confirmed: false, host: process.env[HOST_ENV.REQUEST] };
  const result = await askGrid(home, request);
  if (result?.question && (await confirm(result.question)))
    return askGrid(home, { ...request, confirmed: true });
  if (!result?.prompts) return result;
  const answers = await ask(result.prompts);
  if (answers.length < result.prompts.length) return result;
  const given = result.prompts.flatMap(({ option }, index) => [option, answers[index] as string]);
  return askGrid(home, { ...request, args: [...args, ...given] });
}

const [home = "", name = "", ...args] = process.argv.slice(2);
if (args[0] === "-h") (name === "egosh" ? process.stderr : process.stdout).write(`${usageOf(name)}\n`);
else {
  const { status, text } = (await runOnGrid(home, name, args)) ?? {
    status: SESSION_DIRECTOR_DOWN,
    text: `Cannot connect to grid or grid simulation component. No local grid is running in ${home}.\n`,
  };
  (status === 0 ? process.stdout : process.stderr).write(text);
  process.exitCode = status;
}
