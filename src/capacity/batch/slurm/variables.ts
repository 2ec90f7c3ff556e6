import { invalid } from "../../../errors.js";
import { quoteForSbatch } from "../script/quoting.js";

/** Where a job goes, who pays and what it inherits, as sites set for their users. Its size and time are the host type's alone. */
const OPTIONS = ["account", "partition", "qos", "reservation", "constraint", "wckey", "export"];

/** sbatch lets its variables outrank a script, so it is given none. As the first directives, these are only defaults. */
export function optionsFromVariables(): string[] {
  return OPTIONS.flatMap((option) => {
    const name = `SBATCH_${option.toUpperCase()}`;
    const value = process.env[name];
    if (!value) return [];
    if (/\p{Cc}/u.test(value)) throw invalid(`${name} holds a line break or a control character. Remove it.`);
    return `--${option}=${quoteForSbatch(value, "")}`;
  });
}
