"""Requirements on the Python in a model's output. Needs `pip install 'cinderbox[mellea]'`.

>>> session.instruct("Print the first ten primes.", requirements=python_tool_requirements())

The code is taken from calls to a Python tool if there are any, else from the text, else from any
other tool's `code` argument. A requirement that could not be tried, such as execution when the
code does not compile, fails and says why.
"""

import asyncio
from collections import OrderedDict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from mellea.core import Backend, Context, ModelOutputThunk, Requirement, ValidationResult

from ._blocking import Client, resolve
from ._client import AsyncClient
from ._errors import Error, UnavailableError
from ._io import complete
from ._results import Verdict

__all__ = [
    "ImportRestrictions",
    "OutputSizeLimit",
    "PythonCodeExtraction",
    "PythonExecutesWithoutError",
    "PythonSyntaxValid",
    "python_tool_requirements",
]

AnyClient = Client | AsyncClient | None

_CODE_ARGUMENTS = ("code", "script", "source", "command", "query")
_MAX_ROUNDS = 256
_TRACEBACK_CHARS = 2000


def _sources(output: ModelOutputThunk[Any], tool_names: Collection[str] | None) -> list[Any]:
    """Where the code may be, best first, each as keywords of `check`."""
    certain, possible = [], []
    for call in output.tool_calls or ():
        texts = {key: value for key, value in call.args.items() if isinstance(value, str)}
        runs_python = (
            any(word in call.name.lower() for word in ("python", "code_interpreter"))
            if tool_names is None
            else call.name in tool_names
        )
        if runs_python:
            certain += [texts[key] for key in _CODE_ARGUMENTS if key in texts][:1]
        elif tool_names is None and "code" in texts:
            # As a reply, so that a postal code or an airport's is not taken for a program.
            possible.append({"reply": texts["code"]})
    if certain:
        return [{"code": "\n".join(certain)}]
    return [{"reply": output.value or ""}, *possible]


@dataclass
class _Round:
    """One check of one output. Each requirement may draw on it once."""

    output: ModelOutputThunk[Any]  # held, so that its id() is not reused
    sources: list[Any]
    served: set[str] = field(default_factory=set)
    task: "asyncio.Task[Verdict] | None" = None
    verdict: Verdict | None = None


class _Judge:
    """Makes the check that one requirement, or five together, report on."""

    def __init__(
        self, client: AnyClient, tool_names: Collection[str] | None, **options: Any
    ) -> None:
        for name, value in ("tool_names", tool_names), *options.items():
            if isinstance(value, str):
                raise TypeError(f"{name} cannot be a string")
        self._options = options
        self._client = resolve(client)
        self._tool_names = tool_names
        self._rounds: OrderedDict[int, _Round] = OrderedDict()
        self.members = 1

    def __deepcopy__(self, memo: object) -> "_Judge":
        """mellea copies requirements for each repair, and the copies must still share."""
        return self

    def _join(self, output: ModelOutputThunk[Any], name: str) -> _Round:
        sources = _sources(output, self._tool_names)
        current = self._rounds.pop(id(output), None)
        if not current or name in current.served or current.sources != sources:
            current = _Round(output, sources)
        current.served.add(name)
        if len(current.served) < self.members:
            self._rounds[id(output)] = current
        if len(self._rounds) > _MAX_ROUNDS:
            self._rounds.popitem(last=False)
        return current

    async def _check(self, current: _Round) -> Verdict:
        for source in current.sources:
            verdict = await self._client.check(**source, **self._options)
            if verdict.code is not None:
                break
        current.verdict = verdict
        return verdict

    async def verdict(self, output: ModelOutputThunk[Any], name: str, blocking: bool) -> Verdict:
        current = self._join(output, name)
        if current.verdict is not None:
            return current.verdict
        if blocking:
            return await self._check(current)
        task = current.task
        if not task or task.cancelled() or task.get_loop() is not asyncio.get_running_loop():
            task = current.task = asyncio.create_task(self._check(current))
        return await task


class _PythonRequirement(Requirement):
    _name: ClassVar[str]

    def __init__(self, description: str, judge: _Judge) -> None:
        super().__init__(description, self._validate_blocking, check_only=True)
        self._judge = judge

    def _validate_blocking(self, ctx: Context) -> ValidationResult:
        return complete(self._validate(ctx, blocking=True))

    async def validate(self, backend: Backend, ctx: Context, **unused: Any) -> ValidationResult:
        """Judges the last output in `ctx`, without blocking the event loop."""
        return await self._validate(ctx, blocking=False)

    async def _validate(self, ctx: Context, *, blocking: bool) -> ValidationResult:
        output = ctx.last_output()
        if output is None:
            return ValidationResult(False, reason="There is no output to check.")
        try:
            verdict = await self._judge.verdict(output, self._name, blocking)
        except Error as error:
            return ValidationResult(False, reason=f"Could not be checked: {error}", error=error)
        own = verdict.requirements[self._name]
        if own.status == "pass":
            return ValidationResult(True, reason=self._evidence(verdict) or own.reason)
        if verdict.error:
            reason = f"Could not be checked: {verdict.error}"
            return ValidationResult(False, reason=reason, error=UnavailableError(verdict.error))
        if own.status == "not_run":
            return ValidationResult(False, reason=f"Not checked, because {own.reason}.")
        return ValidationResult(False, reason=own.reason + self._detail(verdict))

    def _evidence(self, verdict: Verdict) -> str | None:
        """The reason of a pass."""
        return None

    def _detail(self, verdict: Verdict) -> str:
        """What follows the reason of a failure."""
        return ""


def _require_positive(**values: float) -> None:
    for name, value in values.items():
        if not value > 0:
            raise ValueError(f"{name} must be positive, not {value}")


class PythonCodeExtraction(_PythonRequirement):
    """The output holds Python code. On success the reason is the code. Nothing is run.

    Args:
        client: Where to check. The default is a private server, shared by this process.
        tool_names: The tools whose calls carry Python. The default is those with `python` or
            `code_interpreter` in their name.
    """

    _name = "code_extraction"

    def __init__(
        self, *, client: AnyClient = None, tool_names: Collection[str] | None = None
    ) -> None:
        super().__init__("The output holds Python code.", _Judge(client, tool_names, static=True))

    def _evidence(self, verdict: Verdict) -> str | None:
        return verdict.code


class PythonSyntaxValid(_PythonRequirement):
    """The code compiles, on the interpreter that would run it. Nothing is run.

    Args:
        client: Where to check. The default is a private server, shared by this process.
        tool_names: The tools whose calls carry Python.
    """

    _name = "syntax_valid"

    def __init__(
        self, *, client: AnyClient = None, tool_names: Collection[str] | None = None
    ) -> None:
        super().__init__("The Python code compiles.", _Judge(client, tool_names, static=True))


class ImportRestrictions(_PythonRequirement):
    """The code imports only what is allowed. Alone, it runs nothing.

    This guides the model. It is the sandbox that confines the code.

    Args:
        allowed_imports: Modules, each with its submodules. None allows all, and `[]` none.
        client: Where to check. The default is a private server, shared by this process.
        tool_names: The tools whose calls carry Python.
    """

    _name = "import_restrictions"

    def __init__(
        self,
        allowed_imports: Sequence[str] | None = None,
        *,
        client: AnyClient = None,
        tool_names: Collection[str] | None = None,
    ) -> None:
        judge = _Judge(client, tool_names, static=True, allowed_imports=allowed_imports)
        allowed = "anything" if allowed_imports is None else ", ".join(allowed_imports) or "nothing"
        super().__init__(f"The Python code may import {allowed}.", judge)


class PythonExecutesWithoutError(_PythonRequirement):
    """The code exits with status 0 in a fresh sandbox. On success the reason is its stdout.

    Args:
        timeout_seconds: How long it may run.
        client: Where to run. The default is a private server, shared by this process.
        tool_names: The tools whose calls carry Python.

    Raises:
        ValueError: `timeout_seconds` is not positive.
    """

    _name = "executes_without_error"

    def __init__(
        self,
        timeout_seconds: float = 5,
        *,
        client: AnyClient = None,
        tool_names: Collection[str] | None = None,
    ) -> None:
        _require_positive(timeout_seconds=timeout_seconds)
        super().__init__(
            f"The Python code runs without error within {timeout_seconds:g} s.",
            _Judge(client, tool_names, timeout=timeout_seconds),
        )

    def _evidence(self, verdict: Verdict) -> str | None:
        return verdict.result.stdout if verdict.result else None

    def _detail(self, verdict: Verdict) -> str:
        stderr = verdict.result.stderr.rstrip() if verdict.result else ""
        return stderr and f"\n{stderr[-_TRACEBACK_CHARS:]}"


class OutputSizeLimit(_PythonRequirement):
    """The code, run in a fresh sandbox, prints no more than a limit.

    Args:
        limit_chars: The most characters on stdout and stderr together.
        timeout_seconds: How long the code may run.
        client: Where to run. The default is a private server, shared by this process.
        tool_names: The tools whose calls carry Python.

    Raises:
        ValueError: `limit_chars` or `timeout_seconds` is not positive.
    """

    _name = "output_size_limit"

    def __init__(
        self,
        limit_chars: int = 10_000,
        *,
        timeout_seconds: float = 5,
        client: AnyClient = None,
        tool_names: Collection[str] | None = None,
    ) -> None:
        _require_positive(limit_chars=limit_chars, timeout_seconds=timeout_seconds)
        super().__init__(
            f"The Python code prints at most {limit_chars} characters.",
            _Judge(client, tool_names, output_limit=limit_chars, timeout=timeout_seconds),
        )


def python_tool_requirements(
    allowed_imports: Sequence[str] | None = None,
    output_limit_chars: int = 10_000,
    timeout_seconds: float = 5,
    use_sandbox: bool = True,
    *,
    client: AnyClient = None,
    tool_names: Collection[str] | None = None,
) -> list[Requirement]:
    """Makes all five requirements, which share one execution of each output.

    Code with a forbidden import is not run.

    Args:
        allowed_imports: Modules, each with its submodules. None allows all, and `[]` none.
        output_limit_chars: The most characters on stdout and stderr together.
        timeout_seconds: How long the code may run.
        use_sandbox: Has no effect: code always runs in a sandbox.
        client: Where to run. The default is a private server, shared by this process.
        tool_names: The tools whose calls carry Python. The default is those with `python` or
            `code_interpreter` in their name.

    Returns:
        `PythonCodeExtraction`, `PythonSyntaxValid`, `PythonExecutesWithoutError`,
        `OutputSizeLimit` and `ImportRestrictions`, in that order.

    Raises:
        ValueError: `output_limit_chars` or `timeout_seconds` is not positive.
    """
    _require_positive(output_limit_chars=output_limit_chars, timeout_seconds=timeout_seconds)
    judge = _Judge(
        client,
        tool_names,
        allowed_imports=allowed_imports,
        output_limit=output_limit_chars,
        timeout=timeout_seconds,
    )
    requirements = [
        PythonCodeExtraction(client=client),
        PythonSyntaxValid(client=client),
        PythonExecutesWithoutError(timeout_seconds, client=client),
        OutputSizeLimit(output_limit_chars, client=client),
        ImportRestrictions(allowed_imports, client=client),
    ]
    judge.members = len(requirements)
    for requirement in requirements:
        requirement._judge = judge
    return [*requirements]
