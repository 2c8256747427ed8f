"""What users bring to every interface: programs with their inputs, small and large."""

import random
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from .workloads import ONE_LINE

_ONE_MIB = 'print("x" * ((1 << 20) - 1))'
_MANY_LINES = 'for n in range(100_000): print(f"row {n:05}")'

_SUM_CSV = """
import pandas as pd
print(pd.read_csv("orders.csv").groupby("city")["total"].sum().max())
"""

_COPY_FILES = """
import os
os.makedirs("output", exist_ok=True)
for n in range(1000):
    with open(f"{n}.txt") as source, open(f"output/{n}.txt", "w") as copy:
        copy.write(source.read().upper())
print(n)
"""

_TEN_CHARTS = """
import matplotlib.pyplot as plt
for power in range(10):
    plt.figure()
    plt.plot([x ** power % 17 for x in range(50)])
    plt.title(f"Power {power} modulo 17")
plt.show()
print(power)
"""

_SYMPY = """
import sympy as sp
x = sp.symbols("x")
print(sp.solve(x**3 - 6 * x**2 + 11 * x - 6), sp.integrate(x * sp.exp(-x), (x, 0, sp.oo)))
"""

_SCIKIT_LEARN = """
from sklearn.datasets import load_iris
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import train_test_split
x, x_test, y, y_test = train_test_split(*load_iris(return_X_y=True), random_state=0)
print(RandomForestClassifier(20, random_state=0).fit(x, y).score(x_test, y_test))
"""


@dataclass(frozen=True)
class Task:
    """`inputs` are also on disk in `folder`, for the interfaces that take paths."""

    name: str
    code: str
    folder: Path
    inputs: dict[str, bytes] = field(default_factory=dict)
    outputs: tuple[str, ...] = ()
    charts: int = 0

    @property
    def fits_in_json(self) -> bool:
        return sum(map(len, self.inputs.values())) < 20e6


@dataclass(frozen=True)
class Outcome:
    """`returned` counts the files and charts that reached the caller."""

    stdout: str
    returned: int = 0


class Unsupported(Exception):
    """The interface has no way to carry this task."""


Interface = Callable[[Task], Outcome]


def _orders(size: int) -> bytes:
    choose = random.Random(0)
    cities = ["Oslo", "Lima", "Pune", "Accra", "Perth"]
    rows = "".join(
        f"{choose.choice(cities)},{choose.randrange(1000)},{'note ' * choose.randrange(40)}\n"
        for _ in range(10_000)
    ).encode()
    return b"city,total,note\n" + rows * round(size / len(rows))


def make_all(folder: Path) -> list[Task]:
    texts = {f"{n}.txt": f"file {n}\n".encode() * 100 for n in range(1000)}
    copies = tuple(f"output/{name}" for name in texts)
    tasks = [
        Task("One line", ONE_LINE, folder),
        Task("1 MiB out", _ONE_MIB, folder),
        Task("100,000 lines", _MANY_LINES, folder),
        Task("100 MB CSV", _SUM_CSV, folder, {"orders.csv": _orders(100_000_000)}),
        Task("1,000 files", _COPY_FILES, folder, texts, copies),
        Task("Ten charts", _TEN_CHARTS, folder, charts=10),
        Task("sympy", _SYMPY, folder),
        Task("scikit-learn", _SCIKIT_LEARN, folder),
    ]
    for task in tasks:
        for name, content in task.inputs.items():
            (folder / name).write_bytes(content)
    return tasks
