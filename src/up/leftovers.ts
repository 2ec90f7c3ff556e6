import { type ChildProcess, spawn } from "node:child_process";
import { USUAL_PATH } from "../support/programs.js";
import { ignore } from "../support/waits.js";

// It acts when its input ends. Whatever uses the folders gets a moment to end before they go.
const SCRIPT = `
targets=
while IFS= read -r line; do
  case $line in
    done) exit 0 ;;
    /*) set -- "$@" "$line" ;;
    *) targets=$line ;;
  esac
done
[ -z "$targets" ] || kill -s TERM -- $targets
sleep 1
[ -z "$targets" ] || kill -s KILL -- $targets
rm -rf -- "$@"
`;

/** A small shell process that ends children, and removes folders, if this process is killed before it can. */
export class Leftovers {
  readonly #shell = spawn("/bin/sh", ["-c", SCRIPT, "soam-bridge-leftovers"], {
    detached: true,
    stdio: ["pipe", "ignore", "ignore"],
    env: { ...process.env, PATH: USUAL_PATH },
  });
  readonly #closed = new Promise((resolve) => this.#shell.on("error", ignore).on("close", resolve));
  readonly #targets = new Set<number>();

  constructor() {
    this.#shell.stdin.on("error", ignore);
  }

  /** `group` is for a child that was started `detached`, and takes in all that it starts. */
  add(child: ChildProcess, scope: "process" | "group"): void {
    if (child.pid === undefined) return;
    const target = scope === "group" ? -child.pid : child.pid;
    const send = (): void => this.#send([...this.#targets].join(" "));
    this.#targets.add(target);
    send();
    child.once("exit", () => this.#targets.delete(target) && send());
  }

  /** The path must be absolute. */
  addFolder(path: string): void {
    // The shell would take its first line for a whole path, and remove that.
    if (!path.includes("\n")) this.#send(path);
  }

  /** Call it once nothing is left. */
  async dismiss(): Promise<void> {
    this.#send("done");
    this.#shell.stdin.end();
    await this.#closed;
  }

  #send(line: string): void {
    this.#shell.stdin.write(`${line}\n`);
  }
}
