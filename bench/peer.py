"""Drives one peer in the fastest way that gives each program a fresh state.

A peer is a context manager that yields a Runner. It is imported only once it is chosen.
"""

import contextlib
import io
import json
import multiprocessing
import subprocess
import sys
import time
from collections.abc import Callable, Iterator

# Programs in, whether each passed out.
Runner = Callable[[list[str]], list[bool]]

# What HumanEval imports, for the peers that can load it beforehand.
PRELOAD = ["typing", "random", "string", "hashlib", "copy", "math", "re", "collections"]


def _passes(code: str) -> bool:
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            exec(code, {"__name__": "__main__"})
    except Exception:
        return False
    return True


@contextlib.contextmanager
def forkserver() -> Iterator[Runner]:
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__, "multiprocessing.pool", *PRELOAD])
    with context.Pool(2, maxtasksperchild=1) as pool:
        yield lambda programs: pool.map(_passes, programs, chunksize=1)


@contextlib.contextmanager
def sandlock() -> Iterator[Runner]:
    from sandlock import Sandbox  # type: ignore[import-untyped]

    for module in PRELOAD:
        __import__(module)
    readable = ["/usr", "/lib", "/bin", sys.base_prefix, sys.prefix]

    def run(programs: list[str]) -> list[bool]:
        sandbox = Sandbox(
            fs_readable=readable,
            init_fn=lambda: None,
            work_fn=lambda n: print(n if _passes(programs[n]) else ""),
        )
        clones = sandbox.fork(len(programs))
        passed = set(map(int, sandbox.reduce(["cat"], clones).stdout.split()))
        return [n in passed for n in range(len(programs))]

    yield run


@contextlib.contextmanager
def llm_sandbox() -> Iterator[Runner]:
    from llm_sandbox import LocalSandboxConfig, SandboxSession  # type: ignore[import-untyped]

    paths = (*LocalSandboxConfig().read_only_paths, sys.base_prefix, sys.prefix)
    config = LocalSandboxConfig(python_executable=sys.executable, read_only_paths=paths)

    def run(code: str) -> bool:
        with SandboxSession(
            backend="bubblewrap", sandbox_config=config, skip_environment_setup=True
        ) as session:
            return bool(session.run(code).exit_code == 0)

    yield lambda programs: list(map(run, programs))


@contextlib.contextmanager
def monty() -> Iterator[Runner]:
    from pydantic_monty import Monty, MontyError

    def run(code: str) -> bool:
        try:
            with pool.checkout() as session:
                session.feed_run(code, print_callback=lambda stream, text: None)
        except MontyError:
            return False
        return True

    with Monty(request_timeout=10) as pool:
        yield lambda programs: list(map(run, programs))


@contextlib.contextmanager
def gvisor() -> Iterator[Runner]:
    command = ["runsc", "--rootless", "--ignore-cgroups", "--network=none", "do"]
    yield lambda programs: [
        subprocess.run(
            [*command, sys.executable, "-"], input=code.encode(), capture_output=True
        ).returncode
        == 0
        for code in programs
    ]


def serve(name: str) -> None:
    """Answers each line, a JSON list of programs, with their verdicts and the seconds taken."""
    with globals()[name]() as run:
        for line in sys.stdin:
            programs = json.loads(line)
            started = time.perf_counter()
            verdicts = run(programs)
            print(json.dumps([verdicts, time.perf_counter() - started]), flush=True)
