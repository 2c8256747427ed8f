"""A sandbox that lasts."""

from __future__ import annotations

import contextlib
import os
from collections.abc import AsyncGenerator, Generator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from . import _jobs, _tools
from ._errors import Error, NotFoundError, RequestError, UnavailableError
from ._http import Request
from ._io import offload
from ._jobs import Files, JobOptions, Source
from ._outputs import Output
from ._results import File, Result
from ._snapshot import AsyncSnapshot, BaseSnapshot
from ._tools import Tools

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from ._client import AsyncClient


class AsyncSession:
    """From `session()` or `connect()`. Once it has ended, calls raise NotFoundError."""

    def __init__(
        self,
        client: AsyncClient,
        request: Request,
        files: Files | None = None,
        packages: Sequence[str] | None = None,
        tools: Tools | None = None,
    ) -> None:
        self._client = client
        self._transport = client._transport
        self._request = request  # that opens it, or finds it
        self._files = files
        self._packages = packages
        self._tools = None if tools is None else _tools.prepare(tools)  # sent with each cell
        self._pid = os.getpid()
        self._is_closed = False
        self._state: dict[str, Any] = {}  # a dict for its setdefault(), which is atomic

    def _field(self, name: str) -> Any:
        if not self._state.get("opened"):
            raise Error(f"the session has no {name} until it is open: await it first")
        return self._state["opened"].get(name, {})

    @property
    def id(self) -> str:
        """What `connect()` takes, in any process that reaches the same server."""
        return str(self._field("id"))

    @property
    def metadata(self) -> dict[str, Any]:
        """What it was opened with."""
        return dict(self._field("metadata"))

    @property
    def left_behind(self) -> list[str]:
        """The threads, child processes and sockets that a fork did not get from its parent."""
        return list(self._field("left_behind"))

    async def _path(self) -> str:
        if "opened" not in self._state:
            await self._open()
        if self._is_closed:
            raise NotFoundError("the session is closed")
        return session_path(self.id)

    async def _open(self) -> None:
        """Callers that race each open one, and all but the first give theirs back."""
        if self._packages:
            await self._check_packages(self._packages)
        opened = await self._transport.call(self._request)
        try:
            if self._files is not None:
                await self._upload(session_path(opened["id"]), self._files)
            if self._state.setdefault("opened", opened) is opened:
                self._pid = os.getpid()
        finally:
            if self._state.get("opened") is not opened:
                await self._discard(session_path(opened["id"]))

    async def _check_packages(self, packages: Sequence[str]) -> None:
        """With a run, which leaves the session its first cell. The session reuses its install."""
        result = await self._client.run("pass", packages=packages)
        if result.status == "rejected":
            raise RequestError(result.error)
        if result.status == "unavailable":
            raise UnavailableError(result.error)

    async def _send(self, request: Request) -> bytearray:
        with await self._transport.start(request) as exchange:
            return await exchange.read()

    async def _discard(self, path: str) -> None:
        # If this fails, the session is gone already or will expire.
        with contextlib.suppress(Error):
            await self._send(Request("DELETE", path))

    async def _upload(self, path: str, files: Files) -> None:
        found = await offload(_jobs.expand, files)
        for group in await offload(_jobs.group_uploads, found, self._client._limits):
            if len(group) > 1:
                body = _jobs.encode({"files": await offload(_jobs.encode_each, group)})
                await self._send(Request("POST", f"{path}/files", body))
            else:
                [(name, content)] = group.items()
                data = await offload(_jobs.load, content)
                await self._send(
                    Request("PUT", _file(path, name), data, "application/octet-stream")
                )

    def _cell(self, code: str | None, reply: str | None, options: JobOptions) -> dict[str, Any]:
        tools = self._tools if options.get("tools") is None else options["tools"]
        return {"code": code, "reply": reply, **options, "tools": tools}

    async def run(
        self, code: str | None = None, *, reply: str | None = None, **options: Unpack[JobOptions]
    ) -> Result:
        """Runs a cell. Its last expression is the Result's `value`."""
        fields = self._cell(code, reply, options)
        return await self._client._run(f"{await self._path()}/run", fields)

    async def stream(
        self, code: str | None = None, *, reply: str | None = None, **options: Unpack[JobOptions]
    ) -> AsyncGenerator[Output | Result, None]:
        """As `run`, but yields Output as it is printed, then the Result. Closing it interrupts."""
        fields = self._cell(code, reply, options)
        events = self._client._stream(f"{await self._path()}/run", fields)
        async with contextlib.aclosing(events):
            async for event in events:
                yield event

    async def exec(
        self,
        command: str | Sequence[str],
        *,
        stdin: str | None = None,
        timeout: float | None = None,
        environment: Mapping[str, str] | None = None,
    ) -> Result:
        """Runs a line of shell, or a program and its arguments, among the session's files."""
        fields = {"command": command, "stdin": stdin, "timeout": timeout}
        path = f"{await self._path()}/exec"
        return await self._client._run(path, {**fields, "environment": environment})

    async def upload(self, files: Files) -> None:
        """Copies in a path, a list of paths, or a mapping of names to paths or bytes."""
        await self._upload(await self._path(), files)

    async def read(self, name: str) -> bytes:
        """The content of a file."""
        return bytes(await self._send(Request("GET", _file(await self._path(), name))))

    async def download(self, name: str, destination: Source) -> Path:
        """Copies a file out, to the path or into the directory `destination`.

        A `destination` that ends in `/` is a directory, and is made if it is missing.
        """
        data = await self.read(name)
        path = Path(destination)
        if os.fspath(destination).endswith(("/", os.sep)):
            await offload(path.mkdir, parents=True, exist_ok=True)
        if path.is_dir():
            path /= Path(name).name
        await offload(path.write_bytes, data)
        return path

    async def files(self) -> list[File]:
        """Every file, sorted by path, without its data."""
        listing = await self._transport.call(Request("GET", f"{await self._path()}/files"))
        return [File.from_json(each) for each in listing["files"] if each["type"] == "file"]

    async def delete(self, name: str) -> None:
        """Removes a file."""
        await self._send(Request("DELETE", _file(await self._path(), name)))

    async def snapshot(self) -> AsyncSnapshot:
        """The variables and files as they are after the cells sent so far."""
        request = Request("POST", f"{await self._path()}/snapshots", b"{}")
        return AsyncSnapshot(self._transport, await self._transport.call(request))

    async def restore(self, snapshot: BaseSnapshot | str) -> None:
        """Replaces the variables and files with those of a snapshot, of this or any session."""
        body = _jobs.encode({"snapshot": snapshot})
        await self._send(Request("POST", f"{await self._path()}/restore", body))

    async def undo(self) -> str:
        """Puts the variables of an `undoable` session back to before the last cell. Files stay.

        Returns what has happened, for a model to read. With nothing to undo, raises RequestError.
        """
        answer = await self._transport.call(Request("POST", f"{await self._path()}/undo", b"{}"))
        return str(answer["notice"])

    async def fork(
        self, *, idle_timeout: float | None = None, metadata: Mapping[str, Any] | None = None
    ) -> AsyncSession:
        """A new session with a copy of the variables and files. The two then go their own ways."""
        body = _jobs.encode({"idle_timeout": idle_timeout, "metadata": metadata})
        request = Request("POST", f"{await self._path()}/fork", body)
        return await AsyncSession(self._client, request, tools=self._tools)

    async def close(self) -> None:
        """Ends the session. In a forked child it leaves the parent's session open."""
        was_closed, self._is_closed = self._is_closed, True
        if self._state.setdefault("opened", None) and not was_closed and self._pid == os.getpid():
            await self._discard(session_path(self.id))

    def __await__(self) -> Generator[Any, None, AsyncSession]:
        return self.__aenter__().__await__()

    async def __aenter__(self) -> AsyncSession:
        await self._path()
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()


def session_path(id: str) -> str:
    return f"/v1/sessions/{quote(id, safe='')}"


def _file(path: str, name: str) -> str:
    return f"{path}/files/{quote(name, safe='')}"
