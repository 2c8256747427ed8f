"""The interfaces that take a whole task in one call, and give it a fresh sandbox."""

import asyncio
import base64
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from cinderbox import AsyncClient, Client, Result

from . import baselines, product
from .tasks import Outcome, Task, Unsupported
from .wire import Wire

# Plain python has nowhere to show a chart, so it saves each one.
_SAVE_CHARTS = "\nfor n in plt.get_fignums(): plt.figure(n).savefig(f'output/{n}.png')"


def _count_files(folder: Path) -> int:
    return sum(path.is_file() for path in folder.rglob("*"))


def plain(task: Task) -> Outcome:
    """Unconfined and among its inputs, with nothing to copy in or out."""
    with tempfile.TemporaryDirectory(dir=task.folder) as output:
        link = task.folder / "output"
        link.symlink_to(output)
        command = [sys.executable, "-c", task.code + (_SAVE_CHARTS if task.charts else "")]
        stdout = subprocess.check_output(command, cwd=task.folder, env=baselines.ENVIRONMENT)
        link.unlink()
        return Outcome(stdout.decode(), _count_files(Path(output)))


def _file_options(task: Task) -> list[str]:
    return [f"--file={task.folder}/{name}" for name in task.inputs]


def run(task: Task) -> Outcome:
    with tempfile.TemporaryDirectory(dir=task.folder) as output:
        stdout = product.run(task.code, f"--out={output}", *_file_options(task))
        return Outcome(stdout.decode(), _count_files(Path(output)))


def _encode_files(task: Task) -> dict[str, str]:
    if not task.fits_in_json:
        raise Unsupported
    return {name: base64.b64encode(content).decode() for name, content in task.inputs.items()}


def _job(task: Task) -> dict[str, Any]:
    return {"code": task.code, "files": _encode_files(task)}


def _outcome(result: dict[str, Any]) -> Outcome:
    assert result["success"], result["error"]
    returned = [each["data"] for each in result["files"] + result["images"]]
    return Outcome(result["stdout"], len(returned))


def check(task: Task) -> Outcome:
    command = [product.BINARY, "check", "--json", "--output-limit=2000000", "--timeout=60"]
    reply = f"This does it:\n```python\n{task.code}\n```\n".encode()
    verdict = subprocess.check_output(
        [*command, *_file_options(task), "-"], input=reply, env=product.ENVIRONMENT
    )
    return _outcome(json.loads(verdict)["result"])


def batch(process: product.Coprocess, task: Task) -> Outcome:
    return _outcome(process.ask(_job(task)))


def http(wire: Wire, task: Task) -> Outcome:
    return _outcome(wire.post("/v1/run", _job(task)))


def streaming(wire: Wire, task: Task) -> Outcome:
    events = wire.post_raw("/v1/run", _job(task), Accept="text/event-stream").splitlines()
    *pieces, result = (json.loads(line[6:]) for line in events if line.startswith(b"data: "))
    return Outcome("".join(piece["text"] for piece in pieces), _outcome(result).returned)


def _client_outcome(result: Result) -> Outcome:
    assert result.success, result.error
    return Outcome(result.stdout, len(result.files) + len(result.images))


def client(client: Client, task: Task) -> Outcome:
    if task.fits_in_json:
        return _client_outcome(client.run(task.code, files=task.inputs or None))
    with client.session(files=[task.folder / name for name in task.inputs]) as session:
        return _client_outcome(session.run(task.code))


def async_client(loop: asyncio.AbstractEventLoop, client: AsyncClient, task: Task) -> Outcome:
    async def call() -> Result:
        if task.fits_in_json:
            return await client.run(task.code, files=task.inputs or None)
        async with client.session(files=[task.folder / name for name in task.inputs]) as session:
            return await session.run(task.code)

    return _client_outcome(loop.run_until_complete(call()))


def execute(wire: Wire, task: Task) -> Outcome:
    if task.charts:
        raise Unsupported
    answer = wire.post("/execute", _job(task))
    return Outcome(answer["stdout"], len(answer.get("files_produced", ())))


def run_code(wire: Wire, task: Task) -> Outcome:
    if task.charts:
        raise Unsupported
    fields = {**_job(task), "language": "python", "fetch_files": task.outputs}
    answer = wire.post("/run_code", fields)
    return Outcome(answer["run_result"]["stdout"], len(answer["files"]))
