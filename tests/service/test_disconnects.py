"""Clients that leave at the worst moments. A sanitized build makes the most of this."""

import json
import random
import socket
import struct
import time

import wire
from harness import wait_until
from server import serve

STATELESS = ["MCP-Protocol-Version: 2026-07-28", "Mcp-Method: tools/list"]
META = {
    "io.modelcontextprotocol/protocolVersion": "2026-07-28",
    "io.modelcontextprotocol/clientCapabilities": {},
}


def requests(server, session, conversation):
    def request(target, body, *headers):
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        return wire.head(server, f"Content-Length: {len(data)}", *headers, target=target) + data

    def rpc(method, params, *headers):
        message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        return request("POST /mcp", message, *headers)

    def tool(name, **arguments):
        params = {"name": name, "arguments": arguments}
        return rpc("tools/call", params, f"Mcp-Session-Id: {conversation}")

    here = f"/v1/sessions/{session}"
    slow = {"code": "import time; time.sleep(0.05)"}
    large = {"code": "print('x' * 900_000) #" + "y" * 200_000}
    form = b'--b\r\nContent-Disposition: form-data; name="f"; filename="f"\r\n\r\n%s\r\n--b--'
    return [
        *(
            request(f"POST {path}", job, f"Accept: {accept}")
            for path in ["/v1/run", "/v1/check", f"{here}/run"]
            for job in [slow, large]
            for accept in ["*/*", "text/event-stream"]
        ),
        request(f"POST {here}/exec", {"command": "sleep 0.05"}),
        request(f"PUT {here}/files/f", bytes(1_000_000)),
        request(f"POST {here}/files", form % bytes(1_000_000)),
        request(f"GET {here}/files/f", b""),
        request("GET /health", b""),
        rpc("tools/list", {"_meta": META}, *STATELESS),
        tool("run_python", **slow),
        tool("run_python", **large),
        tool("write_file", path="f", content="x" * 500_000),
        tool("read_file", path="f"),
        tool("reset_python"),
    ]


def test_leaving_at_any_moment_disturbs_nobody():
    dice = random.Random(1)
    with serve() as server:
        session, bystander = (server.open_session(preload=[]) for _ in range(2))
        server.run("x = 1", bystander)
        hello = {"jsonrpc": "2.0", "id": 0, "method": "initialize"}
        reply = server.http.post("/mcp", json=hello | {"params": {"protocolVersion": ""}})

        for request in requests(server, session, reply.headers["Mcp-Session-Id"]) * 8:
            with wire.connect(server) as connection:
                connection.sendall(request[: dice.choice([None, None, None, len(request) // 2])])
                time.sleep(dice.choice([0, 0.001, 0.005, 0.03]))
                reset = struct.pack("ii", dice.getrandbits(1), 0)
                connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, reset)

        wait_until(lambda: server.metric("runs_running") == server.metric("runs_waiting") == 0, 60)
        assert server.metric("runs_cancelled_total") > 0
        assert server.run("x", bystander)["value"] == "1"
        assert server.run("2", session)["value"] == "2"
