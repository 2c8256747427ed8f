"""The --backend list: what is checked before code leaves, and when the next one is tried."""

import base64
import json
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from backends.cluster import make_certificate
from backends.proxy import Proxy, closed_port, hang, status
from backends.targets import Target, behind_proxy
from harness import BINARY, environment, wait_until
from server import TOKEN, serve


@pytest.fixture
def http(service):
    with behind_proxy("http", service) as target:
        yield target


def test_code_that_fails_the_check_never_leaves(http):
    jobs = [
        {"code": "print(1"},
        {"code": "# nothing"},
        {"reply": "Done"},
        {"code": "import os", "allowed_imports": []},
        {"code": "pass", "test": "assert ("},
        {"code": "pass", "files": {"main.py": ""}},
    ]
    assert [result["status"] for result in http.batch(jobs)] == ["rejected"] * len(jobs)
    assert http.command("check", "--static", stdin="```python\nprint(1)\n```").returncode == 0
    assert http.proxy.requests == []


def test_each_cell_is_checked_as_a_cell_and_keeps_its_place(http):
    with http.serve() as front:
        session = front.open_session(preload=[])
        assert front.run("import os", session, allowed_imports=[])["status"] == "rejected"
        assert not http.proxy.seen("/run")
        front.run("n = 0", session)
        values = [front.run("n += 1\nn", session)["value"] for _ in range(30)]
    assert values == [str(n + 1) for n in range(30)]


def test_check_judges_a_run_that_was_remote(http):
    reply = "```python\n__import__('o' + 's')\n```"
    done = http.command("check", "--json", "--allow-imports", "math", stdin=reply)
    verdict = json.loads(done.stdout)
    failed = [each["name"] for each in verdict["requirements"] if each["status"] == "fail"]
    assert failed == ["import_restrictions", "executes_without_error"]
    assert verdict["result"]["backend"] == "http"


def test_there_is_no_fallback_that_the_user_did_not_list():
    with closed_port() as url:
        done = Target(url).command("run", "-c", "print('ran')")
    assert (done.returncode, done.stdout) == (125, b"")
    assert f"cannot reach {url.removeprefix('http://')}" in done.stderr.decode()


def test_the_next_back_end_gets_the_run_and_its_stdin(http):
    with closed_port() as url:
        options = "--backend", http.spec, "--backend", "local", "--json", "-c", "print(input())"
        done = Target(url, http.variables).command("run", *options, stdin="typed\n")
    result = json.loads(done.stdout)
    assert (result["stdout"], result["backend"]) == ("typed\n", "http")
    assert done.stderr.count(b"backend_fallback") == 1


def test_a_failing_program_is_not_run_again(http):
    result, _ = http.run("1 / 0", "--backend", "local")
    assert (result["status"], result["backend"]) == ("error", "http")


def test_a_full_local_queue_overflows_to_a_remote_back_end(http):
    limits = "--jobs", "1", "--queue", "1"
    with Target("local", http.variables).serve("--backend", http.spec, *limits) as front:
        assert front.run("pass")["backend"] == "local"
        with ThreadPoolExecutor() as pool:
            for metric in "runs_running", "runs_waiting":
                pool.submit(front.run, "import time; time.sleep(2)")
                wait_until(lambda name=metric: front.metric(name) == 1)
            assert front.run("pass")["backend"] == "http"


def test_a_session_goes_to_the_first_back_end_that_can_hold_one(service):
    with behind_proxy("execute-code", service) as stateless:
        with stateless.serve() as front:
            refusal = front.http.get(f"/v1/sessions/{front.open_session()}/files")
            assert (refusal.status_code, "cannot hold a session" in refusal.text) == (501, True)
        with stateless.serve("--backend", "local") as front:
            result = front.run("6 * 7", front.open_session(preload=[]))
            assert (result["value"], result["backend"]) == ("42", "local")
            assert front.run("pass")["backend"] == "http"


def test_a_credential_goes_to_its_own_back_end_alone(http):
    with Proxy() as runloop, Proxy() as azure:
        runloop.always("", status(403))
        azure.always("", status(429))
        secrets = {"RUNLOOP_API_KEY": "for-runloop", "AZURE_SESSIONS_TOKEN": "for-azure"}
        result, _ = Target(f"runloop:{runloop.url}", http.variables | secrets).run(
            "import os; print(os.environ)",
            "--backend",
            f"azure:{azure.url}",
            "--backend",
            http.spec,
        )
    for proxy, token in (runloop, "for-runloop"), (azure, "for-azure"), (http.proxy, TOKEN):
        assert {request.headers["authorization"] for request in proxy.requests} == {
            f"Bearer {token}"
        }
        assert token not in result["stdout"]
    assert result["status"] == "ok"


def test_a_back_end_that_hangs_holds_up_nothing_else(http):
    http.proxy.inject("POST /v1/run", hang)
    with http.serve("--drain", "0.1") as front, ThreadPoolExecutor() as pool:
        with front.client(timeout=1) as impatient:
            stuck = pool.submit(impatient.post, "/v1/run", json={"code": "pass"})
            wait_until(lambda: http.proxy.seen("POST"))
            assert front.run("print(1)")["stdout"] == "1\n"
            assert stuck.exception() is not None
        wait_until(lambda: front.metric("runs_running") == 0)


def test_closing_a_session_ends_the_cell_in_it(http):
    with http.serve() as front, ThreadPoolExecutor() as pool:
        session = front.open_session(preload=[])
        cell = pool.submit(front.run, "import time; time.sleep(100)", session)
        wait_until(lambda: http.proxy.seen("/run"))
        front.http.delete(f"/v1/sessions/{session}")
        assert cell.result()["status"] == "unavailable"
    assert len(http.proxy.seen("DELETE /v1/sessions/")) == 1


def test_output_streams_from_another_cinderbox(http):
    code = "import time; print('early'); time.sleep(100)"
    with subprocess.Popen(
        [BINARY, "run", "--backend", http.spec, "-c", code],
        env=environment(**http.env),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
    ) as run:
        assert run.stdout.readline() == b"early\n"
        assert run.poll() is None
        run.terminate()


def test_the_description_is_the_servers(http, service):
    with http.serve() as front:
        described = front.http.get("/v1/describe").json()
    assert described["packages"] == service.http.get("/v1/describe").json()["packages"] != []
    assert http.proxy.seen("GET /v1/describe")


def test_stdin_that_never_ends_is_named(http):
    reader, writer = os.pipe()
    command = [BINARY, "run", "--backend", http.spec, "--timeout", "0.1", "-c", "pass"]
    done = subprocess.run(command, env=environment(**http.env), stdin=reader, capture_output=True)
    os.close(reader), os.close(writer)
    assert done.returncode == 1
    assert b"stdin did not end" in done.stderr


def test_https_needs_a_certificate_that_is_trusted(tmp_path):
    make_certificate(tmp_path, "box", "/CN=box", "-addext", "subjectAltName=IP:127.0.0.1")
    with serve("--tls-cert", tmp_path / "box.crt", "--tls-key", tmp_path / "box.key") as server:
        target = Target(server.url + "/", {"CINDERBOX_BACKEND_TOKEN": f"{TOKEN}\r\n"})
        assert "certificate" in target.run("pass")[0]["error"]
        target.variables["SSL_CERT_FILE"] = str(tmp_path / "box.crt")
        assert target.run("pass")[0]["status"] == "ok"


def test_a_loopback_server_is_not_reached_through_a_proxy(http):
    with Proxy() as bystander:
        http.variables |= {"http_proxy": bystander.url, "no_proxy": "", "NO_PROXY": ""}
        assert http.run("pass")[0]["status"] == "ok"
    assert bystander.requests == []


def test_large_files_arrive_whole(http):
    data = os.urandom(3 << 20)
    job = {
        "code": "import shutil; shutil.copy('a', 'b')",
        "files": {"a": base64.b64encode(data).decode()},
    }
    assert base64.b64decode(http.batch([job])[0]["files"][0]["data"]) == data
