"""The server that a client starts: its settings, and its life and death."""

import gc
import os
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from cinderbox import Client, ConfigurationError, Error
from harness import PYTHON, is_running, wait_until
from server import TOKEN, serve


def server_of(client):
    address = client.aio._transport.address
    return address._process.pid, Path(address.url.removeprefix("unix:"))


def script(body, **options):
    source = "import cinderbox, os, signal, sys, time\nclient = cinderbox.Client()\n"
    source += "address = client.aio._transport.address\n" + textwrap.dedent(body)
    command = [sys.executable, "-X", "dev", "-c", source]
    pipe = subprocess.PIPE
    return subprocess.Popen(command, stdout=pipe, stderr=pipe, text=True, **options)


def test_options_are_those_of_serve():
    with Client(
        memory="300M", timeout=7, max_code=100, preload=["json", "re"], jobs=None
    ) as client:
        limits = client.describe()["limits"]
        assert (limits["memory_bytes"], limits["timeout"]) == (300 << 20, 7)
        assert "--max-code" in client.run("1" * 101).error


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"memroy": "1G"}, "did you mean --memory"),
        ({"memory": "lots"}, "--memory takes a size"),
        ({"python": "/absent"}, "cannot find the Python"),
        ({"python": "/bin/false"}, "Cannot make a sandbox"),
        ({"backend": "nowhere"}, "unknown back end"),
        ({"backend": "runloop:http://127.0.0.1:1"}, "RUNLOOP_API_KEY"),
        ({"token": "t"}, "needs a URL"),
        ({"patience": 0}, "patience"),
    ],
)
def test_a_misconfiguration_fails_when_the_client_is_made(options, cause, monkeypatch):
    monkeypatch.delenv("RUNLOOP_API_KEY", raising=False)
    with pytest.raises(ConfigurationError, match=cause):
        Client(**options)


def test_a_missing_program_is_named(monkeypatch):
    monkeypatch.setenv("CINDERBOX_BINARY", "/absent/cinderbox")
    with pytest.raises(ConfigurationError, match="/absent/cinderbox"):
        Client()


def test_backend_picks_where_code_runs_and_may_go_down(monkeypatch):
    monkeypatch.setenv("CINDERBOX_BACKEND_TOKEN", TOKEN)
    with serve() as remote:
        client = Client(backend=remote.url)
        assert client.execute_code("print(1)")["stdout"] == "1\n"
        assert remote.metric('runs_total{status="ok"}') == 1
    with client, Client(backend=[remote.url, "local"]) as with_fallback:
        down = client.execute_code("print(1)")
        assert (down["success"], down["exit_status"]) == (False, 125)
        assert with_fallback.run("print(1)").backend == "local"


def test_settings_for_a_public_server_are_not_inherited(monkeypatch, tmp_path):
    long = tmp_path / ("x" * 120)
    long.mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(long))
    monkeypatch.setenv("CINDERBOX_TLS_CERT", "/absent")
    monkeypatch.setenv("CINDERBOX_NO_AUTH", "1")
    with Client() as client:
        _, path = server_of(client)
        assert path.stat().st_mode & 0o777 == 0o600
        with pytest.raises(ConfigurationError, match="token"):
            Client(f"unix:{path}", token="guess")


@pytest.mark.parametrize("how", ["closed", "dropped"])
def test_it_ends_with_its_client(how):
    client = Client()
    pid, path = server_of(client)
    if how == "closed":
        client.close()
        with pytest.raises(Error, match="closed"):
            client.run("1")
        assert client.execute_code("1")["exit_status"] == 125
    del client
    gc.collect()
    assert not is_running(pid) and not path.exists()


def test_it_dies_with_a_killed_process_though_a_fork_lives_on():
    with script(
        """
        if os.fork():
            print(address._process.pid, address.url, flush=True)
            os.kill(os.getpid(), signal.SIGKILL)
        sys.stdin.read()
        print(client.run('print(1)').stdout)
        """,
        stdin=subprocess.PIPE,
    ) as process:
        pid, url = process.stdout.readline().split()
        wait_until(lambda: not is_running(pid))
        assert not os.path.exists(url.removeprefix("unix:"))
        assert process.communicate(timeout=60) == ("1\n\n", "")


def test_a_server_that_died_is_replaced():
    with Client() as client:
        pid, path = server_of(client)
        os.kill(pid, signal.SIGKILL)
        wait_until(lambda: not is_running(pid))
        assert client.execute_code("print(1)")["stdout"] == "1\n"
        assert not path.exists()


def test_a_relative_option_keeps_its_meaning_for_the_next_server(monkeypatch, tmp_path):
    monkeypatch.chdir(Path(PYTHON).parent)
    with Client(python=f"./{Path(PYTHON).name}") as client:
        monkeypatch.chdir(tmp_path)
        pid, _ = server_of(client)
        os.kill(pid, signal.SIGKILL)
        wait_until(lambda: not is_running(pid))
        assert client.run("print(1)").stdout == "1\n"


def test_forks_share_the_server_and_leave_the_parent_its_session():
    with script(
        """
        pid = address._process.pid
        with client, client.session(preload=[]) as session:
            session.run('x = 7')
            children = []
            for _ in range(4):
                children.append(os.fork())
                if not children[-1]:
                    me = os.getpid()
                    assert all(int(client.run(f'print({me})').stdout) == me for _ in range(25))
                    assert session.run('x').value == '7' and address._process.pid == pid
                    sys.exit()
            assert all(client.run('print(0)').stdout == '0\\n' for _ in range(25))
            print([os.waitpid(child, 0)[1] for child in children], session.run('x').value)
        """
    ) as process:
        assert process.communicate(timeout=60) == ("[0, 0, 0, 0] 7\n", "")


def test_ctrl_c_interrupts_a_cell_and_keeps_the_session():
    with script(
        """
        signal.signal(signal.SIGINT, signal.default_int_handler)
        with client.session(preload=[]) as session:
            try:
                for event in session.stream('import time; x = 7; print(); time.sleep(50)'):
                    print(flush=True)
            except KeyboardInterrupt:
                print(session.run('x').value)
        """,
        start_new_session=True,
    ) as process:
        process.stdout.readline()
        os.killpg(process.pid, signal.SIGINT)
        assert process.communicate(timeout=40) == ("7\n", "")


def test_the_base_client_needs_only_the_standard_library():
    code = "import cinderbox; print(cinderbox.Client().run('print(1)').stdout)"
    assert subprocess.check_output([sys.executable, "-S", "-c", code], timeout=60) == b"1\n\n"
