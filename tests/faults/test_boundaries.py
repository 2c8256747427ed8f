"""What is at a stated limit is served, and what is just past it is refused before it runs."""

import json

import pytest
import wire
from harness import b64, wait_until
from hosts import Host

KIB = 1024


@pytest.fixture(scope="module")
def box():
    limits = {
        "--max-code": "8K",
        "--max-body": "256K",
        "--max-upload": "32K",
        "--max-output": "1K",
        "--max-timeout": 100,
        "--max-sessions": 2,
        "--disk": "128K",
        "--jobs": 1,
        "--queue": 2,
    }
    with Host(root=False).serve(*(word for pair in limits.items() for word in pair)) as instance:
        yield instance


def outcome(box, body):
    """The status of the Result, or else of the HTTP answer; and whether the program started."""
    headers = {"Content-Type": "application/json"}
    content = body if isinstance(body, str) else json.dumps(body)
    response = box.server.http.post("/v1/run", content=content, headers=headers)
    if response.status_code != 200:
        return response.status_code, response.json()["error"]["message"]
    return response.json()["status"], response.json()["error"]


def named(path):
    return {"code": "pass", "files": {path: ""}}


BOUNDARIES = {
    "code": (lambda n: {"code": "pass".ljust(n)}, 8 * KIB, "rejected", "--max-code"),
    "test": (lambda n: {"code": "pass", "test": " " * n}, 8 * KIB, "rejected", "--max-code"),
    "body": (lambda n: '{"code": "pass"}'.ljust(n), 256 * KIB, 413, "--max-body"),
    "timeout": (lambda n: {"code": "pass", "timeout": n}, 100, "rejected", "--max-timeout"),
    "name": (lambda n: named("x" * n), 255, 400, "files"),
    "depth": (lambda n: named("/".join("x" * n)), 32, 400, "files"),
    "path": (lambda n: named(("x" * 199 + "/") * 5 + "x" * (n - 1000)), KIB, 400, "files"),
    # The program's own file takes a page.
    "inputs": (
        lambda n: {"code": "pass", "files": {"in": b64(bytes(n))}},
        124 * KIB,
        "rejected",
        "--disk",
    ),
    "flood": (
        lambda n: {"code": f"print(end='x' * {n})"},
        64 * KIB,
        "output_limit",
        "64 KiB",
    ),
}


@pytest.mark.parametrize("limit", BOUNDARIES)
def test_a_job_at_a_limit_and_just_past_it(box, limit):
    make, most, refusal, cause = BOUNDARIES[limit]
    assert outcome(box, make(most)) == ("ok", None)
    status, message = outcome(box, make(most + 1))
    assert status == refusal and cause in message


def test_output_is_cut_just_past_what_is_kept(box):
    assert box.run(f"print(end='x' * {KIB})")["truncated"] is None
    assert box.run(f"print(end='x' * {KIB + 1})")["truncated"] == {"stdout": KIB + 1}


def test_a_body_is_refused_on_its_length_before_it_is_sent(box):
    with wire.connect(box.server) as connection:
        length = f"Content-Length: {256 * KIB + 1}"
        connection.sendall(wire.head(box.server, length, "Expect: 100-continue"))
        assert wire.answer(connection).status == 413


def test_sessions_and_uploads(box):
    http = box.server.http
    sessions = [f"/v1/sessions/{box.server.open_session(preload=[])}" for _ in range(2)]
    assert http.post("/v1/sessions", json={}).status_code == 429
    assert http.put(f"{sessions[0]}/files/a", content=bytes(32 * KIB + 1)).status_code == 413
    uploads = [http.put(f"{sessions[0]}/files/{n}", content=bytes(32 * KIB)) for n in range(5)]
    assert [upload.is_success for upload in uploads] == [True] * 4 + [False]
    assert uploads[-1].status_code == 413
    for session in sessions:
        http.delete(session)


def test_the_queue_refuses_at_once_while_it_is_full(box):
    with box.held():
        waiting = [box.threads.submit(box.run, "pass") for _ in range(2)]
        wait_until(lambda: box.server.metric("runs_waiting") == 2)
        assert outcome(box, {"code": "pass"})[0] == 429
    assert [run.result()["status"] for run in waiting] == ["ok", "ok"]
