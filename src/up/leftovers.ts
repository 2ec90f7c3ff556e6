import { type ChildProcess, spawn } from "node:child_process";
import { tmpdir } from "node:os";
import { USUAL_PATH } from "../support/programs.js";
import { ignore } from "../support/waits.js";

// It acts when its input ends. Whatever uses the folders gets a moment to end before they go.
const SCRIPT = `
temporary=$1
shift
earlier=$(ls -d "$temporary"/scaler_client_*)

# A Scaler client that is killed leaves its socket. One that is in use is in the kernel's table.
remove_sockets() {
  for socket in "$temporary"/scaler_client_*; do
    case $earlier in *"$socket"*) continue ;; esac
    [ -S "$socket" ] && [ -O "$socket" ] || continue
    grep -qF "$(basename "$socket")" /proc/net/unix
    [ $? != 1 ] || rm -f -- "$socket"
  done
}

with_descendants() {
  for pid; do
    echo "$pid"
    with_descendants $(grep -ls "^PPid:[[:space:]]*$pid$" /proc/[0-9]*/status | cut -d/ -f3)
  done
}

targets=
while IFS= read -r line; do
  case $line in
    done) remove_sockets; exit 0 ;;
    /*) set -- "$@" "$line" ;;
    *) targets=$line ;;
  esac
done
targets=$(with_descendants $targets)
[ -z "$targets" ] || kill -s TERM -- $targets
sleep 1
[ -z "$targets" ] || kill -s KILL -- $targets
# The hosts' copies of shipped code are read-only.
chmod -R u+w -- "$@"
rm -rf -- "$@"
remove_sockets
`;

/** A small shell process that ends children, and removes folders, if this process is killed before it can. */
export class Leftovers {
  readonly #shell = spawn("/bin/sh", ["-c", SCRIPT, "soam-bridge-leftovers", tmpdir()], {
    detached: true,
    stdio: ["pipe", "ignore", "ignore"],
    env: { ...process.env, PATH: USUAL_PATH },
  });
  readonly #closed = new Promise((resolve) => this.#shell.on("error", ignore).on("close", resolve));
  readonly #targets = new Set<number>();

  constructor() {
    this.#shell.stdin.on("error", ignore);
  }

  /** `group` is for a child that was started `detached`. Either takes in all that it starts. */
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
