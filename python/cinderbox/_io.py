"""The only code that knows blocking from asyncio.

Everything else is written once, as coroutines that wait through `wait` and `offload`. Under
`complete` those two block instead of suspending, so a coroutine runs to its end in one step,
without an event loop.
"""

import contextvars
import functools
import select
from collections.abc import AsyncGenerator, Callable, Collection, Coroutine, Generator
from typing import Any, Concatenate, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

_LONGEST_POLL_SECONDS = 2_000_000  # poll() counts milliseconds in an int
_blocking = contextvars.ContextVar("cinderbox_blocking", default=False)


def poll(fds: Collection[int], seconds: float, *, writing: bool = False) -> list[int]:
    """Blocks until some descriptors are ready, and returns them; none if the time ran out."""
    poller = select.poll()
    for fd in fds:
        poller.register(fd, select.POLLOUT if writing else select.POLLIN)
    return [fd for fd, _ in poller.poll(1000 * min(max(seconds, 0), _LONGEST_POLL_SECONDS))]


async def wait(fds: Collection[int], seconds: float, *, writing: bool = False) -> list[int]:
    """As `poll`. Nothing stays registered, so a connection belongs to no event loop."""
    if _blocking.get():
        return poll(fds, seconds, writing=writing)
    import asyncio  # here, because it takes longer to import than a server takes to start

    loop = asyncio.get_running_loop()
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
