import { fstatSync, type Stats, writeFileSync } from "node:fs";
import { stat } from "node:fs/promises";
import { basename, resolve } from "node:path";
import type { Command } from "commander";
import { messageOf, SoamError } from "../../errors.js";
import { describeDamage, readLog } from "../../observe/read-log/read-log.js";
import { MOST_RECORDS, SeenRecords } from "../../observe/read-log/seen-records.js";
import { renderPage } from "../../observe/report/page/page.js";
import { Summarizer } from "../../observe/report/summary.js";
import { count, printable } from "../../support/log.js";
import { createLog } from "../../support/log-output.js";
import { filePath, print } from "../shared.js";

const STDOUT = 1;

const statIfThere = (file: string): Promise<Stats | undefined> => stat(file).catch(() => undefined);

/** The page's file, or nothing for stdout. */
async function chooseOutput(
  file: string,
  given: string | undefined,
  command: Command,
): Promise<string | undefined> {
  const log = await statIfThere(file);
  const isBeside = given === undefined && process.stdout.isTTY;
  if (isBeside && (log?.isFIFO() || /^\/(dev\/(stdin$|fd\/)|proc\/)/.test(resolve(file)))) {
    command.error(`${file} is a stream, so the page cannot go beside it. Give --out FILE.`);
  }
  const out = isBeside ? `${file}.html` : given;
  const target = out === undefined ? fstatSync(STDOUT) : await statIfThere(out);
  if (log?.isFile() && target?.dev === log.dev && target.ino === log.ino) {
    command.error(`${out ?? "stdout"} is the log itself. Give --out another file.`);
  }
  return out;
}

function writePage(page: string, out: string | undefined): void {
  const stdout = fstatSync(STDOUT);
  try {
    // process.stdout would not notice a disk that fills part way.
    if (out !== undefined || !(stdout.isFIFO() || stdout.isSocket())) writeFileSync(out ?? STDOUT, page);
    else print(page);
  } catch (cause) {
    const message = `Cannot write the page to ${out ?? "stdout"}: ${messageOf(cause)}. Give --out another file.`;
    throw new SoamError("INVALID_ARGUMENT", message, { cause });
  }
}

export function addReport(program: Command): void {
  program
    .command("report")
    .description("turn a task log into one HTML page")
    .argument("<file>", "a log from --task-log, a Pool or an Executor, which may be gzipped")
    .option(
      "--out <file>",
      "write the page here (default: stdout, or FILE.html if that is a terminal)",
      filePath,
    )
    .action(async (file: string, flags: { out?: string }, command: Command) => {
      const log = createLog();
      const out = await chooseOutput(file, flags.out, command);
      const summarizer = new Summarizer();
      const seen = new SeenRecords();
      const damage = await readLog(file, (task) => {
        if (seen.add(task)) summarizer.add(task);
      });
      const warnings = describeDamage(damage);
      if (seen.forgotten > 0)
        warnings.push(
          `Copies are recognised only of the first ${count(MOST_RECORDS, "task")}, so later ones may count twice.`,
        );
      if (seen.copies > 0) log.info(`${file}: Left out ${count(seen.copies, "repeated record")}.`);
      for (const warning of warnings) log.warn(`${file}: ${warning}`);
      writePage(renderPage(summarizer.finish(), basename(file), warnings), out);
      if (out !== undefined && flags.out === undefined) print(printable(out));
    });
}
