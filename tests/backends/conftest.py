import shutil

import pytest
from backends.cluster import Cluster
from server import serve


@pytest.fixture(scope="session")
def service():
    """The server that stands where Runloop, Azure and the rest would."""
    with serve() as server:
        yield server


@pytest.fixture(scope="session")
def cluster(corpora, tmp_path_factory):
    if not shutil.which("kube-apiserver") or not shutil.which("etcd"):
        pytest.skip("kube-apiserver and etcd are not on PATH: see scripts/install-kubernetes")
    with Cluster(tmp_path_factory.mktemp("cluster"), corpora / "agent-sandbox-crds") as started:
        yield started
