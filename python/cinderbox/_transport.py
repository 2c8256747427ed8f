"""Carries requests to a server over pooled connections. Nothing is ever sent twice."""

import collections
import contextlib
import json
import os
import socket
import time
import weakref
from typing import Any

from ._address import Address
from ._errors import ConfigurationError, Error, NotFoundError, RequestError, UnavailableError
from ._http import Request, Response
from ._io import offload, poll, wait

_READ_BYTES = 64 * 1024  # more than a TLS record, so that none is left half read
# Well short of when servers and proxies drop an idle connection, which could cross a request.
_MAX_IDLE_SECONDS = 30

_transports: "weakref.WeakSet[Transport]" = weakref.WeakSet()


def _after_fork() -> None:
    for transport in _transports:
        transport.after_fork()


if hasattr(os, "register_at_fork"):  # Windows has no fork
    os.register_at_fork(after_in_child=_after_fork)


def _would_block(error: OSError) -> bool:
    """By name, so that ssl is imported only for https."""
    return isinstance(error, BlockingIOError) or type(error).__name__.startswith("SSLWant")


def _close_all(idle: "collections.deque[tuple[socket.socket, float]]") -> None:
    with contextlib.suppress(IndexError):
        while True:
            idle.pop()[0].close()


def _refusal(response: Response, url: str) -> Error:
    status = response.status
    try:
        message = json.loads(response.body)["error"]["message"]
    except (ValueError, LookupError, TypeError):
        kind = UnavailableError if status == 429 or status >= 500 else ConfigurationError
        return kind(f"{url} answered HTTP {status}, and not as cinderbox does")
    if status in (401, 403):
        return ConfigurationError(f"{url} refused this client: {message}")
    if status in (404, 410):
        return NotFoundError(message)
    is_passing = status == 429 or (status >= 500 and status != 501)
    return UnavailableError(message) if is_passing else RequestError(message)


class Exchange:
    """One request and its answer. Closing it early hangs up, which cancels the run."""

    def __init__(self, transport: "Transport", connection: socket.socket, seconds: float) -> None:
        self.response = Response()
        self.fd = connection.fileno()
        self.deadline = time.monotonic() + seconds
        self._seconds = seconds
        self._transport = transport
        self._connection = connection
        self._is_sent = False

    def _failure(self, cause: object) -> UnavailableError:
        return UnavailableError(f"no answer from {self._transport.address.url}: {cause}")

    async def _wait(self, *, writing: bool = False) -> None:
        if not await wait([self.fd], self.deadline - time.monotonic(), writing=writing):
            raise self._failure(f"it was silent for {self._seconds:g} s")

    async def send(self, *parts: bytes) -> None:
        for part in parts:
            rest = memoryview(part)
            while rest:
                try:
                    rest = rest[self._connection.send(rest) :]
                except OSError as error:
                    if not _would_block(error):
                        return  # a server may refuse a body by its size and hang up: read why
                    await self._wait(writing=True)
        self._is_sent = True

    async def receive(self) -> None:
        """Adds to `response`."""
        await self._wait()
        try:
            self.response.feed(self._connection.recv(_READ_BYTES))
        except (OSError, ValueError) as error:
            if not (isinstance(error, OSError) and _would_block(error)):
                raise self._failure(error) from None
        self.extend_deadline()

    def extend_deadline(self) -> None:
        self.deadline = time.monotonic() + self._seconds

    async def read(self) -> bytearray:
        """The whole body of a successful answer."""
        response = self.response
        while not response.done:
            await self.receive()
        if response.status >= 300:
            raise _refusal(response, self._transport.address.url)
        return response.body

    async def read_json(self) -> Any:
        try:
            return json.loads((await self.read()).decode())
        except ValueError:
            raise self._failure("what it sent is not JSON") from None

    def hang_up(self) -> None:
        """Unlike `close`, this is safe while another thread or task is reading."""
        with contextlib.suppress(OSError):
            self._connection.shutdown(socket.SHUT_RDWR)

    def __enter__(self) -> "Exchange":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        reusable = self._is_sent and self.response.done and self.response.keeps_alive
        self._transport.release(self._connection, reusable)


class Transport:
    """Safe to share between threads, event loops and forked processes."""

    def __init__(self, address: Address, patience: float) -> None:
        self.address = address
        self.patience = patience
        self._is_closed = False
        self._idle: collections.deque[tuple[socket.socket, float]] = collections.deque()
        self._busy: set[socket.socket] = set()
        weakref.finalize(self, _close_all, self._idle)
        _transports.add(self)

    def _take_idle(self) -> socket.socket | None:
        while True:
            try:
                connection, since = self._idle.pop()
            except IndexError:
                return None
            if time.monotonic() - since < _MAX_IDLE_SECONDS and not poll([connection.fileno()], 0):
                return connection
            connection.close()

    def _connect(self) -> socket.socket:
        try:
            connection = self.address.connect()
        except OSError as error:
            raise UnavailableError(f"cannot connect to {self.address.url}: {error}") from None
        connection.setblocking(False)
        return connection

    def release(self, connection: socket.socket, reusable: bool) -> None:
        if reusable and connection in self._busy and not self._is_closed:
            self._busy.discard(connection)
            self._idle.append((connection, time.monotonic()))
        else:
            self._busy.discard(connection)
            connection.close()

    async def start(self, request: Request) -> Exchange:
        """Sends the request. The caller closes the Exchange."""
        if self._is_closed:
            raise Error("the client is closed")
        connection = self._take_idle() or await offload(self._connect)
        self._busy.add(connection)
        exchange = Exchange(self, connection, request.seconds + self.patience)
        try:
            head = request.head(self.address.prefix, self.address.headers)
            await exchange.send(head + request.body, request.stdin)
        except BaseException:
            exchange.close()
            raise
        return exchange

    async def call(self, request: Request) -> Any:
        with await self.start(request) as exchange:
            return await exchange.read_json()

    def close(self) -> None:
        self._is_closed = True
        _close_all(self._idle)
        self.address.close()

    def after_fork(self) -> None:
        """The connections are the parent's, and a copy would keep it from hanging up."""
        _close_all(self._idle)
        while self._busy:
            self._busy.pop().close()
        self.address.after_fork()
