"""The services misbehave in each way that their contracts name. Code runs once, or not at all."""

import json
import re
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from backends.proxy import cut_answer, drop_answer, drop_request, fail_after, rewrite, status
from backends.targets import behind_proxy
from harness import BINARY, environment, wait_until
from server import TOKEN, serve

# It would print "xx" if it ran twice in one sandbox.
ONCE = "print('x', end='', file=open('count', 'a'), flush=True)\nprint(open('count').read())"
CREATE = r"POST /v1/devboxes$"
STEPS = {
    "runloop": [CREATE, "/upload_file", "/execute$", "/download_file", "/shutdown"],
    "azure": [r"POST /azure/files\?", "/executions", "/content", "DELETE /azure/session"],
    "execute-command": ["/upload", "/execute", "/download"],
}


@pytest.fixture(scope="module")
def service():
    """One of its own, so that whatever is left in it was left by these tests."""
    with serve() as server:
        yield server


@pytest.fixture
def target(request, service):
    sessions = service.metric("sessions")
    with behind_proxy(request.param, service) as proxied:
        yield proxied
    if request.param != "execute-command":
        wait_until(lambda: service.metric("sessions") == sessions)


def on(*kinds):
    return pytest.mark.parametrize("target", kinds, indirect=True)


def kind_of(request):
    return request.node.callspec.params["target"]


def assert_ran_once(target):
    result, log = target.run(ONCE)
    assert (result["status"], result["stdout"], log) == ("ok", "x\n", "")


@on(*STEPS)
def test_every_step_survives_429_and_5xx(target, request):
    for step in STEPS[kind_of(request)]:
        target.proxy.inject(step, status(429), status(500), status(503), fail_after(502))
    assert_ran_once(target)
    assert all(len(target.proxy.seen(step)) >= 5 for step in STEPS[kind_of(request)])


@on(*STEPS)
@pytest.mark.parametrize("fault", [drop_request, drop_answer, cut_answer])
def test_every_step_survives_a_dropped_connection(target, fault, request):
    for step in STEPS[kind_of(request)]:
        target.proxy.inject(step, fault)
    assert_ran_once(target)


@on("http", "execute-code")
@pytest.mark.parametrize("fault", [drop_answer, cut_answer, fail_after(502)])
def test_a_request_that_may_have_run_is_not_repeated_here_or_elsewhere(target, fault):
    """The probe leaves a connection open, which is when libcurl would resend by itself."""
    target.proxy.inject("POST", fault)
    result, _ = target.run(ONCE, "--backend", "local")
    assert (result["status"], result["exit_status"], result["backend"]) == (
        "unavailable",
        125,
        "http",
    )
    assert target.proxy.url.removeprefix("http://") in result["error"]
    assert len(target.proxy.seen("POST")) == 1


@on("http", "execute-code")
def test_a_429_is_retried_no_sooner_than_it_asks(target):
    times = []
    busy = status(429, Retry_After=1, retry_after_ms=0)
    target.proxy.inject("POST", lambda exchange: (times.append(time.monotonic()), busy(exchange)))
    assert_ran_once(target)
    assert time.monotonic() - times[0] >= 1
    assert len(target.proxy.seen("POST")) == 2


@on("http", "execute-code", "runloop", "azure")
def test_a_full_service_gives_way_to_the_next_back_end(target):
    target.proxy.always("POST", status(429))
    result, log = target.run(ONCE, "--backend", "local")
    assert (result["status"], result["backend"]) == ("ok", "local")
    assert "backend_fallback" in log


@on("azure")
def test_azure_says_404_for_a_full_pool(target):
    target.proxy.always("POST", status(404))
    assert "the pool is full" in target.run(ONCE)[0]["error"]
    assert target.run(ONCE, "--backend", "local")[0]["backend"] == "local"


@on("runloop", "azure")
def test_a_429_after_the_code_has_arrived_is_no_reason_to_run_it_elsewhere(target):
    target.proxy.always("/download_file|/content", status(429))
    result, _ = target.run(ONCE, "--backend", "local")
    assert result["status"] == "unavailable"


@on("runloop")
def test_long_polls_that_expire_are_made_again(target):
    def unfinished(execution):
        execution.update(status="running", stdout=None, exit_status=None)

    target.proxy.inject(CREATE, rewrite(lambda devbox: devbox.update(status="provisioning")))
    target.proxy.inject("/execute$", rewrite(unfinished))
    target.proxy.inject(r"devboxes/[^/]+/wait_for_status", *[status(408)] * 8)
    target.proxy.inject(r"executions/.*/wait_for_status", *[status(408)] * 8)
    assert_ran_once(target)
    assert len(target.proxy.seen("/wait_for_status")) == 18


@on("runloop")
def test_runloop_sees_a_repeat_for_what_it_is_and_has_an_expiry(target):
    target.proxy.inject(CREATE, drop_answer)
    target.proxy.inject("/execute$", drop_answer)
    target.run(ONCE, "--timeout", "7", "--lease", "20", "--provision-timeout", "100")
    first, second = target.proxy.seen(CREATE)
    assert first.headers["x-request-id"] == second.headers["x-request-id"]
    assert first.json()["launch_parameters"] == {"keep_alive_time_seconds": 128}
    (command_id,) = {each.json()["command_id"] for each in target.proxy.seen("/execute$")[:2]}
    assert re.fullmatch(r"\w{8}-\w{4}-7\w{3}-[89ab]\w{3}-\w{12}", command_id)


@on("runloop")
@pytest.mark.parametrize(
    ("state", "words"),
    [
        (
            {"status": "failure", "failure_reason": "out_of_disk"},
            "did not start: failure out_of_disk",
        ),
        ({"status": "queued"}, "was not ready after 0.3 s (--provision-timeout): queued"),
    ],
)
def test_a_devbox_that_does_not_start_is_shut_down(target, state, words):
    target.proxy.inject(CREATE, rewrite(lambda devbox: devbox.update(state)))
    target.proxy.always("/wait_for_status", status(408))
    assert words in target.run(ONCE, "--provision-timeout", "0.3")[0]["error"]
    assert len(target.proxy.seen("/shutdown")) == 1
    assert not target.proxy.seen("/upload_file")


@on("runloop", "azure")
def test_output_is_whole_though_the_service_cuts_its_own(target):
    def lose_the_last_line(execution):
        execution.get("result", execution)["stdout"] = ""

    target.proxy.inject("/execute$|/executions", rewrite(lose_the_last_line))
    result, _ = target.run("for n in range(20000): print(n)")
    assert result["stdout"].split() == list(map(str, range(20000)))
    assert result["truncated"] is None


@on("runloop", "azure")
def test_an_answer_that_is_cut_silently_is_not_believed(target):
    def shorten(exchange):
        exchange.answer(200, {}, exchange.ask().content[:-10])

    target.proxy.inject("/download_file|/content", shorten)
    assert "cut short" in target.run("print('x' * 100)")[0]["error"]


@on("runloop", "azure")
def test_a_failed_cleanup_is_logged_and_the_result_stands(target):
    target.proxy.always("/shutdown|DELETE", fail_after(500))
    result, log = target.run(ONCE)
    assert result["status"] == "ok"
    assert re.search("cleanup_failed .* may be left behind: .* answered 500: injected", log)


@on("http", "runloop", "azure")
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_leaves_no_sandbox(target, service, number):
    command = [BINARY, "run", "--backend", target.spec, "-c", "import time; time.sleep(100)"]
    with subprocess.Popen(command, env=environment(**target.env), stdin=subprocess.DEVNULL) as run:
        wait_until(lambda: target.proxy.seen("/execute$|/executions|/v1/run"))
        wait_until(lambda: service.metric("runs_running"))
        run.send_signal(number)
        assert run.wait(30) in (-number, 128 + number)
    removals = {"http": 0, "runloop": 1, "azure": 2}[target.spec.partition(":")[0]]
    assert len(target.proxy.seen("/shutdown|DELETE")) == removals


@on("azure")
def test_a_request_that_the_deletion_overtakes_leaves_no_session(target, service):
    def arrive_late(exchange):
        wait_until(lambda: deleted)
        exchange.ask()

    def delete_first(exchange):
        exchange.ask()
        deleted.append(service.metric("sessions"))
        exchange.answer(204, {}, b"")

    def delete_last(exchange):
        wait_until(lambda: service.metric("sessions") > deleted[0])
        exchange.relay()

    deleted = []
    target.proxy.inject("/executions", arrive_late)
    target.proxy.inject("DELETE", delete_first, delete_last)
    command = [BINARY, "run", "--backend", target.spec, "-c", "pass"]
    with subprocess.Popen(command, env=environment(**target.env), stdin=subprocess.DEVNULL) as run:
        wait_until(lambda: target.proxy.seen("/executions"))
        run.terminate()
    assert len(target.proxy.seen("DELETE")) == 2
    assert service.metric("sessions") == deleted[0]


@on("runloop")
def test_an_interrupt_waits_to_learn_which_devbox_to_shut_down(target):
    def interrupt_then_answer(exchange):
        run.send_signal(signal.SIGINT)
        time.sleep(0.3)
        exchange.relay()

    target.proxy.inject(CREATE, interrupt_then_answer)
    command = [BINARY, "run", "--backend", target.spec, "-c", "pass"]
    with subprocess.Popen(command, env=environment(**target.env), stdin=subprocess.DEVNULL) as run:
        run.wait(30)
    assert [request.path.split("/")[-1] for request in target.proxy.requests] == [
        "devboxes",
        "shutdown?force=true",
    ]


@on("azure")
def test_a_run_may_outlast_an_execution(target):
    result, _ = target.run("import time\ntime.sleep(5.2)\nprint('late')")
    assert result["stdout"] == "late\n"
    assert len(target.proxy.seen("/executions")) >= 2


@on("azure")
def test_each_run_has_a_fresh_identifier(target):
    target.batch([{"code": "pass"}] * 3)
    used = [re.search("identifier=(.*)", r.path)[1] for r in target.proxy.seen("POST /azure/files")]
    deleted = [re.search("identifier=(.*)", r.path)[1] for r in target.proxy.seen("DELETE")]
    assert len(set(used)) == 3
    assert sorted(used) == sorted(deleted)


@on("azure")
def test_a_session_that_azure_silently_emptied_says_so(target, service):
    with target.serve() as front:
        session = front.open_session()
        front.run("x = 1", session)
        query = target.proxy.requests[0].path.partition("?")[2]
        service.http.delete(f"/azure/session?{query}").raise_for_status()
        result = front.run("'x' in dir()", session)
    assert (result["value"], result["state_lost"]) == ("False", True)


@pytest.mark.parametrize(
    ("target", "renewal"),
    [("http", "GET /v1/sessions/"), ("runloop", "/keep_alive"), ("azure", "/executions")],
    indirect=["target"],
)
def test_an_idle_session_is_kept_alive(target, renewal):
    with target.serve("--lease", "0.4") as front:
        front.open_session(preload=[])
        wait_until(lambda: len(target.proxy.seen(renewal)) >= 2)
        assert "renewal_failed" not in front.log()


@on("http", "runloop", "azure")
def test_errors_quote_the_service_but_no_credential(target):
    target.proxy.always("", status(401, {"error": {"message": f"{TOKEN} is\nnot\x1b[0m known"}}))
    result, log = target.run(ONCE, "--log-level", "debug")
    assert re.search(r"answered 401: \[hidden\] is not\\\w+\[0m known", result["error"])
    assert TOKEN not in json.dumps(result) + log


@on("http", "runloop", "azure")
def test_a_redirect_is_not_followed(target):
    target.proxy.always("^(?!.*elsewhere)", status(307, Location=f"{target.proxy.url}/elsewhere"))
    assert "a redirect, which is never followed" in target.run(ONCE)[0]["error"]
    assert not target.proxy.seen("elsewhere")


@on("http", "execute-code", "runloop", "azure")
@pytest.mark.parametrize("body", [[], {}, {"id": "x", "status": "running"}])
def test_an_answer_that_makes_no_sense_is_the_back_ends_fault(target, body):
    target.proxy.always("POST|DELETE", status(200, body))
    assert target.run(ONCE)[0]["status"] == "unavailable"


@on("http")
def test_a_server_cannot_name_a_file_outside_the_output_directory(target, tmp_path):
    files = [{"path": "../escaped", "size": 1, "data": "eA=="}, {"path": "kept", "data": "eA=="}]
    target.proxy.inject("POST", status(200, {"status": "ok", "stdout": "hi\n", "files": files}))
    done = target.command("run", "-c", "pass", "--out", tmp_path / "out")
    assert done.stdout == b"hi\n"
    assert [path.name for path in tmp_path.rglob("*") if path.is_file()] == ["kept"]


@on("execute-command")
def test_a_shared_sandbox_is_left_as_it_was_found(target, service):
    def contents():
        command = "sh -c 'ls -A . ${TMPDIR:-/tmp}; cat /proc/*/cmdline | grep -ac [m]arshal'"
        return service.http.post("/execute", json={"command": command}).json()["stdout"]

    before = contents()
    target.run(ONCE)
    with target.serve() as front:
        assert front.run("6 * 7", front.open_session())["value"] == "42"
        assert contents() != before
    wait_until(lambda: contents() == before)


@on("runloop")
def test_the_driver_holds_a_program_to_our_memory_limit(target):
    code = "import time\ndata = b'x' * (200 << 20)\ntime.sleep(30)"
    assert target.run(code, "--memory", "100M")[0]["status"] == "memory_limit"


@on("runloop")
def test_a_sandbox_without_python_is_explained(target):
    answer = {"execution_id": "e", "status": "completed", "stderr": "sh: python3: not found\n"}
    target.proxy.always("/execute$", status(200, answer))
    result, _ = target.run("pass")
    assert result["error"] == "runloop: the sandbox gave no answer: sh: python3: not found"


@on("runloop", "azure")
def test_a_cell_that_ignores_its_interrupt_costs_the_variables_but_not_the_files(target):
    code = "import signal\nsignal.signal(2, signal.SIG_IGN)\nopen('a', 'w')\nwhile True: pass"
    with target.serve() as front:
        session = front.open_session(environment={"GIVEN": "again"})
        front.run("import signal", session)
        stuck = front.run(code, session, timeout=0.5)
        after = front.run("import os\nos.listdir(), os.environ['GIVEN']", session)
    assert (stuck["status"], stuck["state_lost"]) == ("timeout", True)
    assert (after["value"], after["state_lost"]) == ("(['a'], 'again')", False)


@on("runloop", "azure")
def test_a_command_runs_beside_a_cell_and_may_leave_a_process_behind(target):
    code = "import os, time\nwhile not os.path.exists('flag'): time.sleep(0.01)"
    command = "(sleep 0.3; echo still here; touch flag) &"
    with target.serve() as front, ThreadPoolExecutor() as pool:
        session = front.open_session()
        cell = pool.submit(front.run, code, session)
        wait_until(lambda: target.proxy.seen("/execute$|/executions"))
        front.http.post(f"/v1/sessions/{session}/exec", json={"command": command})
        assert cell.result()["status"] == "ok"


def test_the_driver_needs_no_sockets_process_groups_or_proc():
    """A sandbox in a restricted pod has none of them."""
    with serve("--isolation", "landlock") as server, behind_proxy("runloop", server) as target:
        assert_ran_once(target)
        with target.serve() as front:
            session = front.open_session()
            front.run("x = 6", session)
            assert front.run("while True: pass", session, timeout=0.2)["status"] == "timeout"
            assert front.run("x * 7", session)["value"] == "42"


@on("azure")
def test_a_pool_that_vanishes_during_a_cell_fails_the_cell_alone(target):
    """The request to interrupt the cell is refused too."""
    with target.serve() as gateway:
        session = gateway.open_session()
        assert gateway.run("1", session)["value"] == "1"
        target.proxy.inject(r"POST /azure/files\?", None, status(404))
        target.proxy.inject("/executions", status(404))
        assert gateway.run("2", session)["status"] == "unavailable"
        assert gateway.run("3", session)["value"] == "3"


@on("http", "runloop")
def test_a_devbox_behind_a_gateway_gets_its_uploads_and_input(target):
    with target.serve() as gateway:

        def post(route, **content):
            return gateway.http.post(f"/v1/devboxes{route}", **content).raise_for_status()

        devbox = "/" + post("", json={}).json()["id"]
        post(f"{devbox}/upload_file", data={"path": "note"}, files={"file": b"sent"})
        command = {"command": "cat note -", "attach_stdin": True}
        started = post(f"{devbox}/execute_async", json=command).json()
        execution = f"{devbox}/executions/{started['execution_id']}"
        post(f"{execution}/send_std_in", json={"text": ", typed", "signal": "EOF"})
        ended = post(f"{execution}/wait_for_status", json={"statuses": ["completed"]})
        assert ended.json()["stdout"] == "sent, typed"
