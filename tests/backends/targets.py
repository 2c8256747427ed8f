"""The back ends under test, each as the options and variables that select it."""

import contextlib
import json
from dataclasses import dataclass, field

import harness
import yaml
from backends.cluster import NAMESPACE, POD_TOKEN
from backends.proxy import Proxy, status
from server import TOKEN, serve

# Whatever the developer has set must not send a test to a real service.
CLEARED = dict.fromkeys(
    [
        "RUNLOOP_API_KEY",
        "RUNLOOP_BASE_URL",
        "AZURE_POOL_MANAGEMENT_ENDPOINT",
        "AZURE_SESSIONS_TOKEN",
        "AZURE_SESSIONS_NO_AUTH",
        "AZURE_CLIENT_ID",
        "AZURE_TENANT_ID",
        "AZURE_CLIENT_SECRET",
        "AZURE_AUTHORITY_HOST",
        "AZURE_FEDERATED_TOKEN_FILE",
        "KUBERNETES_SERVICE_HOST",
        "CINDERBOX_BACKEND_TOKEN",
    ],
    "",
) | {"KUBECONFIG": "/nonexistent"}


@dataclass
class Target:
    spec: str
    variables: dict = field(default_factory=dict)
    proxy: Proxy | None = None

    @property
    def env(self):
        return CLEARED | self.variables

    def command(self, name, *arguments, **keywords):
        return harness.cinderbox(name, "--backend", self.spec, *arguments, env=self.env, **keywords)

    def batch(self, jobs, *options):
        return harness.batch(jobs, "--backend", self.spec, *options, env=self.env)

    def run(self, code, *options):
        """The Result, and the log."""
        done = self.command("run", "--json", "-c", code, *options)
        assert done.stdout, done.stderr.decode()
        return json.loads(done.stdout), done.stderr.decode()

    def serve(self, *options):
        """A server in front of it."""
        return serve("--backend", self.spec, *options, env=self.env)


@contextlib.contextmanager
def behind_proxy(kind, server):
    """A back end that is `server`, in one of its dialects."""
    with Proxy(server.url) as proxy:
        if kind in ("execute-code", "execute-command"):
            proxy.always("GET /v1/describe", status(404))
        if kind == "execute-command":
            proxy.always("GET /health", status(404))
        spec, variable = {
            "runloop": (f"runloop:{proxy.url}", "RUNLOOP_API_KEY"),
            "azure": (f"azure:{proxy.url}/azure", "AZURE_SESSIONS_TOKEN"),
        }.get(kind, (proxy.url, "CINDERBOX_BACKEND_TOKEN"))
        yield Target(spec, {variable: TOKEN}, proxy)


def in_cluster(cluster, path, config=None, pool="python"):
    """Claim mode, with a kubeconfig that is written to `path`."""
    path.write_text(yaml.safe_dump(config or cluster.kubeconfig()))
    variables = {"KUBECONFIG": str(path), "CINDERBOX_BACKEND_TOKEN": POD_TOKEN}
    return Target(f"kubernetes:{NAMESPACE}/{pool}:{cluster.pod_port}", variables)
