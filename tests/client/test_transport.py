"""A client with a URL: real servers, broken ones, and the parser under both."""

import asyncio
import contextlib
import random
import socket
import subprocess
import threading

import pytest
from cinderbox import Client, ConfigurationError, NotFoundError, RequestError, UnavailableError
from cinderbox._http import Events, Response
from harness import wait_until
from server import TOKEN, serve


@contextlib.contextmanager
def impostor(*answers):
    """Gives each connection one answer and hangs up; for None, it stays silent."""
    requests, connections = [], []

    def work():
        for answer in answers:
            connections.append(listener.accept()[0])
            requests.append(connections[-1].recv(65536))
            if answer is not None:
                connections[-1].sendall(answer)
                connections[-1].close()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=work, daemon=True).start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}", requests
    for connection in connections:
        connection.close()


BAD_GATEWAY = b"HTTP/1.1 502 Bad Gateway\r\nConnection: close\r\n\r\n<html>"


def test_the_same_code_uses_a_remote_server(monkeypatch):
    with serve() as server:
        monkeypatch.setenv("CINDERBOX_TOKEN", f"{TOKEN}\n")
        with Client(f"{server.url}/") as client, client.session(preload=[]) as session:
            assert client.run("print(1)").stdout == "1\n"
            assert session.run("1 + 1").value == "2"
        assert server.metric("sessions") == 0
        with pytest.raises(ConfigurationError, match="token"):
            Client(server.url, token="wrong")
        with pytest.raises(ConfigurationError):
            Client(f"{server.url}/v1")


@pytest.mark.parametrize(
    ("url", "options"),
    [
        ("localhost:8080", {}),
        ("", {}),
        ("ftp://127.0.0.1:1", {}),
        ("http://127.0.0.1:port", {}),
        ("http://user:secret@127.0.0.1:1", {}),
        ("http://127.0.0.1:1/a\r\nX: secret", {}),
        ("http://127.0.0.1:1", {"token": "secret\r\nX: y"}),
        ("http://127.0.0.1:1", {"backend": "local"}),
        ("http://127.0.0.1:1", {"memory": "1G"}),
    ],
)
def test_a_misconfiguration_fails_at_once_and_shows_no_secret(url, options):
    with pytest.raises(ConfigurationError) as raised:
        Client(url, **options)
    assert "secret" not in str(raised.value)


def test_a_server_may_be_down_come_up_and_go_away(tmp_path):
    url = f"unix:{tmp_path}/socket"
    with Client(url, token=TOKEN) as client:
        for _ in range(2):
            down = client.execute_code("print(1)")
            assert (down["success"], down["exit_status"]) == (False, 125)
            assert "cannot connect" in down["error"]
            assert [each.status for each in client.map(["1", "2"])] == ["unavailable"] * 2
            with pytest.raises(UnavailableError):
                client.run("print(1)")
            with serve("--listen", url, "--user", "root"):
                assert client.execute_code("print(1)")["success"]


def test_tls_is_verified(tmp_path, monkeypatch):
    cert, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    names = "-addext", "subjectAltName=IP:127.0.0.1"
    command = ["openssl", *request.split(), *names, "-out", cert, "-keyout", key]
    subprocess.run(command, check=True, capture_output=True)
    with serve("--tls-cert", cert, "--tls-key", key) as server:
        with pytest.raises(ConfigurationError, match="SSL_CERT_FILE"):
            Client(server.url, token=TOKEN)
        monkeypatch.setenv("SSL_CERT_FILE", str(cert))
        with Client(server.url, token=TOKEN) as client:
            code, files = "print(open('a').read()[:500_000])", {"a": b"x" * 5_000_000}
            assert len(client.run(code, files=files).stdout) == 500_001
            assert len(asyncio.run(client.aio.run(code, files=files)).stdout) == 500_001
            assert [each.stdout for each in client.map(["print(1)"] * 9)] == ["1\n"] * 9


def test_refusals_keep_their_meaning():
    with serve("--max-body", "1K") as server, Client(server.url, token=TOKEN) as client:
        with pytest.raises(RequestError, match="--max-body"):
            client.run("#" * 10_000_000)
        with client.session(idle_timeout=0.2, preload=[]) as session:
            wait_until(lambda: server.metric("sessions") == 0)
            with pytest.raises(NotFoundError):
                session.run("1")


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (b"", "closed before"),
        (b"HTTP/1.1 200 OK\r\nContent-Length: 50\r\n\r\n{", "closed before"),
        (b"HTTP/1.1 200 OK\r\n\r\n<html>", "not JSON"),
        (b"SSH-2.0-OpenSSH\r\n", "not HTTP"),
        (BAD_GATEWAY, "HTTP 502"),
        (None, "silent"),
    ],
)
def test_a_broken_answer_is_unavailable_and_code_is_not_sent_again(answer, cause):
    with impostor(BAD_GATEWAY, answer, answer) as (url, requests):
        with Client(f"{url}/behind/proxy", patience=0.3) as client:
            assert cause in client.execute_code("1", timeout=0.01)["error"]
            assert cause in next(client.map(["1"], timeout=0.01)).error
        wait_until(lambda: len(requests) == 3)
        assert [each.split()[1] for each in requests[1:]] == [b"/behind/proxy/v1/run"] * 2


@pytest.mark.parametrize("answer", [b"404 Not Found\r\n\r\n<html>", b"200 OK\r\n\r\n[]"])
def test_another_kind_of_server_is_a_misconfiguration(answer):
    with impostor(b"HTTP/1.0 " + answer) as (url, _), pytest.raises(ConfigurationError):
        Client(url)


BODY = b': quiet\n\nevent: stdout\ndata: {"text": "a: b\\n\\n"}\n\nevent: result\ndata: 1\n\n'


@pytest.mark.parametrize(
    "answer",
    [
        b"HTTP/1.1 200 OK\r\ncontent-LENGTH:%d\r\n\r\n%s" % (len(BODY), BODY),
        b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
        b"A;x=y\r\n%s\r\n%x\r\n%s\r\n0\r\nTrailer: 1\r\n\r\n"
        % (BODY[:10], len(BODY) - 10, BODY[10:]),
    ],
)
def test_an_answer_is_read_alike_however_it_is_cut(answer):
    chance = random.Random(1)
    for longest in [1, *range(2, 200)]:
        response, rest, seen = Response(), answer, []
        events = Events(response.body)
        while rest:
            assert not response.done
            size = chance.randint(1, longest)
            response.feed(rest[:size])
            seen += events.take()
            rest = rest[size:]
        assert (response.status, response.done, response.keeps_alive) == (200, True, True)
        assert seen == [("stdout", {"text": "a: b\n\n"}), ("result", 1)]
