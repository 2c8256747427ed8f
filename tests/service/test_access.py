"""Only the owner can submit code, and a bad request harms nobody else."""

import contextlib
import json
import os
import select
import socket
import ssl
import stat
import subprocess
from pathlib import Path

import httpx
import pytest
import wire
from harness import cinderbox
from server import TOKEN, serve

JOB = {"code": "print('ran')"}


@pytest.fixture(scope="module")
def strict():
    """A server with small limits, on which no request of these tests may start a run."""
    limits = ["--max-body", "64k", "--max-upload", "128k"]
    with serve(*limits, "--allow-host", "box.test,*.svc", "--allow-origin", "app://desk") as server:
        yield server
        assert server.metric("run_duration_seconds_count") == 0
        assert server.metric("runs_cancelled_total") == 0
        assert server.run(**JOB)["stdout"] == "ran\n"
        assert TOKEN not in server.log()


def refusal(response):
    return response.status_code, response.json()["error"]["code"]


@pytest.mark.parametrize(
    "authorization",
    [
        None,
        "Bearer",
        "Bearer x",
        f"Bearer {TOKEN[:-1]}",
        f"Bearer {TOKEN * 2}",
        TOKEN,
        "Basic Og==",
    ],
)
@pytest.mark.parametrize("path", ["/v1/run", "/v1/sessions", "/metrics", "/no/such/route"])
def test_a_missing_or_wrong_token_is_refused(strict, path, authorization):
    with strict.client(headers={"Authorization": authorization} if authorization else {}) as http:
        response = http.post(path, json=JOB)
    assert refusal(response) == (401, "unauthorized")
    assert response.headers["WWW-Authenticate"] == "Bearer"


def test_the_token_may_be_the_basic_password(strict):
    assert strict.http.get("/metrics", auth=("anybody", TOKEN)).status_code == 200
    assert strict.http.get("/metrics", auth=(TOKEN, "wrong")).status_code == 401


@pytest.mark.parametrize(
    "host", ["evil.test", "localhost.evil.test", "127.0.0.1.evil.test", "box.test.x", "[::1", "a:b"]
)
def test_a_foreign_host_is_refused(strict, host):
    response = strict.http.post("/v1/run", json=JOB, headers={"Host": host})
    assert refusal(response) == (403, "forbidden_host")


@pytest.mark.parametrize("host", ["LocalHost:1", "10.1.2.3", "[::1]:80", "box.test:8", "a.b.svc"])
def test_addresses_and_listed_hosts_are_served(strict, host):
    assert strict.http.get("/metrics", headers={"Host": host}).status_code == 200


@pytest.mark.parametrize("origin", ["null", "http://evil.test", "http://localhost"])
def test_an_unlisted_origin_is_refused(strict, origin):
    response = strict.http.post("/v1/run", json=JOB, headers={"Origin": origin})
    assert refusal(response) == (403, "forbidden_origin")


def test_a_listed_origin_is_served_without_cors_headers(strict):
    response = strict.http.get("/metrics", headers={"Origin": "app://desk"})
    assert response.status_code == 200
    assert not any(name.startswith("access-control") for name in response.headers)


@pytest.mark.parametrize(
    "headers",
    [
        {},
        {"Content-Type": "text/plain"},
        {"Content-Type": "application/json-seq"},
        {"Content-Type": "application/json", "Content-Encoding": "gzip"},
    ],
)
def test_a_body_must_be_declared_as_plain_json(strict, headers):
    response = strict.http.post("/v1/run", content=json.dumps(JOB), headers=headers)
    assert refusal(response) == (415, "unsupported_media_type")


@pytest.mark.parametrize(
    ("path", "body", "named"),
    [
        ("/v1/run", b"{", "invalid JSON"),
        ("/v1/run", b'{"code": "\xff"}', "invalid JSON"),
        ("/v1/run", b"[" * 50_000, "invalid JSON"),
        ("/v1/run", b"[]", "object"),
        ("/v1/run", b"", "'code'"),
        ("/v1/run", b'{"code": 1}', "'code'"),
        ("/v1/run", b'{"code": "1", "timeuot": 1}', "'timeuot'"),
        ("/v1/run", b'{"code": "1", "timeout": "1"}', "'timeout'"),
        ("/v1/run", b'{"code": "1", "timeout": 0}', "'timeout'"),
        ("/v1/run", b'{"code": "1", "files": {"a": "?"}}', "'files'"),
        ("/v1/run", b'{"code": "1", "files": {"../a": ""}}', "'files'"),
        ("/v1/run", b'{"code": "1", "environment": {"A=B": ""}}', "'environment'"),
        ("/v1/check", b'{"reply": "1", "static": 1}', "'static'"),
        ("/v1/sessions", b'{"preload": "numpy"}', "'preload'"),
        ("/v1/sessions", b'{"idle_timeout": -1}', "'idle_timeout'"),
        ("/v1/sessions/any/exec", b'{"command": []}', "'command'"),
        ("/v1/sessions/a%00b/exec", b'{"command": "true"}', "URL"),
        ("/v1/sessions/%ff/exec", b'{"command": "true"}', "URL"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_malformed_request_gets_a_400_that_names_the_cause(strict, path, body, named):
    response = strict.http.post(path, content=body, headers={"Content-Type": "application/json"})
    assert refusal(response) == (400, "invalid_request")
    assert named in response.json()["error"]["message"]


def test_unknown_routes_and_methods(strict):
    assert refusal(strict.http.get("/v1/runs")) == (404, "not_found")
    assert refusal(strict.http.get("/" + "a" * 5000)) == (414, "too_large")
    response = strict.http.put("/v1/sessions")
    assert refusal(response) == (405, "method_not_allowed")
    assert response.headers["Allow"] == "POST, GET"


@pytest.mark.parametrize(
    "headers",
    [
        ["Content-Length: 12", "Content-Length: 0"],
        ["Content-Length: 12", "Transfer-Encoding: chunked"],
        ["Transfer-Encoding: gzip"],
        ["Content-Length: 12", "Host: evil.test"],
        ["Content-Length: -12"],
    ],
)
def test_an_ambiguous_head_is_refused_and_ends_the_connection(strict, headers):
    with wire.connect(strict) as connection:
        connection.sendall(wire.head(strict, *headers) + b'{"code":"1"}')
        response = wire.answer(connection)
        assert (response.status, response.will_close) == (400, True)


@pytest.mark.parametrize("chunked", [False, True])
def test_a_body_past_its_limit_is_refused_by_name(strict, chunked):
    def send(method, path, size):
        data = b" " * size
        headers = {"Content-Type": "application/json"}
        content = iter([data]) if chunked else data
        response = strict.http.request(method, path, content=content, headers=headers)
        assert refusal(response) == (413, "too_large")
        return response.json()["error"]["message"]

    assert "--max-body" in send("POST", "/v1/run", 65_537)
    assert "--max-upload" in send("PUT", "/v1/sessions/any/files/a", 3_000_000)


def test_a_huge_body_is_refused_before_it_is_sent(strict):
    with wire.connect(strict) as connection:
        connection.sendall(wire.head(strict, f"Content-Length: {10**12}"))
        assert wire.answer(connection).status == 413


def test_bodies_in_progress_are_bounded_together():
    with serve("--max-body", "1M", "--max-upload", "1M") as server, contextlib.ExitStack() as stack:

        def announce_body():
            connection = stack.enter_context(wire.connect(server))
            connection.sendall(wire.head(server, "Content-Length: 1048576", "Expect: 100-continue"))
            return int(connection.recv(4096).split()[1])

        assert [announce_body() for _ in range(9)] == [100] * 8 + [429]


@pytest.mark.parametrize("stage", ["silent", "head", "body"])
def test_a_slow_client_is_dropped(stage):
    with serve("--client-timeout", "0.3") as server, wire.connect(server) as connection:
        request = wire.head(server, "Content-Length: 10000")
        connection.sendall({"silent": b"", "head": request[:-4], "body": request}[stage])
        with contextlib.suppress(ConnectionError):
            for _ in range(1000):
                if select.select([connection], [], [], 0.02)[0]:
                    break
                connection.sendall(b"" if stage == "silent" else b" ")
            connection.settimeout(0)
            assert connection.recv(1) == b""


def test_a_slow_program_is_not_a_slow_client():
    with serve("--client-timeout", "0.3") as server:
        assert server.run("import time; time.sleep(1.5)")["status"] == "ok"


def test_connections_past_the_limit_wait_their_turn():
    with serve("--max-connections", "2") as server:
        first, second = wire.connect(server), wire.connect(server)
        with first, second, wire.post(server, "/v1/run", JOB) as third:
            assert not select.select([third], [], [], 0.5)[0]
            first.close()
            assert wire.answer(third).status == 200


def test_without_a_token_one_is_made_up_and_never_logged():
    with serve("--log-level", "debug", token=None) as server:
        assert len(server.token) >= 32
        assert server.run(**JOB)["stdout"] == "ran\n"
        assert server.http.get("/metrics", auth=("", "")).status_code == 401
        assert server.token not in server.log()


def test_a_token_read_from_a_file_may_end_in_a_newline():
    with serve(token="secret\r\n", headers={"Authorization": "Bearer secret"}) as server:
        assert server.http.get("/metrics").status_code == 200


def test_no_auth_still_keeps_browsers_out():
    with serve("--no-auth", token=None) as server:
        assert server.run(**JOB)["stdout"] == "ran\n"
        assert server.http.post("/v1/run", json=JOB, headers={"Origin": "null"}).status_code == 403


def test_a_unix_socket_is_private_and_replaces_only_a_stale_one(tmp_path_factory):
    path = tmp_path_factory.mktemp("s") / "s"
    with socket.socket(socket.AF_UNIX) as stale:
        stale.bind(str(path))
    with serve("--listen", f"unix:{path}") as server:
        assert stat.S_IMODE(path.stat().st_mode) == 0o600
        second = cinderbox("serve", "--listen", f"unix:{path}", "--exit-with-stdin")
        assert b"already in use" in second.stderr
        assert server.run(**JOB)["stdout"] == "ran\n"


def test_a_file_at_the_socket_path_is_left_alone(tmp_path_factory):
    path = tmp_path_factory.mktemp("s") / "notes"
    path.write_text("mine")
    assert cinderbox("serve", "--listen", f"unix:{path}", "--exit-with-stdin").returncode != 0
    assert path.read_text() == "mine"


def test_tls(tmp_path):
    cert, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    names = ["-addext", "subjectAltName=IP:127.0.0.1", "-out", cert, "-keyout", key]
    subprocess.run([*request.split(), *names], check=True, capture_output=True)
    trust = ssl.create_default_context(cafile=cert)

    with serve("--tls-cert", cert, "--tls-key", key, verify=trust) as server:
        assert server.url.startswith("https://")
        code = f"print('x' * 500_000) # {'y' * 500_000}"
        assert server.run(code)["stdout"] == "x" * 500_000 + "\n"
        with pytest.raises(httpx.TransportError):
            server.http.get(server.url.replace("https", "http") + "/health")

    swapped = cinderbox("serve", "--listen", "127.0.0.1:0", "--tls-cert", key, "--tls-key", cert)
    assert (swapped.returncode, b"PEM" in swapped.stderr) == (2, True)


def test_the_process_that_parses_http_is_not_root(server):
    server.run("print('x' * 100_000)")  # starts a worker thread
    for task in Path(f"/proc/{server.process.pid}/task").iterdir():
        with contextlib.suppress(FileNotFoundError):
            lines = (task / "status").read_text().splitlines()
            status = {name: value.split() for name, value in (x.split(":", 1) for x in lines)}
            assert "0" not in status["Uid"]
            assert int(status["CapPrm"][0], 16) == 0
            if os.geteuid() == 0:
                assert "0" not in status["Gid"] + status["Groups"]


@pytest.mark.parametrize("address", ["8080", ":8080", "127.0.0.1:99999", "127.0.0.1:x", "unix:"])
def test_a_bad_address_is_wrong_usage(address):
    done = cinderbox("serve", "--listen", address, "--exit-with-stdin")
    assert (done.returncode, b"--listen takes" in done.stderr) == (2, True)
