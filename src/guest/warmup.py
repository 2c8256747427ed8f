"""Imports and exercises a template's libraries, so that its forks need not."""

import _io
import gc
import os
import sys
import time

import _cinderbox

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from typing import Any

    Announce = Callable[[int, str], None]

# ModuleNews of base/message.h.
_STANDARD, _INSTALLED, _IMPORTING, _UNSAFE, _INSTEAD, _HELD, _SOUGHT, _FILES = range(8)
_MAX_NEWS_BYTES = 7500
# An installer may still be at work on what it has written this recently.
_RECENT_SECONDS = 60

_preloads = _cinderbox.helper("preloads")
_untried_samples = _cinderbox.helper("samples").SAMPLES
_rehearsals: "list[str]" = []
_files: "set[str]" = set()
_is_for_sessions = False
_started = time.time()


def _run_sample(source: str) -> None:
    _cinderbox.evaluate(source, {"out": _io.StringIO()})


def _run_rehearsals() -> None:
    for source in _rehearsals:
        _run_sample(source)
    _cinderbox.helper("imports").rehearse()
    print(end="", flush=True)


def rehearse() -> None:
    """In a waiting guest, this copies ahead of time the pages that a program will write to."""
    hidden = bytes(_preloads.hidden)
    _preloads.is_rehearsing = True
    _run_rehearsals()
    _preloads.is_rehearsing = False
    _preloads.hide_again(hidden)


def _run_new_samples(recorder: "Any") -> None:
    """Libraries import and cache much on first use."""
    for name in [name for name in _untried_samples if name in sys.modules]:
        source, times, is_rehearsal = _untried_samples.pop(name)
        try:
            recorder.repeat(lambda: _run_sample(source), times)  # noqa: B023
        except Exception:  # It does not suit this version of the library.
            continue
        # The pages that a chart copies would stay for a session's life.
        if is_rehearsal and not (_is_for_sessions and name == "matplotlib.pyplot"):
            _rehearsals.append(source)


def _tidy_libraries() -> None:
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        _cinderbox.helper("figures").prepare_template()
        # The program may call matplotlib.use() before it imports pyplot, which must then obey.
        if hasattr(pyplot, "_get_backend_mod"):
            vars(pyplot)["_backend_mod"] = None
    if ssl := sys.modules.get("_ssl"):
        # The first call sets OpenSSL up, which every fork would otherwise do as it reseeds.
        ssl.RAND_add(os.urandom(48), 48)
    if "threading" in sys.modules:
        # A program's first thread is Thread-1, whichever ones an import has had.
        vars(sys.modules["threading"])["_counter"] = __import__("itertools").count(1).__next__


def _load_helpers() -> None:
    for name in "imports", "packages", "syntax", "notebook", "limits", "hints", "seeds":
        _cinderbox.helper(name)
    for name in "parts", "hooks", "testing", "cases", "plain_cases", "unittest_cases", "calling":
        _cinderbox.helper(name)
    for name in "isolated_code", "isolated_test":
        _cinderbox.helper(name)
    _cinderbox.helper("notebook").prepare_template()


def _tell(announce: "Announce", news: int, lines: "Iterable[str]") -> None:
    text = ""
    for line in lines:
        if len(text) >= _MAX_NEWS_BYTES:
            announce(news, text[1:])
            text = ""
        if line.isascii() and line.isprintable():
            text += f"\n{line[:500]}"
    if text:
        announce(news, text[1:])


def _site_directories() -> "list[str]":
    """Not those that a .pth file adds, which hold somebody's working copy."""
    given = os.environ.get("CINDERBOX_SITE")
    return [it for it in sys.path if it.endswith("-packages") and it != given]


def _modules_in(*directories: str) -> "set[str]":
    entries = [entry for path in filter(os.path.isdir, directories) for entry in os.listdir(path)]
    return {*filter(str.isidentifier, (entry.partition(".")[0] for entry in entries))}


def _modules_of_jobs() -> "set[str]":
    """What --allow-install has fetched may run only in a sandbox."""
    return _modules_in(os.environ.get("CINDERBOX_SITE", "")) - {"bin", "__pycache__"}


def _survey(announce: "Announce") -> None:
    installed = _modules_in(*_site_directories()) - sys.stdlib_module_names - _modules_of_jobs()
    _preloads.packages.update(installed, sys.stdlib_module_names)
    _tell(announce, _STANDARD, sys.stdlib_module_names)
    _tell(announce, _INSTALLED, installed)


def _search_paths() -> "list[str]":
    """Installing, upgrading or removing a package changes one of these."""
    directories = [path for path in sys.path if os.path.isdir(path)]
    entries = [f"{path}/{name}" for path in directories for name in os.listdir(path)]
    paths = {*sys.path, *(entry for entry in entries if entry.endswith(".pth"))}
    return [os.path.realpath(path) for path in paths]


def _recent_paths(since: float) -> "list[str]":
    """The files and directories that modules came from, and that have changed since then."""
    recent = []
    # Not the template's own working directory, which is always new.
    installed = tuple(f"{directory}/" for directory in sys.path)
    for path in {*sys.path_importer_cache, *_preloads.files()}:
        try:
            if path.startswith(installed) and os.stat(path).st_ctime > since:
                recent.append(os.path.realpath(path))
        except OSError:
            pass
    return recent


def _hide(announce: "Announce", own_directory: str) -> "tuple[list[str], list[str]]":
    """Returns the texts for MESSAGE_SEARCH_PATH and MESSAGE_RECENT_PATH."""
    paths = _search_paths(), _recent_paths(_started - _RECENT_SECONDS)
    held = list(sys.modules)
    sys.path.insert(0, own_directory)
    _preloads.hide()
    sought = _preloads.imports.keys() - _preloads.at_start
    _tell(announce, _HELD, [f"{name}={_preloads.weight(name)}" for name in held])
    _tell(announce, _SOUGHT, {name.partition(".")[0] for name in sought})
    _tell(announce, _FILES, _files)
    gc.collect()
    return paths


def found(announce: "Announce", is_for_sessions: bool) -> "tuple[list[str], list[str]]":
    """Prepares what every template has."""
    global _is_for_sessions
    _is_for_sessions = is_for_sessions
    del os.environ["LD_BIND_NOW"]
    own_directory = sys.path.pop(0)
    _survey(announce)
    _preloads.at_start.update(sys.modules)
    # As in Jupyter, IPython is there before the first cell. So its modules are not hidden, and a
    # guest must load it itself if a fetched package could replace one of them.
    wants_shell = is_for_sessions and not _modules_of_jobs() & _modules_in(*_site_directories())
    with _preloads.Recorder() as recorder:
        if wants_shell and (shell := _cinderbox.helper("notebook").load_shell()):
            shell.rehearse()
            _preloads.at_start.update(sys.modules)
        _run_new_samples(recorder)
        recorder.repeat(_cinderbox.helper("imports").rehearse, 10)
        _load_helpers()
        _tidy_libraries()
    _cinderbox.helper("packages").adopt_fetched()
    return _hide(announce, own_directory)


def _import(name: str) -> None:
    """Unless it names something else in its parent, as the `b` of `from a import b` may."""
    parent, _, member = name.rpartition(".")
    if parent:
        _import(parent)
        if parent not in sys.modules or member in vars(sys.modules[parent]):
            return
    __import__(name)


def _import_watched(name: str, watcher: "Any", is_trusted: bool) -> None:
    before = set(sys.modules)
    try:
        _import(name)
    except BaseException as error:
        # If the name itself is missing, all that has been loaded on the way is whole.
        missing = error.name if isinstance(error, ModuleNotFoundError) else None
        if not f"{name}.".startswith(f"{missing}.") and sys.modules.keys() != before:
            watcher.unsafe[name] = f"raises {error!a}"
    watcher.conclude(name, is_trusted)


def _refuse(announce: "Announce", asked: "list[str]", unsafe: "dict[str, str]") -> None:
    """Tells which modules are unsafe, and which parts of them another template could still have."""
    _preloads.hide()
    culprits = set(unsafe)
    spoiled = _preloads.users_of(culprits)
    for name in asked:
        module = name
        while module not in _preloads.positions and "." in module:
            module = module.rpartition(".")[0]
        if module not in spoiled:
            continue
        needed = _preloads.needed_by(module)
        culprit = next(filter(culprits.__contains__, needed))
        unsafe.setdefault(name, f"imports {culprit}, which {unsafe[culprit]}")
        covered: set[str] = set()
        for safe in sorted({*needed} - spoiled, key=_preloads.weight, reverse=True):
            if safe not in covered:
                covered.update(_preloads.needed_by(safe))
                _tell(announce, _INSTEAD, [f"{safe}={name}"])
    _tell(announce, _UNSAFE, [f"{name}={why}" for name, why in unsafe.items()])


def _remove(paths: "set[str]") -> None:
    """A copy shares its files with the template that it came from."""
    for path in paths:
        if os.path.isdir(path) and not os.path.islink(path):
            _remove({f"{path}/{name}" for name in os.listdir(path)})
            os.rmdir(path)
        else:
            os.unlink(path)


def _lay_out_like_a_sandbox() -> None:
    """Without namespaces a template has one directory, and could not tell a path's purpose."""
    if (root := os.getcwd()) == os.environ["HOME"]:
        for name in "data", "user", "tmp":
            os.mkdir(name)
        os.environ.update(HOME=f"{root}/user", TMPDIR=f"{root}/tmp")
        os.chdir("data")
        if tempfile := sys.modules.get("tempfile"):
            vars(tempfile)["tempdir"] = None


def grow(announce: "Announce", probes: "Any", modules: str) -> "tuple[list[str], list[str]]":
    """Imports more. A name that starts with '!' is the operator's, and is trusted."""
    asked = {word.lstrip("!"): word[0] == "!" for word in modules.split()}
    own_directory = sys.path.pop(0)
    _preloads.show_all()
    _lay_out_like_a_sandbox()
    installed = (f"{os.path.dirname(os.__file__)}/", *(f"{it}/" for it in _site_directories()))
    watcher = _cinderbox.helper("effects").Watcher(probes, installed, _modules_of_jobs())
    with _preloads.Recorder(watcher) as recorder, watcher:
        for name, is_trusted in asked.items():
            if name not in sys.modules:
                announce(_IMPORTING, name)
                _import_watched(name, watcher, is_trusted)
        if not watcher.unsafe:
            _run_new_samples(recorder)
            _tidy_libraries()
            watcher.conclude(name, is_trusted=True)
    if watcher.unsafe:
        _refuse(announce, list(asked), watcher.unsafe)
        _remove(watcher.litter)
        os._exit(1)
    for name, calls in watcher.replays.items():
        _preloads.add_replays(name, calls)
    _preloads.variables.update(watcher.variables)
    _files.update(watcher.files)
    del watcher, recorder
    return _hide(announce, own_directory)


def refresh_after_fork() -> None:
    """For the generators that do not notice a fork, or notice it by a pid that may repeat."""
    loaded, urandom = _preloads.loaded, os.urandom
    if module := loaded("numpy.random"):
        module.seed(memoryview(urandom(32)).cast("I").tolist())
    if module := loaded("_ssl"):
        module.RAND_add(urandom(48), 48)
    if module := loaded("sympy.core.random"):
        module.seed()
    if module := loaded("logging"):
        module._startTime = time.time_ns() if type(module._startTime) is int else time.time()
    # These two also remember a directory, and with Landlock each sandbox has its own.
    if module := loaded("tempfile"):
        module._name_sequence = module.tempdir = None
    if module := loaded("multiprocessing.process"):
        module.current_process().authkey = urandom(32)
        module.ORIGINAL_DIR = os.getcwd()
