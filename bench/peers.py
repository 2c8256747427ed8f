"""Other ways to run a model's Python, each with a fresh state for every program."""

import contextlib
import importlib.util
import shutil
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from . import baselines, product, workloads
from .measure import JOBS, Figure, latencies, print_table, rate, summarize
from .targets import PAUSE

_BENCH = Path(__file__).resolve().parent
# Each figure gets about this long, or the one pass over HumanEval that a slow peer needs.
SECONDS = 2


@dataclass(frozen=True)
class Peer:
    name: str
    isolation: str
    python: str
    command: list[str]
    is_installed: bool


# For a peer that would leave the host open to the programs. It is started once, and not timed.
_CONFINED = baselines.bubblewrap_command(str(_BENCH))


def _driven_by(function: str) -> list[str]:
    script = f"import sys; sys.path[0] = {str(_BENCH)!r}; import peer; peer.serve({function!r})"
    return [sys.executable, "-c", script]


def _has_module(name: str) -> bool:
    return importlib.util.find_spec(name) is not None


PEERS = [
    Peer(
        "multiprocessing, forkserver",
        "nothing: a process of its own",
        "CPython",
        _CONFINED + _driven_by("forkserver"),
        True,
    ),
    Peer(
        "sandlock, `fork`",
        "Landlock, seccomp; no namespaces",
        "CPython",
        _CONFINED + _driven_by("sandlock"),
        _has_module("sandlock"),
    ),
    Peer(
        "llm-sandbox, bubblewrap",
        "namespaces, seccomp",
        "CPython",
        _driven_by("llm_sandbox"),
        _has_module("llm_sandbox"),
    ),
    Peer(
        "gVisor, `runsc do`",
        "a kernel in user space",
        "CPython",
        _driven_by("gvisor"),
        shutil.which("runsc") is not None,
    ),
    Peer(
        "Pyodide, from a snapshot",
        "WebAssembly, but open to Node.js and so to the host",
        "CPython, without threads, processes or native wheels",
        [*_CONFINED, shutil.which("node") or "node", str(_BENCH / "pyodide.mjs")],
        (_BENCH / "node_modules/pyodide").exists(),
    ),
    Peer(
        "pydantic-monty",
        "an interpreter with no access to the host, in a reused process",
        "a subset, written in Rust; no numpy or pandas",
        _CONFINED + _driven_by("monty"),
        _has_module("pydantic_monty"),
    ),
]


def _works(process: product.Coprocess) -> bool:
    try:
        return bool(process.ask([workloads.ONE_LINE, "assert False"])[0] == [True, False])
    except EOFError:
        return False


def _one_line(process: product.Coprocess) -> Figure:
    seconds: list[float] = []
    deadline = time.monotonic() + SECONDS
    while len(seconds) < 5 or time.monotonic() < deadline:
        time.sleep(PAUSE)
        verdicts, taken = process.ask([workloads.ONE_LINE])
        assert verdicts == [True]
        seconds.append(taken)
    return summarize(seconds)


def _share_out(processes: list[product.Coprocess], programs: list[str]) -> tuple[Figure, int]:
    """The rate, and how many passed."""
    shares = [programs[n::JOBS] for n in range(JOBS)]
    with ThreadPoolExecutor(JOBS) as threads:
        answers = list(threads.map(product.Coprocess.ask, processes, shares))
    # The mean, so that a peer does not pay for an uneven split.
    seconds = sum(taken for _, taken in answers) / JOBS
    return Figure(len(programs) / seconds, "runs/s"), sum(sum(passed) for passed, _ in answers)


def _measure(peer: Peer, programs: list[str]) -> list[str]:
    with contextlib.ExitStack() as stack:
        processes = [
            stack.enter_context(product.Coprocess(peer.command, env=baselines.ENVIRONMENT))
            for _ in range(JOBS)
        ]
        if not all(map(_works, processes)):
            return ["does not run here"]
        latency = _one_line(processes[0])
        speed, passed = _share_out(processes, programs)
        if repeats := int(SECONDS * speed.value / len(programs)):
            speed, _ = _share_out(processes, programs * repeats)
    return [str(latency), str(speed), str(passed)]


def _measure_ours(programs: list[str]) -> list[str]:
    with product.coprocess("batch") as process:

        def one_line() -> None:
            assert process.ask({"code": workloads.ONE_LINE})["success"]

        latency = latencies({"ours": one_line}, 90, PAUSE)["ours"]
    passed = sum(product.batch(programs))
    speed = rate(len(programs) * 20, lambda: product.batch(programs * 20))
    return [str(latency), str(speed), str(passed)]


def _rows(programs: list[str]) -> Iterator[list[str]]:
    yield ["cinderbox, `batch`", "namespaces, seccomp, limits", "CPython", *_measure_ours(programs)]
    for peer in PEERS:
        figures = _measure(peer, programs) if peer.is_installed else ["not installed"]
        yield [peer.name, peer.isolation, peer.python, *figures]


def peers() -> None:
    programs = workloads.humaneval()
    header = ["Sandbox", "Isolation", "Python", "One line", "HumanEval"]
    print_table([*header, f"Passed, of {len(programs)}"], _rows(programs), text_columns=3)
