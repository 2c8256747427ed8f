"""The only code that knows blocking from asyncio.

Everything else is written once, as coroutines that wait through `wait` and `offload`. Under
`complete` those two block instead of suspending, so a coroutine runs to its end in one step,
without an event loop.
"""

import contextvars
import functools
import os
import select
import threading
import time
from collections.abc import (
    AsyncGenerator,
    Awaitable,
    Callable,
    Collection,
    Coroutine,
    Generator,
    Mapping,
)
from typing import Any, Concatenate, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

_LONGEST_POLL_SECONDS = 2_000_000  # poll() counts milliseconds in an int
_MAX_CALLS_AT_ONCE = 32  # of one run's tools, as the server allows
_blocking = contextvars.ContextVar("cinderbox_blocking", default=False)
_tasks: "contextvars.ContextVar[Tasks]" = contextvars.ContextVar("cinderbox_tasks")


def poll(fds: Collection[int], seconds: float, *, writing: bool = False) -> list[int]:
    """Blocks until some descriptors are ready, and returns them; none if the time ran out."""
    seconds = min(max(seconds, 0), _LONGEST_POLL_SECONDS)
    if not hasattr(select, "poll"):  # Windows
        to_read, to_write = ([], list(fds)) if writing else (list(fds), [])
        readable, writable, _ = select.select(to_read, to_write, [], seconds)
        return readable + writable
    poller = select.poll()
    for fd in fds:
        poller.register(fd, select.POLLOUT if writing else select.POLLIN)
    return [fd for fd, _ in poller.poll(1000 * seconds)]


async def _wait_in_threads(fds: Collection[int], seconds: float, writing: bool) -> list[int]:
    """For Windows' event loop, which cannot watch a descriptor. Short waits give others a turn."""
    deadline = time.monotonic() + seconds
    while True:
        left = deadline - time.monotonic()
        ready = await offload(poll, fds, min(left, 0.05), writing=writing)
        if ready or left <= 0:
            return ready


async def wait(fds: Collection[int], seconds: float, *, writing: bool = False) -> list[int]:
    """As `poll`. Nothing stays registered, so a connection belongs to no event loop."""
    if _blocking.get():
        return poll(fds, seconds, writing=writing)
    import asyncio  # here, because it takes longer to import than a server takes to start

    loop = asyncio.get_running_loop()
    if type(loop).add_reader is asyncio.AbstractEventLoop.add_reader:
        return await _wait_in_threads(fds, seconds, writing)
    woken = loop.create_future()

    def wake() -> None:
        if not woken.done():
            woken.set_result(None)

    timer = loop.call_later(seconds, wake)
    try:
        for fd in fds:
            (loop.add_writer if writing else loop.add_reader)(fd, wake)
        await woken
    finally:
        timer.cancel()
        for fd in fds:
            (loop.remove_writer if writing else loop.remove_reader)(fd)
    return poll(fds, 0, writing=writing)


async def offload(function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Calls a function that blocks."""
    if _blocking.get():
        return function(*args, **kwargs)
    import asyncio

    return await asyncio.to_thread(function, *args, **kwargs)


@functools.cache
def _helper_loop(pid: int) -> Any:
    """Runs the coroutines of blocking callers. It lasts, since their objects get tied to a loop."""
    import asyncio

    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="cinderbox-tools", daemon=True).start()
    return loop


def _call_to_the_end(function: Callable[..., Any], arguments: Mapping[str, Any]) -> Any:
    value = function(**arguments)
    if not isinstance(value, Awaitable):
        return value
    import asyncio

    async def finish() -> Any:
        return await value

    future = asyncio.run_coroutine_threadsafe(finish(), _helper_loop(os.getpid()))
    _tasks.get().adopt(future)
    try:
        return future.result()
    finally:
        future.cancel()


async def invoke(function: Callable[..., Any], arguments: Mapping[str, Any]) -> Any:
    """Calls a user's function, plain or async, from something that `Tasks` has started."""
    if _blocking.get():
        token = _blocking.set(False)  # it may use a client of either kind itself
        try:
            return _call_to_the_end(function, arguments)
        finally:
            _blocking.reset(token)
    import asyncio
    import inspect
    from concurrent.futures import CancelledError

    def call() -> Any:
        try:
            return function(**arguments)
        except StopIteration as error:  # A future cannot hold one, and would never finish.
            raise RuntimeError("coroutine raised StopIteration") from error

    tasks = _tasks.get()
    try:
        if inspect.iscoroutinefunction(function):
            return await function(**arguments)
        value = await asyncio.wrap_future(tasks.in_thread(call))
        return await value if isinstance(value, Awaitable) else value
    except asyncio.CancelledError:
        if tasks.is_closed:
            raise
        # The run goes on, so this is the function's own failure, as it is for a blocking caller.
        raise CancelledError from None


class Tasks:
    """Coroutines that go on beside their caller: in tasks, or for a blocking caller in threads.

    With `daemons` each gets a new thread, which is slower than a pool but does not hold up Ctrl-C.
    """

    def __init__(self, *, daemons: bool = False) -> None:
        self.is_closed = False
        self._has_daemons = daemons
        self._threads: Any = None
        self._running: set[Any] = set()

    def adopt(self, future: Any) -> None:
        self._running.add(future)
        future.add_done_callback(self._running.discard)
        if self.is_closed:
            future.cancel()

    def in_thread(self, work: Callable[[], object]) -> Any:
        from concurrent.futures import ThreadPoolExecutor

        self._threads = self._threads or ThreadPoolExecutor(_MAX_CALLS_AT_ONCE, "cinderbox-tools")
        return self._threads.submit(contextvars.copy_context().run, work)

    async def start(
        self, work: Callable[[T], Coroutine[Any, Any, None]], item: T, *, apart: bool
    ) -> None:
        """Unless it must be `apart`, a blocking caller does the work now, in its own thread."""
        token = _tasks.set(self)
        try:
            if not _blocking.get():
                import asyncio

                self.adopt(asyncio.create_task(work(item)))
            elif not apart:
                await work(item)
            elif self._has_daemons:
                run = contextvars.copy_context().run
                threading.Thread(target=run, args=(complete, work(item)), daemon=True).start()
            else:
                self.in_thread(lambda: complete(work(item)))
        finally:
            _tasks.reset(token)

    def close(self) -> None:
        """Cancels the coroutines. A thread cannot be stopped, and is left to finish."""
        self.is_closed = True
        for future in self._running.copy():
            future.cancel()
        if self._threads:
            self._threads.shutdown(wait=False, cancel_futures=True)


def complete(coroutine: Coroutine[Any, Any, T]) -> T:
    token = _blocking.set(True)
    try:
        coroutine.send(None)
    except StopIteration as end:
        return end.value  # type: ignore[no-any-return]
    finally:
        _blocking.reset(token)
    raise AssertionError("a blocking call was suspended")


def blocking(
    method: Callable[Concatenate[Any, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate[Any, P], T]:
    """The blocking twin of a method, for a class that keeps the original's object in `aio`."""

    @functools.wraps(method)
    def call(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return complete(method(self.aio, *args, **kwargs))

    return call


def blocking_generator(
    method: Callable[Concatenate[Any, P], AsyncGenerator[T, None]],
) -> Callable[Concatenate[Any, P], Generator[T, None, None]]:
    """As `blocking`, for a method that yields."""

    @functools.wraps(method)
    def iterate(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> Generator[T, None, None]:
        items = method(self.aio, *args, **kwargs)
        try:
            while True:
                yield complete(items.__anext__())
        except StopAsyncIteration:
            return
        finally:
            complete(items.aclose())

    return iterate
