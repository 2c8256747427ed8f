"""MCP, through the official Python SDK and by hand."""

import asyncio
import base64
import contextlib
import json
import subprocess

import httpx2
import pytest
import wire
from harness import BINARY, b64, cinderbox, environment, wait_until
from mcp import Client, StdioServerParameters
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client
from server import serve

STATELESS = "2026-07-28"
META = {
    "io.modelcontextprotocol/protocolVersion": STATELESS,
    "io.modelcontextprotocol/clientCapabilities": {},
}
CSV = "region,amount\nnorth,3\nsouth,4\nnorth,5\n"


def over_stdio(*options, mode="auto"):
    arguments = ["mcp", *map(str, options)]
    command = StdioServerParameters(command=BINARY, args=arguments, env=environment())
    return Client(stdio_client(command), mode=mode)


@contextlib.asynccontextmanager
async def over_http(server, mode="auto", path="/mcp"):
    headers = {"Authorization": f"Bearer {server.token}"}
    async with (
        httpx2.AsyncClient(headers=headers, trust_env=False, timeout=120) as http,
        Client(streamable_http_client(server.url + path, http_client=http), mode=mode) as client,
    ):
        yield client


async def call(client, tool="run_python", fails=False, **arguments):
    """The text of a tool's answer."""
    result = await client.call_tool(tool, arguments)
    assert result.is_error == fails, result.content
    return result.content[0].text


async def analyse(client, **tie):
    """Analyses sales.csv over three calls, and returns the chart."""
    await call(client, code="import pandas as pd; df = pd.read_csv('sales.csv')", **tie)
    table = await call(client, code="totals = df.groupby('region').sum(); totals", **tie)
    assert ["north", "8"] in [row.split() for row in table.splitlines()]
    code = "totals.to_csv('totals.csv'); totals.plot.bar()"
    text, image = (await client.call_tool("run_python", {"code": code, **tie})).content
    assert "/mnt/data/totals.csv" in text.text
    chart = base64.b64decode(image.data)
    assert (image.mime_type, chart[:4]) == ("image/png", b"\x89PNG")
    return chart


@pytest.mark.parametrize(("mode", "version"), [("auto", STATELESS), ("legacy", "2025-11-25")])
def test_stdio_is_given_a_csv_and_saves_a_chart(tmp_path, mode, version):
    (tmp_path / "sales.csv").write_text(CSV)
    out = tmp_path / "results"
    out.mkdir()
    (out / "totals.csv").write_text("mine")

    async def scenario():
        async with over_stdio("--file", tmp_path / "sales.csv", "--out", out, mode=mode) as client:
            assert client.protocol_version == version
            description = (await client.list_tools()).tools[0].description
            for fact in ["Python 3.", "pandas ", "/mnt/data", "sales.csv", str(out), "60 s", "GiB"]:
                assert fact in description
            assert len(description.encode()) <= 2048
            chart = await analyse(client)
            await call(client, "reset_python")
            assert await call(client, code="import os; os.listdir()") == "['sales.csv']"
            return chart

    chart = asyncio.run(scenario())
    saved = sorted(path.read_bytes() for path in out.iterdir())
    assert saved == [b"mine", b"region,amount\nnorth,8\nsouth,4\n", chart]


def test_the_model_is_told_which_files_are_not_saved(tmp_path):
    async def scenario():
        async with over_stdio("--out", tmp_path) as client:
            assert "from write_file are not" in (await client.list_tools()).tools[0].description
            await call(client, "write_file", path="input.txt", content="a")
            await call(client, code="!cp input.txt output.txt")

    asyncio.run(scenario())
    assert [path.name for path in tmp_path.iterdir()] == ["output.txt"]


def test_http_keeps_state_within_a_connection(server):
    async def scenario():
        async with over_http(server) as client, over_http(server, "legacy") as other:
            await call(client, "write_file", path="sales.csv", content=CSV)
            await analyse(client)
            assert "north,8" in await call(client, "read_file", path="totals.csv")
            assert "NameError" in await call(other, code="df", fails=True)
            return server.metric("sessions")

    assert asyncio.run(scenario()) - server.metric("sessions") >= 2


@pytest.mark.parametrize(("mode", "path"), [(STATELESS, "/mcp"), ("auto", "/mcp?stateless")])
def test_the_stateless_revision_ties_calls_by_an_argument(server, mode, path):
    async def scenario():
        async with over_http(server, mode, path) as client:
            assert client.protocol_version == STATELESS
            for tool in (await client.list_tools()).tools:
                assert "session" in tool.input_schema["properties"]
            first = await client.call_tool("write_file", {"path": "sales.csv", "content": CSV})
            session = first.meta["cinderbox/session"]
            assert f"[session: {session}]" in first.content[0].text
            await analyse(client, session=session)
            assert "NameError" in await call(client, code="df", fails=True)
            assert "'session'" in await call(client, code="df", session="typo", fails=True)

    asyncio.run(scenario())


def test_answers_are_sized_for_a_context(server):
    noise = "import os; from PIL import Image\nImage.frombytes('L', (999, 999), os.urandom(999**2))"

    async def scenario():
        async with over_http(server) as client:
            text = await call(
                client, code="print('START', '€' * 900_000, 'END'); 1 / 0", fails=True
            )
            assert len(text.encode()) < 17_000
            for part in ["START €", "€ END", "2700011 bytes", "ZeroDivisionError", "1 / 0"]:
                assert part in text
            assert "\ufffd" not in text
            (note,) = (await client.call_tool("run_python", {"code": noise})).content
            assert "1 of 1 images are not shown" in note.text
            many = "for _ in range(11): display(Image.new('L', (1, 1)))"
            note, *images = (await client.call_tool("run_python", {"code": many})).content
            assert (len(images), "3 of 11" in note.text) == (8, True)

    asyncio.run(scenario())


def test_files_and_mistakes(server):
    data = bytes(range(256)) * 400
    mistakes = [
        ("run_python", {}, "'code'"),
        ("run_python", {"code": "1", "timeout": "soon"}, "'timeout'"),
        ("run_python", {"code": "1", "timeout": 1e6}, "600 s"),
        ("run_python", {"source": "1"}, "'source'"),
        ("run_python", {"code": "def f(:"}, "SyntaxError"),
        ("run_python", {"code": "import os; os.abort()"}, "the session was rolled back"),
        ("write_file", {"path": "../a", "content": ""}, "'..'"),
        ("write_file", {"path": "a", "content": "?", "encoding": "base64"}, "not base64"),
        ("read_file", {"path": "absent"}, "absent"),
    ]

    async def scenario():
        async with over_http(server) as client:
            await call(client, "write_file", path="a b.bin", content=b64(data), encoding="base64")
            (block,) = (await client.call_tool("read_file", {"path": "/mnt/data/a b.bin"})).content
            assert base64.b64decode(block.resource.blob) == data
            for tool, arguments, named in mistakes:
                assert named in await call(client, tool, fails=True, **arguments)

    asyncio.run(scenario())


@pytest.mark.parametrize("transport", ["stdio", "http"])
def test_a_cancelled_call_is_interrupted_and_keeps_the_variables(server, transport):
    async def scenario():
        async with over_stdio() if transport == "stdio" else over_http(server) as client:
            code = "import time; x = 4; open('begun', 'w').close(); time.sleep(600)"
            sleeper = asyncio.create_task(call(client, code=code, timeout=600))
            while (await client.call_tool("read_file", {"path": "begun"})).is_error:
                await asyncio.sleep(0.02)
            sleeper.cancel()
            assert (await call(client, code="x")).splitlines()[0] == "4"

    asyncio.run(asyncio.wait_for(scenario(), 60))


def test_the_model_is_told_when_its_sandbox_has_expired():
    async def scenario(server):
        async with over_http(server) as client:
            await call(client, code="x = 1")
            wait_until(lambda: server.metric("sessions") == 0)
            assert "expired" in await call(client, code="x", fails=True)

    with serve("--idle", "0.05") as server:
        asyncio.run(scenario(server))


def request(method, number=1, **params):
    return {"jsonrpc": "2.0", "id": number, "method": method, "params": params}


def test_stdio_answers_every_line_and_outlives_bad_ones():
    unknown_version = META | {"io.modelcontextprotocol/protocolVersion": "1999-01-01"}
    messages = [
        (request("initialize", protocolVersion="2024-11-05"), None),
        ("{", -32700),
        ([], -32600),
        (request("ping") | {"jsonrpc": "1.0"}, -32600),
        (request("ping") | {"id": None}, -32600),
        (request("ping", padding="x" * 5000), -32600),
        (request("no/such"), -32601),
        (request("tools/call", name="no_such"), -32602),
        (request("server/discover", _meta=unknown_version), -32022),
        (request("tools/call", name="run_python", arguments={"code": "6 * 7"}), None),
    ]
    lines = [text if isinstance(text, str) else json.dumps(text) for text, _ in messages]
    done = cinderbox("mcp", "--max-body", "4k", stdin="\ufeff" + "\r\n\r\n".join(lines))
    answers = [json.loads(line) for line in done.stdout.splitlines()]
    assert done.returncode == 0, done.stderr
    assert [each.get("error", {}).get("code") for each in answers] == [x for _, x in messages]
    assert answers[0]["result"]["protocolVersion"] == "2024-11-05"
    assert answers[-1]["result"]["content"] == [{"type": "text", "text": "42"}]


def test_code_sees_a_file_that_was_sent_in_the_same_turn():
    calls = [
        ("write_file", {"path": "a", "content": "x" * 3_000_000}),
        ("write_file", {"path": "b", "content": 1}),
        ("run_python", {"code": "len(open('a').read())"}),
    ]
    lines = [json.dumps(request("tools/call", name=name, arguments=args)) for name, args in calls]
    last = cinderbox("mcp", stdin="\n".join(lines)).stdout.splitlines()[-1]
    assert json.loads(last)["result"]["content"][0]["text"] == "3000000"


def test_stdio_loads_ipython_before_it_is_asked_for_anything(tmp_path):
    log = tmp_path / "log"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with (
        log.open("w") as stderr,
        subprocess.Popen([BINARY, "mcp"], env=environment(), stderr=stderr, **pipes) as process,
    ):
        wait_until(lambda: "bare-notebook" in log.read_text())
        # Only a template has loaded the magics already.
        code = "import sys; 'IPython.core.magics.execution' in sys.modules, 'numpy' in sys.modules"
        message = request("tools/call", name="run_python", arguments={"code": code})
        answer, _ = process.communicate(json.dumps(message) + "\n", timeout=60)
    assert json.loads(answer)["result"]["content"][0]["text"] == "(True, False)"


def test_stdio_exits_when_its_client_dies_during_a_call():
    arguments = {"code": "import time; time.sleep(600)", "timeout": 600}
    line = json.dumps(request("tools/call", name="run_python", arguments=arguments))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([BINARY, "mcp"], env=environment(), text=True, **pipes) as process:
        try:
            print(line, json.dumps(request("ping", 2)), sep="\n", file=process.stdin, flush=True)
            assert json.loads(process.stdout.readline())["id"] == 2
            process.stdin.close()
            process.stdout.close()
            assert process.wait(30) == 0
        finally:
            process.kill()


def test_a_directory_is_copied_and_a_mount_is_announced(tmp_path):
    (tmp_path / "sales/q1").mkdir(parents=True)
    (tmp_path / "sales/q1/a.csv").write_text(CSV)
    (tmp_path / "sales/link").symlink_to("q1/a.csv")
    mount = f"rates.csv={tmp_path}/sales/q1/a.csv"
    code = "import glob; sorted(glob.glob('**', recursive=True)), open('/mnt/rates.csv').read()"

    async def scenario():
        async with over_stdio("--file", f"{tmp_path}/sales/", "--mount", mount) as client:
            return (await client.list_tools()).tools[0].description, await call(client, code=code)

    description, found = asyncio.run(scenario())
    assert "has put there: sales/." in description
    assert "mounted read-only at /mnt/rates.csv." in description
    assert eval(found) == (["sales", "sales/q1", "sales/q1/a.csv"], CSV)


def test_bad_files_stop_the_server_from_starting(tmp_path):
    (tmp_path / "a").write_text("")
    for options, cause in [
        (["--file", tmp_path / "absent"], b"No such file"),
        (["--file", "/dev/null"], b"is neither"),
        (["--file", tmp_path / "a"] * 2, b"names 'a' twice"),
        (["--out", tmp_path / "a"], b"cannot save"),
    ]:
        done = cinderbox("mcp", *options)
        assert (done.returncode, cause in done.stderr) == (2, True)


def test_the_rules_of_the_http_transport(server):
    def post(message, **headers):
        named = {name.replace("_", "-"): value for name, value in headers.items()}
        response = server.http.post("/mcp", json=message, headers=named)
        return response.status_code, response.json().get("error", {}).get("code")

    hello = server.http.post("/mcp", json=request("initialize", protocolVersion="2099-01-01"))
    session = {"Mcp-Session-Id": hello.headers["Mcp-Session-Id"]}
    assert hello.json()["result"]["protocolVersion"] == "2025-11-25"
    notification = {"jsonrpc": "2.0", "method": "notifications/initialized"}
    assert server.http.post("/mcp", json=notification, headers=session).status_code == 202
    assert server.http.get("/mcp", headers=session).status_code == 405
    assert post(request("ping"), **session) == (200, None)
    assert post(request("no/such"), **session) == (200, -32601)
    assert post(request("ping"), MCP_Protocol_Version="1", **session)[0] == 400
    assert post(request("ping"))[0] == 400
    assert post(request("ping"), Authorization="Bearer wrong", **session)[0] == 401
    assert server.http.delete("/mcp", headers=session).status_code == 204
    assert post(request("ping"), **session)[0] == 404

    version = {"MCP_Protocol_Version": STATELESS}
    listing = request("tools/list", _meta=META)
    assert post(listing, Mcp_Method="tools/list", **version) == (200, None)
    assert post(listing, Mcp_Method="tools/call", **version) == (400, -32020)
    assert post(listing, Mcp_Method="tools/list") == (400, -32020)
    assert post(request("ping", _meta=META), Mcp_Method="ping", **version) == (404, -32601)


def test_the_rust_clients_probe_falls_back_to_a_handshake(server):
    """It takes a list of revisions, or an error that only the newest has, as the last word."""
    headers = {"MCP-Protocol-Version": STATELESS, "Mcp-Method": "server/discover"}
    probe = request("server/discover", 0, _meta=META)
    refusal = server.http.post("/mcp", json=probe, headers=headers).json()
    assert (refusal["id"], refusal["error"]["code"]) == (0, -32601)
    assert "/mcp?stateless" in refusal["error"]["message"]
    offer = server.http.post("/mcp?stateless", json=probe, headers=headers).json()
    assert offer["result"]["supportedVersions"][0] == STATELESS


NOTIFICATION = {"jsonrpc": "2.0", "method": "notifications/initialized"}


def cell(number, code):
    return request("tools/call", number, name="run_python", arguments={"code": code})


@pytest.mark.parametrize("transport", ["stdio", "http"])
def test_a_batch_is_answered_in_one_array(server, transport):
    hello = request("initialize", protocolVersion="2025-03-26")
    batch = [cell(1, "x = 6"), NOTIFICATION, cell(2, "x * 7"), [], request("no/such", 3)]
    messages = [[request("ping")] * 101, [NOTIFICATION], batch]
    if transport == "stdio":
        lines = cinderbox("mcp", stdin="\n".join(map(json.dumps, [hello, *messages]))).stdout
        _, too_many, answers = map(json.loads, lines.splitlines())
    else:
        session = {"Mcp-Session-Id": server.http.post("/mcp", json=hello).headers["Mcp-Session-Id"]}
        responses = [server.http.post("/mcp", json=each, headers=session) for each in messages]
        assert [each.status_code for each in responses] == [400, 202, 200]
        too_many, answers = responses[0].json(), responses[2].json()

    by_id = {answer["id"]: answer for answer in answers}
    assert "100 messages" in too_many["error"]["message"]
    assert by_id.keys() == {1, 2, 3, None}
    assert by_id[2]["result"]["content"][0]["text"] == "42"
    assert (by_id[3]["error"]["code"], by_id[None]["error"]["code"]) == (-32601, -32600)


def test_a_client_that_leaves_stops_its_whole_batch(server):
    hello = server.http.post("/mcp", json=request("initialize", protocolVersion="2025-03-26"))
    session = {"Mcp-Session-Id": hello.headers["Mcp-Session-Id"]}

    def text(name, **arguments):
        answer = server.http.post(
            "/mcp", json=request("tools/call", 9, name=name, arguments=arguments), headers=session
        )
        return answer.json()["result"]["content"][0]["text"]

    batch = [
        cell(1, "x = 1; import time; open('began', 'w').write('yes'); time.sleep(600)"),
        cell(2, "x = 2"),
    ]
    with wire.post(server, "/mcp", batch, f"Mcp-Session-Id: {session['Mcp-Session-Id']}"):
        wait_until(lambda: text("read_file", path="began") == "yes")
    assert text("run_python", code="x").startswith("1\n")
