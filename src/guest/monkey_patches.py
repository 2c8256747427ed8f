"""For effects.py: finds what an import changes in other modules and in their classes.

Two kinds of change are undone, and made again when a program imports the module: replacing a
function of another library, and setting up mimetypes. Any other makes the module unsafe.
"""

import sys

import _cinderbox

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    Replay = tuple[Callable[..., object], list[object], dict[str, object]]

_ModuleType = type(sys)
_FunctionType = type(lambda: None)
_MISSING = object()
_preloads = _cinderbox.helper("preloads")

# By id: what a library's patch replaces, once a program imports that library.
replaced: "dict[int, object]" = {}


def _package(name: str) -> str:
    """`_pytest` counts as part of `pytest`."""
    return name.partition(".")[0].lstrip("_")


def _is_standard(name: str) -> bool:
    return name.partition(".")[0] in sys.stdlib_module_names


def _has_extensions(name: str) -> bool:
    """Whether its package has loaded any, and so cannot be loaded anew."""
    part = f"/{name.partition('.')[0]}/"
    return any(part in file and file.endswith(".so") for file in _preloads.files())


class ModuleState:
    """A module's globals as they are now, with the items of its dicts, lists and sets."""

    def __init__(self, namespace: "dict[str, Any]") -> None:
        self.namespace = namespace
        self.values = dict(namespace)
        self._contents = [
            (it, it.copy())
            for key, it in namespace.items()
            if type(it) in (dict, list, set) and key != "__builtins__"
        ]

    def rebound(self) -> "dict[str, Any]":
        """The globals that have been given other values since."""
        now = {key: self.namespace.get(key) for key in self.values}
        return {key: it for key, it in now.items() if it is not self.values[key]}

    def has_same_contents(self) -> bool:
        return all(it == copy for it, copy in self._contents)

    def is_current(self) -> bool:
        return not self.rebound() and self.has_same_contents()


class Patches:
    """It adds to the Watcher's `replays` and `suspects`."""

    def __init__(self, replays: "dict[str, list[Replay]]", suspects: "dict[str, str]") -> None:
        self._replays = replays
        self._suspects = suspects
        self._namespaces: list[tuple[str, Any, dict[str, Any]]] = []  # owner, live and a copy
        self._loaded: list[str] = []  # by the present import
        self._mime_setters: set[str] = set()  # the modules of it that have changed mimetypes
        self._mimetypes_before: ModuleState | None = None
        self._mimetypes_last: ModuleState | None = None

    def start(self) -> None:
        """Before each import that the template asks for."""
        self._loaded.clear()
        self._mime_setters.clear()
        if last := self._mimetypes_last:
            self._mimetypes_before = self._mimetypes_last = ModuleState(last.namespace)

    def forget(self) -> None:
        self._namespaces.clear()

    def remember(self, name: str, module: object) -> "dict[str, Any]":
        """Returns a copy of the module's globals."""
        self._loaded.append(name)
        if not issubclass(type(module), _ModuleType):
            return {}
        live = object.__getattribute__(module, "__dict__")
        namespace = dict(live)
        self._namespaces.append((name, live, namespace))
        if name == "mimetypes":
            self._mimetypes_before = self._mimetypes_last = ModuleState(live)
        for value in namespace.values():
            if issubclass(type(value), type):
                members = type.__dict__["__dict__"].__get__(value)
                if members and members.get("__module__") is namespace.get("__name__"):
                    self._namespaces.append((name, members, members.copy()))
        return namespace

    def note_ran(self, name: str) -> None:
        """That module's code has run since the last call."""
        if (last := self._mimetypes_last) and not last.is_current():
            self._mime_setters.add(name)
            self._mimetypes_last = ModuleState(last.namespace)

    def find(self, root: str) -> None:
        """After the template has imported `root`."""
        if self._mime_setters and not self._put_off_mimetypes():
            self._suspects[root] = "changes mimetypes"
        for owner, live, before in self._namespaces:
            try:
                if live == before:
                    continue
            except Exception:  # It has compared two arrays.
                pass
            for key, value in list(live.items()):
                old = before.get(key, _MISSING)
                if old is value or not (patcher := _patcher(root, owner, key, old, value)):
                    continue
                if type(live) is dict and self._can_put_off(patcher, owner, old, value):
                    live[key] = replaced[id(old)] = old
                    replay: Replay = live.__setitem__, [key, value], {}
                    self._replays.setdefault(patcher, []).append(replay)
                else:
                    self._suspects[patcher] = f"changes {key} in {owner}"
            before.update(live)

    def _put_off_mimetypes(self) -> bool:
        """mimetypes.init() binds new tables, so it can be undone with all that was added to them.

        Those tables are right only for a program that has left mimetypes as it was. Any other
        program loads the library anew: see check_premises() in preloads.py.
        """
        before = self._mimetypes_before
        # A second user may rely on the first one's tables, and be imported without it.
        users = {name for name in self._loaded if "mimetypes" in _preloads.imports.get(name, ())}
        if not before or len(users) != 1 or users != self._mime_setters:
            return False
        user, tables = users.pop(), before.rebound()
        is_only_tables = before.has_same_contents() and not any(map(callable, tables.values()))
        if not is_only_tables or _is_standard(user) or _has_extensions(user):
            return False
        before.namespace.update(before.values)
        self._replays.setdefault(user, []).append((before.namespace.update, [tables], {}))
        _preloads.premises[user] = before
        return True

    def _can_put_off(self, patcher: str, owner: str, old: object, new: object) -> bool:
        """If one library replaces a function of another, and no third module has taken it."""
        if _is_standard(owner) or type(old) is not _FunctionType:
            return False
        holders = {
            name for name, _, copy in self._namespaces if any(it is new for it in copy.values())
        }
        return holders <= {patcher, owner}


def _home_of(value: "Any") -> "str | None":
    """The module that has defined a function or a class."""
    if type(value) in (staticmethod, classmethod, property):
        value = value.fget if type(value) is property else value.__func__
    if type(value) is _FunctionType:
        return str(value.__globals__.get("__name__"))
    return str(value.__module__) if issubclass(type(value), type) else None


def _patcher(root: str, owner: str, key: object, old: object, new: object) -> "str | None":
    """Whom to blame for a change to a module or a class. None if it is its own package's affair."""
    is_private = not isinstance(key, str) or (key[:1] == "_" and key[-2:] != "__")
    if (is_private and owner != "builtins") or issubclass(type(new), _ModuleType):
        return None
    home = _home_of(new)
    if home is None:
        # A plain value does not say who set it, and libraries set their own all the time.
        is_change = old is not None and (old is not _MISSING or owner == "builtins")
        is_foreign = _package(root) != _package(owner) and str(key)[:2] != "__"
        return root if _is_standard(owner) and is_change and is_foreign else None
    if home not in sys.modules:  # It is one of our own helpers.
        return None
    if _package(home) != _package(owner):
        if not _is_standard(home):
            return home
        return root if old is not _MISSING or owner == "builtins" else None
    # As sklearn.experimental's modules do, one may be there just to switch on a part of another.
    is_switch = getattr(sys.modules.get(root), "__dict__", {}).get(key) is new
    is_aside = not f"{owner}.".startswith(f"{root}.") and not root.startswith(f"{owner}.")
    return root if is_switch and is_aside and _package(root) == _package(owner) else None
