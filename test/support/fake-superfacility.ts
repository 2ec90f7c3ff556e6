// A made-up Superfacility API on loopback, written from NERSC's documentation and client.
import { createPrivateKey, createPublicKey, generateKeyPairSync } from "node:crypto";
import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { jwtVerify } from "jose";
import { onTestFinished } from "vitest";
import { scratch } from "./processes.js";

/** They go through PEM, since Node 20 can deadlock in exporting a key object that it has just generated. */
export function newKeys() {
  const { privateKey, publicKey } = generateKeyPairSync("rsa", {
    modulusLength: 2048,
    privateKeyEncoding: { type: "pkcs8", format: "pem" },
    publicKeyEncoding: { type: "spki", format: "pem" },
  });
  return { privateKey: createPrivateKey(privateKey), publicKey: createPublicKey(publicKey) };
}
const firstKeys = newKeys();

/**
 * `settings` reach it. A test changes the rest: `overrides` answer in place of a route, by its name, with
 * `[status, body]`, or with nothing at all.
 */
export async function startSuperfacility() {
  const fake = {
    client: { id: "madeupclient1", ...firstKeys },
    health: "active",
    tokenSeconds: 600,
    completesTasks: true,
    tokens: [],
    scripts: [],
    tasks: [],
    jobs: [],
    calls: [],
    overrides: {},
    complete(index) {
      const name = [...fake.scripts[index].matchAll(/^#SBATCH --job-name=(\S+)/gm)].at(-1)[1];
      const jobid = String(100 + fake.jobs.length);
      fake.jobs.push({ jobid, name, state: "PENDING", nodelist: "", time: "0:00" });
      fake.tasks[index] = {
        status: "completed",
        result: JSON.stringify({ status: "ok", jobid, error: null }),
      };
    },
  };
  const routes = {
    async "POST token"({ form }) {
      const { id, publicKey } = fake.client;
      const claims = {
        issuer: id,
        subject: id,
        audience: fake.settings.token_url,
        algorithms: ["RS256"],
        requiredClaims: ["exp"],
      };
      const isSigned = await jwtVerify(form.get("client_assertion"), publicKey, claims).catch(() => false);
      const isGrant =
        form.get("grant_type") === "client_credentials" &&
        form.get("client_assertion_type") === "urn:ietf:params:oauth:client-assertion-type:jwt-bearer";
      if (!isSigned || !isGrant) return [401, { error: "invalid_client" }];
      fake.tokens.push(`token-${fake.calls.length}`);
      return [200, { access_token: fake.tokens.at(-1), expires_in: fake.tokenSeconds }];
    },
    "GET status": () => [200, { status: fake.health }],
    "POST compute"({ form }) {
      if (form.get("isPath") !== "false") return [422, { detail: "isPath" }];
      const index = fake.scripts.push(form.get("job")) - 1;
      fake.tasks[index] = { status: "new", result: null };
      if (fake.completesTasks) fake.complete(index);
      return [200, { task_id: String(index), status: "OK", error: null }];
    },
    "GET tasks": ({ last }) => (fake.tasks[last] ? [200, fake.tasks[last]] : [404, { detail: "Not Found" }]),
    "GET compute"({ query }) {
      const [key, value] = query.get("kwargs").split("=");
      const chosen = fake.jobs.filter(({ jobid }) =>
        key === "user" ? value === "someone" : value.split(",").includes(jobid),
      );
      const output =
        query.get("sacct") === "true"
          ? chosen.map(({ name, time, ...rest }) => ({ ...rest, jobname: name, elapsed: time }))
          : chosen.filter(({ state }) => ["PENDING", "RUNNING"].includes(state));
      return [200, { status: "OK", error: null, output: query.get("cached") === "false" ? output : [] }];
    },
    "DELETE compute"({ last }) {
      const job = fake.jobs.find(({ jobid }) => jobid === last);
      if (job) job.state = "CANCELLED by 123";
      return job ? [200, {}] : [404, { detail: "Not Found" }];
    },
  };
  const server = createServer(async (request, response) => {
    const { pathname, searchParams: query } = new URL(request.url, "http://127.0.0.1");
    const steps = pathname.replace("/api/v1.2", "").split("/");
    const route = `${request.method} ${steps[1]}`;
    fake.calls.push(route);
    const asked = { form: new URLSearchParams(await text(request)), query, last: steps.at(-1) };
    const isAllowed =
      /token|status/.test(route) ||
      fake.tokens.includes(request.headers.authorization?.replace("Bearer ", ""));
    const usual = () => routes[route](asked);
    const answer = isAllowed
      ? await (fake.overrides[route] ?? usual)(usual)
      : [401, { detail: "Unauthorized" }];
    if (answer) response.writeHead(answer[0], answer[2]).end(JSON.stringify(answer[1]));
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => void server.close().closeAllConnections());

  const base = `http://127.0.0.1:${server.address().port}`;
  const keyFile = join(scratch(), "client.pem");
  writeFileSync(keyFile, firstKeys.privateKey.export({ type: "pkcs1", format: "pem" }), { mode: 0o600 });
  fake.settings = {
    api_url: `${base}/api/v1.2`,
    token_url: `${base}/token`,
    user: "someone",
    client_id: fake.client.id,
    key_file: keyFile,
  };
  return fake;
}
