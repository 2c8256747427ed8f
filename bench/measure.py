"""Timing, and the rows of the report."""

import statistics
import time
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeVar

T = TypeVar("T")

JOBS = 2


@dataclass(frozen=True)
class Figure:
    value: float
    unit: str
    p99: float | None = None

    def __str__(self) -> str:
        tail = "" if self.p99 is None else f" (p99 {number(self.p99)})"
        return f"{number(self.value)} {self.unit}{tail}"

    def advantage_over(self, other: "Figure") -> float:
        """How many times better this is: more of a rate, less of anything else."""
        return self.value / other.value if self.unit.endswith("/s") else other.value / self.value


@dataclass(frozen=True)
class Row:
    work: str
    ours: Figure
    peer: str
    theirs: Figure
    target: float | None = None

    @property
    def ratio(self) -> float:
        return self.ours.advantage_over(self.theirs)


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def print_table(header: list[str], rows: Iterable[list[str]], text_columns: int = 1) -> None:
    """Markdown, a row at a time. The columns after the text are figures."""
    print("|", " | ".join(header), "|")
    print("|---" * text_columns + "|--:" * (len(header) - text_columns) + "|")
    for row in rows:
        print("|", " | ".join(row + [""] * (len(header) - len(row))), "|", flush=True)
    print()


def summarize(seconds: list[float]) -> Figure:
    """The median, and the 99th percentile if there are samples enough for one."""
    p99 = statistics.quantiles(seconds, n=100)[98] * 1000 if len(seconds) >= 100 else None
    return Figure(statistics.median(seconds) * 1000, "ms", p99)


def latencies(
    calls: Mapping[str, Callable[[], object]], count: int, pause: float = 0, warm_up: int = 3
) -> dict[str, Figure]:
    """Times the calls in turns, so that a change in the machine's speed falls on all alike."""
    seconds: dict[str, list[float]] = {name: [] for name in calls}
    turn = max(1, count // 10)
    for call in calls.values():
        for _ in range(warm_up):
            call()
    for _ in range(count // turn):
        for name, call in calls.items():
            for _ in range(turn):
                time.sleep(pause)
                started = time.perf_counter()
                call()
                seconds[name].append(time.perf_counter() - started)
    return {name: summarize(samples) for name, samples in seconds.items()}


def rate(count: int, work: Callable[[], object]) -> Figure:
    started = time.perf_counter()
    work()
    return Figure(count / (time.perf_counter() - started), "runs/s")


def in_parallel(run: Callable[[str], T], programs: Iterable[str]) -> list[T]:
    with ThreadPoolExecutor(JOBS) as threads:
        return list(threads.map(run, programs))


def median_of(figures: list[Figure]) -> Figure:
    return sorted(figures, key=lambda figure: figure.value)[len(figures) // 2]
