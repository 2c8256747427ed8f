"""Names and mends the objects whose threads, children or sockets a copy lacks: see copies.h."""

import _imp
import _io
import _signal
import _thread
import gc
import posix
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

# They start their threads once for each process, and wait for them for ever in a copy.
_NEED_THEIR_THREADS = ("polars",)
_MAX_NAMES = 5


class _Original:
    thread_names: "list[str]" = []  # noqa: RUF012
    random_state: object = None
    current_loops: object = None


def find_obstacle(other_threads: int) -> "str | None":
    """Why no copy would work, if that is so."""
    for name in _NEED_THEIR_THREADS:
        if name in sys.modules and other_threads > _thread._count():
            return f"{name} does not work without its threads, which cannot be copied"
    return None


def _loop_policy() -> "Any":
    return getattr(sys.modules.get("asyncio.events"), "_event_loop_policy", None)


def begin() -> int:
    """Returns how many other threads Python has. None of them then imports until end()."""
    others = sys._current_frames().keys() - {_thread.get_ident()}
    threads = getattr(sys.modules.get("threading"), "_active", {})
    _Original.thread_names = [getattr(threads.get(each), "name", "unnamed") for each in others]
    if not (count := max(len(others), _thread._count())):
        return 0
    generator = getattr(sys.modules.get("random"), "_inst", None)
    _Original.random_state = generator and generator.getstate()
    _Original.current_loops = getattr(_loop_policy(), "_local", None)
    _imp.acquire_lock()
    return count


def end() -> None:
    _imp.release_lock()


def undo_fork_hooks() -> None:
    """They have seeded `random` anew, and since Python 3.12 forgotten the event loop."""
    if _Original.current_loops:
        _loop_policy()._local = _Original.current_loops
    if _Original.random_state:
        sys.modules["random"]._inst.setstate(_Original.random_state)


def _instances(module: str, name: str) -> "list[Any]":
    """Unlike a list of all objects, this search writes to no page that is shared."""
    base = getattr(sys.modules.get(module), name, None)
    if not isinstance(base, type):
        return []
    classes = [base]
    for each in classes:
        classes += type.__subclasses__(each)
    return [each for each in gc.get_referrers(*classes) if issubclass(type(each), base)]


def _children() -> "list[Any]":
    """The handles of both kinds that have not seen their process end."""
    handles = _instances("subprocess", "Popen")
    handles += _instances("multiprocessing.popen_fork", "Popen")
    return [each for each in handles if getattr(each, "pid", 0) and each.returncode is None]


def _open_loops() -> "list[Any]":
    loops = _instances("asyncio.selector_events", "BaseSelectorEventLoop")
    return [loop for loop in loops if not loop.is_closed()]


def _counted(count: int, one: str, many: str) -> "list[str]":
    return [one if count == 1 else f"{count} {many}"] if count > 0 else []


def _named(one: str, many: str, names: "list[str]") -> "list[str]":
    if len(names) > _MAX_NAMES:
        return [f"{len(names)} {many}"]
    return [f"the {one} {name[:60]!r}" for name in sorted(names)]


def _command(child: "Any") -> str:
    words = getattr(child, "args", "multiprocessing")
    return " ".join(map(str, words)) if isinstance(words, list | tuple) else str(words)


def describe(other_threads: int, has_children: bool, cut_fds: "list[int]") -> str:
    threads = _Original.thread_names if other_threads else []
    phrases = _named("thread", "threads", threads)
    phrases += _counted(
        other_threads - len(threads), "a thread of a native library", "threads of native libraries"
    )
    if has_children:
        commands = [_command(child) for child in _children()]
        phrases += _named("child process", "child processes", commands) or ["child processes"]
    if cut_fds:
        # An event loop's own pair is made anew.
        mended = {end.fileno() for loop in _open_loops() for end in (loop._ssock, loop._csock)}
        phrases += _counted(len({*cut_fds} - mended), "a socket or pipe", "sockets or pipes")
    return "\n".join(phrases)


def _mend_loop(loop: "Any") -> None:
    loop._selector.close()
    loop._selector = type(loop._selector)()
    loop._ssock.close()
    loop._csock.close()
    loop._internal_fds -= 1
    loop._make_self_pipe()
    if loop.is_running():  # in a thread that is gone
        loop._thread_id = None
        loop.close()


def _fail(future: "Any") -> None:
    if not future.done():
        future.set_exception(RuntimeError("its worker did not survive a rollback or a snapshot"))


def _mend_thread_executor(executor: "Any") -> None:
    """It starts new threads once it no longer counts on idle ones."""
    executor._threads.clear()
    executor._idle_semaphore = type(executor._idle_semaphore)(0)
    executor._work_queue = type(executor._work_queue)()


def _break_process_executor(executor: "Any") -> None:
    if executor._executor_manager_thread:
        executor._broken = "its processes did not survive a rollback or a snapshot"


def _stop_pool(pool: "Any") -> None:
    pool._state = "TERMINATE"
    pool._terminate.cancel()
    pool._pool.clear()


def _disown(process: "Any") -> None:
    """Or else it refuses even to say that it has ended."""
    process._parent_pid = posix.getpid()


def _forget_tracker(tracker: "Any") -> None:
    tracker._fd = tracker._pid = None


_REPAIRS: "list[tuple[str, str, Callable[[Any], None]]]" = [
    ("concurrent.futures.thread", "ThreadPoolExecutor", _mend_thread_executor),
    ("concurrent.futures.process", "ProcessPoolExecutor", _break_process_executor),
    ("concurrent.futures._base", "Future", _fail),
    ("multiprocessing.pool", "Pool", _stop_pool),
    ("multiprocessing.process", "BaseProcess", _disown),
    ("multiprocessing.resource_tracker", "ResourceTracker", _forget_tracker),
]


def _attempt(repair: "Callable[..., object]", *arguments: object) -> None:
    """An object may be half made, or of a version that differs. The others still need mending."""
    try:  # noqa: SIM105
        repair(*arguments)
    except Exception:
        pass


def drop_buffers(fd: int) -> None:
    """Empties the buffers of the files on that descriptor, without writing to it."""
    is_inheritable = posix.get_inheritable(fd)
    kept, nowhere = posix.dup(fd), posix.open("/dev/null", posix.O_WRONLY)
    posix.dup2(nowhere, fd)
    for each in gc.get_objects():
        if issubclass(type(each), _io.TextIOWrapper | _io.BufferedWriter | _io.BufferedRandom):
            _attempt(lambda file: file.fileno() == fd and file.flush(), each)
    posix.dup2(kept, fd, is_inheritable)
    posix.close(kept)
    posix.close(nowhere)


def close_files(fd: int) -> None:
    """Closes the files that own that descriptor from below, so that their buffers are dropped."""
    for each in gc.get_objects():
        if issubclass(type(each), _io.FileIO):
            _attempt(lambda file: file.closefd and file.fileno() == fd and file.close(), each)


def mend(ends_children: bool) -> None:
    for child in _children():
        child.returncode = -_signal.SIGKILL
        if ends_children:
            _attempt(posix.kill, child.pid, _signal.SIGKILL)
    for loop in _open_loops():
        _attempt(_mend_loop, loop)
    for module, name, repair in _REPAIRS:
        for each in _instances(module, name):
            _attempt(repair, each)
    if loky := sys.modules.get("joblib.externals.loky.reusable_executor"):
        vars(loky)["_executor"] = None
