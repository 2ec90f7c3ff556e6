import { describe, expect, onTestFinished, test } from "vitest";
import { needs } from "../support/batch-systems.js";
import { eventually } from "../support/checks.js";
import { fileOf } from "../support/files.js";
import { installPlugIn } from "../support/hostfactory.js";
import { startSlurm } from "../support/slurm.js";

describe("the installed provider", () => {
  needs("slurm");

  test("borrows real Slurm jobs within its maximum, reports one that is lost, and gives back only its own", async () => {
    const slurm = await startSlurm();
    onTestFinished(() => slurm.stop());
    const template = fileOf("job.sh", "#!/bin/sh\n{resourceDirectives}\nexec sleep 3600\n");
    const toml = `[provider]\nsystem = "slurm"\ntemplate = "${template}"
[[host_types]]\nname = "c2"\ncores = 2\nmemory_mib = 100\n[policy]\nmax_hosts = 2`;
    const { call } = await installPlugIn("provider", toml, slurm.env);
    const other = await slurm.submit("sbatch", ["--parsable", "-J", "other"], "#!/bin/sh\nexec sleep 3600\n");
    const queue = async () => (await slurm.run("squeue", "-h", "-o", "%j")).split("\n");

    const wanted = { template: { templateId: "c2", machineCount: 1 } };
    const answers = await Promise.all([0, 1, 2].map(() => call("requestMachines", wanted)));
    expect(answers.map(({ exit }) => exit).sort()).toEqual([0, 0, 1]);
    expect(await queue()).toHaveLength(3);
    const poll = async (...requests) => (await call("getRequestStatus", { requests })).requests;
    const granted = answers.filter(({ requestId }) => requestId);
    await eventually(() => poll(...granted)).toMatchObject(Array(2).fill({ status: "complete" }));
    const [kept, lost] = (await poll(...granted)).flatMap(({ machines }) => machines);
    expect(kept).toMatchObject({ name: "localhost", result: "succeed", privateIpAddress: "127.0.0.1" });

    const returned = await call("requestReturnMachines", {
      machines: [kept, { name: "localhost", machineId: other }],
    });
    await eventually(() => poll(returned)).toMatchObject([
      {
        status: "complete_with_error",
        machines: [{ result: "succeed", status: "terminated" }, { result: "fail" }],
      },
    ]);
    await slurm.run("scancel", "--name", lost.machineId);
    await eventually(queue).toEqual(["other"]);
    expect(await call("getReturnRequests", { machines: [lost] })).toEqual({
      exit: 0,
      requests: [{ machine: "localhost", gracePeriod: 0 }],
    });
  });
});
