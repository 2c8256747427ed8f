"""The part of Python's shutdown that frees objects, applied to the program's objects alone."""

import _io
import gc
import sys

import _cinderbox

_LAYERS = (
    _io.TextIOWrapper,
    _io._IOBase,
    (_io.BufferedWriter, _io.BufferedRandom),
    _io.FileIO,
)


def _layer(thing: object) -> int:
    """Outer layers of a file must close before inner ones, and their users before both."""
    return max((n for n, kind in enumerate(_LAYERS) if issubclass(type(thing), kind)), default=-1)


def _unfinalized() -> "list[object]":
    objects = gc.get_objects()
    kinds = {kind for kind in set(map(type, objects)) if hasattr(kind, "__del__")}
    return sorted((o for o in objects if type(o) in kinds and not gc.is_finalized(o)), key=_layer)


def _flush_files() -> None:
    """The collector finalizes a cycle in any order, which could close a file before its buffer."""
    for thing in _unfinalized():
        if type(thing) in (_io.TextIOWrapper, _io.BufferedWriter, _io.BufferedRandom):
            try:  # noqa: SIM105
                thing.flush()  # type: ignore[attr-defined]
            except Exception:
                pass


def _drop_own_modules(first_new: int) -> "list[object]":
    """Returns weak references to the program and the modules that it imported from its files."""
    home = _cinderbox.main_path().removesuffix("main.py")
    names = ["__main__", "__mp_main__"]
    for name, module in list(sys.modules.items())[first_new:]:
        if type(module) is type(sys) and str(vars(module).get("__file__")).startswith(home):
            names.append(name)
    dropped = [sys.modules.pop(name, None) for name in names]
    return [sys.modules["_weakref"].ref(m) for m in dropped if type(m) is type(sys)]


_kept: "list[object]" = []


def tear_down(first_new: int) -> None:
    _flush_files()
    for name in "last_exc", "last_type", "last_value", "last_traceback":
        vars(sys).pop(name, None)
    for name in "stdin", "stdout", "stderr":
        setattr(sys, name, getattr(sys, f"__{name}__", None))
    modules = _drop_own_modules(first_new)
    gc.collect()

    # Whatever a library still refers to is finalized in place, and then never freed.
    _kept.extend(_unfinalized())
    for thing in _kept:
        _cinderbox.finalize(thing)
    for reference in modules:
        if (module := reference()) is not None:  # type: ignore[operator]
            vars(module).clear()
