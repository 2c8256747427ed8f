"""/execute: the code protocol on the wire, and the command protocol through its own client."""

import io
import sys
import uuid
from datetime import datetime, timezone

import pytest
from harness import b64, wait_until
from server import serve


def execute(server, **fields):
    return server.http.post("/execute", json=fields).raise_for_status().json()


def test_code_reads_its_files_and_returns_its_output_directory(server):
    code = (
        "print([name for name in dir() if name[0] != '_'])\n"
        "import os\n"
        "open('scratch', 'w')\n"
        "open(os.environ['OUTPUT_DIR'] + '/up.txt', 'w').write(open('in.txt').read().upper())\n"
        "raise SystemExit(3)"
    )
    done = execute(server, code=code, files={"../some/where/in.txt": b64("abc")}, requirements=[])
    assert isinstance(done.pop("execution_time_ms"), int)
    assert done == {
        "status": "error",
        "stdout": "[]\n",
        "stderr": "",
        "exit_code": 3,
        "files_produced": {"up.txt": b64("ABC")},
    }


def test_code_is_a_script_and_nothing_survives_it(server):
    for _ in range(2):
        done = execute(server, code="open('new', 'x'); 1 + 1", timeout_seconds=0)
        assert (done["status"], done["stdout"], done["exit_code"]) == ("success", "", 0)
        assert "files_produced" not in done


@pytest.mark.parametrize(
    ("fields", "exit_code", "said"),
    [
        ({"code": "\n1 / 0"}, 1, "line 2"),
        ({"code": "if"}, 1, "SyntaxError"),
        ({"code": "while True: pass", "timeout_seconds": 0.2}, -1, "within 0.2 s"),
        ({"code": "print(1)", "requirements": ["no-such-package"]}, -1, "no-such-package"),
    ],
)
def test_a_failure_is_a_200_that_explains_itself(server, fields, exit_code, said):
    done = execute(server, **fields)
    assert (done["status"], done["exit_code"], done["stdout"]) == ("error", exit_code, "")
    assert said in done["stderr"]


def test_installed_requirements_are_met(server):
    assert execute(server, code="import numpy", requirements=["numpy"])["status"] == "success"


def test_the_default_timeout_fits_a_lower_maximum(small_server):
    assert execute(small_server, code="pass")["status"] == "success"
    assert execute(small_server, command="true")["exit_code"] == 0


@pytest.mark.parametrize(
    ("body", "named"),
    [
        ({}, "'code' or 'command'"),
        ({"code": ""}, "'code' or 'command'"),
        ({"code": "1", "command": "ls"}, "'code'"),
        ({"code": "1", "language": "go"}, "language"),
        ({"code": "1", "files": {"a": "!"}}, "base64"),
        ({"code": "1", "files": {"a/x": "", "b/x": ""}}, "two files named 'x'"),
        ({"code": "1", "files": {"output": ""}}, "the directory for output"),
        ({"command": "echo 'open"}, "split into words"),
        ({"command": " "}, "split into words"),
    ],
)
def test_a_bad_request_names_its_cause(server, body, named):
    reply = server.http.post("/execute", json=body)
    assert reply.status_code == 400
    assert named in reply.json()["error"]


@pytest.fixture
def sandbox(server):
    if sys.version_info < (3, 11):
        pytest.skip("k8s-agent-sandbox 1.0 needs Python 3.11")
    from k8s_agent_sandbox.models import SandboxDirectConnectionConfig
    from k8s_agent_sandbox.sandbox import Sandbox

    class NoCluster:
        """The client asks Kubernetes about the pod, which a direct connection does not need."""

        def get_sandbox(self, *_):
            return None

    connection = SandboxDirectConnectionConfig(
        api_url=server.url, extra_headers={"Authorization": f"Bearer {server.token}"}
    )
    opened = Sandbox("claim", str(uuid.uuid4()), "default", connection, k8s_helper=NoCluster())
    yield opened
    opened.connector.close()


def test_the_agent_sandbox_client_works_among_lasting_files(sandbox):
    files = sandbox.files
    files.write(
        "src/job.py", "import sys; open('50%25 é.txt', 'w').write(sys.argv[1]); print('ok')"
    )
    files.write("/src/data.bin", io.BytesIO(b"\0\xff"))
    done = sandbox.commands.run("python3 src/job.py 'a b | $HOME'")
    assert (done.stdout, done.stderr, done.exit_code, done.timed_out) == ("ok\n", "", 0, False)

    assert files.read("50%25 é.txt") == b"a b | $HOME"
    assert files.read("src/data.bin") == b"\0\xff"
    assert [(e.name, e.type) for e in files.list(".")] == [
        ("50%25 é.txt", "file"),
        ("src", "directory"),
    ]
    entry = files.list("/src/")[0]
    assert (entry.name, entry.size) == ("data.bin", 2)
    assert abs((datetime.now(timezone.utc) - entry.modified).total_seconds()) < 600
    assert [files.exists(path) for path in ("src", "src/job.py", "sr")] == [True, True, False]


def test_a_command_that_times_out_or_is_missing(sandbox):
    slow = sandbox.commands.run("sleep 100", command_timeout=0.2)
    assert (slow.timed_out, slow.exit_code) == (True, 124)
    missing = sandbox.commands.run("no-such-program")
    assert missing.exit_code == 127
    assert "no-such-program" in missing.stderr


@pytest.mark.parametrize(
    ("path", "status"),
    [
        ("/download/missing", 404),
        ("/list/missing", 404),
        ("/download/..%2F..%2Fetc%2Fpasswd", 403),
        ("/list/..%2F", 403),
        ("/exists/a%2F..%2F..", 403),
    ],
)
def test_file_errors(server, path, status):
    reply = server.http.get(path)
    assert reply.status_code == status
    assert reply.json()["message"]


def test_named_sandboxes_are_apart_and_expire_while_the_unnamed_one_lasts():
    with serve("--idle", 1) as server:
        assert server.http.get("/").json()["status"] == "ok"
        server.http.post("/upload", files={"file": ("kept", b"x")}).raise_for_status()
        named = {"X-Sandbox-ID": "named"}
        assert server.http.get("/list/", headers=named).json() == []
        wait_until(lambda: "session_expired" in server.log())
        assert server.http.get("/list/", headers=named).status_code == 410
        assert execute(server, command="cat kept")["stdout"] == "x"
