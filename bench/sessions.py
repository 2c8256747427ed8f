"""The interfaces whose sandboxes last. Each opens one, and moves files a call at a time."""

import base64
import contextlib
import json
import shlex
import threading
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from . import product
from .tasks import Outcome, Task, Unsupported
from .wire import Wire

_MCP_HELLO = {
    "protocolVersion": "2025-06-18",
    "capabilities": {},
    "clientInfo": {"name": "bench", "version": "1"},
}
_MCP_MAX_FILE_BYTES = 20e6


@dataclass(frozen=True)
class Session:
    run: Callable[[str], Outcome]
    put: Callable[[str, bytes], object]
    get: Callable[[str], object]
    close: Callable[[], object]
    has_charts: bool = True


def perform(open_session: Callable[[], Session], task: Task) -> Outcome:
    with contextlib.closing(open_session()) as session:
        if task.charts and not session.has_charts:
            raise Unsupported
        for name, content in task.inputs.items():
            session.put(name, content)
        outcome = session.run(task.code)
        files = sum(bool(session.get(name)) for name in task.outputs)
        return Outcome(outcome.stdout, outcome.returned + files)


def native(wire: Wire) -> Session:
    path = f"/v1/sessions/{wire.post('/v1/sessions', {})['id']}"

    def run(code: str) -> Outcome:
        result = wire.post(f"{path}/run", {"code": code})
        return Outcome(result["stdout"], len(result["images"]))

    return Session(
        run,
        put=lambda name, content: wire.send("PUT", f"{path}/files/{name}", content),
        get=lambda name: wire.send("GET", f"{path}/files/{name}"),
        close=lambda: wire.send("DELETE", path),
    )


def _rpc(method: str, params: object) -> dict[str, object]:
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}


def _mcp(ask: Callable[[object], Any], close: Callable[[], object] | None = None) -> Session:
    def call(tool: str, **arguments: str) -> list[dict[str, Any]]:
        result = ask(_rpc("tools/call", {"name": tool, "arguments": arguments}))["result"]
        assert not result.get("isError"), result
        return list(result["content"])

    def run(code: str) -> Outcome:
        text, *images = call("run_python", code=code)
        return Outcome(text["text"], len(images))

    def put(name: str, content: bytes) -> None:
        if len(content) > _MCP_MAX_FILE_BYTES:
            raise Unsupported
        call("write_file", path=name, content=base64.b64encode(content).decode(), encoding="base64")

    return Session(
        run, put, lambda name: call("read_file", path=name), close or (lambda: call("reset_python"))
    )


def mcp_stdio(process: product.Coprocess) -> Callable[[], Session]:
    process.ask(_rpc("initialize", _MCP_HELLO))
    return lambda: _mcp(process.ask)


def mcp_http(wire: Wire) -> Session:
    headers = {"Accept": "application/json, text/event-stream"}
    wire.post("/mcp", _rpc("initialize", _MCP_HELLO), **headers)
    headers["Mcp-Session-Id"] = wire.headers["Mcp-Session-Id"]
    return _mcp(
        lambda message: wire.post("/mcp", message, **headers),
        lambda: wire.send("DELETE", "/mcp", **headers),
    )


def runloop(wire: Wire) -> Session:
    path = f"/v1/devboxes/{wire.post('/v1/devboxes/create_and_await_running', {})['id']}"

    def run(code: str) -> Outcome:
        command = {"command": f"python -c {shlex.quote(code)}"}
        return Outcome(wire.post(f"{path}/execute_sync", command)["stdout"])

    return Session(
        run,
        put=lambda name, content: wire.post_file(f"{path}/upload_file", name, content, path=name),
        get=lambda name: wire.post_raw(f"{path}/download_file", {"path": name}),
        close=lambda: wire.send("POST", f"{path}/shutdown"),
        has_charts=False,
    )


def azure(wire: Wire) -> Session:
    pool, query = "/azure/bench", f"?api-version=2025-10-02-preview&identifier={uuid.uuid4()}"

    def run(code: str) -> Outcome:
        fields = {"code": code, "codeInputType": "Inline", "executionType": "Synchronous"}
        return Outcome(wire.post(f"{pool}/executions{query}", fields)["result"]["stdout"])

    def get(name: str) -> bytes:
        folder, base = name.split("/")
        return wire.send("GET", f"{pool}/files/{base}/content{query}&path={folder}")

    return Session(
        run,
        put=lambda name, content: wire.post_file(f"{pool}/files{query}", name, content),
        get=get,
        close=lambda: wire.send("DELETE", f"{pool}/session{query}"),
        has_charts=False,  # it answers with one at most
    )


def responses(wire: Wire) -> Session:
    container = wire.post("/v1/containers", {"name": "bench"})["id"]
    path = f"/v1/containers/{container}"
    ids: dict[str, str] = {}

    def run(code: str) -> Outcome:
        fields = {
            "model": "scripted",
            "input": code,
            "tools": [{"type": "code_interpreter", "container": container}],
            "include": ["code_interpreter_call.outputs"],
        }
        logs, *images = wire.post("/v1/responses", fields)["output"][0]["outputs"]
        return Outcome(logs["logs"], len(images))

    def get(name: str) -> bytes:
        after = ""
        while name not in ids:
            page = json.loads(wire.send("GET", f"{path}/files?limit=100{after}"))
            ids.update((f["path"].removeprefix("/mnt/data/"), f["id"]) for f in page["data"])
            after = f"&after={page['last_id']}"
        return wire.send("GET", f"{path}/files/{ids[name]}/content")

    return Session(
        run,
        put=lambda name, content: wire.post_file(f"{path}/files", name, content),
        get=get,
        close=lambda: wire.send("DELETE", path),
    )


class _ScriptedModel(BaseHTTPRequestHandler):
    """Runs the user's message as code, and then says that it is done."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        last = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["messages"][-1]
        function = {"name": "python", "arguments": json.dumps({"code": last["content"]})}
        call = {"tool_calls": [{"index": 0, "id": "call_0", "function": function}]}
        delta = {"content": "Done."} if last["role"] == "tool" else call
        chunk = {"choices": [{"index": 0, "delta": delta, "finish_reason": "stop"}]}
        body = f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n".encode()
        self.send_response_only(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


@contextlib.contextmanager
def scripted_model() -> Iterator[str]:
    """The URL of a Chat Completions server on loopback that takes no time to think."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _ScriptedModel) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/v1"
        server.shutdown()
