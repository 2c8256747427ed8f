"""The client, written once. _blocking.py gives it a face without `await`."""

from __future__ import annotations

import contextlib
import itertools
import math
import os
from collections.abc import AsyncGenerator, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypedDict

from . import _jobs, _tools
from ._address import Address
from ._errors import ConfigurationError, Error, NotFoundError, UnavailableError
from ._flight import Flight
from ._http import Request
from ._io import complete, offload
from ._jobs import Files, Job, JobOptions
from ._live import LiveRun
from ._outputs import Output
from ._private import Option, PrivateServer, mount_options
from ._results import Result, Verdict
from ._session import AsyncSession, session_path
from ._snapshot import BaseSnapshot
from ._tools import Tools
from ._transport import Transport

if TYPE_CHECKING:
    from typing_extensions import Unpack

PATIENCE_SECONDS = 600  # a run may wait in a queue, or for packages to be installed
_MAX_ESCAPED_STDIN = 1 << 20
_PROBE_SECONDS = 5
# How many results `map` may hold while an earlier job is still running.
_MAX_AHEAD = 4096


def _count_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Execution(TypedDict):
    """The answer of `execute_code`."""

    success: bool
    stdout: str
    stderr: str
    exit_status: int
    error: str | None


class AsyncClient:
    """Runs code in sandboxes. Share one between tasks, threads, event loops and forks.

    Making one blocks until its server has answered.

    Args:
        url: A server's `http(s)://…` or `unix:PATH`. Without one, the client starts a private
            server that ends with it.
        token: For `url`. The default is `$CINDERBOX_TOKEN`.
        backend: Where a private server runs code, or a list to try in order.
        mounts: Directories and files that a private server's programs may read in place, by name:
            `{"sales": "/srv/sales"}` is at `/mnt/sales`.
        patience: How many seconds to wait for an answer, beyond the run's own time limit.
        **options: Any option of `cinderbox serve`, for a private server: `memory="2G"`,
            `allow_install=True`, `allow_net=["api.example.com"]`, `python=".venv/bin/python"`.

    Raises:
        ConfigurationError: A setting is wrong. A server that is merely down is not an error yet.
    """

    def __init__(
        self,
        url: str | None = None,
        *,
        token: str | None = None,
        backend: str | Sequence[str] | None = None,
        mounts: Mapping[str, str | os.PathLike[str]] | None = None,
        patience: float = PATIENCE_SECONDS,
        **options: Option,
    ) -> None:
        if backend is not None:
            options["backend"] = backend
        if mounts and url is not None:
            raise ConfigurationError("mounts= is for a private server, not for a URL")
        if mounts:
            options["mount"] = mount_options(mounts)
        if url is not None and options:
            raise ConfigurationError(f"{min(options)}= is for a private server, not for a URL")
        if url is None and token is not None:
            raise ConfigurationError("token= needs a URL")
        if not patience > 0:
            raise ConfigurationError("patience= must be a positive number of seconds")
        address = PrivateServer(options) if url is None else Address(url, token)
        is_local = url is None and not (backend or os.environ.get("CINDERBOX_BACKEND"))
        self._limits = {"timeout": 60, "max_body_bytes": math.inf, "max_upload_bytes": math.inf}
        self._transport = Transport(address, patience if is_local else _PROBE_SECONDS)
        self._mounts: list[str] = []
        self._allow_net: list[str] = []
        try:
            description = complete(self.describe())
            self._limits, self._mounts = description["limits"], description.get("mounts") or []
            self._allow_net = description.get("allow_net") or []
        except (Error, LookupError, TypeError) as error:
            if is_local or not isinstance(error, UnavailableError):
                self._transport.close()
                why = error if isinstance(error, Error) else "that is not a cinderbox server"
                raise ConfigurationError(str(why)) from None
        self._transport.patience = patience

    def _allowed_seconds(self, wanted: float | None) -> float | None:
        """For adapters, whose callers may ask for any time limit, or for none."""
        return min(filter(None, [wanted, self._limits.get("max_timeout")]), default=None)

    async def _request(self, path: str, fields: dict[str, Any], accept: str = "*/*") -> Request:
        if fields.get("files") is not None:
            limit = self._limits["max_body_bytes"]
            fields["files"] = await offload(_jobs.encode_files, fields["files"], limit)
        if fields.get("tools") is not None:
            fields["tools"] = _tools.prepare(fields["tools"])
        timeout = fields.get("timeout")
        is_valid = isinstance(timeout, int | float) and timeout > 0  # else the server will say so
        seconds = fields["timeout"] if is_valid else self._limits["timeout"]
        if isinstance(cases := fields.get("cases"), list | tuple):
            checker_seconds = self._limits["timeout"] if fields.get("checker") else 0
            seconds = (seconds + checker_seconds) * max(len(cases), 1)
        stdin = b""
        if isinstance(fields.get("stdin"), str) and len(fields["stdin"]) > _MAX_ESCAPED_STDIN:
            # The server refuses a surrogate here, as it does in JSON.
            stdin, fields = fields["stdin"].encode(errors="surrogatepass"), fields | {"stdin": None}
        body = _jobs.encode(fields)
        return Request("POST", path, body, accept=accept, seconds=seconds, stdin=stdin)

    async def _start_live(self, path: str, fields: dict[str, Any]) -> LiveRun:
        request = await self._request(path, fields, "text/event-stream")
        exchange = await self._transport.start(request)
        return LiveRun(self._transport, exchange, fields.get("tools") or ())

    async def _run(self, path: str, fields: dict[str, Any]) -> Result:
        if not fields.get("tools"):
            return Result.from_json(await self._transport.call(await self._request(path, fields)))
        with contextlib.closing(await self._start_live(path, fields)) as live:
            return await live.finish()

    async def _stream(
        self, path: str, fields: dict[str, Any]
    ) -> AsyncGenerator[Output | Result, None]:
        with contextlib.closing(await self._start_live(path, fields)) as live:
            while not live.is_over:
                for output in await live.advance():
                    yield output
        yield live.result()

    async def run(
        self, code: str | None = None, *, reply: str | None = None, **options: Unpack[JobOptions]
    ) -> Result:
        """Runs `code`, or the code in a model's `reply`, in a fresh sandbox.

        A program that fails gives a Result. Only a call that could not be made raises.
        """
        return await self._run("/v1/run", {"code": code, "reply": reply, **options})

    def stream(
        self, code: str | None = None, *, reply: str | None = None, **options: Unpack[JobOptions]
    ) -> AsyncGenerator[Output | Result, None]:
        """As `run`, but yields Output as it is printed, then the Result. Closing it cancels."""
        return self._stream("/v1/run", {"code": code, "reply": reply, **options})

    async def check(
        self,
        reply: str | None = None,
        *,
        code: str | None = None,
        static: bool = False,
        output_limit: int | None = None,
        **options: Unpack[JobOptions],
    ) -> Verdict:
        """Judges a model's `reply`, or bare `code`, against the five requirements.

        With `static` nothing is run. `output_limit` counts characters of stdout and stderr.
        """
        fields = {"reply": reply, "code": code, "static": static, "output_limit": output_limit}
        request = await self._request("/v1/check", {**fields, **options})
        return Verdict.from_json(await self._transport.call(request))

    async def execute_code(self, code: str, timeout: float = 60) -> Execution:
        """Runs `code` in a fresh sandbox. It never raises, so an agent can always try again."""
        try:
            result = await self.run(code, timeout=timeout)
        except Exception as error:
            result = Result.from_error(error)
        return {
            "success": result.success,
            "stdout": result.stdout,
            "stderr": result.stderr,
            "exit_status": result.exit_status,
            "error": result.error,
        }

    async def map(
        self,
        jobs: Iterable[str | Job],
        *,
        concurrency: int | None = None,
        **options: Unpack[JobOptions],
    ) -> AsyncGenerator[Result, None]:
        """Runs many programs at once, and yields one Result for each, in their order.

        `jobs` is read as room comes free, and `options` apply where a job has none of its own. A
        job that cannot be sent gives a `rejected` or `unavailable` Result, and the rest go on.
        """
        if isinstance(jobs, str | Mapping):
            raise TypeError("map() takes a collection of jobs; for one, call run()")
        if concurrency is None:
            concurrency = min(4 * _count_cores(), 256)
        if concurrency < 1:
            raise ValueError("concurrency must be at least 1")
        waiting = enumerate(jobs)
        with contextlib.closing(Flight(self)) as flight:
            for turn in itertools.count():
                while turn not in flight.results:
                    has_room = len(flight) < concurrency and len(flight.results) < _MAX_AHEAD
                    if has_room and (item := next(waiting, None)):
                        index, job = item
                        own = job if isinstance(job, Mapping) else {"code": job}
                        await flight.start(index, {**options, **own})
                    elif flight:
                        await flight.collect()
                    else:
                        return
                yield flight.results.pop(turn)

    async def describe(self) -> dict[str, Any]:
        """The server's `version`, `python_version`, `packages`, `languages` and `limits`."""
        description: dict[str, Any] = await self._transport.call(Request("GET", "/v1/describe"))
        return description

    def session(
        self,
        *,
        files: Files | None = None,
        packages: Sequence[str] | None = None,
        environment: Mapping[str, str] | None = None,
        preload: Sequence[str] | None = None,
        idle_timeout: float | None = None,
        memory: int | None = None,
        disk: int | None = None,
        metadata: Mapping[str, Any] | None = None,
        snapshot: BaseSnapshot | str | None = None,
        undoable: bool = False,
        tools: Tools | None = None,
    ) -> AsyncSession:
        """A sandbox that keeps variables and files, as a notebook does.

        `Client` opens it at once. `AsyncClient` checks here that `files` exist, and opens it when
        it is awaited, entered or first used. `memory` and `disk` are in bytes. With a `snapshot`,
        it starts with that one's variables and files. Its cells can call `tools`, which run here.
        """
        spec = {
            "packages": packages,
            "environment": environment,
            "preload": preload,
            "idle_timeout": idle_timeout,
            "memory": memory,
            "disk": disk,
            "metadata": metadata,
            "snapshot": snapshot,
            "undoable": undoable or None,
        }
        request = Request("POST", "/v1/sessions", _jobs.encode(spec))
        files = None if files is None else _jobs.existing(files)
        return AsyncSession(self, request, files, packages, tools)

    async def connect(self, id: str, *, tools: Tools | None = None) -> AsyncSession:
        """The open session that has this `id`, or NotFoundError. Closing it ends it for all."""
        if not id:
            raise NotFoundError("there is no session ''")
        return await AsyncSession(self, Request("GET", session_path(id)), tools=tools)

    async def close(self) -> None:
        """Closes the connections, and ends a private server with all that runs in it."""
        await offload(self._transport.close)

    async def __aenter__(self) -> AsyncClient:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()
