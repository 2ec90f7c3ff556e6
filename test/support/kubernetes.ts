// A real control plane. It has no kubelet, so nodes are made up, and tests play the kubelet's part.
import { generateKeyPairSync } from "node:crypto";
import { request } from "node:http";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { onTestFinished, vi } from "vitest";
import { startIsolated } from "./batch-systems.js";
import { folderOf } from "./files.js";
import { root, start } from "./processes.js";

const RIGHTS = join(root, "examples/capacity/kubernetes-rights.yaml");
const USERS = ["admin", "bridge", "nobody"];
const GROUPS = {
  jobs: "/apis/batch/v1",
  poddisruptionbudgets: "/apis/policy/v1",
  subjectaccessreviews: "/apis/authorization.k8s.io/v1",
  storageclasses: "/apis/storage.k8s.io/v1",
  runtimeclasses: "/apis/node.k8s.io/v1",
  rolebindings: "/apis/rbac.authorization.k8s.io/v1",
  clusterrolebindings: "/apis/rbac.authorization.k8s.io/v1",
};

/** It has a context for each user. */
const kubeconfig = (current) =>
  JSON.stringify({
    apiVersion: "v1",
    kind: "Config",
    clusters: [
      { name: "test", cluster: { server: "https://127.0.0.1:6443", "insecure-skip-tls-verify": true } },
    ],
    users: USERS.map((name) => ({ name, user: { token: name } })),
    contexts: USERS.map((name) => ({ name, context: { cluster: "test", user: name } })),
    "current-context": current,
  });

export const until = (find) => vi.waitUntil(find, { timeout: 120_000, interval: 100 });

const SCRIPT = `
  cd "$(dirname "$KUBECONFIG")"
  # They live for a minute, so collecting garbage would be a waste.
  export GOGC=400
  # On a busy machine, each may give up on the one before it.
  persist() { "$@" || "$@" || "$@"; }
  etcd --data-dir etcd --logger zap >etcd.log 2>&1 &
  persist kube-apiserver --etcd-servers=http://127.0.0.1:2379 --cert-dir=certs --bind-address=127.0.0.1 \\
    --advertise-address=127.0.0.1 --endpoint-reconciler-type=none --token-auth-file=tokens.csv --authorization-mode=RBAC \\
    --service-account-key-file=key.pem --service-account-signing-key-file=key.pem --service-account-issuer=test \\
    --service-cluster-ip-range=10.0.0.0/24 --disable-admission-plugins=ServiceAccount,TaintNodesByCondition >api.log 2>&1 &
  api=$!
  until kubectl --context=admin get --raw=/readyz >/dev/null 2>&1; do
    kill -0 $api || { cat api.log etcd.log; exit 1; }
    sleep 1
  done
  kubectl --context=admin proxy --unix-socket=api.sock >proxy.log 2>&1 &
  common="--kubeconfig=admin.json --leader-elect=false --secure-port=0"
  persist kube-scheduler $common >scheduler.log 2>&1 &
  persist kube-controller-manager $common --controllers=job,resourcequota >controllers.log 2>&1 &`;

/** The user `bridge`, who is current in `env`, has only the rights that our example gives. */
export async function startKubernetes() {
  const { privateKey } = generateKeyPairSync("ec", {
    namedCurve: "P-256",
    privateKeyEncoding: { type: "sec1", format: "pem" },
  });
  const folder = folderOf({
    "key.pem": privateKey,
    "tokens.csv": "admin,admin,1,system:masters\nbridge,bridge,2\nnobody,nobody,3\n",
    "admin.json": kubeconfig("admin"),
    "bridge.json": kubeconfig("bridge"),
  });

  /** As the administrator, and without the cost of a process. */
  const api = (method, path, body?) =>
    new Promise((resolve, reject) => {
      const type = method === "PATCH" ? "application/merge-patch+json" : "application/json";
      const options = {
        socketPath: join(folder, "api.sock"),
        method,
        path,
        headers: { "content-type": type },
      };
      request(options, async (response) => {
        const answer = await text(response);
        if (response.statusCode >= 300) reject(new Error(`${method} ${path}: ${answer}`));
        else resolve(answer.startsWith("{") ? JSON.parse(answer) : answer);
      })
        .on("error", reject)
        .end(body && JSON.stringify(body));
    });

  const variables = { KUBECONFIG: join(folder, "bridge.json"), KUBECACHEDIR: join(folder, "cache") };
  const cluster = await startIsolated(SCRIPT, ["kubectl"], variables);
  await until(() => api("GET", "/readyz").catch(() => false));
  await cluster.run("kubectl", "--context=admin", "create", "--validate=false", "-f", RIGHTS);

  const objects = (namespace?) => {
    const path = (kind, name = "") =>
      `${GROUPS[kind] ?? "/api/v1"}${namespace ? `/namespaces/${namespace}` : ""}/${kind}${name && `/${name}`}`;
    return {
      create: (kind, name, { metadata = {}, ...rest } = {}) =>
        api("POST", path(kind), { metadata: { name, ...metadata }, ...rest }),
      /** Why the object would be refused, if so. */
      refusalOf: (kind, object) =>
        api("POST", `${path(kind)}?dryRun=All`, { ...object, metadata: { name: "trial" } }).then(
          () => "",
          String,
        ),
      get: (kind, name) => api("GET", path(kind, name)),
      list: async (kind) => (await api("GET", path(kind))).items,
      patch: (kind, name, change) => api("PATCH", path(kind, name), change),
      /** At once, as when a kubelet confirms that a pod has stopped. */
      delete: (kind, name?) =>
        api("DELETE", `${path(kind, name)}?gracePeriodSeconds=0&propagationPolicy=Background`),
    };
  };
  const top = objects();
  const binding = (role) => ({
    roleRef: { kind: "ClusterRole", name: role },
    subjects: [{ kind: "User", name: "bridge" }],
  });
  await top.create("clusterrolebindings", "bridge", binding("soam-bridge-demand"));
  /** The server learns of a binding only some time after it is made. */
  const allowed = (resourceAttributes) =>
    until(
      async () =>
        (
          await top.create("subjectaccessreviews", undefined, {
            spec: { user: "bridge", resourceAttributes },
          })
        ).status.allowed,
    );
  await allowed({ verb: "list", resource: "nodes" });

  /** Until then, the scheduler could bind the next test's pods to nodes that have gone. */
  async function hasSeenNodesGo(inside) {
    const spec = { nodeSelector: { no: "such" }, containers: [{ name: "main", image: "made-up" }] };
    await inside.create("pods", "probe", { spec });
    const [{ message }] = await until(async () => (await inside.get("pods", "probe")).status.conditions);
    await inside.delete("pods", "probe");
    return message.startsWith("no nodes available");
  }

  return {
    ...cluster,
    ...top,
    addNode: (name, allocatable, { labels = {}, taints = [] } = {}) =>
      top.create("nodes", name, {
        metadata: { labels: { "kubernetes.io/os": "linux", "kubernetes.io/hostname": name, ...labels } },
        spec: { taints },
        status: {
          allocatable: { pods: "110", ...allocatable },
          conditions: [{ type: "Ready", status: "True" }],
        },
      }),
    /** When the test ends, its Jobs and pods go, and so does every node. */
    async namespace(name) {
      const inside = objects(name);
      await top.create("namespaces", name);
      await inside.create("rolebindings", "bridge", binding("soam-bridge-provider"));
      await allowed({ verb: "list", resource: "events", namespace: name });
      onTestFinished(async () => {
        for (const kind of ["jobs", "pods"]) await inside.delete(kind);
        await top.delete("nodes");
        await until(() => hasSeenNodesGo(objects("default")));
      });
      return inside;
    },
  };
}

/** Runs a pod's first container as a process of this machine, expanding $(NAME) and $$ as a kubelet does. */
export function runContainer(pod, environment) {
  const [{ command, args = [], env = [] }] = pod.spec.containers;
  const variables = {};
  const expand = (word) =>
    word.replace(/\$\$|\$\((\w+)\)/g, (whole, name) => (name ? (variables[name] ?? whole) : "$"));
  for (const { name, value } of env) variables[name] = expand(value);
  const [program, ...rest] = [...command, ...args].map(expand);
  const container = start(program, rest, { env: { ...environment, ...variables }, detached: true });
  onTestFinished(() => container.stop());
  return container;
}
