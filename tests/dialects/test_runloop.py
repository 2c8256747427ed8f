"""The unmodified Runloop SDK and langchain-runloop against `cinderbox serve`."""

import asyncio
import random
import sys
import threading
import uuid

import httpx
import pytest
import runloop_api_client as runloop
from harness import wait_until
from hosts import landlock_abi
from runloop_api_client.sdk import AsyncRunloopSDK, RunloopSDK
from server import serve


def connect(server, **options):
    return RunloopSDK(bearer_token=server.token, base_url=server.url, **options)


@pytest.fixture(scope="session")
def sdk(server):
    with connect(server) as client:
        yield client


@pytest.fixture
def api(sdk):
    return sdk.api.devboxes


@pytest.fixture
def box(sdk):
    with sdk.devbox.create() as devbox:
        yield devbox


@pytest.fixture
def small_box(small_server):
    with connect(small_server) as client, client.devbox.create() as devbox:
        yield devbox


def test_a_devbox_from_creation_to_shutdown(sdk, api):
    box = sdk.devbox.create(
        name="report", metadata={"team": "é"}, environment_variables={"GREETING": "a b"}
    )
    box.file.write(file_path="src/job.py", contents="import os\nprint(os.environ['GREETING'])\n")
    done = box.cmd.exec("pwd && python3 src/job.py; echo oops >&2; exit 3")
    assert (done.exit_code, done.stdout(), done.stderr()) == (3, "/home/user\na b\n", "oops\n")

    view = sdk.devbox.from_id(box.id).get_info()
    assert (view.status, view.name, view.metadata) == ("running", "report", {"team": "é"})
    assert api.update(box.id, name="renamed").name == "renamed"
    box.keep_alive()

    for _ in range(2):
        view = box.shutdown()
        assert (view.status, view.shutdown_reason) == ("shutdown", "api_shutdown")
    assert [t.status for t in view.state_transitions] == ["initializing", "running", "shutdown"]
    assert view.end_time_ms >= view.create_time_ms
    with pytest.raises(runloop.ConflictError, match="shutdown") as refused:
        box.cmd.exec("true")
    assert refused.value.response.headers["x-should-retry"] == "false"


def test_replies_pass_the_sdks_strict_validation(server):
    options = {"bearer_token": server.token, "base_url": server.url}
    with runloop.Runloop(**options, _strict_response_validation=True) as client:
        api = client.devboxes
        box = api.create(launch_parameters={"keep_alive_time_seconds": 60}).id
        assert api.await_running(box).launch_parameters.keep_alive_time_seconds == 60
        assert api.execute(box, command="echo a").stdout == "a\n"
        with pytest.deprecated_call():
            assert api.execute_sync(box, command="echo b").stdout == "b\n"
        assert api.write_file_contents(box, file_path="c", contents="").exit_status == 0
        assert [log.cmd for log in api.logs.list(box).logs if log.cmd] == ["echo a", "echo b"]
        assert api.list(limit=1).devboxes[0].id == box
        assert api.shutdown(box).status == "shutdown"


def test_the_async_sdk_runs_commands_side_by_side(server):
    async def work():
        async with AsyncRunloopSDK(bearer_token=server.token, base_url=server.url) as sdk:
            box = await sdk.devbox.create()
            await box.cmd.exec("mkfifo pipe")
            reader, _ = await asyncio.gather(
                box.cmd.exec("cat pipe"), box.cmd.exec("echo hi >pipe")
            )
            await box.shutdown()
            return await reader.stdout()

    assert asyncio.run(work()) == "hi\n"


def test_devboxes_share_nothing(sdk, box):
    box.file.write(file_path="/tmp/secret", contents="x")
    with sdk.devbox.create() as other:
        assert other.cmd.exec("test -e /tmp/secret").exit_code == 1
        execution = box.cmd.exec("true").execution_id
        with pytest.raises(runloop.NotFoundError):
            sdk.api.devboxes.executions.retrieve(execution, devbox_id=other.id)


def test_a_wrong_key_and_an_unknown_id(server, sdk):
    with pytest.raises(runloop.AuthenticationError):
        RunloopSDK(bearer_token="wrong", base_url=server.url).devbox.create()
    with pytest.raises(runloop.NotFoundError):
        sdk.devbox.from_id("dbx_unknown")


def test_listing_pages_filters_and_is_bounded_by_max_sessions():
    with serve("--max-sessions", 5) as server, connect(server, max_retries=0) as sdk:
        api = sdk.api.devboxes
        ids = [api.create().id for _ in range(5)]
        with pytest.raises(runloop.RateLimitError, match="--max-sessions"):
            api.create()
        api.shutdown(ids[1])
        page = api.list(limit=2)
        assert (len(page.devboxes), page.has_more, page.total_count) == (2, True, 5)
        assert [view.id for view in page] == ids[::-1]
        assert [view.id for view in api.list(status="shutdown", limit=1)] == [ids[1]]
        assert api.create().status == "running"


def test_mounts_and_launch_commands_come_before_running(sdk):
    with sdk.devbox.create(
        file_mounts={"/tmp/a": "1"},
        mounts=[{"type": "file_mount", "target": "~/deep/b", "content": "2"}],
        launch_parameters={"launch_commands": ["sleep 0.1; cat /tmp/a deep/b >c", "echo 3 >>c"]},
    ) as box:
        assert box.file.read(file_path="c") == "123\n"


def test_a_devbox_works_whatever_its_path_is(sdk):
    with sdk.devbox.create(
        environment_variables={"PATH": "/opt/mine"},
        file_mounts={"deep/a": "1"},
        launch_parameters={"launch_commands": ["echo 2 >>deep/a"]},
    ) as box:
        assert box.cmd.exec("echo $0 $PATH $(<deep/a)").stdout() == "bash /opt/mine 12\n"


def test_a_failed_launch_command_fails_the_devbox_and_is_in_its_log(api):
    box = api.create(launch_parameters={"launch_commands": ["echo no >&2; exit 7", "true"]}).id
    with pytest.raises(runloop.RunloopError, match="failure"):
        api.await_running(box)
    assert api.retrieve(box).failure_reason == "execution_failed"
    logs = api.logs.list(box).logs
    assert [log.cmd or log.message or log.exit_code for log in logs] == [
        "echo no >&2; exit 7",
        "no\n",
        7,
    ]
    assert {log.source for log in logs} == {"setup_commands"}


def await_end(server, box):
    path = f"/v1/devboxes/{box}/wait_for_status"
    return server.http.post(path, json={"statuses": ["shutdown"]}).raise_for_status().json()


IDLE = {"idle_time_seconds": 1, "on_idle": "shutdown"}


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"entrypoint": "echo done"}, "entrypoint_exit"),
        ({"launch_parameters": {"keep_alive_time_seconds": 1}}, "keep_alive_timeout"),
        ({"launch_parameters": {"lifecycle": {"after_idle": IDLE}}}, "idle"),
    ],
)
def test_a_devbox_ends_by_itself(server, api, fields, reason):
    assert await_end(server, api.create(**fields).id)["shutdown_reason"] == reason


def test_a_running_command_is_not_idleness(server, api):
    box = api.create(launch_parameters={"after_idle": IDLE}).id
    execution = api.execute_async(box, command="sleep 1.3; echo alive").execution_id
    assert api.executions.await_completed(execution, box).stdout == "alive\n"
    assert await_end(server, box)["shutdown_reason"] == "idle"


def test_shutdown_completes_a_running_command(api, box):
    running = box.cmd.exec_async("sleep 100")
    box.shutdown()
    done = running.result()
    assert done.exit_code == 125
    assert "closed" in done.stderr()


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"blueprint_name": "ubuntu"}, "blueprint_name"),
        ({"snapshot_id": "snp_1"}, "snapshot_id"),
        ({"secrets": {"KEY": "name"}}, "secrets"),
        ({"tunnel": {"auth_mode": "open"}}, "tunnel"),
        ({"mounts": [{"type": "code_mount", "repo_name": "a", "repo_owner": "b"}]}, "code_mount"),
        ({"launch_parameters": {"network_policy_id": "np_1"}}, "network_policy_id"),
        ({"launch_parameters": {"resource_size_request": "LARGE"}}, "--memory"),
        ({"launch_parameters": {"user_parameters": {"uid": 0, "username": "root"}}}, "uid 1000"),
        ({"launch_parameters": {"architecture": "vax"}}, "architecture"),
        ({"launch_parameters": {"after_idle": IDLE | {"on_idle": "suspend"}}}, "suspend"),
        ({"launch_parameters": {"after_idle": {"on_idle": "shutdown"}}}, "idle_time_seconds"),
        ({"launch_parameters": {"lifecycle": {"after_idle": 60}}}, "object"),
        ({"metadata": {"count": 1}}, "metadata"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(api, fields, named):
    with pytest.raises(runloop.BadRequestError, match=named):
        api.create(**fields)


def test_fields_that_ask_for_nothing_are_accepted(api):
    box = api.create(blueprint_id=None, secrets={}, code_mounts=[], launch_parameters=None)
    assert api.shutdown(box.id).status == "shutdown"


def test_unsupported_routes_are_refused_without_retries(sdk, api, box):
    for call in (box.suspend, box.snapshot_disk, api.list_disk_snapshots, sdk.api.blueprints.list):
        with pytest.raises(runloop.InternalServerError, match="does not support") as refused:
            call()
        assert refused.value.status_code == 501
        assert refused.value.request.headers["x-stainless-retry-count"] == "0"
    with pytest.raises(runloop.BadRequestError, match="shell_name"):
        api.execute(box.id, command="true", extra_body={"shell_name": "main"})


@pytest.mark.parametrize(
    ("command", "last_n", "stdout", "truncated"),
    [
        ("seq 100", None, "".join(f"{n}\n" for n in range(1, 101)), False),
        ("seq 101", None, "".join(f"{n}\n" for n in range(2, 102)), True),
        ("seq 101", "500", "".join(f"{n}\n" for n in range(1, 102)), False),
        (r"printf 'a\nb\nc'", "2", "b\nc", True),
        (r"printf '\n\n'", "2", "\n\n", False),
        ("echo a", "0", "", True),
        (r"printf 'a\0\377'", None, "a\0\ufffd", False),
    ],
    ids=range(7),
)
def test_an_execution_shows_its_last_lines(api, box, command, last_n, stdout, truncated):
    done = api.execute(box.id, command=command, last_n=last_n or runloop.omit)
    assert (done.stdout, done.stdout_truncated, done.stderr_truncated) == (stdout, truncated, False)


def test_the_sdk_gets_all_of_a_long_output(box):
    done = box.cmd.exec("python3 -c \"for n in range(200000): print(n, 'é€😀')\"")
    assert done.stdout() == "".join(f"{n} é€😀\n" for n in range(200000))


def test_one_line_past_max_output_is_flagged_and_still_whole(small_box):
    done = small_box.cmd.exec("python3 -c \"print('€' * 100000)\"")
    assert done.result.stdout_truncated
    assert set(done.result.stdout) == {"€", "\n"}
    assert done.stdout() == "€" * 100000 + "\n"


def test_limits_end_a_command_and_say_so(small_box):
    slow = small_box.cmd.exec_async("echo begun; sleep 100")
    flood = small_box.cmd.exec("yes")
    assert flood.exit_code == 137
    assert "printed more than 1 MiB" in flood.stderr()
    done = slow.result()
    assert (done.exit_code, done.stdout()) == (124, "begun\n")
    assert done.stderr() == "cinderbox: The program did not finish within 3 s.\n"


def test_output_streams_while_the_command_waits_for_input(box):
    chunks, asked = [], threading.Event()
    running = box.cmd.exec_async(
        r"printf 'name\342\202'; sleep 0.05; printf '\254?'; read name; echo $name; wc -c",
        attach_stdin=True,
        stdout=lambda text: (chunks.append(text), "?" in text and asked.set()),
    )
    assert asked.wait(20)
    running.send_std_in("Ada\n")
    running.send_std_in("x" * 1_000_000)
    running.close_std_in()
    assert running.result().exit_code == 0
    assert "".join(chunks) == "name€?Ada\n1000000\n"
    with pytest.raises(runloop.RunloopError, match="Failed to send"):
        running.send_std_in("late")


def test_a_stream_resumes_from_an_offset(api, box):
    execution = box.cmd.exec("printf 'é12' >&2").execution_id

    def read(offset):
        stream = api.executions.stream_stderr_updates(execution, devbox_id=box.id, offset=offset)
        return [(chunk.output, chunk.offset) for chunk in stream]

    assert [read("0"), read("3"), read("4"), read("99")] == [[("é12", 4)], [("2", 4)], [], []]


def test_an_interrupt_reaches_the_program(api, box):
    code = "import time\ntry: print(flush=True); time.sleep(100)\nexcept KeyboardInterrupt: exit(9)"
    box.file.write(file_path="nap.py", contents=code)
    ready = threading.Event()
    running = box.cmd.exec_async("python3 nap.py", attach_stdin=True, stdout=lambda _: ready.set())
    assert ready.wait(20)
    sent = api.executions.send_std_in(running.execution_id, devbox_id=box.id, signal="INTERRUPT")
    assert sent.success
    assert running.result().exit_code == 9


def test_input_needs_attach_stdin(box):
    assert box.cmd.exec("cat").exit_code == 0
    with pytest.raises(runloop.BadRequestError, match="attach_stdin"):
        box.cmd.exec_async("sleep 100").send_std_in("x")


def test_waits_expire_and_kill_ends_the_process_group(api, box):
    command = "sleep 100 & echo $! >pid; wait"
    started = api.execute(box.id, command=command, optimistic_timeout=0)
    assert (started.status, started.exit_status) == ("running", None)
    where = {"execution_id": started.execution_id, "devbox_id": box.id}
    with pytest.raises(runloop.APIStatusError) as expired:
        api.wait_for_command(**where, statuses=["completed"], timeout_seconds=0)
    assert expired.value.status_code == 408

    wait_until(lambda: box.cmd.exec("kill -0 $(cat pid)").success)
    assert api.executions.kill(**where).exit_status == 137
    wait_until(lambda: box.cmd.exec("kill -0 $(cat pid)").failed)


def test_a_background_process_outlives_its_command(box):
    box.cmd.exec("mkfifo pipe; cat pipe >copy &")
    box.cmd.exec("echo through >pipe")
    wait_until(lambda: box.file.read(file_path="copy") == "through\n")


def test_a_finished_commands_stdin_is_not_mistaken_for_a_later_descriptor():
    def start(box, command):
        return [box.cmd.exec_async(command, attach_stdin=True) for _ in range(12)]

    with serve() as server, connect(server, max_retries=0) as sdk, sdk.devbox.create() as new:
        with sdk.devbox.create() as old:
            for parent in start(old, "read; sleep 100 &"):
                parent.send_std_in("\n")
                parent.result()
            readers = start(new, "cat")
            new.cmd.exec("true")
        for reader in readers:
            reader.send_std_in(reader.execution_id)
            reader.close_std_in()
            assert reader.result(timeout_seconds=10).stdout() == reader.execution_id


class LosesEachFirstReply(httpx.HTTPTransport):
    """Every POST reaches the server, and the answer to its first try never comes back."""

    def __init__(self):
        super().__init__()
        self.lost = []

    def handle_request(self, request):
        response = super().handle_request(request)
        first = request.headers.get("x-stainless-retry-count") == "0"
        if request.method == "POST" and first and "wait_for" not in request.url.path:
            response.close()
            self.lost.append(request.url.path.rpartition("/")[2])
            return httpx.Response(502, headers={"retry-after-ms": "1"})
        return response


def test_retried_posts_take_effect_once(server):
    transport, name = LosesEachFirstReply(), str(uuid.uuid4())
    with connect(server, http_client=httpx.Client(transport=transport)) as sdk:
        with sdk.devbox.create(name=name) as box:
            box.cmd.exec("echo async >>log")
            sdk.api.devboxes.execute(box.id, command="echo execute >>log")
            running = box.cmd.exec_async("cat >>log", attach_stdin=True)
            running.send_std_in("input\n")
            running.close_std_in()
            running.result()
            assert box.file.read(file_path="log") == "async\nexecute\ninput\n"
        assert [view.name for view in sdk.api.devboxes.list(limit=2).devboxes].count(name) == 1
    assert {"create_and_await_running", "execute", "execute_async", "send_std_in"} <= {
        *transport.lost
    }


def test_a_command_id_belongs_to_one_command(api, box):
    first = api.execute(box.id, command="echo $RANDOM$RANDOM", command_id="same")
    assert api.execute(box.id, command="echo $RANDOM$RANDOM", command_id="same") == first
    with pytest.raises(runloop.BadRequestError, match="another command"):
        api.execute(box.id, command="true", command_id="same")


def test_a_displaced_outcome_is_gone_and_does_not_run_again():
    with serve() as server, connect(server) as sdk, sdk.devbox.create() as box:
        api = sdk.api.devboxes
        api.execute(box.id, command="echo once >>log", command_id="first")
        for _ in range(3):
            api.execute(box.id, command="yes $(seq 99) | head -c 50M | tee /dev/stderr", last_n="1")
        with pytest.raises(runloop.APIStatusError, match="displaced") as gone:
            api.execute(box.id, command="echo once >>log", command_id="first")
        assert gone.value.status_code == 410
        assert box.file.read(file_path="log") == "once\n"


@pytest.mark.parametrize(
    "path",
    ["/tmp/a/b.bin", "/mnt/data/c", "/home/user/d", "~/e", "-f", "../user/g", "h 'é\" $(id)\n*"],
)
def test_files_go_wherever_a_command_can_reach(box, path):
    content = random.Random(path).randbytes(200_000)
    box.file.upload(path=path, file=content)
    assert box.file.download(path=path) == content
    box.file.write(file_path=path, contents="\ufeffé\r\n\0")
    assert box.file.read(file_path=path) == "\ufeffé\r\n\0"


@pytest.mark.parametrize("size", [0, 1, 8191, 8192, 131071, 131072, 131073])
def test_files_of_every_size_arrive_whole(box, small_box, size):
    content = random.Random(size).randbytes(size)
    for devbox in box, small_box:
        devbox.file.upload(path="a/b/c", file=content + b"longer")
        devbox.file.upload(path="a/b/c", file=content)
        assert devbox.cmd.exec("wc -c <a/b/c").stdout() == f"{size}\n"
        assert devbox.file.download(path="a/b/c") == content


def test_a_small_file_needs_no_process(box):
    before = int(box.cmd.exec("echo $$").stdout())
    for n in range(20):
        box.file.write(file_path=f"new/{n}", contents="é")
        assert box.file.read(file_path=f"new/{n}") == "é"
    assert int(box.cmd.exec("echo $$").stdout()) < before + 10


@pytest.mark.parametrize("size", [1, 200_000])
def test_a_missing_home_is_an_error_for_a_file_of_any_size(sdk, size):
    with (
        sdk.devbox.create(environment_variables={"HOME": "/tmp/missing"}) as box,
        pytest.raises(runloop.BadRequestError, match="/tmp/missing"),
    ):
        box.file.write(file_path="a", contents="x" * size)


def test_a_mount_at_an_absolute_path_needs_no_home(sdk):
    with sdk.devbox.create(
        environment_variables={"HOME": "/tmp/mine"}, file_mounts={"/tmp/mine/a": "1"}
    ) as box:
        assert box.cmd.exec("pwd; cat a").stdout() == "/tmp/mine\n1"


def test_a_small_file_is_written_as_a_command_would(sdk):
    with sdk.devbox.create(environment_variables={"HOME": "/tmp"}) as box:
        box.cmd.exec("touch script locked; chmod 750 script; chmod 0 locked; ln -s script link")
        box.file.write(file_path="link", contents="1")
        assert box.cmd.exec("stat -c '%a %s' /tmp/script").stdout() == "750 1\n"
        with pytest.raises(runloop.BadRequestError, match="Permission denied"):
            box.file.write(file_path="locked", contents="1")
        with pytest.raises(runloop.BadRequestError, match="Permission denied"):
            box.file.read(file_path="locked")

        box.cmd.exec("mkfifo pipe")
        reader = box.cmd.exec_async("cat pipe")
        box.file.write(file_path="pipe", contents="through")
        assert reader.result().stdout() == "through"


def test_files_move_after_a_command_has_killed_every_process(box):
    for text in "ab":
        box.file.write(file_path="note", contents=text)
        # That home directory comes with a pid namespace of its own.
        assert box.cmd.exec("test $HOME = /home/user && { sleep 9 & kill -KILL -1; }").success
        assert box.file.read(file_path="note") == text


def test_a_download_is_not_bounded_by_the_output_limit_and_leaves_nothing(small_box):
    content = random.Random(0).randbytes(3_000_000)
    small_box.file.upload(path="big", file=content)
    for _ in range(3):
        assert small_box.file.download(path="big") == content
        wait_until(lambda: small_box.cmd.exec("ls -A /mnt/data").stdout() == "")


def test_file_errors_name_their_cause(small_box, tmp_path):
    canary = tmp_path / "canary"
    canary.write_text("the host's")
    for path in ("missing", str(canary)):
        with pytest.raises(runloop.NotFoundError, match="no file"):
            small_box.file.read(file_path=path)
    with pytest.raises(runloop.BadRequestError, match="not a regular file"):
        small_box.file.download(path="/tmp")
    with pytest.raises(runloop.BadRequestError, match="Read-only file system"):
        small_box.file.write(file_path="/workspace/a", contents="x")
    with pytest.raises(runloop.BadRequestError, match=r"No space left|too large|limit"):
        small_box.file.upload(path="big", file=bytes(9 << 20))


def test_an_upload_that_does_not_fit_leaves_nothing_behind_a_link(small_box):
    small_box.cmd.exec("ln -s target link")
    with pytest.raises(runloop.BadRequestError):
        small_box.file.upload(path="link", file=bytes(9 << 20))
    assert small_box.cmd.exec("readlink link; ls").stdout() == "target\nlink\n"


@pytest.mark.parametrize("path", ["notes", "shortcut", "/mnt/data/notes", "/tmp/notes"])
def test_an_upload_that_does_not_fit_keeps_the_file_that_it_would_replace(small_box, path):
    small_box.cmd.exec("ln -sf notes shortcut")
    small_box.file.write(file_path=path, contents="older")
    with pytest.raises(runloop.BadRequestError):
        small_box.file.upload(path=path, file=bytes(9 << 20))
    assert small_box.file.read(file_path=path) == "older"
    assert small_box.cmd.exec("find /tmp -name 'tmp.*'").stdout() == ""


@pytest.mark.parametrize("way", ["landlock", "remote"])
def test_the_file_is_kept_with_landlock_and_on_a_remote_back_end_too(small_server, way):
    if way == "landlock" and not landlock_abi():
        pytest.skip("this kernel has no Landlock")
    options = {
        "landlock": ["--isolation", "landlock", "--disk", "8M"],
        "remote": ["--backend", f"runloop:{small_server.url}", "--timeout", 1],
    }
    with (
        serve(*options[way], env={"RUNLOOP_API_KEY": small_server.token}) as server,
        connect(server, max_retries=0) as client,
        client.devbox.create() as box,
    ):
        box.file.write(file_path="notes", contents="older")
        with pytest.raises(runloop.APIStatusError, match=r"No space left|too large|limit"):
            box.file.upload(path="notes", file=bytes(9 << 20))
        assert box.file.read(file_path="notes") == "older"


def test_the_server_stops_with_commands_waits_and_streams_open():
    with serve("--drain", 0.1) as server, connect(server, max_retries=0) as sdk:
        box = sdk.devbox.create(entrypoint="sleep 100")
        running = box.cmd.exec_async("echo begun; cat", attach_stdin=True)
        client = server.client()
        path = f"/v1/devboxes/{box.id}/executions/{running.execution_id}/stream_stdout_updates"
        lines = client.send(client.build_request("GET", path), stream=True).iter_lines()
        assert "begun" in next(lines)
    client.close()


@pytest.fixture
def backend(server, monkeypatch):
    if sys.version_info < (3, 11):
        pytest.skip("langchain-runloop needs Python 3.11")
    from langchain_runloop import RunloopProvider

    monkeypatch.setenv("RUNLOOP_BASE_URL", server.url)
    provider = RunloopProvider(api_key=server.token)
    created = provider.get_or_create()
    yield provider.get_or_create(sandbox_id=created.id)
    provider.delete(sandbox_id=created.id)
    with pytest.raises(KeyError):
        provider.get_or_create(sandbox_id="dbx_unknown")


@pytest.mark.parametrize("root", ["/home/user/project", "/tmp/project"])
def test_langchain_edits_searches_and_runs_a_project(backend, root):
    main = f"{root}/src/main.py"
    assert backend.write(main, "def total():\n    return 1 + 1\n\nprint(total())\n").error is None
    assert backend.edit(main, "1 + 1", "6 * 7").occurrences == 1
    assert "return 6 * 7" in backend.read(main).file_data["content"]
    done = backend.execute(f"python3 {main}")
    assert (done.exit_code, done.output) == (0, "42\n")

    assert [entry["path"] for entry in backend.ls(f"{root}/src").entries] == [main]
    assert [(m["path"], m["line"]) for m in backend.grep("6 * 7", root).matches] == [(main, 2)]
    (match,) = backend.glob("**/*.py", root).matches
    assert match["path"].endswith("src/main.py")

    # An edit this large travels through uploads to /tmp.
    long = "# padding\n" * 20000
    assert backend.edit(main, "print(total())", long).error is None
    assert backend.download_files([main])[0].content.endswith(long.encode() + b"\n")
    assert backend.delete(main).error is None
    assert backend.read(main).error


def test_a_deep_agent_goes_on_after_a_refused_write(backend):
    from deepagents import create_deep_agent
    from langchain.agents.middleware import ToolErrorMiddleware
    from langchain_core.language_models import GenericFakeChatModel
    from langchain_core.messages import AIMessage

    class Model(GenericFakeChatModel):
        def bind_tools(self, tools, **options):
            return self

    def write(path):
        call = {"id": path, "name": "write_file", "args": {"file_path": path, "content": "done"}}
        return AIMessage("", tool_calls=[call])

    agent = create_deep_agent(
        Model(messages=iter([write("/report.md"), write("/tmp/report.md"), "Written."])),
        backend=backend,
        middleware=[ToolErrorMiddleware(lambda error, request: str(error))],
    )
    messages = agent.invoke({"messages": ["Write a report."]})["messages"]
    assert "cannot write '/report.md'" in messages[2].text
    assert backend.execute("cat /tmp/report.md").output == "done"


def test_a_path_of_any_length_leaves_the_devbox_working(box):
    for path in "/" + "a/" * 20000, "a/" * 20000 + "b":
        with pytest.raises(runloop.BadRequestError):
            box.file.read(file_path=path)
    box.file.write(file_path="a", contents="1")
    assert box.file.read(file_path="a") == "1"
