"""A Job's `allowed_imports`. This guides a model; only the sandbox confines it."""

import _ast
import builtins
import sys

import _cinderbox

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from types import FrameType
    from typing import Any

_allowed: "list[str] | None" = None
_guarding = False


class ForbiddenImportError(ImportError):
    """The program computed the name of a module that it may not import."""


def _is_allowed(name: str) -> bool:
    return _allowed is None or any(f"{name}.".startswith(f"{entry}.") for entry in _allowed)


def _offenders(module: str, members: "Any") -> "list[str]":
    """`from a import b` is as good as `import a.b`."""
    if _is_allowed(module):
        return []
    names = [f"{module}.{member}" for member in members or ()]
    refused = [name for name in names if not _is_allowed(name)]
    partly = any(entry.startswith(f"{module}.") for entry in _allowed or ())
    return refused if names and partly else [module]


def _sentence(offenders: "list[str]") -> str:
    allowed = f"Import only {', '.join(_allowed)}." if _allowed else "Use no imports at all."
    return f"These imports are not allowed: {', '.join(offenders)}. {allowed}"


def _constant_import(call: _ast.Call) -> "str | None":
    function = getattr(call.func, "id", None) or getattr(call.func, "attr", None)
    names = call.args[:1] or [word.value for word in call.keywords if word.arg == "name"]
    if function not in ("__import__", "import_module") or not names:
        return None
    value = names[0].value if isinstance(names[0], _ast.Constant) else None
    return value if isinstance(value, str) and not value.startswith(".") else None


def _static_offenders(source: bytes) -> "Iterator[str]":
    syntax = _cinderbox.helper("syntax")
    for node in syntax.walk(syntax.parse(source)):
        if isinstance(node, _ast.Import):
            yield from (alias.name for alias in node.names if not _is_allowed(alias.name))
        elif isinstance(node, _ast.ImportFrom) and node.level:
            yield f"{'.' * node.level}{node.module or node.names[0].name} (a relative import)"
        elif isinstance(node, _ast.ImportFrom):
            yield from _offenders(node.module or "", [alias.name for alias in node.names])
        elif isinstance(node, _ast.Call) and (name := _constant_import(node)):
            yield from _offenders(name, ())


def _is_the_program(frame: "FrameType | None") -> bool:
    """True for the Job's code and what it passes to exec(); not for libraries, setup or test."""
    while frame and frame.f_code.co_filename == "<string>":
        frame = frame.f_back
    filename = frame.f_code.co_filename if frame else ""
    return filename == _cinderbox.main_path() or filename.startswith("<cell ")


def _check(module: object, members: "Any") -> None:
    if not isinstance(module, str) or not (offenders := _offenders(module, members)):
        return
    if _is_the_program(sys._getframe(2)):
        raise ForbiddenImportError(_sentence(offenders))


def _guard() -> None:
    import importlib

    real_import, real_import_module = builtins.__import__, importlib.import_module

    def guarded_import(
        name: str, globals: "Any" = None, locals: "Any" = None, fromlist: "Any" = (), level: int = 0
    ) -> "Any":
        # C code imports on behalf of whatever frame is current, and passes an empty list.
        if not (fromlist == [] and globals is not None):
            _check(name, fromlist)
        return real_import(name, globals, locals, fromlist, level)

    def guarded_import_module(name: str, package: "str | None" = None) -> "Any":
        _check(f"{package}{name}" if str(name).startswith(".") else name, ())
        return real_import_module(name, package)

    builtins.__import__ = importlib.__import__ = guarded_import
    importlib.import_module = guarded_import_module


def objection(source: bytes, allowed: bytes) -> "str | None":
    """Checks the imports that the source shows, and has the others checked as it runs."""
    global _allowed, _guarding
    _allowed = allowed.decode().split("\0")[:-1]
    if offenders := sorted(set(_static_offenders(source))):
        return _sentence(offenders)
    if not _guarding:
        _guard()
        _guarding = True
    return None


def allow_all() -> None:
    global _allowed
    _allowed = None
