"""Every route of every dialect, with Alice's ids and Bob's token.

The routes are read from the tables in the source. A new one fails the walk until Alice's request
works and Bob's does not, or it is listed here as naming nothing.
"""

import json
import re
import struct
from dataclasses import dataclass

import pytest
from harness import ROOT
from scripted_model import Say
from tenancy import as_tenant

SECRET = "the-content-that-only-alice-has"
DIALECTS = ROOT / "src/dialects"
AZURE = {"api-version": "2025-10-02-preview"}
MCP_HELLO = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test"}}
READ = "print(open('secret.txt').read())"
WAITING = {"process": {"tag": "waiting"}}
# By the end of the pattern. A route that is not here gets an empty object.
BODIES = {
    "/run": {"code": READ},
    "/exec": {"command": "cat secret.txt"},
    "/execute": {"command": "cat secret.txt"},
    "/execute_async": {"command": "cat secret.txt"},
    "/execute_sync": {"command": "cat secret.txt"},
    "/code/execute": {
        "properties": {"codeInputType": "inline", "executionType": "synchronous", "code": READ}
    },
    "/executions": {"codeInputType": "Inline", "executionType": "Synchronous", "code": READ},
    "/v1/tool_calls/{id}": {"value": 1},
    "/v1/devboxes/{id}/wait_for_status": {"statuses": ["running"]},
    "{execution}/wait_for_status": {"statuses": ["running", "completed"]},
    "/send_std_in": {"text": "x"},
    "/read_file_contents": {"file_path": "secret.txt"},
    "/write_file_contents": {"file_path": "new.txt", "contents": "x"},
    "/download_file": {"path": "secret.txt"},
    "/timeout": {"timeout": 3600},
    "/process.Process/Start": {"process": {"cmd": "cat", "args": ["secret.txt"]}},
    "/process.Process/Connect": {"process": {"tag": "none"}},
    "/StreamInput": {"start": WAITING},
    "/SendInput": WAITING | {"input": {"stdin": "eA=="}},
    "/CloseStdin": WAITING,
    "/SendSignal": WAITING | {"signal": "SIGNAL_SIGKILL"},
    "/Stat": {"path": "secret.txt"},
    "/ListDir": {"path": "."},
    "/MakeDir": {"path": "made"},
    "/Move": {"source": "made", "destination": "moved"},
    "/Remove": {"path": "moved"},
    "/mcp": {
        "jsonrpc": "2.0",
        "id": 2,
        "method": "tools/call",
        "params": {"name": "run_python", "arguments": {"code": READ}},
    },
}
ENDINGS = "/restore", "/shutdown", "/kill", "/CloseStdin", "/SendSignal", "/Remove"
LAST_ENDINGS = "/stopSession", "/pause", "/sandboxes/{id}"
# There the client names the session, so Bob gets one of his own.
NAMED = "azure", "execute"
# These list, create, describe or refuse. The ids that a body may have are tried further down.
NAME_NOTHING = {
    "ask": "/v1/ask",
    "e2b": "/sandboxes /v2/sandboxes /snapshots /{rest...} /filesystem.Filesystem/WatchDir",
    "fusion": "/run_code /v1/ping",
    "native": "/v1/run /v1/check /v1/describe /v1/sessions /v1/snapshots",
    "openai": "/v1/containers /v1/files /v1/responses",
    "operator": "/health /metrics /openapi.json",
    "runloop": "/v1/devboxes /v1/devboxes/create_and_await_running",
}


@dataclass(frozen=True)
class Route:
    dialect: str
    method: str
    pattern: str
    details: str

    def place(self):
        """Reading comes first. Destroying comes last, and what lies in a thing before the thing."""
        if self.method == "GET":
            return 0, 0
        destroys = self.method == "DELETE" or self.pattern.endswith(ENDINGS)
        return 3 if self.pattern.endswith(LAST_ENDINGS) else 1 + destroys, -len(self.pattern)

    @property
    def names_nothing(self):
        return self.pattern in NAME_NOTHING.get(self.dialect, "").split()


def read_routes():
    for path in sorted(DIALECTS.glob("**/*.c")):
        source = path.read_text()
        macros = dict(re.findall(r"(?m)^#define (\w+) (.*)", source))

        def expand(text, macros=macros):
            words = re.findall(r'"([^"]*)"|(\w+)', text)
            return "".join(expand(macros[name]) if name else literal for literal, name in words)

        dialect = path.relative_to(DIALECTS).parts[0].removesuffix(".c")
        for table in re.findall(r"(?s)const Route \w+\[\] = \{(.*?)\n\};", source):
            for method, pattern, rest in re.findall(
                r'(?s)\{ "([A-Z*]+)", ([^,]+),(.*?) \},', table
            ):
                yield Route(dialect, method.replace("*", "GET"), expand(pattern), rest)


@dataclass(frozen=True)
class Thing:
    """Something of Alice's. `inner` is the id of something in it."""

    dialect: str
    id: str
    inner: str = "none"

    def twin(self):
        """One that never was."""
        return Thing(self.dialect, self.id[:-8] + "0" * 8, self.inner)


def ok(response):
    assert response.is_success, response.text
    return response


def make_native(alice):
    session = alice.open_session(preload=[], undoable=True)
    ok(alice.http.put(f"/v1/sessions/{session}/files/secret.txt", content=SECRET))
    alice.run("x = 1", session)
    snapshot = ok(alice.http.post(f"/v1/sessions/{session}/snapshots")).json()["id"]
    return [Thing("native", session, snapshot), Thing("native", snapshot)]


def make_openai(http, model):
    upload = {"file": ("secret.txt", SECRET)}
    file = ok(http.post("/v1/files", files=upload, data={"purpose": "user_data"})).json()["id"]
    container = ok(http.post("/v1/containers", json={"name": SECRET})).json()["id"]
    inner = ok(http.post(f"/v1/containers/{container}/files", files=upload)).json()["id"]
    model.script(Say(SECRET))
    response = ok(http.post("/v1/responses", json={"model": "m", "input": "Hi."})).json()["id"]
    return [Thing("openai", file), Thing("openai", container, inner), Thing("openai", response)]


def make_runloop(http):
    devbox = ok(http.post("/v1/devboxes/create_and_await_running", json={})).json()["id"]
    command = {"command": f"echo {SECRET} | tee secret.txt"}
    execution = ok(http.post(f"/v1/devboxes/{devbox}/execute", json=command)).json()
    return [Thing("runloop", devbox, execution["execution_id"])]


def make_named(http):
    """In these the client names the session, so Bob may well choose the same name."""
    name, upload = "session-of-alice", {"file": ("secret.txt", SECRET)}
    ok(http.post("/upload", files=upload, headers={"X-Sandbox-ID": name}))
    query = AZURE | {"identifier": name}
    ok(http.post("/azure/pool/files", files=upload, params=query))
    execution = ok(http.post("/azure/pool/executions", json=BODIES["/executions"], params=query))
    return [Thing("execute", name), Thing("azure", name, execution.json()["id"])]


def make_mcp(http):
    hello = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": MCP_HELLO}
    session = ok(http.post("/mcp", json=hello)).headers["Mcp-Session-Id"]
    write = {"name": "write_file", "arguments": {"path": "secret.txt", "content": SECRET}}
    ok(
        http.post(
            "/mcp", json=BODIES["/mcp"] | {"params": write}, headers={"Mcp-Session-Id": session}
        )
    )
    return [Thing("mcp", session)]


def as_stream(message, headers):
    """One message of the Connect protocol."""
    text = json.dumps(message).encode()
    kind = {"Content-Type": "application/connect+json"}
    return {"content": struct.pack("!BI", 0, len(text)) + text, "headers": headers | kind}


def open_e2b(http):
    terms = {"templateID": "base", "timeout": 3600}
    return ok(http.post("/sandboxes", json=terms)).json()


def make_e2b(http):
    sandbox = open_e2b(http)["sandboxID"]
    daemon = {"E2b-Sandbox-Id": sandbox}
    ok(http.post("/files", files={"file": ("secret.txt", SECRET)}, headers=daemon))
    snapshot = ok(http.post(f"/sandboxes/{sandbox}/snapshots", json={})).json()["snapshotID"]
    context = ok(http.post("/contexts", json={"language": "bash"}, headers=daemon)).json()["id"]
    command = {"process": {"cmd": "sleep", "args": ["3600"]}, "tag": "waiting"}
    with http.stream("POST", "/process.Process/Start", **as_stream(command, daemon)) as events:
        assert b"pid" in next(events.iter_bytes())
    return [Thing("e2b", sandbox, context), Thing("e2b", snapshot.removesuffix(":default"))]


def send(http, route, thing):
    """Names the thing wherever the route's dialect looks for a name."""
    is_inner = route.dialect == "azure" or route.pattern.startswith("/contexts")
    values = {"id": thing.inner if is_inner else thing.id, "pool...": "pool"}
    values |= {"path...": "" if route.pattern.startswith("/list") else "secret.txt"}
    values |= {"rest...": "secret.txt/content" if route.method == "GET" else "secret.txt"}
    path = re.sub(r"\{(.*?)\}", lambda name: values.get(name[1], thing.inner), route.pattern)
    options = {
        "azure": {"params": AZURE | {"identifier": thing.id}},
        "e2b": {"headers": {"E2b-Sandbox-Id": thing.id}, "params": {"path": "secret.txt"}},
        "execute": {"headers": {"X-Sandbox-ID": thing.id}},
        "mcp": {"headers": {"Mcp-Session-Id": thing.id}},
    }.get(route.dialect, {})
    endings = [ending for ending in BODIES if route.pattern.endswith(ending)]
    body = BODIES[max(endings, key=len)] if endings else {}
    if "BODY_FORM" in route.details:
        options |= {"files": {"file": ("secret.txt", "x")}}
        options |= {"data": {"path": "secret.txt"}} if route.dialect == "runloop" else {}
    elif route.dialect == "e2b" and "BODY_RAW" in route.details:
        options |= as_stream(body, options["headers"])
    elif (route.dialect, route.pattern) == ("e2b", "/execute"):
        options["json"] = {"code": READ}
    elif route.pattern.endswith("/restore"):
        options["json"] = {"snapshot": thing.inner}
    elif route.method in ("POST", "PUT"):
        options["json"] = body
    return http.request(route.method, path, **options)


@pytest.fixture(scope="module")
def alice(server):
    return as_tenant(server, "alice")


@pytest.fixture(scope="module")
def bob(server):
    return as_tenant(server, "bob")


def test_the_routes_that_are_found_are_all_there_are(alice):
    routes = list(read_routes())
    listed = re.findall(r"&(\w+)_dialect", (DIALECTS / "dialects.c").read_text())
    assert {route.dialect for route in routes} == set(listed)
    sources = "".join(path.read_text() for path in DIALECTS.glob("**/*.c"))
    assert len(routes) == len(re.findall(r'\{\s*"(?:GET|HEAD|POST|PUT|PATCH|DELETE|\*)",', sources))

    def shape(path):
        return re.sub(r"\{.*?\}", "{}", path)

    documented = alice.http.get("/openapi.json").json()["paths"]
    assert set(map(shape, documented)) <= {shape(route.pattern) for route in routes}


def test_on_every_route_anothers_id_is_one_that_never_was(alice, bob, model):
    things = make_native(alice) + make_openai(alice.http, model) + make_runloop(alice.http)
    things += make_named(alice.http) + make_mcp(alice.http) + make_e2b(alice.http)
    routes = sorted(read_routes(), key=Route.place)
    walk = [
        (route, thing)
        for route in routes
        for thing in [each for each in things if each.dialect == route.dialect] or things[:1]
    ]
    unguessable = [each.id for each in things if each.dialect not in NAMED]

    bobs = {}
    for route, thing in walk:
        if route.names_nothing and route.method != "GET":
            continue
        answer, usual = send(bob.http, route, thing), send(bob.http, route, thing.twin())
        assert answer.status_code == usual.status_code, (route, answer.text, usual.text)
        assert SECRET not in answer.text, route
        if answer.is_success:
            assert not [each for each in unguessable if each in answer.text], route
        bobs[route, thing] = answer.status_code

    # The control. It also shows that nothing of Alice's was changed or deleted.
    alices = {(route, thing): send(alice.http, route, thing) for route, thing in bobs}
    told = {route.dialect for (route, _), answer in alices.items() if SECRET in answer.text}
    assert told == {thing.dialect for thing in things}
    proven = {route for route in routes if route.names_nothing}
    for (route, thing), answer in alices.items():
        # E2B's daemons are behind a proxy, which answers 502 for a sandbox that it does not know.
        not_found = (404, 502) if route.dialect == "e2b" else (404,)
        is_hers = answer.is_success and (bobs[route, thing] in not_found or route.dialect in NAMED)
        if is_hers or answer.status_code == bobs[route, thing] == 501:
            proven.add(route)
    unproven = [
        (route.method, route.pattern, bobs[route, thing], answer.text)
        for (route, thing), answer in alices.items()
        if route not in proven and route.pattern != "/v1/tool_calls/{id}"  # which is tried below
    ]
    assert unproven == [], "\n".join(map(str, unproven))


def test_e2bs_other_credentials_open_nothing_of_anothers(alice, bob, server):
    hers, his = open_e2b(alice.http), open_e2b(bob.http)
    with server.client(headers={"E2b-Sandbox-Id": hers["sandboxID"]}) as anybody:
        statuses = [
            anybody.get("/contexts", headers={name: credential}).status_code
            for name, credentials in {
                "X-API-Key": (alice.token, bob.token),
                "X-Access-Token": (hers["envdAccessToken"], his["envdAccessToken"]),
            }.items()
            for credential in credentials
        ]
    assert statuses == [200, 502, 200, 401]
    taken = ok(alice.http.post(f"/sandboxes/{hers['sandboxID']}/snapshots", json={"name": "ours"}))
    terms = {"templateID": taken.json()["snapshotID"]}
    assert [x.http.post("/sandboxes", json=terms).status_code for x in (bob, alice)] == [404, 201]


def test_anothers_id_in_a_body_is_not_found_either(alice, bob, model):
    _, snapshot = make_native(alice)
    file, container, response = make_openai(alice.http, model)
    tool = {"type": "code_interpreter", "container": container.id}
    question = {"model": "m", "input": "Hi."}
    assert bob.run(READ, snapshot=snapshot.id)["error"] == f"there is no snapshot '{snapshot.id}'"
    for path in "/v1/run", "/v1/check":
        answers = [
            (answer.status_code, answer.text.replace(each.id, "ID"))
            for each in (snapshot, snapshot.twin())
            for answer in [bob.http.post(path, json={"code": READ, "snapshot": each.id})]
        ]
        assert answers[0] == answers[1]
    assert alice.run(READ, snapshot=snapshot.id)["stdout"] == f"{SECRET}\n"
    for path, body in [
        ("/v1/sessions", {"snapshot": snapshot.id}),
        ("/v1/sessions/{own}/restore", {"snapshot": snapshot.id}),
        ("/v1/containers", {"name": "n", "file_ids": [file.id]}),
        ("/v1/responses", question | {"previous_response_id": response.id}),
        ("/v1/responses", question | {"tools": [tool]}),
    ]:
        model.script(Say("Hello."))
        bobs, alices = (
            each.http.post(
                path.format(own=each.open_session(preload=[]) if "{" in path else ""), json=body
            )
            for each in (bob, alice)
        )
        assert (bobs.status_code, alices.is_success) == (404, True), (path, bobs.text, alices.text)


def test_a_tool_call_is_answered_only_by_its_tenant(alice, bob):
    job = {"code": "print(ask())", "tools": [{"name": "ask", "description": "Asks."}]}
    headers = {"Accept": "text/event-stream"}
    with alice.client().stream("POST", "/v1/run", json=job, headers=headers) as stream:
        events = (json.loads(line[5:]) for line in stream.iter_lines() if line.startswith("data:"))
        path = f"/v1/tool_calls/{next(event for event in events if 'arguments' in event)['id']}"
        assert bob.http.post(path, json={"value": "bob"}).status_code == 404
        assert alice.http.post(path, json={"value": "alice"}).status_code == 204
        assert list(events)[-1]["stdout"] == "alice\n"
