// What the local grid's soamview, soamreg and the rest run. The broker does their work.
import { createInterface } from "node:readline";
import { Writable } from "node:stream";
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

const [home = "", name = "", ...args] = process.argv.slice(2);
const request = { name, args, cwd: process.cwd(), confirmed: false, host: process.env.SOAM_BRIDGE_REQUEST };
let result = /^egosh ego start( -f)?$/.test([name, ...args].join(" "))
  ? await (await import("./start-host.js")).startHost(home)
  : await askGrid(home, request);
if (result?.question && (await confirm(result.question)))
  result = await askGrid(home, { ...request, confirmed: true });
if (result?.prompts) {
  const { prompts } = result;
  const answers = await ask(prompts);
  const given = prompts.flatMap(({ option }, index) => [option, answers[index] ?? ""]);
  if (answers.length === prompts.length)
    result = await askGrid(home, { ...request, args: [...args, ...given] });
}
result ??= {
  status: SESSION_DIRECTOR_DOWN,
  text: `Cannot connect to grid or grid simulation component. No local grid is running in ${home}.\n`,
};
(result.status === 0 ? process.stdout : process.stderr).write(result.text);
process.exitCode = result.status;
