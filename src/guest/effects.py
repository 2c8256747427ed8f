"""Finds out whether a template may import a module on behalf of every program.

It may not if the import leaves something that forks must not share, keeps a value that should
differ in each process (kept_values.py), or changes what a program that never imports the module
would see: in the process, or in another module (monkey_patches.py). Some changes are common and can
be put off, such as warning filters and environment variables. A call that makes one again is a
replay, and preloads.py makes those calls when a program imports the module.
"""

import _contextvars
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

_kept_values = _cinderbox.helper("kept_values")
_monkey_patches = _cinderbox.helper("monkey_patches")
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
    # In a copy, since the first call fixes what a program may yet change in DefaultContext.
    "decimal": lambda it: (
        (own := _contextvars.copy_context().run(it.getcontext)).prec,
        own.rounding,
        dict(own.traps),
    ),
    "numpy": lambda it: (it.geterr(), it.get_printoptions()),
    "pandas": lambda it: repr(it._config.config._global_config),
    "matplotlib": lambda it: dict(dict.items(it.rcParams), backend=None),
}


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
    if "_filters_mutated" in functions:
        functions["_filters_mutated"]()
    else:  # Python 3.14, where `warnings` has that function but may not be loaded.
        functions["_acquire_lock"]()
        functions["_filters_mutated_lock_held"]()
        functions["_release_lock"]()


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
        """How many were put at the front. Adding one that is already there moves it there."""
        for count in range(len(self.filters)):
            unmoved = [it for it in old if it in self.filters and it not in self.filters[:count]]
            if self.filters[count : count + len(unmoved)] == unmoved:
                return count
        return len(self.filters)

    def has_lost_any_of(self, before: "Undoable") -> bool:
        lost_filters = any(item not in self.filters for item in before.filters)
        return lost_filters or not self.environment.keys() >= before.environment.keys()


class Watcher:
    """A Recorder tells it where each module begins and ends. `unsafe` says why each one is."""

    def __init__(self, probes: "Any", installed: "tuple[str, ...]", barred: "set[str]") -> None:
        self.unsafe: dict[str, str] = {}
        self.replays: dict[str, list[Replay]] = {}
        self.files: set[str] = set()  # that were looked for in the working directory
        self.litter: set[str] = set()  # paths that imports have created
        self.variables: list[str] = []  # that C code has read
        self._probes = probes
        self._installed = installed
        self._barred = barred
        self._directory = os.getcwd()
        self._running = ""  # the module whose code that is
        self._causes: dict[object, str] = {}  # for each change, the module that made it
        self._suspects: dict[str, str] = {}  # as `unsafe`, but within the present import
        self._settings: dict[str, object] = {}
        self._reconfigured: set[str] = set()  # packages, by the present import
        self._patches = _monkey_patches.Patches(self.replays, self._suspects)
        self._values = _kept_values.KeptValues(self.replays, self._suspects)

    def __enter__(self) -> "Watcher":
        for name, module in list(sys.modules.items()):
            self._patches.remember(name, module)
            self._read_setting(name)
        self._probes.begin(self._note_file, self.note_draw, self._note_clock)
        self._start()
        return self

    def __exit__(self, *_: object) -> None:
        self.variables = self._probes.end().split("=")
        self._patches.forget()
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
        self._reconfigured.clear()
        self._patches.start()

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
        self._patches.note_ran(self._running)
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
        self._values.note_draw(self._running)

    def _note_clock(self) -> None:
        self._values.note_clock(self._running)

    def _note_file(self, path: "Any") -> None:
        name = os.fsdecode(path).removeprefix(f"{self._directory}/").removeprefix("./")
        if name[:1] not in "/<" and name != ".":
            self.files.add(name.partition("/")[0])

    def note_loaded(self, name: str, module: object) -> None:
        namespace = self._patches.remember(name, module)
        file = namespace.get("__file__")
        if isinstance(file, str) and not file.startswith(self._installed):
            self._suspects[name] = "is not installed, and so may be edited at any time"
        elif namespace:
            self._values.examine(name, namespace)

    def _read_setting(self, package: str) -> object:
        try:
            if package in _SETTINGS:
                self._settings[package] = _SETTINGS[package](sys.modules[package])
        except Exception:  # It is not yet whole, or is of a version that we do not know.
            pass
        return self._settings.get(package)

    def _check_setting(self, package: str) -> None:
        """Call it before the package's own code runs again, since that may change them freely."""
        if package in self._settings and self._settings[package] != self._read_setting(package):
            self._reconfigured.add(package)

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
        if self._reconfigured:
            self._suspects[root] = f"changes the settings of {min(self._reconfigured)}"
        if left := _scratch_paths() - self._paths_before:
            self._suspects[root] = f"creates {min(left)}"
            self.litter |= left
        self._patches.find(root)
        if not is_trusted:
            self.unsafe.update(self._suspects)
        if not self.unsafe and (fault := self._probes.audit() or _find_child()):
            self.unsafe[root] = fault
        for key, replay in self._last.changes_since(self._before):
            self.replays.setdefault(self._causes.get(key) or root, []).append(replay)
        self._before.restore()
        self._start()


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
