"""A run whose answer is a stream of events."""

import contextlib
from collections.abc import Sequence
from typing import Any
from urllib.parse import quote

from . import _tools
from ._errors import Error, NotFoundError, UnavailableError
from ._http import Events, Request
from ._io import Tasks
from ._outputs import Output
from ._results import Result
from ._tools import Tool
from ._transport import Exchange, Transport


class LiveRun:
    """Reads the events, and answers the calls of tools. Closing it early cancels the run."""

    def __init__(self, transport: Transport, exchange: Exchange, tools: Sequence[Tool]) -> None:
        self.exchange = exchange
        self._transport = transport
        self._events = Events(exchange.response.body)
        self._tools = {tool.name: tool for tool in tools}
        self._calls = Tasks()
        self._result: Result | None = None

    @property
    def is_over(self) -> bool:
        return self.exchange.response.done

    def result(self) -> Result:
        if self._result is None:
            raise UnavailableError("the stream ended without a result")
        return self._result

    async def advance(self) -> list[Output]:
        """Waits for more of the stream, and returns the output in it."""
        await self.exchange.receive()
        if self.exchange.response.status >= 300:
            await self.exchange.read()
        outputs = []
        for name, data in self._events.take():
            if name == "tool_call":
                await self._calls.start(self._answer, data, apart=data["in_thread"])
                self.exchange.extend_deadline()
            elif name == "result":
                self._result = Result.from_json(data)
            elif name in ("stdout", "stderr", "display", "value"):
                outputs.append(Output.from_json(name, data))
        return outputs

    async def finish(self) -> Result:
        while not self.is_over:
            await self.advance()
        return self.result()

    async def _answer(self, call: dict[str, Any]) -> None:
        answer = await _tools.answer(self._tools[call["name"]], call["arguments"])
        try:
            await self._post(call, answer)
        except NotFoundError:
            pass  # The program is over, and the stream says how it ended.
        except Error as error:
            refusal = RuntimeError(f"The answer of {call['name']}() was not taken: {error}")
            with contextlib.suppress(Error):
                await self._post(call, _tools.failure(refusal))

    async def _post(self, call: dict[str, Any], answer: bytes) -> None:
        request = Request("POST", f"/v1/tool_calls/{quote(call['id'], safe='')}", answer)
        with await self._transport.start(request) as exchange:
            await exchange.read()

    def cancel(self) -> None:
        """From beside the thread or task that reads the events, which must still close it."""
        self.exchange.hang_up()
        self._calls.close()

    def close(self) -> None:
        self.exchange.close()
        self._calls.close()
