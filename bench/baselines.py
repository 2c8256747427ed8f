"""What the targets are measured against. All of them use this same interpreter."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .measure import JOBS, Figure

TIMEOUT = 20  # seconds, for one program

# As in cinderbox. matplotlib keeps its font cache between runs, which a sandbox's would not.
_font_cache = tempfile.TemporaryDirectory(prefix="bench-fonts-")
ENVIRONMENT = {
    "PATH": os.defpath,
    "HOME": "/tmp",
    "LANG": "C.UTF-8",
    "MPLBACKEND": "Agg",
    "MPLCONFIGDIR": _font_cache.name,
    "OPENBLAS_NUM_THREADS": "1",
    "OMP_NUM_THREADS": "1",
}


def bubblewrap_command(*folders: str) -> list[str]:
    """As much like our sandbox as it takes for programs to get the same verdict in both."""
    command = ["bwrap", "--unshare-all", "--die-with-parent", "--new-session", "--cap-drop", "ALL"]
    command += ["--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp", "--tmpfs", "/mnt/data"]
    system = "/usr", "/etc/fonts", "/etc/hosts", "/etc/ld.so.cache"
    for path in *system, sys.base_prefix, sys.prefix, *folders:
        command += ["--ro-bind-try", path, path]
    for path in filter(os.path.exists, ["/bin", "/lib", "/lib64"]):
        is_link = os.path.islink(path)
        command += ["--symlink", os.readlink(path), path] if is_link else ["--ro-bind", path, path]
    command += ["--bind", _font_cache.name, _font_cache.name, "--remount-ro", "/"]
    return [*command, "--chdir", "/mnt/data"]


BUBBLEWRAP = bubblewrap_command()


def _passes(command: list[str], stdin: str) -> bool:
    try:
        done = subprocess.run(
            command, input=stdin.encode(), env=ENVIRONMENT, capture_output=True, timeout=TIMEOUT
        )
    except subprocess.TimeoutExpired:
        return False
    return done.returncode == 0


def bubblewrap(code: str) -> bool:
    return _passes(
        [*BUBBLEWRAP, "--file", "0", "/mnt/data/main.py", sys.executable, "main.py"], code
    )


def plain(code: str) -> bool:
    """Unconfined, and so only for our own programs."""
    return _passes([sys.executable, "-"], code)


def _in_one_sandbox(script: str, arguments: list[str], programs: list[str]) -> Figure:
    """Corpus programs never run unconfined, so a whole unconfined harness goes in a sandbox."""
    command = [*BUBBLEWRAP, sys.executable, "-c", script, *arguments]
    stdin = json.dumps(programs).encode()
    done = subprocess.run(command, input=stdin, env=ENVIRONMENT, capture_output=True, check=True)
    return Figure(len(programs) / float(done.stdout), "runs/s")


_PLAIN_HARNESS = """
import json, subprocess, sys, time
from concurrent.futures import ThreadPoolExecutor
def run(code): subprocess.run([sys.executable, "-"], input=code.encode(), capture_output=True)
programs = json.load(sys.stdin)
started = time.perf_counter()
list(ThreadPoolExecutor(int(sys.argv[1])).map(run, programs))
print(time.perf_counter() - started)
"""


def plain_rate(programs: list[str]) -> Figure:
    return _in_one_sandbox(_PLAIN_HARNESS, [str(JOBS)], programs)


def bare_fork_rate(programs: list[str], parents: int = JOBS, *modules: str) -> Figure:
    script = Path(__file__).with_name("forkserver.py").read_text()
    return _in_one_sandbox(script, [str(parents), *modules], programs)


class Kernel:
    """A warm, reused, unconfined Jupyter kernel."""

    def __init__(self, client: Any, pid: int) -> None:
        self._client = client
        self.pid = pid

    def run(self, code: str) -> list[Any]:
        outputs: list[Any] = []
        reply = self._client.execute_interactive(code, output_hook=outputs.append, timeout=120)
        assert reply["content"]["status"] == "ok", reply["content"]
        return outputs


@contextlib.contextmanager
def jupyter() -> Iterator[Kernel]:
    from jupyter_client.manager import start_new_kernel

    with tempfile.TemporaryDirectory(prefix="bench-jupyter-") as home:
        path = f"{Path(sys.executable).parent}:{os.defpath}"
        environment = {**ENVIRONMENT, "HOME": home, "PATH": path}
        del environment["MPLBACKEND"]
        manager, client = start_new_kernel(env=environment, cwd=home, stderr=subprocess.DEVNULL)
        try:
            yield Kernel(client, manager.provisioner.pid)  # type: ignore[union-attr]
        finally:
            client.stop_channels()
            manager.shutdown_kernel(now=True)
