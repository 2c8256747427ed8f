"""Keeps a template's modules out of sight until the program imports them.

While the template imports its libraries, a Recorder notes what each module imports in turn. Then
hide() takes them all out of sys.modules and off their packages. When the program imports one,
preloads.c puts back just those that plain Python would have loaded, after calling
mark_replaced() if the program may have put other modules in their place.

A set of modules has a bit for each: here in an int, and for the C side in bytes.
"""

import atexit
import builtins
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    Replay = tuple[Callable[..., object], list[object], dict[str, object]]

_bootstrap: "Any" = sys.modules["_frozen_importlib"]
_Environ: "Any" = type(sys.modules["os"].environ)
_ModuleType = type(sys)
# These hold a generator that the whole process shares.
_RANDOM_MODULES = "random", "numpy.random"
# These hold a table of XML prefixes that the whole process shares.
_XML_MODULES = "xml.etree.ElementTree", "lxml.etree"


class Recorder:
    """Within `with`, notes what each module imports, draws at random and reads of os.environ.

    It tells the Watcher of effects.py, if there is one, whose code is running.
    """

    def __init__(self, watcher: "Any" = None) -> None:
        self._watcher = watcher
        self._seen = set(sys.modules)
        self._loading: list[str] = []
        self._in_calls: set[tuple[str, str]] = set()  # a function's module, and its import
        self._originals: dict[int, object] = {}  # by the id of their wrappers
        self._real_seed: Any = None
        self._real_import = builtins.__import__
        self._real_load = _bootstrap._find_and_load
        self._real_getenv = _Environ.__getitem__
        self._real_new_module = _bootstrap._new_module
        self._blank_modules: list[Any] = []

    def __enter__(self) -> "Recorder":
        def getenv(environ: object, name: object) -> object:
            if self._loading and isinstance(name, str):
                variables.add(name)
            return self._real_getenv(environ, name)

        builtins.__import__ = self._import
        _bootstrap._find_and_load = self._load
        _bootstrap._new_module = self._new_module
        _Environ.__getitem__ = getenv
        for name, module in list(sys.modules.items()):
            self._watch(name, module)
        for name in "register", "unregister":
            self._put_off(vars(atexit), name)
        return self

    def __exit__(self, *_: object) -> None:
        builtins.__import__ = self._real_import
        _bootstrap._find_and_load = self._real_load
        _bootstrap._new_module = self._real_new_module
        _Environ.__getitem__ = self._real_getenv
        self._blank_modules.clear()
        if self._real_seed:
            sys.modules["random"].Random.seed = self._real_seed
        for namespace in map(_namespace, list(sys.modules.values())):
            for name, value in list(namespace.items()):
                if id(value) in self._originals:
                    namespace[name] = self._originals[id(value)]

    def repeat(self, work: "Callable[[], None]", times: int) -> None:
        """What a function imports on its first call alone must from now on come with its module."""
        work()
        at_first, self._in_calls = self._in_calls, set()
        for _ in range(times - 1):
            work()
        for importer, name in at_first - self._in_calls:
            self._note(importer, name)

    def _new_module(self, name: str) -> object:
        """Made in bulk, they share a few pages. Revealing one writes to its reference count."""
        if not self._blank_modules:
            self._blank_modules = [_ModuleType.__new__(_ModuleType) for _ in range(2000)]
        module = self._blank_modules.pop()
        module.__init__(name)
        return module

    def _note(self, importer: str, *names: str) -> None:
        imports.setdefault(importer, set()).update(names)

    def _import(
        self,
        name: str,
        globals: "Any" = None,
        locals: "Any" = None,
        fromlist: "Any" = (),
        level: int = 0,
    ) -> "Any":
        """Sees the imports of modules that are loaded already, which never reach _load()."""
        module = self._real_import(name, globals, locals, fromlist, level)
        if level:
            name = _bootstrap._resolve_name(name, _bootstrap._calc___package__(globals), level)
        members = _namespace(module).get("__all__", ()) if "*" in (fromlist or ()) else fromlist
        submodules = [f"{name}.{member}" for member in members or ()]
        names = [name, *filter(sys.modules.__contains__, submodules)]
        if self._loading:
            self._note(self._loading[-1], *names)
        else:
            self._in_calls.update(((globals or {}).get("__name__", ""), name) for name in names)
        return module

    def _load(self, name: str, import_: object) -> object:
        if self._loading:
            self._note(self._loading[-1], name)
        if name in sys.modules:
            return self._real_load(name, import_)
        if self._watcher:
            self._watcher.admit(name)
        if self._loading:
            self._note_added(self._loading[-1])
        self._seen.add(name)
        self._note(name)
        self._loading.append(name)
        self._tell_watcher()
        try:
            module = self._real_load(name, import_)
        finally:
            self._loading.pop()
            self._tell_watcher()
            self._note_added(name)
        self._watch(name, module)
        if self._watcher:
            self._watcher.note_loaded(name, module)
        return module

    def _note_added(self, name: str) -> None:
        """Some modules put others into sys.modules by hand, as six does."""
        if all(it in self._seen for it, _ in zip(reversed(sys.modules), range(8), strict=False)):
            return
        added = sys.modules.keys() - self._seen
        self._seen |= added
        self._note(name, *added)
        for other in added:
            self._note(other, name)

    def _tell_watcher(self) -> None:
        if self._watcher:
            self._watcher.switch_to(self._loading[-1] if self._loading else "")

    def _wrap(self, namespace: "dict[str, Any]", name: str, wrapper: "Any") -> None:
        # Like the original, it must not become a method if a class keeps it.
        wrapper = staticmethod(wrapper)
        self._originals[id(wrapper)] = namespace[name]
        _wrappers.append(wrapper)
        namespace[name] = wrapper

    def _put_off(self, namespace: "dict[str, Any]", name: str) -> None:
        """The call is made when a program imports the module that has asked for it."""
        real = namespace[name]

        def call(function: object, /, *args: object, **options: object) -> object:
            owner = sys._getframe(1).f_globals.get("__name__", "")
            if not self._loading or owner in at_start or owner not in sys.modules:
                return real(function, *args, **options)
            add_replays(owner, [(real, [function, *args], options)])
            return function

        self._wrap(namespace, name, call)

    def _watch(self, name: str, module: object) -> None:
        """Wraps the functions of that module, if any, through which imports change shared state."""
        if name in _RANDOM_MODULES:
            self._watch_draws(vars(module))
        elif self._watcher and name == "warnings":
            self._watch_filters(vars(module))
        elif self._watcher and name in _XML_MODULES:
            self._put_off_prefixes(vars(module))

    def _put_off_prefixes(self, namespace: "dict[str, Any]") -> None:
        """openpyxl registers a dozen, which would show in the XML that any program writes."""
        real = namespace["register_namespace"]

        def register(*args: object, **options: object) -> None:
            if self._loading:
                add_replays(self._loading[-1], [(real, list(args), options)])
            else:
                real(*args, **options)

        self._wrap(namespace, "register_namespace", register)

    def _watch_filters(self, namespace: "dict[str, Any]") -> None:
        def touched() -> None:
            if self._loading:
                self._watcher.note_filters_touched()
            real()

        # The first is Python 3.14's.
        name = next(filter(namespace.get, ("_filters_mutated_lock_held", "_filters_mutated")), "")
        if name:
            real = namespace[name]
            self._wrap(namespace, name, touched)

    def _watch_new_generators(self, kind: "Any") -> None:
        """One that an import has seeded by chance is seeded again when a program imports it."""

        def seed(generator: object, a: object = None, *args: object, **options: object) -> None:
            if self._loading:
                calls = _replays.setdefault(self._loading[-1], [])
                calls[:] = [it for it in calls if it[0] is not real or it[1][0] is not generator]
                if a is None:
                    calls.append((real, [generator], {}))
                    self._watcher.note_draw()
            real(generator, a, *args, **options)

        real = self._real_seed = kind.seed
        kind.seed = seed

    def _watch_draws(self, namespace: "dict[str, Any]") -> None:
        def watched(function: "Callable[..., object]") -> object:
            def draw(*args: "Any", **options: object) -> object:
                if self._loading:
                    copies = [arg[:] if type(arg) is list else arg for arg in args]  # for shuffle()
                    add_replays(self._loading[-1], [(function, copies, options)])
                    if self._watcher:
                        self._watcher.note_draw()
                return function(*args, **options)

            return draw

        for name in namespace["__all__"]:
            if name == "seed" or hasattr(getattr(namespace[name], "__self__", None), "seed"):
                self._wrap(namespace, name, watched(namespace[name]))
        if self._watcher and "Random" in namespace:
            self._watch_new_generators(namespace["Random"])


def _namespace(module: object) -> "dict[str, Any]":
    """Without waking a lazy module, as any attribute access might."""
    is_module = issubclass(type(module), _ModuleType)
    return object.__getattribute__(module, "__dict__") if is_module else {}


_wrappers: "list[object]" = []  # kept, so that no other object gets one of their ids

at_start: "set[str]" = set()  # the modules that a program finds loaded, and that are never hidden
imports: "dict[str, set[str]]" = {}  # what each module imports, or tries to
_replays: "dict[str, list[Replay]]" = {}
# By module: the ModuleState (monkey_patches.py) of mimetypes that its replays take for granted.
premises: "dict[str, Any]" = {}
is_rehearsing = False  # what is revealed will be hidden again

# preloads.c reads these. The lists are by a module's position in a set.
positions: "dict[str, int]" = {}
names: "list[str]" = []
modules: "list[Any]" = []
needs: "list[bytes]" = []  # the module with all that importing it loads
attributes: "list[tuple[dict[str, Any], str] | None]" = []  # where it was taken off its package
replays: "list[list[Replay] | None]" = []  # calls that do again what importing it did
origins: "dict[str, object]" = {}  # where each top-level module was found
path: "list[str]" = []  # sys.path, but for the program's directory
meta_path: "list[object]" = []
variables: "set[str]" = set()  # of the environment, that imports have read
packages: "set[str]" = set()  # top-level modules of the standard library, or installed
hidden = bytearray()
replaced = bytearray()  # the program has, or will get, another module of that name
conditional = bytearray()  # it has a premise

_families: "dict[str, int]" = {}  # each top-level module with its submodules
_native: "set[str]" = set()  # packages with extension modules, which a process cannot load twice


def _to_bytes(bits: int) -> bytes:
    return bits.to_bytes(len(names) // 8 + 1, "little")


def _to_int(bits: "bytes | bytearray") -> int:
    return int.from_bytes(bits, "little")


def _members(bits: int) -> "list[int]":
    return [position for position, bit in enumerate(bin(bits)[:1:-1]) if bit == "1"]


def _close_over_imports() -> "dict[str, int]":
    """Imports that failed are followed too: what they loaded on the way has stayed."""
    closure = {name: 1 << at for name, at in positions.items()}
    closure |= dict.fromkeys(imports.keys() - at_start - positions.keys(), 0)
    edges = {
        name: closure.keys() & {name.rpartition(".")[0] or name, *imports.get(name, ())}
        for name in closure
    }
    before = None
    while closure != before:
        before = dict(closure)
        for name, others in edges.items():
            bits = closure[name]
            for other in others:
                bits |= closure[other]
            closure[name] = bits
    return closure


def add_replays(name: str, calls: "list[Replay]") -> None:
    _replays.setdefault(name, []).extend(calls)


def show_all() -> None:
    """Undoes hide(), in a template that is about to import more."""
    for position in _members(_to_int(hidden)):
        sys.modules[names[position]] = modules[position]
        if attribute := attributes[position]:
            attribute[0][attribute[1]] = modules[position]
    for table in names, positions, modules, needs, attributes, replays, _families:
        table.clear()


def hide() -> None:
    # multiprocessing's other name for __main__ has to follow __main__, and so it stays.
    names.extend(n for n in sys.modules if n not in at_start and n != "__mp_main__")
    positions.update((name, position) for position, name in enumerate(names))
    closure = _close_over_imports()
    for name, position in positions.items():
        module = sys.modules[name]
        top, (parent, _, member) = name.partition(".")[0], name.rpartition(".")
        spec, package = _namespace(module).get("__spec__"), _namespace(sys.modules.get(parent))
        is_apart = package.get(member) is module and not closure.get(parent, 0) >> position & 1
        modules.append(module)
        needs.append(_to_bytes(closure[name]))
        attributes.append((package, member) if is_apart and member in package else None)
        replays.append(_replays.get(name) or None)
        _families[top] = _families.get(top, 0) | 1 << position
        if spec and spec.name == name == top:
            origins[top] = spec.origin
        if spec and str(spec.origin).endswith(".so"):
            _native.add(top)
    path[:], meta_path[:] = sys.path[1:], sys.meta_path
    hidden[:] = replaced[:] = _to_bytes(0)
    conditional[:] = _to_bytes(sum(1 << positions[name] for name in premises.keys() & positions))
    hide_again(_to_bytes((1 << len(names)) - 1))


def hide_again(bits: bytes) -> None:
    """After a rehearsal, with what `hidden` was before it."""
    for position in _members(_to_int(bits) & ~_to_int(hidden)):
        del sys.modules[names[position]]
        if attribute := attributes[position]:
            del attribute[0][attribute[1]]
    hidden[:] = bits


def weight(name: str) -> int:
    """How many modules importing this one loads."""
    return _to_int(needs[positions[name]]).bit_count() if name in positions else 1


def needed_by(name: str) -> "list[str]":
    """Those modules."""
    return [names[at] for at in _members(_to_int(needs[positions[name]]))]


def users_of(culprits: "set[str]") -> "set[str]":
    """The modules that load any of these."""
    bits = sum(1 << positions[name] for name in culprits & positions.keys())
    return {name for name, needed in zip(names, needs, strict=True) if _to_int(needed) & bits}


def loaded(name: str) -> "Any":
    """A module, whether hidden or not; or None."""
    return modules[positions[name]] if name in positions else sys.modules.get(name)


def files() -> "list[str]":
    """Of the modules in sys.modules."""
    return [str(_namespace(module).get("__file__") or "") for module in sys.modules.values()]


def replay(position: int) -> None:
    """Draws too: the program may have set a seed, and what follows depends on what was drawn."""
    for function, args, options in () if is_rehearsing else replays[position] or ():
        function(*args, **options)


def check_premises(position: int) -> None:
    """A module whose replays would be wrong counts as replaced, and so is loaded anew."""
    due = _members(_to_int(needs[position]) & _to_int(hidden) & _to_int(conditional))
    # Of two, the second would overwrite the first one's tables.
    if len(due) > 1 or not all(premises[names[at]].is_current() for at in due):
        replaced[:] = _to_bytes(_to_int(replaced) | sum(1 << at for at in due))


def _is_replaced(position: int) -> bool:
    name, module = names[position], modules[position]
    if name in sys.modules or name not in origins:
        return sys.modules.get(name, module) is not module
    try:
        return bool(_bootstrap._find_spec(name, None).origin != origins[name])
    except Exception:  # The real import will meet it again.
        return True


def _has_lost_package(name: str) -> bool:
    """Whether the program has since removed or replaced the package that it had imported."""
    parent = name.rpartition(".")[0]
    at = positions.get(parent)
    if at is None or _to_int(hidden) >> at & 1:
        return False
    return sys.modules.get(parent) is not modules[at]


def mark_replaced(position: int) -> None:
    """Adds to `replaced` what importing this module must not take from the template."""
    needed, found = _to_int(needs[position]), 0
    for other in _members(needed & _to_int(hidden)):
        if _is_replaced(other):
            found |= _families.get(names[other], 1 << other)
    found |= _to_int(replaced)
    # A module that would import a replaced one is loaded anew, if it can be.
    can_reload = names[position].partition(".")[0] not in _native
    if (needed & found and can_reload) or _has_lost_package(names[position]):
        found |= 1 << position
    replaced[:] = _to_bytes(found)
