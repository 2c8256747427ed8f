"""Public benchmarks through `batch`, from cold, against a new sandboxed interpreter for each."""

import sys
import time
from collections.abc import Iterator, Sequence

from . import baselines, product, workloads
from .measure import Figure, Row, in_parallel, median_of, rate

ROUNDS = 3


def _measure(
    work: str, jobs: Sequence[product.Program], programs: list[str], target: float, stride: int = 1
) -> Row:
    """The peer is too slow to repeat. It runs every `stride`th program, a part in each round."""
    ours: list[Figure] = []
    passes: list[list[bool]] = []
    theirs: dict[int, bool] = {}
    their_seconds = 0.0
    baselines.bubblewrap(workloads.CHART)
    for turn in range(ROUNDS):
        ours.append(rate(len(jobs), lambda: passes.append(product.batch(jobs))))
        part = range(turn * stride, len(programs), ROUNDS * stride)
        started = time.perf_counter()
        verdicts = in_parallel(baselines.bubblewrap, [programs[n] for n in part])
        their_seconds += time.perf_counter() - started
        theirs.update(zip(part, verdicts, strict=True))
    if different := [n for n, ok in theirs.items() if any(each[n] != ok for each in passes)]:
        print(f"{work}: the verdicts differ on {sorted(different)}", file=sys.stderr)
    their_rate = Figure(len(theirs) / their_seconds, "runs/s")
    return Row(work, median_of(ours), "bubblewrap + python", their_rate, target)


def ds1000() -> Iterator[Row]:
    programs = workloads.ds1000()
    yield _measure("`batch`, DS-1000, one pass from cold", programs, programs, 10, stride=2)


def bigcodebench() -> Iterator[Row]:
    jobs = [{**job, "timeout": baselines.TIMEOUT} for job in workloads.bigcodebench()]
    programs = [f"{job['code']}\n{job['test']}\nimport unittest; unittest.main()" for job in jobs]
    yield _measure("`batch`, BigCodeBench, from cold", jobs, programs, 6)
