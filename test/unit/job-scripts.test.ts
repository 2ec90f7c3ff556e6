import { execFileSync } from "node:child_process";
import fc from "fast-check";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { jobFigures } from "../../src/capacity/batch/script/figures.js";
import { fillTemplate } from "../../src/capacity/batch/script/fill.js";
import { providerOf, requestOf, SLEEPER } from "../support/batch.js";
import { folderOf } from "../support/files.js";

const fill = (text, v, prefix = "#SBATCH") =>
  fillTemplate({ text, file: "job.sh" }, { values: new Map([["v", v]]), prefix, directives: [] });

describe("placeholders", () => {
  test("each has its figure", async () => {
    const figures = {
      nNode: 2,
      nCoreTotal: 512,
      requestRam: 8000,
      requestRamBytes: 8388608000,
      requestRamPerCore: 32,
      requestRamBytesPerCore: 32768000,
      requestDisk: 10240,
      requestWalltime: 3601,
      requestWalltimeMinute: 61,
      requestCputime: 921856,
      requestCputimeMinute: 15365,
      nCorePerNode: 128,
      nCoreFactor: 2,
      workerID: "ours-1",
      harvesterID: "ours",
      accessPoint: "/shared",
      computingSite: "slurm",
      pandaQueueName: "slurm",
      localQueueName: "grid",
      jobType: "user",
      logDir: "/logs",
      logSubDir: "31-02-03_04",
      tokenName: "pilot",
    };
    const text = `#!/bin/sh\n${Object.keys(figures)
      .map((name) => `{${name}}\n`)
      .join("")}`;
    const provider = await providerOf("slurm", text, {
      cores_per_node: 128n,
      core_factor: { user: { big: 2n }, managed: { big: 3n } },
      disk_mib: 10n,
      log_dir: "/logs",
      values: { jobType: "user", accessPoint: "/shared", tokenName: "pilot" },
    });
    vi.setSystemTime("2031-02-03T04:59:00Z");
    onTestFinished(() => vi.useRealTimers());
    const type = { name: "big", cores: 256, gpus: 0, memoryMiB: 4000, walltimeSeconds: 3601 };
    expect(provider.script({ name: "ours-1", type }).toString()).toBe(
      `#!/bin/sh\n${Object.values(figures).join("\n")}\n`,
    );
  });

  test("8 cores ask for one node, not 8, and what is unset has its default", () => {
    expect(jobFigures({ cores: 8 })).toMatchObject({
      nNode: 1,
      nCorePerNode: 8,
      requestRam: 8,
      requestDisk: 1,
      requestWalltime: 0,
    });
    expect(jobFigures({ coresPerNode: 4 })).toMatchObject({ nNode: 1, nCoreTotal: 4 });
    expect(jobFigures({})).toMatchObject({ nNode: 1, nCoreTotal: 1 });
  });

  test("the shell's own braces pass through", () => {
    const text = `echo \${HOME} \${X:-y} \${v} \${#v} {a,b} {1..3} {a..z} {} \\{v} '{"a":{"b":1}}'; f() { :; }\n`;
    expect(fill(text, "x")).toBe(text);
    expect(fill(`awk '{{print}}' \${{HOME}} \${X:-{v}}`, "x")).toBe(`awk '{print}' \${HOME} \${X:-x}\n`);
  });

  test.each([
    ["#!/bin/sh\n\necho {nNodes}", /job.sh:3: \{nNodes\} has no value. Did you mean nNode\?/],
    ["#!/bin/sh\n#SBATCH -N {n-node}", /job.sh:2: .*Did you mean nNode\?/],
    ["#!/bin/sh\necho {nNode:d} {constructor}", /\{nNode:d\} has no value.*\n.*\{constructor\} has no value/],
    ["#!/bin/sh\necho {{nNode}}", /Write \{nNode\}, with single braces/],
    ["#!/bin/sh\n# {resourceDirectives}", /a line to itself/],
    ["#!/bin/sh\ncd /\n{resourceDirectives}", /job.sh:3: A directive after the first command/],
    ["#!/bin/sh\n#SBATCH --array=1-4", /With --array, the job could not be followed/],
    ["echo", /must start with a line such as/],
  ])("%j is refused at the start", async (text, message) => {
    await expect(providerOf("slurm", text)).rejects.toThrow(message);
  });

  test.each([
    [{ template: "scaler_worker" }, /Did you mean scaler-worker\?/],
    [{ template: "symphony-host" }, /\{egoTop\} has no value/],
    [{ values: { nNode: 2n } }, /nNode, which is worked out/],
    [{ values: { a: [] } }, /values.a must be text or a number/],
    [{ cores_per_node: 0n }, /cores_per_node must be a whole number from 1/],
    [{ queue: "a b" }, /queue must be a name/],
    [{ acount: "x" }, /Did you mean account\?/],
    [{ key_file: "x" }, /key_file is only for superfacility/],
  ])("the settings %o are refused", async (settings, message) => {
    await expect(providerOf("slurm", SLEEPER, settings)).rejects.toThrow(message);
  });
});

describe("a value stays text", () => {
  const PLACES = [
    "printf '%s\\n' {v}",
    'printf "%s\\n" "{v}"',
    "printf '%s\\n' '{v}'",
    "x={v}; printf '%s\\n' \"$x\" # it's {v}",
    'e=; printf "%s\\n" "$e{v}"',
    'printf "%s\\n" "$(printf %s {v})"',
    // biome-ignore lint/suspicious/noTemplateCurlyInString: the shell's own
    'printf "%s\\n" "$(printf %s "${e:-}$( (printf %s \'{v}\') )")"',
    ": $((1 << 2)) \\' \"it's\" a#b; printf '%s\\n' \\\n {v}",
    "cat <<END\n$e{v}\nEND",
    ": <<'A'; cat <<-\"B\"\nit's $(\nA\n{v}\n\tB",
    "cat <<END\n$(printf %s {v})\nEND",
    "case a in a) printf '%s\\n' {v};; esac",
  ];
  const pieces = fc.constantFrom(..."'\"\\$`(){}#;&|<>*?~!=, aé".split(""), "$(echo x)", "{v}", "$HOME");

  test.each(["sh", "bash"])("in each kind of quoting, as %s runs it", (shell) => {
    const values = fc.sample(fc.string({ unit: pieces, maxLength: 8 }), { seed: 1, numRuns: 30 });
    const script = values.map((value) => fill(PLACES.join("\n"), value)).join("");
    const printed = execFileSync(shell, { input: script, encoding: "utf8" });
    expect(printed).toBe(values.map((value) => `${value}\n`.repeat(PLACES.length)).join(""));
  });

  test.each([
    ["echo `echo {v}`", "a b"],
    ["echo $(( {v} ))", "a[$x]"],
    [`echo "\${X:-{v}}"`, "a}b"],
    ["echo $'{v}'", "a'b"],
    ['echo "$(case a in a) echo {v};; esac)"', "a;b"],
    ["#!{v}", "a b"],
    ["cat <<END\n{v}\nEND", "END"],
    ["echo {v}", "a\n#$ -q other"],
    ["#SBATCH -J {v}", "a\nb"],
  ])("or else it is refused: %j with %j", (text, value) => {
    expect(() => fill(text, value)).toThrow(
      /^job.sh:\d: .*(not stay text|line break|end this here-document)/,
    );
  });

  test.each(["#$", "#PBS"])("in a %s directive", (prefix) => {
    expect(fill(`${prefix} -o {v}/log`, "/a b", prefix)).toBe(`${prefix} -o "/a b"/log\n`);
    for (const value of ["a#b", "it's", ""])
      expect(() => fill(`${prefix} -o {v}`, value, prefix)).toThrow("not stay text");
    expect(() => fill(`${prefix} -o {v} -j y`, "a b", prefix)).toThrow("must end the line");
  });
});

test.each([
  [
    "slurm",
    ["--cpus-per-task=4", "--gpus-per-node=2", "--mem=8000M", "--time=1501", "--partition=q", "--account=a"],
  ],
  ["sge", ["-S /bin/bash", "-pe smp 4", "-l gpu=2", "-l mem_free=2000M", "-l h_rt=25:00:01", "-q q", "-A a"]],
  ["torque", ["-l nodes=1:ppn=4:gpus=2", "-l mem=8000mb", "-l walltime=25:00:01", "-q q", "-A a"]],
  ["pbs", ["-l select=1:ncpus=4:ngpus=2:mem=8000mb", "-l walltime=25:00:01", "-q q", "-A a"]],
])("both shipped templates ask %s for the host type", async (system, options) => {
  const values = { egoTop: "/opt/my ego", scalerBin: "/opt/bin", schedulerAddress: "tcp://127.0.0.1:2345" };
  for (const template of ["symphony-host", "scaler-worker"]) {
    const provider = await providerOf(system, "", { template, values, queue: "q", account: "a" });
    const script = provider.script(
      requestOf({ name: "g", cores: 4, gpus: 2, memoryMiB: 8000, walltimeSeconds: 90_001 }),
    );
    expect(script.toString().match(/(?<=^#(SBATCH|\$|PBS) ).*/gm)).toEqual(expect.arrayContaining(options));
    execFileSync("bash", ["-n"], { input: script });
  }
});

test.each([
  ["that its manager names, and not another beside it", (folder) => `${folder}/python3.12`, "named"],
  ["beside a manager that starts as a shell script", () => "/bin/sh", "beside"],
])("the Scaler template runs the Python %s", async (_, interpreter, expected) => {
  // Made up: each Python only says which it is.
  const elsewhere = folderOf({ "python3.12": "#!/bin/sh\necho named\n" });
  const scalerBin = folderOf({
    python: "#!/bin/sh\necho beside\n",
    scaler_worker_manager: `#!${interpreter(elsewhere)}\n`,
  });
  const values = { scalerBin, schedulerAddress: "tcp://127.0.0.1:2345" };
  const provider = await providerOf("slurm", "", { template: "scaler-worker", values });
  expect(execFileSync("bash", { input: provider.script(requestOf()), encoding: "utf8" })).toBe(
    `${expected}\n`,
  );
});

describe("the Symphony template", () => {
  const LEAVES = ["resource close -reclaim node", "resource remove node"];
  test.each([
    ["if the job is cancelled while it starts", 0, '[ "$2" != start ] || kill -TERM $PPID', LEAVES],
    ["by itself, 30 s before its walltime", 7200, "", LEAVES],
    [
      "even if its logon may not close the host",
      7200,
      '[ "$1" != resource ]',
      [LEAVES[0], expect.stringMatching(/^resource close -reclaim \S+$/)],
    ],
  ])("reclaims its host and shuts EGO down %s", async (_, walltimeSeconds, reaction, steps) => {
    // Made up: this egosh only says what it is asked, this grep finds no lim, and the job has run for 7170 s.
    const egoTop = folderOf({ egosh: `#!/bin/sh\necho "$*"\n${reaction}\n`, "profile.platform": "" });
    const provider = await providerOf("slurm", "", { template: "symphony-host", values: { egoTop } });
    const script = provider.script(requestOf({ name: "c1", cores: 1, gpus: 0, walltimeSeconds }));
    const before = `grep() { false; }; HOSTNAME=node; SECONDS=7170; PATH="$0:$PATH"`;
    const said = execFileSync("bash", ["-c", `${before}\n${script}`, egoTop], {
      encoding: "utf8",
      timeout: 20_000,
    });
    expect(said.trim().split("\n")).toEqual(["ego start -f", ...steps, "ego shutdown -f"]);
  });
});

describe("a template's bytes", () => {
  // Zürich in UTF-8 and in Latin-1, bytes that Latin-1 takes for blanks or controls, and a carriage return.
  const body = Buffer.from("#!/bin/sh\necho Z\xc3\xbcrich # Z\xfcrich \x85\xa0\ntr -d '\r'\necho ", "latin1");
  const saved = Buffer.concat([body, Buffer.from("{desk}\n")]);
  const scriptOf = async (template) =>
    (await providerOf("slurm", template, { values: { desk: "Genève💀" } })).script(requestOf());

  test.each([
    ["as they are", saved],
    [
      "less a mark and CRLF",
      Buffer.from(`\xef\xbb\xbf${saved.toString("latin1").replaceAll("\n", "\r\n")}`, "latin1"),
    ],
  ])("reach the job %s, beside values in UTF-8", async (_, template) => {
    expect(await scriptOf(template)).toEqual(Buffer.concat([body, Buffer.from("'Genève💀'\n")]));
  });

  test("become UTF-8 from UTF-16, which no shell runs", async () => {
    const text = "#!/bin/sh\necho Zürich\n";
    expect(await scriptOf(Buffer.from(`\uFEFF${text}`, "utf16le"))).toEqual(Buffer.from(text));
    await expect(scriptOf(Buffer.from(text, "utf16le"))).rejects.toThrow(/no byte-order mark/);
  });

  test("must be valid for NERSC, which takes text", async () => {
    await expect(providerOf("superfacility", saved, { user: "u", key_file: "k" })).rejects.toThrow(
      /line 2 is not valid UTF-8/,
    );
  });
});
