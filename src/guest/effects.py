"""Finds out whether a template may import a module on behalf of every program.

It may not if the import leaves something that forks must not share, keeps a value that should
differ in each process, or changes what a program that never imports the module would see. Some
changes are common and can be put off: warning filters, environment variables, exit functions,
noting the time and setting up a standard module. Those are made when a program imports the module.
"""

import _signal
import _warnings
import gc
import os
import sys
import time

import _cinderbox

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any

    Replay = tuple[Callable[..., object], list[object], dict[str, object]]

_ModuleType = type(sys)
_FunctionType = type(lambda: None)
_MISSING = object()
_preloads = _cinderbox.helper("preloads")
_SIGNALS = range(1, 32)
_HOOKS = "stdin", "stdout", "stderr", "excepthook", "displayhook", "unraisablehook"

# Why a module is unsafe if it changes that item of _state().
_COMPLAINTS = (
    "leaves a thread running",
    "leaves a descriptor open",
    "prints as it is imported",
    "sets a signal handler",
    "sets a timer",
    "changes the working directory",
    "changes sys.path",
    "replaces a stream or a hook of sys",
    "changes a setting of the interpreter",
)

# Settings that a library keeps for the whole process, and that only its own modules may change.
_SETTINGS: "dict[str, Callable[[Any], object]]" = {
    "sys": lambda it: (
        getattr(it, "tracebacklimit", None),
        getattr(it, "get_int_max_str_digits", int)(),
        [(out.encoding, out.errors, out.line_buffering) for out in (it.stdout, it.stderr)],
    ),
    "os": lambda it: (mask := it.umask(0o077), it.umask(mask)),
    "logging": lambda it: (
        (it.root.level, it.root.handlers[:], it.root.manager.disable),
        (it.getLoggerClass(), it.getLogRecordFactory(), dict(it._levelToName)),
    ),
    "csv": lambda it: it.field_size_limit(),
    "multiprocessing": lambda it: it.get_start_method(allow_none=True),
    "ssl": lambda it: it._create_default_https_context,
    "socket": lambda it: it.getdefaulttimeout(),
    "locale": lambda it: it.setlocale(it.LC_ALL),
    "decimal": lambda it: ((own := it.getcontext()).prec, own.rounding, dict(own.traps)),
    "numpy": lambda it: (it.geterr(), it.get_printoptions()),
    "pandas": lambda it: repr(it._config.config._global_config),
    "matplotlib": lambda it: dict(dict.items(it.rcParams), backend=None),
}

# What these keep of the time and of chance is renewed for each program, by warmup.py.
_RENEWED = "logging.", "random.", "numpy.random.", "sympy.core.random.", "multiprocessing.process."
_CLOCKS = time.CLOCK_REALTIME, time.CLOCK_MONOTONIC
_UNITS = 1, 1e3, 1e6, 1e9  # of time, in a second
_MAX_READINGS = 64
_SHORTEST_TOKEN = 8

# By id: what a library's patch replaces, once a program imports that library.
_replaced: "dict[int, object]" = {}


def _package(name: str) -> str:
    """`_pytest` counts as part of `pytest`."""
    return name.partition(".")[0].lstrip("_")


def _is_standard(name: str) -> bool:
    return name.partition(".")[0] in sys.stdlib_module_names


def _has_extensions(name: str) -> bool:
    """Whether its package has loaded any, and so cannot be loaded anew."""
    part = f"/{name.partition('.')[0]}/"
    return any(part in file and file.endswith(".so") for file in _preloads.files())


def _filters() -> "list[Any]":
    return vars(sys.modules.get("warnings", _warnings)).get("filters", [])  # type: ignore[no-any-return]


def _add_filter(item: object, at_end: bool) -> None:
    filters = _filters()
    if item in filters and not at_end:
        filters.remove(item)
    if item not in filters:
        filters.insert(len(filters) if at_end else 0, item)
    _note_filters_changed()


def _note_filters_changed() -> None:
    functions = vars(_warnings)
    (functions.get("_filters_mutated") or sys.modules.get("warnings", _warnings)._filters_mutated)()


class Undoable:
    """The warning filters and the environment, as they are now."""

    def __init__(self) -> None:
        self.filters = _filters()[:]
        self.environment: dict[bytes, bytes] = dict(os.environ._data)  # type: ignore[attr-defined]

    def is_current(self) -> bool:
        return self.filters == _filters() and self.environment == os.environ._data  # type: ignore[attr-defined]

    def restore(self) -> None:
        if self.is_current():
            return
        _filters()[:] = self.filters
        _note_filters_changed()
        for name in os.environb.keys() - self.environment.keys():
            del os.environb[name]
        os.environb.update(self.environment)

    def changes_since(self, before: "Undoable") -> "Iterator[tuple[object, Replay]]":
        """Each as a key, and the call that would make it."""
        front = self._count_in_front_of(before.filters)
        for item in self.filters[:front][::-1]:
            yield item, (_add_filter, [item, False], {})
        for item in self.filters[front:]:
            if item not in before.filters:
                yield item, (_add_filter, [item, True], {})
        for entry in self.environment.items() - before.environment.items():
            yield entry, (os.environb.__setitem__, list(entry), {})

    def _count_in_front_of(self, old: "list[Any]") -> int:
        """Adding a filter that is already there moves it to the front."""
        for count in range(len(self.filters)):
            unmoved = [it for it in old if it in self.filters and it not in self.filters[:count]]
            if self.filters[count : count + len(unmoved)] == unmoved:
                return count
        return len(self.filters)

    def has_lost_any_of(self, before: "Undoable") -> bool:
        lost_filters = any(item not in self.filters for item in before.filters)
        return lost_filters or not self.environment.keys() >= before.environment.keys()


class Premise:
    """That a module's globals, and the items of those that have any, are as they are now."""

    def __init__(self, namespace: "dict[str, Any]") -> None:
        self.namespace = namespace
        self._values = dict(namespace)
        self._contents = [
            (it, it.copy())
            for key, it in namespace.items()
            if type(it) in (dict, list, set) and key != "__builtins__"
        ]

    def holds(self) -> bool:
        return all(self.namespace.get(key) is it for key, it in self._values.items()) and all(
            it == copy for it, copy in self._contents
        )


class Watcher:
    """A Recorder tells it where each module begins and ends. `unsafe` says why each one is."""

    def __init__(self, probes: "Any", installed: "tuple[str, ...]", barred: "set[str]") -> None:
        self.unsafe: dict[str, str] = {}
        self.replays: dict[str, list[Replay]] = {}
        self.premises: dict[str, list[Premise]] = {}  # on which a module's replays are right
        self.files: set[str] = set()  # that were looked for in the working directory
        self.litter: set[str] = set()  # paths that imports have created
        self.variables: list[str] = []  # that C code has read
        self._probes = probes
        self._installed = installed
        self._barred = barred
        self._pid = os.getpid()
        self._directory = os.getcwd()
        # Without namespaces, each sandbox has its own path for its home and its work.
        root = os.path.dirname(self._directory)
        self._root = root if os.environ["HOME"] == f"{root}/user" else None
        self._running = ""  # the module whose code that is
        self._drew: set[str] = set()
        self._drawn: dict[int, object] = {}  # by id: the values of those modules that may be random
        self._readings: dict[str, list[tuple[int, float]]] = {}  # of clocks, by module
        self._causes: dict[object, str] = {}  # for each change, the module that made it
        self._suspects: dict[str, str] = {}  # as `unsafe`, but within the present import
        self._namespaces: list[tuple[str, Any, dict[str, Any]]] = []  # owner, live and a copy
        self._settings: dict[str, object] = {}
        self._reset: set[str] = set()  # packages whose settings the present import has changed
        self._loaded: list[str] = []  # by the present import

    def __enter__(self) -> "Watcher":
        for name, module in list(sys.modules.items()):
            self._remember(name, module)
            self._read_setting(name)
        self._probes.begin(self._note_file, self.note_draw, self._note_clock)
        self._start()
        return self

    def __exit__(self, *_: object) -> None:
        self.variables = self._probes.end().split("=")
        self._namespaces.clear()
        _note_filters_changed()  # A program has not seen the warnings that were shown here.

    def _state(self) -> "tuple[object, ...]":
        for stream in sys.__stdout__, sys.__stderr__:
            if stream and not stream.closed:
                stream.flush()
        return (
            *self._probes.count(),
            tuple(map(id, map(_signal.getsignal, _SIGNALS))),
            any(_signal.getitimer(_signal.ITIMER_REAL)),
            os.getcwd(),
            tuple(map(str, sys.path)),
            (*map(id, map(vars(sys).get, _HOOKS)), id(sys.gettrace()), id(sys.getprofile())),
            (sys.getrecursionlimit(), sys.getswitchinterval(), gc.isenabled(), gc.get_threshold()),
        )

    def _start(self) -> None:
        self._state_before = self._last_state = self._state()
        self._before = self._last = Undoable()
        self._paths_before = _scratch_paths()
        self._causes.clear()
        self._suspects.clear()
        self._reset.clear()
        self._loaded.clear()

    def admit(self, name: str) -> None:
        if (package := name.partition(".")[0]) in self._barred:
            self.unsafe[self._running or name] = f"imports {package}, which a Job has installed"
            raise ImportError(name)

    def switch_to(self, name: str) -> None:
        """Whatever has changed since the last call is the doing of the module that ran."""
        if (state := self._state()) != self._last_state:
            for item in enumerate(state):
                self._causes.setdefault(item, self._running)
            self._last_state = state
        if not self._last.is_current():
            self._last = Undoable()
            for key, _ in self._last.changes_since(self._before):
                self._causes.setdefault(key, self._running)
        left, entered = self._running.partition(".")[0], name.partition(".")[0]
        if left != entered:
            self._read_setting(left)
            self._check_setting(entered)
        self._running = name

    def note_filters_touched(self) -> None:
        """Even if they end as they began, Python forgets which warnings it has shown."""
        replay: Replay = _note_filters_changed, [], {}
        if replay not in (replays := self.replays.setdefault(self._running, [])):
            replays.append(replay)

    def note_draw(self) -> None:
        self._drew.add(self._running)

    def _note_clock(self) -> None:
        readings = self._readings.setdefault(self._running, [])
        if len(readings) < _MAX_READINGS:
            readings += [(clock, time.clock_gettime(clock)) for clock in _CLOCKS]

    def _note_file(self, path: "Any") -> None:
        name = os.fsdecode(path).removeprefix(f"{self._directory}/").removeprefix("./")
        if name[:1] not in "/<" and name != ".":
            self.files.add(name.partition("/")[0])

    def note_loaded(self, name: str, module: object) -> None:
        namespace = self._remember(name, module)
        self._loaded.append(name)
        file = namespace.get("__file__")
        if isinstance(file, str) and not file.startswith(self._installed):
            self._suspects[name] = "is not installed, and so may be edited at any time"
        elif not f"{name}.".startswith(_RENEWED):
            for key, value in namespace.items():
                if key[:2] != "__" and (kept := self._describe_kept(name, key, value)):
                    self._suspects[name] = f"keeps {kept} in {key}"
            if self._root:
                self._put_off_paths(name, namespace, self._root)
            if name in self._readings:
                self._put_off_times(name, vars(module))

    def _put_off_paths(self, name: str, namespace: "dict[str, Any]", root: str) -> None:
        for key, value in namespace.items():
            if any(_is_beneath(it, root) for it in (value if type(value) is list else [value])):
                replay: Replay = _move_path, [vars(sys.modules[name]), key, root], {}
                self.replays.setdefault(name, []).append(replay)

    def _put_off_times(self, name: str, namespace: "dict[str, Any]") -> None:
        for key, value in namespace.items():
            for clock, reading in self._readings[name] if type(value) in (int, float) else ():
                if unit := _unit_of(value, reading, clock):
                    replay: Replay = _note_time, [namespace, key, clock, unit], {}
                    self.replays.setdefault(name, []).append(replay)
                    break

    def _remember(self, name: str, module: object) -> "dict[str, Any]":
        if not issubclass(type(module), _ModuleType):
            return {}
        live = object.__getattribute__(module, "__dict__")
        namespace = dict(live)
        self._namespaces.append((name, live, namespace))
        for value in namespace.values():
            if issubclass(type(value), type):
                members = type.__dict__["__dict__"].__get__(value)
                if members and members.get("__module__") is namespace.get("__name__"):
                    self._namespaces.append((name, members, members.copy()))
        return namespace

    def _read_setting(self, package: str) -> object:
        try:
            if package in _SETTINGS:
                self._settings[package] = _SETTINGS[package](sys.modules[package])
        except Exception:  # It is not yet whole, or is of a version that we do not know.
            pass
        return self._settings.get(package)

    def _check_setting(self, package: str) -> None:
        """Before its own code runs again, whose changes are its own affair."""
        if package in self._settings and self._settings[package] != self._read_setting(package):
            self._reset.add(package)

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

    def _find_patches(self, root: str) -> None:
        for owner, live, before in self._namespaces:
            try:
                if live == before:
                    continue
            except Exception:  # It has compared two arrays.
                pass
            if self._put_off_setup(root, owner, live, before):
                continue
            for key, value in list(live.items()):
                old = before.get(key, _MISSING)
                if old is value or not (patcher := _patcher(root, owner, key, old, value)):
                    continue
                if type(live) is dict and self._can_put_off(patcher, owner, old, value):
                    live[key] = _replaced[id(old)] = old
                    replay: Replay = live.__setitem__, [key, value], {}
                    self.replays.setdefault(patcher, []).append(replay)
                else:
                    self._suspects[patcher] = f"changes {key} in {owner}"
            before.update(live)

    def _put_off_setup(self, root: str, owner: str, live: "Any", before: "dict[str, Any]") -> bool:
        """Of a standard module that a library has given new data, as mimetypes.init() does.

        The data is right only for a program that has left that module as it was: see Premise.
        """
        if type(live) is not dict or not _is_standard(owner) or owner in sys.builtin_module_names:
            return False
        new = {key: it for key, it in live.items() if before.get(key, _MISSING) is not it}
        is_data = new.keys() <= before.keys() and not any(map(callable, new.values()))
        if not is_data or not any(_patcher(root, owner, k, before[k], new[k]) for k in new):
            return False
        users = [name for name in self._loaded if owner in _preloads.imports.get(name, ())]
        if len(users) != 1 or _is_standard(users[0]) or _has_extensions(users[0]):
            return False
        live.update(before)
        self.replays.setdefault(users[0], []).append((live.update, [new], {}))
        self.premises.setdefault(users[0], []).append(Premise(live))
        return True

    def _can_put_off(self, patcher: str, owner: str, old: object, new: object) -> bool:
        """If one library replaces a function of another, and no third module has taken it."""
        if _is_standard(owner) or type(old) is not _FunctionType:
            return False
        holders = {
            name for name, _, copy in self._namespaces if any(it is new for it in copy.values())
        }
        return holders <= {patcher, owner}

    def _await_threads(self) -> None:
        """One that has been told to stop may need a moment."""
        for _ in range(100):
            if self._probes.count()[0] == self._state_before[0]:
                return
            time.sleep(0.005)

    def conclude(self, root: str, is_trusted: bool) -> None:
        """After each import that the template has asked for. Trust covers all but the audit."""
        self._await_threads()
        self.switch_to("")
        for item, before in zip(enumerate(self._last_state), self._state_before, strict=True):
            if item[1] != before:
                self._suspects[self._causes.get(item) or root] = _COMPLAINTS[item[0]]
        if self._last.has_lost_any_of(self._before):
            self._suspects[root] = "removes a warning filter or an environment variable"
        for package in list(self._settings):
            self._check_setting(package)
        if self._reset:
            self._suspects[root] = f"changes the settings of {min(self._reset)}"
        if left := _scratch_paths() - self._paths_before:
            self._suspects[root] = f"creates {min(left)}"
            self.litter |= left
        self._find_patches(root)
        if not is_trusted:
            self.unsafe.update(self._suspects)
        if not self.unsafe and (fault := self._probes.audit() or _find_child()):
            self.unsafe[root] = fault
        for key, replay in self._last.changes_since(self._before):
            self.replays.setdefault(self._causes.get(key) or root, []).append(replay)
        self._before.restore()
        self._start()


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


def _scratch_paths() -> "set[str]":
    """No sandbox has these. A library copes when its cache or its settings are missing."""
    directories = os.getcwd(), os.environ["HOME"], os.environ.get("TMPDIR", "/tmp")
    names = {(it, name) for it in directories for name in os.listdir(it)}
    return {f"{it}/{name}" for it, name in names if name not in (".cache", ".config")}


def _find_child() -> "str | None":
    try:
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    except ChildProcessError:
        return None
    return "leaves a process running"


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
