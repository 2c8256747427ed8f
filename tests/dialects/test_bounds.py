"""What the dialects keep after a request is over is bounded for the whole server."""

import http.client

import pytest
import wire
from harness import wait_until
from server import serve

AZURE = "/azure/executions?api-version=2025-10-02-preview&identifier=bounds"
LARGE = "x" * 1_000_000  # eight of these fit in eight times --max-body


class Devbox:
    def __init__(self, server):
        self.http = server.http
        self.path = f"/v1/devboxes/{self.http.post('/v1/devboxes').raise_for_status().json()['id']}"

    def start(self, command, **fields):
        """The path of the execution."""
        answer = self.http.post(f"{self.path}/execute_async", json={"command": command, **fields})
        return f"{self.path}/executions/{answer.raise_for_status().json()['execution_id']}"

    def show(self, execution):
        return self.http.get(execution, params={"last_n": 1}).raise_for_status().json()

    def run(self, command):
        execution = self.start(command)
        wait_until(lambda: self.show(execution)["status"] == "completed", 120)
        return execution

    def has(self, name):
        return self.http.post(f"{self.path}/download_file", json={"path": name}).is_success


def printing(mib):
    return f"yes $(seq 99) | head -c {mib}M"


@pytest.fixture
def tight_server():
    with serve("--max-body", "1M") as server:
        yield server


def test_past_the_total_the_command_that_printed_most_is_stopped():
    with serve() as server:
        executions = []
        for mib in 1, 60, 50, 50, 50, 50:
            box = Devbox(server)
            executions.append(box.start(f"{printing(mib)}; touch done; sleep 600"))
            wait_until(lambda box=box: box.has("done"), 120)
        loudest = executions.pop(1)
        wait_until(lambda: box.show(loudest)["status"] == "completed")
        assert box.show(loudest)["exit_status"] == 137
        assert "more than 256 MiB together" in box.show(loudest)["stderr"]
        assert {box.show(each)["status"] for each in executions} == {"running"}


def test_a_stalled_reader_does_not_keep_a_displaced_output():
    with serve() as server, wire.connect(server) as connection:
        box = Devbox(server)
        target = f"GET {box.run(printing(60))}/stream_stdout_updates"
        connection.sendall(wire.head(server, target=target))
        stream = wire.answer(connection)
        assert stream.status == 200
        for _ in range(2):
            box.run(f"{printing(50)}; {printing(50)} >&2")
        with pytest.raises((http.client.IncompleteRead, ConnectionResetError)):
            stream.read()
        assert server.http.get(target.removeprefix("GET ")).status_code == 410


def test_the_commands_of_a_forgotten_devbox_go_with_it(server):
    def repeat():
        return box.http.post(f"{box.path}/execute", json={"command": "true", "command_id": "one"})

    box = Devbox(server)
    repeat()
    box.http.post(f"{box.path}/shutdown")
    assert repeat().status_code == 200
    for _ in range(1024):
        box.http.post(f"{Devbox(server).path}/shutdown")
    assert repeat().status_code == 404


def assert_fills(send):
    answers = [send() for _ in range(9)]
    assert [answer.status_code for answer in answers] == [200] * 8 + [429]
    assert "8 MiB of input" in answers[-1].text
    return answers[:-1]


def test_unread_input_is_bounded_across_commands(tight_server):
    box = Devbox(tight_server)
    executions = []

    def send():
        executions.append(box.start("sleep 600", attach_stdin=True))
        return box.http.post(f"{executions[-1]}/send_std_in", json={"text": LARGE})

    assert_fills(send)
    box.http.post(f"{executions[0]}/kill").raise_for_status()
    assert send().status_code == 200


def test_the_mounts_of_starting_devboxes_are_bounded(tight_server):
    def send(*commands):
        fields = {"file_mounts": {"a": LARGE}, "launch_parameters": {"launch_commands": commands}}
        route = "/v1/devboxes" + ("" if commands else "/create_and_await_running")
        return tight_server.http.post(route, json=fields)

    first, *_ = assert_fills(lambda: send("sleep 600"))
    tight_server.http.post(f"/v1/devboxes/{first.json()['id']}/shutdown").raise_for_status()
    # One that is running has given its share back.
    assert [send().json()["status"] for _ in range(2)] == ["running"] * 2


def test_queued_azure_executions_are_bounded(tight_server):
    def send(code, kind):
        fields = {"code": code, "stdin": LARGE, "executionType": kind}
        return tight_server.http.post(AZURE, json=fields)

    assert {send("1", "Synchronous").status_code for _ in range(10)} == {200}
    assert_fills(lambda: send("import time; time.sleep(200)", "Asynchronous"))


def test_the_name_of_a_sandbox_is_bounded(server):
    answer = server.http.get("/list/", headers={"X-Sandbox-ID": "x" * 254})
    assert answer.status_code == 400
    assert "253 bytes" in answer.text
