"""A real etcd and kube-apiserver on loopback, with agent-sandbox's CRDs and our own manifests.

Only the controller and the kubelet are stood in for: a "pod" is the SandboxTemplate's command, run
as a process on a loopback address of its own.
"""

import base64
import contextlib
import itertools
import json
import secrets
import socket
import ssl
import subprocess
import threading

import httpx
import yaml
from harness import BINARY, ROOT, environment, wait_until

MANIFESTS = ROOT / "deploy/kubernetes"
NAMESPACE = "cinderbox"
EXTENSIONS = f"/apis/extensions.agents.x-k8s.io/v1beta1/namespaces/{NAMESPACE}"
CLAIMS = f"{EXTENSIONS}/sandboxclaims"
POD_TOKEN = "token-of-the-pods-in-the-test"


def free_ports(count):
    with contextlib.ExitStack() as stack:
        sockets = [stack.enter_context(socket.socket()) for _ in range(count)]
        for each in sockets:
            each.bind(("127.0.0.1", 0))
        return [each.getsockname()[1] for each in sockets]


def documents(path):
    return list(yaml.load_all(path.read_text(), yaml.CSafeLoader))


def collection(thing):
    version, kind = thing["apiVersion"], thing["kind"].lower()
    namespace = thing["metadata"].get("namespace")
    prefix = f"/apis/{version}" if "/" in version else f"/api/{version}"
    plural = kind[:-1] + "ies" if kind.endswith("y") else kind + "s"
    return f"{prefix}/namespaces/{namespace}/{plural}" if namespace else f"{prefix}/{plural}"


def make_certificate(directory, name, subject, *options):
    """NAME.crt and NAME.key, signed by itself."""
    command = ["openssl", "req", "-x509", "-nodes", "-days", "2", "-newkey", "rsa:2048"]
    files = ["-keyout", directory / f"{name}.key", "-out", directory / f"{name}.crt"]
    subprocess.run([*command, *files, "-subj", subject, *options], check=True, capture_output=True)


class Cluster:
    def __init__(self, directory, crds):
        self.directory = directory
        self.crds = crds
        self._stack = contextlib.ExitStack()

    def _start(self, words):
        command = words.split()
        with open(self.directory / f"{command[0]}.log", "w") as log:
            process = subprocess.Popen(command, cwd=self.directory, stdout=log, stderr=log)
        self._stack.callback(process.wait)
        self._stack.callback(process.kill)
        return process

    def _start_servers(self, admin_token):
        client, peer, port, self.pod_port = free_ports(4)
        store, peers = f"http://127.0.0.1:{client}", f"http://127.0.0.1:{peer}"
        self.url = f"https://127.0.0.1:{port}"
        make_certificate(
            self.directory, "server", "/CN=api", "-addext", "subjectAltName=IP:127.0.0.1"
        )
        make_certificate(
            self.directory, "client", f"/CN=system:serviceaccount:{NAMESPACE}:cinderbox-gateway"
        )
        (self.directory / "tokens.csv").write_text(f"{admin_token},admin,admin,system:masters\n")
        self._start(f"""etcd --data-dir=etcd --initial-cluster=default={peers}
            --listen-client-urls={store} --advertise-client-urls={store}
            --listen-peer-urls={peers} --initial-advertise-peer-urls={peers}""")
        return self._start(f"""kube-apiserver --etcd-servers={store} --authorization-mode=RBAC
            --bind-address=127.0.0.1 --secure-port={port} --advertise-address=127.0.0.1
            --endpoint-reconciler-type=none --service-cluster-ip-range=10.0.0.0/24
            --tls-cert-file=server.crt --tls-private-key-file=server.key
            --token-auth-file=tokens.csv --client-ca-file=client.crt
            --service-account-issuer={self.url} --service-account-key-file=server.key
            --service-account-signing-key-file=server.key""")

    def _answers(self, path):
        with contextlib.suppress(httpx.TransportError):
            return self.admin.get(path).is_success

    def __enter__(self):
        with self._stack:
            admin_token = secrets.token_hex()
            server = self._start_servers(admin_token)
            self.tls = ssl.create_default_context(cafile=self.directory / "server.crt")
            self.admin = self._stack.enter_context(self.client(admin_token))
            wait_until(lambda: server.poll() is not None or self._answers("/readyz"), 120)
            assert server.poll() is None, (self.directory / "kube-apiserver.log").read_text()[
                -2000:
            ]
            self._install()
            self.controller = self._stack.enter_context(Controller(self))
            self._stack = self._stack.pop_all()
        return self

    def __exit__(self, *exception):
        self._stack.close()

    def client(self, token):
        headers = {"Authorization": f"Bearer {token}"}
        return httpx.Client(
            base_url=self.url, headers=headers, verify=self.tls, trust_env=False, timeout=60
        )

    def create(self, thing, **query):
        query = {"fieldValidation": "Strict", **query}
        return self.admin.post(collection(thing), json=thing, params=query)

    def _install(self):
        for path in sorted(self.crds.glob("*.yaml")):
            self.create(documents(path)[0]).raise_for_status()
        for plural in "sandboxclaims", "sandboxtemplates", "sandboxwarmpools":
            wait_until(lambda path=f"{EXTENSIONS}/{plural}": self._answers(path), 60)
        paths = sorted(MANIFESTS.glob("*.yaml"), key=lambda path: path.name != "namespace.yaml")
        self.installed = [(thing, self.create(thing)) for p in paths for thing in documents(p)]
        accounts = f"/api/v1/namespaces/{NAMESPACE}/serviceaccounts"
        self.admin.post(accounts, json={"metadata": {"name": "default"}}).raise_for_status()
        issued = self.admin.post(f"{accounts}/cinderbox-gateway/token", json={"spec": {}})
        self.token = issued.raise_for_status().json()["status"]["token"]

    def claims(self):
        return self.admin.get(CLAIMS).raise_for_status().json()["items"]

    def kubeconfig(self, user=None, **cluster):
        """By default, with the token of the gateway's service account."""
        authority = base64.b64encode((self.directory / "server.crt").read_bytes()).decode()
        cluster = {"server": self.url, "certificate-authority-data": authority} | cluster
        return {
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "api", "user": "me"}}],
            "clusters": [{"name": "api", "cluster": cluster}],
            "users": [{"name": "me", "user": user or {"token": self.token}}],
        }


class Controller:
    """Gives each new claim the next of `fates`, or else a pod. A fate is called with its name."""

    def __init__(self, cluster):
        self.cluster = cluster
        self.fates = iter(())
        self.claims = []  # all that there have been, as created
        self.pods = {}
        self._addresses = (f"127.77.{n // 250}.{n % 250 + 1}" for n in itertools.count())
        self._thread = threading.Thread(target=self._watch, daemon=True)

    def __enter__(self):
        self._version = self.cluster.admin.get(CLAIMS).json()["metadata"]["resourceVersion"]
        self._thread.start()
        return self

    def __exit__(self, *exception):
        for name in list(self.pods):
            self.stop_pod(name)

    def _watch(self):
        query = {"watch": "true", "resourceVersion": self._version}
        with (
            contextlib.suppress(httpx.TransportError),
            self.cluster.admin.stream("GET", CLAIMS, params=query, timeout=None) as events,
        ):
            for event in map(json.loads, events.iter_lines()):
                name = event["object"]["metadata"]["name"]
                if event["type"] == "ADDED":
                    self.claims.append(event["object"])
                    self._reconcile(name, event["object"]["spec"]["warmPoolRef"]["name"])
                elif event["type"] == "DELETED":
                    self.stop_pod(name)

    def _reconcile(self, name, pool):
        if self.cluster.admin.get(f"{EXTENSIONS}/sandboxwarmpools/{pool}").is_success:
            (next(self.fates, None) or self.give_pod)(name)
        else:
            self.report(name, "WarmPoolNotFound")

    def report(self, name, reason, *addresses):
        condition = {
            "type": "Ready",
            "status": str(reason == "DependenciesReady"),
            "reason": reason,
            "message": "as the test wished",
            "lastTransitionTime": "2026-01-01T00:00:00Z",
        }
        status = {"conditions": [condition], "sandbox": {"name": "warm", "podIPs": addresses}}
        self.cluster.admin.patch(
            f"{CLAIMS}/{name}/status",
            content=json.dumps({"status": status}),
            headers={"Content-Type": "application/merge-patch+json"},
        )

    def start_pod(self, name, address):
        template = self.cluster.admin.get(f"{EXTENSIONS}/sandboxtemplates/python").json()
        arguments = template["spec"]["podTemplate"]["spec"]["containers"][0]["args"]
        listen = f"{address}:{self.cluster.pod_port}"
        self.pods[name] = pod = subprocess.Popen(
            [BINARY, *arguments, "--exit-with-stdin"],
            env=environment(CINDERBOX_TOKEN=POD_TOKEN, CINDERBOX_LISTEN=listen),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        pod.stdout.readline()

    def stop_pod(self, name):
        if pod := self.pods.pop(name, None):
            pod.stdin.close()
            pod.stdout.close()
            pod.wait(30)

    def give_pod(self, name):
        self.start_pod(name, address := next(self._addresses))
        self.report(name, "DependenciesReady", "::1", address)

    def give_pod_that_listens_late(self, name):
        self.report(name, "SandboxNotReady")
        self.report(name, "DependenciesReady", address := next(self._addresses))
        threading.Timer(0.8, self.start_pod, [name, address]).start()
