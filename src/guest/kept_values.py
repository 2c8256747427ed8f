"""For effects.py: finds the globals of a module whose values should differ in each process.

A time, or a path in the template's directory, can be renewed when a program imports the module.
A random value, a date or a process id makes the module unsafe.
"""

import gc
import os
import sys
import time

import _cinderbox

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    Replay = tuple[Callable[..., object], list[object], dict[str, object]]

_ModuleType = type(sys)
_FunctionType = type(lambda: None)
_replaced = _cinderbox.helper("monkey_patches").replaced

# What these keep of the time and of chance is renewed for each program, by warmup.py.
_RENEWED = "logging.", "random.", "numpy.random.", "sympy.core.random.", "multiprocessing.process."
_CLOCKS = time.CLOCK_REALTIME, time.CLOCK_MONOTONIC
_UNITS = 1, 1e3, 1e6, 1e9  # of time, in a second
_MAX_READINGS = 64
_SHORTEST_TOKEN = 8


class KeptValues:
    """It adds to the Watcher's `replays` and `suspects`."""

    def __init__(self, replays: "dict[str, list[Replay]]", suspects: "dict[str, str]") -> None:
        self._replays = replays
        self._suspects = suspects
        self._pid = os.getpid()
        # Without namespaces, each sandbox has its own path for its home and its work.
        root = os.path.dirname(os.getcwd())
        self._root = root if os.environ["HOME"] == f"{root}/user" else None
        self._drew: set[str] = set()
        self._drawn: dict[int, object] = {}  # by id: the values of those modules that may be random
        self._readings: dict[str, list[tuple[int, float]]] = {}  # of clocks, by module

    def note_draw(self, name: str) -> None:
        self._drew.add(name)

    def note_clock(self, name: str) -> None:
        readings = self._readings.setdefault(name, [])
        if len(readings) < _MAX_READINGS:
            readings += [(clock, time.clock_gettime(clock)) for clock in _CLOCKS]

    def examine(self, name: str, namespace: "dict[str, Any]") -> None:
        """Takes a copy of the globals of a module that has just been loaded."""
        if f"{name}.".startswith(_RENEWED):
            return
        for key, value in namespace.items():
            if key[:2] != "__" and (kept := self._describe_kept(name, key, value)):
                self._suspects[name] = f"keeps {kept} in {key}"
        if self._root:
            self._put_off_paths(name, namespace, self._root)
        if name in self._readings:
            self._put_off_times(name, vars(sys.modules[name]))

    def _put_off_paths(self, name: str, namespace: "dict[str, Any]", root: str) -> None:
        for key, value in namespace.items():
            if any(_is_beneath(it, root) for it in (value if type(value) is list else [value])):
                replay: Replay = _move_path, [vars(sys.modules[name]), key, root], {}
                self._replays.setdefault(name, []).append(replay)

    def _put_off_times(self, name: str, namespace: "dict[str, Any]") -> None:
        for key, value in namespace.items():
            for clock, reading in self._readings[name] if type(value) in (int, float) else ():
                if unit := _unit_of(value, reading, clock):
                    replay: Replay = _note_time, [namespace, key, clock, unit], {}
                    self._replays.setdefault(name, []).append(replay)
                    break

    def _describe_kept(self, name: str, key: str, value: "Any") -> "str | None":
        """What a global holds, if that should be different in the next process."""
        kind = type(value)
        if id(value) in _replaced:
            return "what another library replaces"
        if kind is int:
            if value == self._pid and "pid" in key.lower():
                return "its process id"
        elif kind.__name__ in ("datetime", "date", "Timestamp") and str(value)[:10] in _today():
            return "the time"
        if name in self._drew:
            if _holds_generator(value):
                return "a random generator"
            if self._may_be_drawn(name, value):
                self._drawn[id(value)] = value
        # A lower-case name in a private module is what a loop or a trial has left behind.
        if id(value) in self._drawn and (key.isupper() or "._" not in name or kind is bytes):
            return "a random value"
        return None

    def _may_be_drawn(self, name: str, value: "Any") -> bool:
        if type(value) not in (str, bytes, int, float) and type(value).__name__ != "UUID":
            return False
        if type(value) is int and value.bit_length() > 4096:  # Too long for str().
            return True
        text = str(value)
        return len(text) >= _SHORTEST_TOKEN and text not in self._source_of(name)

    def _source_of(self, name: str) -> str:
        try:
            return str(sys.modules[name].__loader__.get_source(name))  # type: ignore[union-attr]
        except Exception:
            return ""


def _is_beneath(path: object, root: str) -> bool:
    return type(path).__name__ in ("str", "PosixPath") and str(path).startswith(root)


def _move_path(namespace: "dict[str, Any]", key: str, root: str) -> None:
    """From the template's directory to the sandbox's."""
    own = os.path.dirname(os.path.dirname(_cinderbox.main_path()))

    def moved(path: "Any") -> "Any":
        return type(path)(own + str(path)[len(root) :]) if _is_beneath(path, root) else path

    if type(value := namespace[key]) is list:
        value[:] = map(moved, value)
    else:
        namespace[key] = moved(value)


def _today() -> "tuple[str, str]":
    return time.strftime("%F"), time.strftime("%F", time.gmtime())


def _note_time(namespace: "dict[str, Any]", key: str, clock: int, unit: float) -> None:
    namespace[key] = type(namespace[key])(time.clock_gettime(clock) * unit)


def _unit_of(number: float, reading: float, clock: int) -> "float | None":
    """In which the number is that reading. Whole seconds of uptime could be any constant."""
    seconds = 1 if clock == time.CLOCK_REALTIME else 0.1
    for unit in _UNITS:
        if clock == time.CLOCK_MONOTONIC and unit < 1e6 and not number % 1:
            continue
        if (reading - seconds) * unit < number < (reading + seconds) * unit:
            return unit
    return None


def _holds_generator(value: object) -> bool:
    """Whether it is one of NumPy's, or refers to one as an attribute or an item."""
    inner = gc.get_referents(value) if type(value) not in (_ModuleType, _FunctionType) else []
    inner += [item for it in inner if type(it) is dict for item in it.values()]
    kinds = {type(it) for it in (value, *inner)}
    names = "RandomState", "Generator"
    return any(it.__name__ in names and it.__module__.startswith("numpy.") for it in kinds)
