"""What the Python client adds to a call, and its mellea requirements against mellea's own.

Each function returns seconds per call, by contender. The contenders take turns, so that a change
in the machine's load falls on all alike.
"""

import asyncio
import json
import logging
import time
from collections.abc import Awaitable, Callable
from typing import Any

import cinderbox

Timings = dict[str, list[float]]

WARM_UP = 5
PAUSE_SECONDS = 0.005  # an agent does not call back to back, and the server refills meanwhile
REPLY = """This prints the primes below 50.

```python
def is_prime(n):
    return n > 1 and all(n % d for d in range(2, n))


print([n for n in range(50) if is_prime(n)])
```
"""


async def _take_turns(contenders: dict[str, Callable[[], Awaitable[bool]]], calls: int) -> Timings:
    timings: Timings = {name: [] for name in contenders}
    for _ in range(WARM_UP + calls):
        for name, call in contenders.items():
            time.sleep(PAUSE_SECONDS)
            start = time.perf_counter()
            succeeded = await call()
            timings[name].append(time.perf_counter() - start)
            if not succeeded:
                raise RuntimeError(f"{name} gave a wrong answer")
    return {name: seconds[WARM_UP:] for name, seconds in timings.items()}


def client_overhead(calls: int = 500) -> Timings:
    """`print(1)` in a fresh sandbox, through each client and through a bare `socket`.

    That one sends prepared bytes and parses nothing, so the differences are all that a client adds.
    """
    with cinderbox.Client() as client, client.aio._transport.address.connect() as bare:
        body = json.dumps({"code": "print(1)"})
        request = (
            f"POST /v1/run HTTP/1.1\r\n{client.aio._transport.address.headers}"
            f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n{body}"
        ).encode()
        bare.settimeout(None)

        async def by_socket() -> bool:
            bare.sendall(request)
            answer = b""
            while not answer.rstrip().endswith(b"}") and (more := bare.recv(65536)):
                answer += more
            return b'"stdout":"1\\n"' in answer

        async def by_client() -> bool:
            return client.run("print(1)").stdout == "1\n"

        async def by_async_client() -> bool:
            return (await client.aio.run("print(1)")).stdout == "1\n"

        contenders = {"socket": by_socket, "Client": by_client, "AsyncClient": by_async_client}
        return asyncio.run(_take_turns({**contenders}, calls))


def mellea_requirements(calls: int = 30) -> Timings:
    """All five requirements on one reply, through mellea's `avalidate`.

    `mellea` is its five classes on the `local` tier, where the output limit runs the code a second
    time. `mellea, one run` folds that limit into the execution requirement.
    """
    logging.disable(logging.WARNING)  # mellea warns of its local tier, on stdout
    from cinderbox.mellea import python_tool_requirements
    from mellea.backends.dummy import DummyBackend
    from mellea.core import ModelOutputThunk, Requirement
    from mellea.stdlib.context import ChatContext
    from mellea.stdlib.functional import avalidate
    from mellea.stdlib.requirements import python_reqs, python_tools

    def validating(requirements: list[Requirement]) -> Callable[[], Awaitable[bool]]:
        async def validate() -> bool:
            output: ModelOutputThunk[Any] = ModelOutputThunk(REPLY)
            return all(await avalidate(requirements, context.add(output), backend))

        return validate

    context, backend, allowed = ChatContext(), DummyBackend(None), ["math"]
    static = [
        python_tools.PythonCodeExtraction(),
        python_tools.PythonSyntaxValid(),
        python_tools.ImportRestrictions(allowed),
    ]
    two_runs = [
        python_reqs.PythonExecutionReq("local"),
        python_tools.OutputSizeLimit(10_000, "local"),
    ]
    one_run = python_reqs.PythonExecutionReq("local", max_output_chars=10_000)
    with cinderbox.Client() as client:
        contenders = {
            "mellea": validating([*static, *two_runs]),
            "mellea, one run": validating([*static, one_run]),
            "cinderbox": validating(python_tool_requirements(allowed, client=client)),
        }
        return asyncio.run(_take_turns(contenders, calls))
