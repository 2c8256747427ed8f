"""The back end inside a real deep agent. Only the model is scripted."""

import asyncio

import pytest

pytest.importorskip("deepagents", reason="deepagents needs Python 3.11")

from cinderbox.deepagents import CinderboxSandbox
from deepagents import create_deep_agent
from langchain_openai import ChatOpenAI


@pytest.fixture
def backend(client):
    with CinderboxSandbox(client.session(preload=[])) as backend:
        yield backend


@pytest.mark.parametrize("way", ["invoke", "ainvoke"])
def test_an_agent_writes_edits_and_runs_a_program(backend, model, way):
    path = "/tmp/project/main.py"
    model.script += [
        ("write_file", {"file_path": "/usr/main.py", "content": "print(1 + 1)\n"}),
        ("write_file", {"file_path": path, "content": "print(1 + 1)\n"}),
        ("edit_file", {"file_path": path, "old_string": "1 + 1", "new_string": "6 * 7"}),
        ("execute", {"command": f"python3 {path}"}),
        ("grep", {"pattern": "6 * 7", "path": "/tmp"}),
        "Done.",
    ]
    agent = create_deep_agent(ChatOpenAI(model="scripted"), backend=backend)
    request = {"messages": ["Go."]}
    state = agent.invoke(request) if way == "invoke" else asyncio.run(agent.ainvoke(request))
    refused, _, _, ran, found = (each.text for each in state["messages"] if each.type == "tool")
    assert "permission_denied" in refused
    assert ran.startswith("42\n")
    assert path in found


def test_files_move_whole_and_each_failure_is_named(backend):
    content = bytes(range(256)) * 10_000
    uploads = backend.upload_files([("/tmp/a b/$(c)", content), ("/tmp", b""), ("", b"")])
    assert [each.error for each in uploads] == [None, "is_directory", "invalid_path"]
    backend.execute("touch /tmp/locked; chmod 0 /tmp/locked")
    good, *bad = backend.download_files(["/tmp/a b/$(c)", "/tmp/none", "/tmp", "/tmp/locked"])
    assert good.content == content
    assert [each.error for each in bad] == ["file_not_found", "is_directory", "permission_denied"]
    assert backend.execute("ls -A").output == ""


def test_an_upload_that_does_not_fit_keeps_the_file_that_it_would_replace(client):
    with CinderboxSandbox(client.session(preload=[], disk=8 << 20)) as backend:
        uploads = backend.upload_files([("/tmp/a", b"older"), ("/tmp/a", bytes(5 << 20))])
        assert [bool(each.error) for each in uploads] == [False, True]
        assert backend.download_files(["/tmp/a"])[0].content == b"older"
        assert backend.execute("ls -A").output == ""


def test_a_command_of_any_length_has_its_streams_in_order(backend):
    done = backend.execute(f"echo 1; echo 2 >&2; cat; echo 3; exit 7 # {'x' * 200_000}", timeout=0)
    assert (done.output, done.exit_code) == ("1\n2\n3\n", 7)


def test_the_model_is_told_of_a_time_limit_and_of_a_lost_session():
    with CinderboxSandbox(timeout=0.1) as backend:
        assert backend.execute("true", timeout=10**6).exit_code == 0
        stopped = backend.execute("sleep 600")
        assert (stopped.exit_code, "0.1 s" in stopped.output) == (124, True)
    assert "the session is closed" in backend.execute("true").output
    assert "the session is closed" in backend.download_files(["a"])[0].error
