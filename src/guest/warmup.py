"""Imports and exercises a template's libraries, so that its forks need not."""

import _io
import gc
import sys

import _cinderbox

_PLAIN_SAMPLE = """
def mean(values: list[int]) -> float:
    '''A docstring.'''
    return sum(v for v in values if v >= 0) / len(values)
class Point:
    def __init__(self, x): self.x = x
for i in range(3):
    table = {str(k): [k * 1.5, (k, "a b".split())] for k in sorted({i, 2})}
    assert mean([1, 2]) == 1.5 and Point(i).x == i
    print(f"{i:>3} {table!r}", 2**70, file=out)
"""

# Each is run if its module has been imported. None may leave state that a program could see.
_SAMPLES = {
    "sys": _PLAIN_SAMPLE,
    "typing": "from typing import List, Optional, Tuple; List[int], Optional[str], Tuple[int, int]",
    "numpy": """
import numpy as np
a = np.arange(12.0).reshape(3, 4)
print(a @ a.T, a.mean(axis=0), np.sort(a[a > 2]), np.allclose(a, a), file=out)
""",
    "pandas": """
import io, pandas as pd
df = pd.read_csv(io.StringIO("k,v,w\\na,1,.5\\nb,2,1.5\\na,3,\\n"))
df = pd.DataFrame({"k": ["a", "b", "a"], "v": [1, 2, 3], "w": df["w"]})
print(df, df.groupby("k")["v"].sum(), df.groupby("k").mean(), file=out)
print(df[df.v > 1].sort_values("w"), file=out)
""",
    "matplotlib.pyplot": """
import io
from matplotlib.figure import Figure
figure = Figure()
axes = figure.subplots()
axes.plot([0, 1, 2], [-1, 3, 2], label="a")
axes.set(title="t", xlabel="x")
axes.legend()
figure.savefig(io.BytesIO(), format="png")
""",
}

_samples: "list[str]" = []


def rehearse() -> None:
    """In a waiting guest, this copies ahead of time the pages that a program will write to."""
    for source in _samples:
        _cinderbox.evaluate(source, {"out": _io.StringIO()})
    _cinderbox.helper("imports").rehearse()
    print(end="", flush=True)


def _import_all(names: "list[str]") -> None:
    """A name that ends in '?' may be missing."""
    for name in names:
        try:
            __import__(name.rstrip("?"))
        except ImportError:
            if not name.endswith("?"):
                raise


def _is_imported_on_use(package: str, member: str) -> bool:
    try:
        vars(sys.modules[package])["__getattr__"](member)
    except Exception:
        return False
    return True


def _separate_submodules(loaded: "list[str]") -> "list[str]":
    """Those that importing their package does not bring. Modules are listed as they finish."""
    order = {name: position for position, name in enumerate(sys.modules)}
    return [
        name
        for name in loaded
        for package, _, member in [name.partition(".")]
        if member.isidentifier() and member[0] != "_"
        if order[name] > order.get(package, len(order)) and not _is_imported_on_use(package, member)
    ]


def warm_up(modules: str) -> "list[str]":
    """Returns the packages that a plain Python would not have yet, and separate submodules."""
    before = set(sys.modules)
    del sys.modules["os"].environ["LD_BIND_NOW"]
    own_directory = sys.path.pop(0)
    _import_all(modules.replace(",", " ").split())
    _samples.extend(source for name, source in _SAMPLES.items() if name in sys.modules)
    # Python adapts code that it has run several times, which writes to its pages.
    for _ in range(3 if "matplotlib.pyplot" in sys.modules else 10):
        rehearse()
    if "matplotlib.pyplot" in sys.modules:
        _cinderbox.helper("figures").prepare_template()
    for name in "imports", "packages", "syntax", "notebook":
        _cinderbox.helper(name)
    sys.path.insert(0, own_directory)
    loaded = [name for name in sys.modules if name not in before]
    preloaded = {name.partition(".")[0] for name in loaded}
    names = [*preloaded, *_separate_submodules(loaded)]
    _cinderbox.helper("notebook").prepare_template(preloaded)
    if "threading" in sys.modules:
        # A program's first thread is Thread-1, whichever ones an import has had.
        vars(sys.modules["threading"])["_counter"] = __import__("itertools").count(1).__next__
    gc.collect()
    return names


def refresh_randomness() -> None:
    """For the generators that do not notice a fork, or notice it by a pid that may repeat."""
    modules = sys.modules
    urandom = modules["posix"].urandom
    if "numpy.random" in modules:
        modules["numpy.random"].seed(memoryview(urandom(32)).cast("I").tolist())
    if "tempfile" in modules:
        vars(modules["tempfile"])["_name_sequence"] = None
    if "_ssl" in modules:
        modules["_ssl"].RAND_add(urandom(48), 48)
    if "multiprocessing.process" in modules:
        modules["multiprocessing.process"].current_process().authkey = urandom(32)
    if "sympy.core.random" in modules:
        modules["sympy.core.random"].seed()
