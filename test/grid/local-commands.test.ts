import { afterAll, beforeAll, expect, it } from "vitest";
import { startGrid } from "../support/grid.js";
import { run } from "../support/processes.js";

let grid: Awaited<ReturnType<typeof startGrid>>;
const attempt = (line, input) => run("sh", ["-c", line], { env: grid.env, input });
const refusal = async (line, input) => {
  const { status, stderr } = await attempt(line, input);
  expect(status).toBe(1);
  return stderr;
};
beforeAll(async () => {
  grid = await startGrid({ consumers: "/Desks/Rates", env: { SOAM_LOCAL_LOGON: "risk:made up" } });
});
afterAll(() => grid.stop());

it("prompts for a logon, which adding a consumer needs", async () => {
  const add = "egosh consumer add /Risk -g ComputeHosts,ManagementHosts -u risk -e OS_USER";
  expect(await refusal(add)).toMatch(/not logged on/);
  expect(await refusal("soamlogon", "risk\n")).toMatch(/No user and password/);
  expect(await refusal("egosh user logon -u risk", "wrong\n")).toMatch(/password is wrong/);
  expect((await attempt("soamlogon", "risk\nmade up\n")).stdout).toBe(
    "user account:\npassword:\nLogged on successfully\n",
  );
  expect((await attempt("egosh user logon -u risk -x 'made up'")).stdout).toBe("Logged on successfully\n");
  expect((await attempt(add)).status).toBe(0);
  expect(await refusal(add)).toMatch(/already exists/);
  expect(await grid.registerService("Risk")).toMatch(/registered and enabled/);
});

it("enables an application only when its consumer has both resource groups", async () => {
  await grid.command("egosh", "consumer", "add", "/Desks/Credit", "-a", "Admin", "-e", "egoadmin");
  expect(await grid.registerService("Credit", { consumer: "/Desks/Credit" })).toMatch(/and disabled/);
  await grid.command("egosh", "consumer", "addrg", "/Desks/Credit", "-g", "ComputeHosts");
  expect(await refusal("soamcontrol app enable Credit")).toMatch(/addrg \/Desks\/Credit -g ManagementHosts/);
  await grid.command("egosh", "consumer", "addrg", "/Desks/Credit", "-g", "ManagementHosts");
  expect(await grid.command("soamcontrol", "app", "enable", "Credit")).toMatch(/is enabled/);

  expect(await refusal("egosh consumer add /No/Parent")).toMatch(/no consumer \/No\./);
  expect(await refusal("egosh consumer add /Desks/Credit/Below")).toMatch(/must stay a leaf/);
  expect(await refusal("egosh consumer add /Gpu -g GpuHosts")).toMatch(/no resource group GpuHosts/);
});
