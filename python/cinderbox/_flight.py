"""The runs of one `map` that have been sent, each on a connection of its own."""

from __future__ import annotations

import contextlib
import math
import socket
import threading
import time
from typing import TYPE_CHECKING, Any, NamedTuple

from ._errors import Error
from ._io import Tasks, wait
from ._live import LiveRun
from ._results import Result
from ._transport import Exchange

if TYPE_CHECKING:
    from ._client import AsyncClient


class _Sent(NamedTuple):
    exchange: Exchange
    position: int
    id: object


class Flight:
    """A run with tools is followed by a task or a thread of its own.

    Its time limit counts the wait for an answer, so it must not wait for another run's tool, nor
    for the caller to ask for the next Result.
    """

    def __init__(self, client: AsyncClient) -> None:
        self.results: dict[int, Result] = {}
        self._client = client
        self._sent: dict[int, _Sent] = {}  # by descriptor
        self._live: dict[LiveRun, _Sent] = {}
        self._ended: dict[LiveRun, Result | BaseException] = {}
        self._followers = Tasks(daemons=True)
        self._ending = threading.Lock()  # An ended run's connection may be someone else's.
        self._notifier, self._notices = socket.socketpair()
        self._notifier.setblocking(False)

    def __len__(self) -> int:
        return len(self._sent) + len(self._live)

    async def start(self, position: int, job: dict[str, Any]) -> None:
        try:
            if job.get("tools"):
                live = await self._client._start_live("/v1/run", job)
                self._live[live] = _Sent(live.exchange, position, job.get("id"))
                await self._followers.start(self._follow, live, apart=True)
            else:
                request = await self._client._request("/v1/run", job)
                exchange = await self._client._transport.start(request)
                self._sent[exchange.fd] = _Sent(exchange, position, job.get("id"))
        except (Error, OSError, TypeError, ValueError, RecursionError) as error:
            self.results[position] = Result.from_error(error, job.get("id"))

    async def _follow(self, live: LiveRun) -> None:
        outcome: Result | BaseException
        try:
            outcome = await live.finish()
        except BaseException as error:
            outcome = error
        with self._ending, contextlib.suppress(OSError):  # Notices wait, or the caller has left.
            live.close()
            self._ended[live] = outcome
            self._notifier.send(b".")

    def _collect_live(self) -> None:
        self._notices.recv(4096)
        while self._ended:
            live, outcome = self._ended.popitem()
            sent = self._live.pop(live)
            if isinstance(outcome, Error):
                outcome = Result.from_error(outcome, sent.id)
            if isinstance(outcome, BaseException):
                raise outcome
            self.results[sent.position] = outcome

    async def _collect_sent(self, sent: _Sent) -> None:
        try:
            self.results[sent.position] = Result.from_json(await sent.exchange.read_json())
        except Error as error:
            self.results[sent.position] = Result.from_error(error, sent.id)
        del self._sent[sent.exchange.fd]
        sent.exchange.close()

    async def collect(self) -> None:
        """Waits for at least one to end, or to be overdue."""
        exchanges = (sent.exchange for sent in self._sent.values())
        deadline, first = min(((x.deadline, x.fd) for x in exchanges), default=(math.inf, -1))
        notices = self._notices.fileno()
        for fd in await wait([*self._sent, notices], deadline - time.monotonic()) or [first]:
            if fd in self._sent:
                await self._collect_sent(self._sent[fd])
            elif fd == notices:
                self._collect_live()

    def close(self) -> None:
        """Cancels the runs. A follower then finds its stream at an end, and closes it."""
        for sent in self._sent.values():
            sent.exchange.close()
        with self._ending:
            for live in self._live.keys() - self._ended.keys():
                live.cancel()
            self._notifier.close()
            self._notices.close()
