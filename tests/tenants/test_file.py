"""The file of --tenants: how it is read at the start, and again on SIGHUP."""

import os
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import BINARY, cinderbox, environment, wait_until
from hosts import (
    CLONE_NEWUSER,
    IS_ROOT,
    Host,
    as_both_users,
    landlock_abi,
    make_venv,
    marked_processes,
    new_mark,
    nonce,
    plant,
)
from probes import call_libc, hold, program, write
from server import TOKEN, serve
from tenancy import as_tenant, reload, token_of, write_tenants

SECRET = "c2VjcmV0c2VjcmV0"
GOOD = f"[a]\ntoken = {SECRET}\n"


def refusal(*options):
    arguments = "serve", "--listen", "127.0.0.1:0", "--exit-with-stdin", *options
    done = cinderbox(*arguments, env={"CINDERBOX_TOKEN": TOKEN})
    assert (done.returncode, done.stdout) == (2, b""), done.stderr
    return done.stderr.decode()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("# nobody\n", "names no tenant"),
        (f"token = {SECRET}", "line 1: expected a tenant's [NAME]"),
        (f"{GOOD}\n[b]\nmemory = 1G\n[c]", "line 4: the tenant 'b' has no token"),
        (f"{GOOD}[A]", "line 3: the tenant 'a' has a section already"),
        (f"{GOOD}[../{SECRET}]", "line 3: a section starts with [NAME]"),
        (f"{GOOD}[_staging]", "the first of which is a letter or digit"),
        (f"{GOOD}[b]\ntoken = {SECRET}", "line 4: the tenant 'a' has this token too"),
        (f"[a]\ntoken = {TOKEN}", "line 2: this token is CINDERBOX_TOKEN too"),
        (f'[a]\ntoken = "{SECRET}"', "line 2: a token is ASCII, without spaces, quotes"),
        ("[a]\ntoken = $TOKEN", "line 2: this looks like a placeholder"),
        ("[a]\ntoken = <your-token>", "line 2: this looks like a placeholder"),
        (f"[a]\ntoken =\n{SECRET}", "line 2: 'token' needs '=' and a value"),
        (f"[a]\ntoken: {SECRET}", "line 2: expected OPTION = VALUE"),
        (f"[a]\r{SECRET}==", "line 2: expected OPTION = VALUE"),
        (f"{GOOD}memroy = 1G", "line 3: unknown option; did you mean 'memory'?"),
        (f"{GOOD}memory = {SECRET}", "line 3: 'memory' takes a size"),
        (f"{GOOD}memory = 512", "the tenant 'a': no sandbox can start in 512 bytes (--memory)"),
        (f"{GOOD}max-memory = 100M", "line 1: the tenant 'a' would get more than its 'max-memory'"),
        (f"{GOOD}max-timeout = 2\ntimeout = 3", "lower its 'timeout' too"),
        (f"{GOOD}disk = 1G\ndisk = 2G", "line 4: this section has 'disk' already"),
        (f"{GOOD}python = /bin/sh", "line 3: 'python' is the same for all tenants"),
        (f"{GOOD}mount = x=/nothing/here", "line 3: cannot use --mount x=/nothing/here: No such"),
        (GOOD + "mount = x={directory}", "line 3: /mnt/x would show this file"),
        (f"{GOOD}allow-net = a.example\nallow-net = b, c:0", "line 4: --allow-net takes HOST"),
        (GOOD.encode("utf-16"), "line 1: this is not UTF-8 text"),
    ],
    ids=lambda value: value[-30:] if isinstance(value, str) else "utf-16",
)
def test_a_bad_file_names_its_line_and_no_token(tmp_path, content, cause):
    tmp_path.chmod(0o755)
    path = tmp_path / "tenants.ini"
    text = content if isinstance(content, bytes) else content.format(directory=tmp_path).encode()
    path.write_bytes(text)
    said = refusal("--tenants", path).replace(str(tmp_path), "")
    assert cause in said
    assert SECRET.lower() not in said.lower()
    assert TOKEN not in said


def test_options_that_would_mix_tenants_are_refused(tmp_path):
    path = write_tenants(tmp_path / "tenants.ini", alice=[])
    assert "--no-auth" in refusal("--tenants", path, "--no-auth")
    assert "all tenants for one" in refusal("--tenants", path, "--backend", "http://127.0.0.1:1")
    assert "No such file" in refusal("--tenants", tmp_path / "absent")


def test_programs_are_never_shown_the_tokens_or_the_state(tmp_path):
    tmp_path.chmod(0o755)
    venv = make_venv(tmp_path / "project")
    path = write_tenants(venv.packages / "tenants.ini", alice=[])
    assert "could read its tokens" in refusal("--tenants", path, "--python", venv.python)
    assert "could read its tokens" in refusal("--tenants", path, "--mount", f"x={tmp_path}")
    state = tmp_path / "outer/state"
    state.parent.mkdir()
    with serve("--tenants", path, "--state", state) as server:
        (state / "tenants").chmod(0o755)
        for shown in state.parent, state / "tenants":
            write_tenants(path, alice=[f"mount = x={shown}"])
            assert "line 3: /mnt/x would show what --state keeps" in reload(server)


def test_a_file_may_be_written_as_people_and_windows_write_it(tmp_path):
    path = tmp_path / "tenants.ini"
    lines = ["\ufeff; Ours", "", " [ Alice ] ", "\tTOKEN=Secret-Of-alice==", "--Max_Code = 2K ", ""]
    path.write_bytes("\r\n".join(lines).encode())
    with serve("--tenants", path, "--disk", "9M") as server:
        alice = as_tenant(server, "alice", "Secret-Of-alice==")
        limits = alice.http.get("/v1/describe").json()["limits"]
        assert (limits["max_code_bytes"], limits["disk_bytes"]) == (2048, 9 << 20)
        assert alice.metric('sessions{tenant="alice"}') == 0
        assert status_of(as_tenant(server, "alice", "secret-of-alice==")) == 401


def status_of(tenant, session=None):
    return tenant.http.get(f"/v1/sessions/{session}" if session else "/v1/sessions").status_code


@pytest.mark.parametrize("host", as_both_users("namespaces"))
def test_sighup_changes_only_what_the_file_has_changed(host):
    with host.directory() as stage:
        stage.chmod(0o700)
        path = plant(stage / "tenants.ini", "", host.uid, 0o600)
        data = plant(stage / "rates.csv", "3,4", host.uid)
        mount, read = f"mount = rates={data}", "print(open('/mnt/rates').read())"
        write_tenants(path, alice=["max-sessions = 1"], bob=[mount], carol=[])
        with host.serve("--tenants", path) as box:
            server = box.server
            alice, bob, carol, dave = (
                as_tenant(server, x) for x in ("alice", "bob", "carol", "dave")
            )
            sessions = [each.open_session(preload=[]) for each in (alice, bob)]
            alice.run("x = 42", sessions[0])
            assert alice.http.post("/v1/sessions").status_code == 429
            assert bob.run(read, sessions[1])["stdout"] == "3,4\n"
            assert status_of(dave) == 401

            write_tenants(path, dave=[], alice=["memory = lots"])
            assert "line 5: 'memory' takes a size" in reload(server)
            assert [status_of(each) for each in (alice, bob, carol, dave)] == [200, 200, 200, 401]

            endless = box.threads.submit(carol.run, "import time; time.sleep(600)", timeout=600)
            wait_until(lambda: server.metric('runs_running{tenant="carol"}'))
            write_tenants(path, alice=["max-sessions = 2", "max-code = 10"], bob=[], dave=[mount])
            path.write_text(path.read_text().replace(token_of("alice"), "another"))
            assert "tenants_loaded: 3 from" in reload(server)

            assert [status_of(each) for each in (alice, carol)] == [401, 401]
            assert endless.exception(60)
            alice = as_tenant(server, "alice", "another")
            assert alice.run("x", sessions[0])["value"] == "42"
            assert alice.run("x" * 11)["status"] == "rejected"
            alice.open_session(preload=[])
            assert status_of(bob, sessions[1]) == 404
            assert "tenant=bob: mount has changed, so its 1 session" in server.log()
            assert [each.run(read)["stdout"] for each in (bob, dave)] == ["", "3,4\n"]
            assert token_of("") not in server.log()


def test_sighup_during_the_start_is_a_reload_too(tmp_path):
    path = write_tenants(tmp_path / "tenants.ini", alice=[], bob=[], carol=[])
    command = BINARY, "serve", "--listen", "127.0.0.1:0", "--exit-with-stdin", "--tenants", path
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    options = Host(IS_ROOT, "namespaces").popen(mark := new_mark(), env=environment(), **pipes)
    with subprocess.Popen(command, text=True, **options) as process:
        wait_until(lambda: len(marked_processes(mark)) > 1)
        process.send_signal(signal.SIGHUP)
        assert process.stdout.readline().startswith("listening on")
        assert any("tenants_loaded" in line for line in process.stderr)
        process.communicate(timeout=60)
    assert process.returncode == 0


@pytest.mark.parametrize("host", as_both_users("namespaces"))
def test_a_tenant_that_has_lost_its_launcher_fails_health_until_sighup(host):
    with host.directory() as stage:
        path = plant(stage / "tenants.ini", "", host.uid, 0o600)
        with host.serve("--tenants", write_tenants(path, bob=[])) as box:
            server = box.server
            alice, bob = as_tenant(server, "alice"), as_tenant(server, "bob")
            session = bob.open_session(preload=[])
            bob.run("x = 42", session)
            write_tenants(path, alice=[], bob=[])
            assert "tenants_loaded" in reload(server)
            name = nonce()
            held = box.threads.submit(alice.run, program(hold, name))
            (guest,) = wait_until(lambda: [p for p in box.processes() if p.name == name])
            by_pid = {process.pid: process for process in box.processes()}
            realm = by_pid[by_pid[guest.parent].parent]
            for victim in by_pid[realm.parent], realm:
                victim.signal(signal.SIGKILL)
            assert held.result()["status"] == "unavailable"
            wait_until(lambda: server.http.get("/health").status_code == 503)
            assert "tenants_loaded" in reload(server)
            assert server.http.get("/health").status_code == 200
            assert alice.run("print(1)")["stdout"] == "1\n"
            assert bob.run("x", session)["value"] == "42"


def test_with_state_each_keeps_its_own_files_when_it_or_the_server_starts_again(tmp_path):
    path = write_tenants(tmp_path / "tenants.ini", alice=[], bob=[])
    options = "--tenants", path, "--state", tmp_path / "state"
    with serve(*options) as server:
        alice, bob = as_tenant(server, "alice"), as_tenant(server, "bob")
        session = alice.open_session(preload=[])
        alice.run("open('kept', 'w').write('42')", session)
        write_tenants(path, alice=["memory = 500M"], bob=["memory = 500M"])
        assert "tenants_loaded" in reload(server)
        assert alice.run("open('kept').read()", session)["value"] == "'42'"
        assert status_of(bob, session) == status_of(server, session) == 404
    # The files go with the name, even when the tokens have changed hands.
    path.write_text(f"[alice]\ntoken = another\n[bob]\ntoken = {token_of('alice')}\n")
    with serve(*options) as server:
        alice, bob = as_tenant(server, "alice", "another"), as_tenant(server, "alice")
        assert status_of(bob, session) == status_of(server, session) == 404
        assert alice.run("open('kept').read()", session)["value"] == "'42'"


def test_every_tenant_whose_state_is_unusable_is_named_and_the_others_are_served(tmp_path):
    path = write_tenants(tmp_path / "tenants.ini", alice=[])
    options = "--tenants", path, "--state", tmp_path / "state"
    with serve(*options) as server:
        for name in "bob", "carol":
            (tmp_path / "state/tenants" / name).touch()
        write_tenants(path, bob=[], carol=[], dave=[])
        assert "tenant_failed: the tenant 'bob'" in reload(server)
        wait_until(lambda: status_of(as_tenant(server, "dave")) == 200)
        wait_until(lambda: "tenant_failed: the tenant 'carol'" in server.log())
    assert "the tenant 'bob': cannot make the directories" in refusal(*options)


def test_a_change_of_jobs_holds_on_a_remote_back_end_too(tmp_path):
    def count(state):
        return front.metric(f'runs_{state}{{tenant="alice"}}')

    path = write_tenants(tmp_path / "tenants.ini", alice=["jobs = 1"])
    with (
        ThreadPoolExecutor() as threads,
        serve() as back,
        serve(
            "--tenants", path, "--backend", f"runloop:{back.url}", env={"RUNLOOP_API_KEY": TOKEN}
        ) as front,
    ):
        write_tenants(path, alice=["jobs = 2"])
        assert "tenants_loaded" in reload(front)
        for _ in range(3):
            threads.submit(as_tenant(front, "alice").run, "import time; time.sleep(60)")
        wait_until(lambda: (count("running"), count("waiting")) == (2, 1))


def enter_container_with_few_ids():
    """Only a process outside a user namespace can map more than one id into it."""
    entered, tell = os.pipe()
    if (helper := os.fork()) == 0:
        os.close(tell)
        os.read(entered, 1)
        for name in "uid_map", "gid_map":
            write(f"/proc/{os.getppid()}/{name}", "0 0 65536")
        os._exit(0)
    call_libc("unshare", CLONE_NEWUSER)
    os.close(tell)
    os.waitpid(helper, 0)


@pytest.mark.skipif(not IS_ROOT or landlock_abi() < 3, reason="it takes root, and Landlock")
def test_with_landlock_no_two_tenants_have_the_same_user_ids(tmp_path):
    path = write_tenants(tmp_path / "tenants.ini", alice=[], bob=[])
    options = "--tenants", path, "--cgroup", "off"
    with Host(True, "landlock").serve(*options, prepare=enter_container_with_few_ids) as box:
        code = "import os; print(os.getuid() // 4096)"
        results = [as_tenant(box.server, name).run(code) for name in ("alice", "bob")]
        assert len({int(each["stdout"]) for each in results}) == 2
        write_tenants(path, **{name: [] for name in ("alice", "bob", *"cdefg")})
        assert "all of this container's spare user ids" in reload(box.server)
