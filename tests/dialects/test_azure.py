"""LangChain's unmodified Azure sessions tools, and both dialects on the wire."""

import base64
import io
import json
import uuid
from datetime import datetime

import pytest
import requests
from footprint import sum_fields
from harness import UNSANITIZED, b64, wait_until
from server import serve

pytestmark = pytest.mark.filterwarnings("ignore:.*langchain-azure-compute")

POOL = "/azure/subscriptions/s/resourceGroups/g/sessionPools/p"


def make_tool(name, server, **options):
    from langchain_azure_dynamic_sessions import tools

    defaults = {
        "pool_management_endpoint": server.url + POOL,
        "access_token_provider": lambda: server.token,
    }
    return getattr(tools, name)(**defaults | options)


@pytest.fixture
def python(server):
    tool = make_tool("SessionsPythonREPLTool", server)
    yield tool
    Session(server, tool.session_id).call("DELETE", "session")


class Session:
    def __init__(self, server, identifier=None, pool=POOL):
        self.http, self.pool = server.http, pool
        self.identifier = identifier or str(uuid.uuid4())

    def call(self, method, route, params=None, **options):
        query = {"identifier": self.identifier, "api-version": "2025-10-02-preview"}
        url = f"{self.pool}/{route}"
        return self.http.request(method, url, params=query | (params or {}), **options)

    def execute(self, headers=None, **fields):
        reply = self.call("POST", "executions", json=fields, headers=headers)
        return reply.raise_for_status().json()

    def value(self, code, **fields):
        return self.execute(code=code, **fields)["result"]["executionResult"]


@pytest.fixture
def session(server):
    opened = Session(server)
    yield opened
    opened.call("DELETE", "session")


def test_what_a_cell_displays_is_in_its_stdout(python):
    answer = python.execute(
        "from IPython.display import Markdown\n"
        "print('a\\rb'); display([1], Markdown('# Title')); print('c', end='')\n7"
    )
    assert (answer["stdout"], answer["result"]) == ("a\rb\n[1]\n# Title\nc", 7)


def test_langchain_analyses_an_upload_and_downloads_the_result(python):
    sales = io.BytesIO(b"region,amount\nnorth,3\nsouth,4\nnorth,5\n")
    uploaded = python.upload_file(data=sales, remote_file_path="sales 50%é.csv")
    assert (uploaded.full_path, uploaded.size_in_bytes) == ("/mnt/data/sales 50%é.csv", 38)

    python.invoke(f"```python\nimport pandas as pd\ndf = pd.read_csv({uploaded.full_path!r})\n```")
    answer = python.invoke(
        "import os; os.mkdir('out'); print('saved')\n"
        "df.groupby('region').sum().to_csv('out/totals.csv')\nint(df.amount.sum())"
    )
    assert json.loads(answer) == {"result": 12, "stdout": "saved\n", "stderr": ""}
    assert [file.filename for file in python.list_files()] == ["out/totals.csv", "sales 50%é.csv"]
    totals = python.download_file(remote_file_path="out/totals.csv").read()
    assert totals == b"region,amount\nnorth,8\nsouth,4\n"
    with pytest.raises(requests.HTTPError, match="404"):
        python.download_file(remote_file_path="missing")


def test_langchain_gets_a_chart(python):
    result = python.execute(
        "import matplotlib.pyplot as plt\nplt.plot([1]); plt.figure(); plt.plot([2]); 'drawn'"
    )["result"]
    assert base64.b64decode(result.pop("base64_data")).startswith(b"\x89PNG")
    assert result == {
        "type": "image",
        "format": "png",
        "text": "'drawn'",
        "earlier_images_omitted": 1,
    }


@pytest.mark.parametrize(("code", "said"), [("1 / 0", "ZeroDivisionError"), ("if", "SyntaxError")])
def test_langchain_sees_a_failure_and_keeps_its_variables(python, code, said):
    python.execute("x = 5")
    failed = python.execute(code)
    assert (failed["status"], failed["result"]) == ("Failure", "")
    assert failed["stderr"].count(said) == 1
    assert python.execute("x")["result"] == 5


def test_langchain_deletes_its_session_and_needs_the_token(server):
    with make_tool("SessionsPythonREPLTool", server) as tool:
        tool.execute("x = 1")
        same = Session(server, tool.session_id)
        assert same.call("GET", "session").status_code == 200
    wait_until(lambda: same.call("GET", "session").status_code == 404)
    with pytest.raises(requests.HTTPError, match="401"):
        make_tool("SessionsPythonREPLTool", server, access_token_provider=lambda: "no").execute("1")


def test_langchains_bash_tool(server):
    bash = make_tool("SessionsBashTool", server)
    assert bash.upload_file(data=io.BytesIO(b"b\na\n"), remote_file_path="in").size_in_bytes == 4
    answer = bash.invoke("sort in | tee out; [[ -d /mnt/data ]] && echo no >&2; exit 4")
    assert json.loads(answer) == {"stdout": "a\nb\n", "stderr": "no\n", "exitCode": 4}
    assert [(f.filename, f.size_in_bytes) for f in bash.list_files()] == [("in", 4), ("out", 4)]
    assert bash.download_file(remote_file_path="out").read() == b"a\nb\n"
    Session(server, bash.session_id).call("DELETE", "session")


def test_values_have_their_json_type(session):
    strings = ["", "a", "it's", "'\"", "\\n\n\t\r\0\x7f\xa0é\u2028😀\U000e0001", "12", "True"]
    for value in [0, -7, 2**62, 1.5, 2.0, 0.1 + 0.2, 1e300, True, False, *strings]:
        result = session.value(repr(value))
        assert (result, type(result)) == (value, type(value))
    for code in [str(10**30), "[1, 'a']", "('a', 'b')", "b'a'", "1j", "'\\ud800'"]:
        assert session.value(code) == code
    assert session.value("float('-inf')") == "-inf"
    assert session.value("None") == ""
    as_text = {"returnJupyterFormatExecutionResult": True}
    assert [session.value(code, **as_text) for code in ("1", "None")] == ["1", None]


def test_a_long_list_has_an_item_on_each_line(session):
    items = ["a, b" * 20, "it's \\", "'\", ", (1, [2, 3]), {"k": 1, "l": 2}]
    assert session.value(repr(items)) == "[" + ",\n ".join(map(repr, items)) + "]"


def test_each_pool_and_identifier_is_a_session_of_its_own(server):
    name = "../a b/" + str(uuid.uuid4())
    first, other_pool = Session(server, name, "/azure/one"), Session(server, name, "/azure")
    first.value("x = 1")
    assert Session(server, name, "/azure/one/").value("x") == 1
    assert other_pool.value("'x' in dir()") is False

    (listed,) = first.call("GET", "listSessions").json()["sessions"]
    assert listed["identifier"] == name
    times = [listed[key].replace("Z", "+00:00") for key in ("lastAccessedAt", "expireAt")]
    assert (datetime.fromisoformat(times[1]) - datetime.fromisoformat(times[0])).seconds == 1200
    assert first.call("GET", "listSessions", {"skip": 1}).json()["sessions"] == []

    assert first.call("POST", ".management/stopSession").status_code == 200
    assert first.value("'x' in dir()") is False
    for session in (first, other_pool, other_pool):
        assert session.call("DELETE", "session").status_code == 204


def test_output_is_whole_unless_the_request_caps_it(session):
    code = "print('é' * 10000)"
    assert session.execute(code=code)["result"]["stdout"] == "é" * 10000 + "\n"
    assert session.execute(code=code, outputStreamsMaxLength=3)["result"]["stdout"] == "ééé"


def test_the_other_ways_to_give_code(session):
    assert session.value(b64("6 * 7"), codeInputType="InlineBase64") == 42
    done = session.execute(execCommandAndArgs=["tr", "a", "$b"], stdin="aa")
    assert (done["status"], done["result"]["stdout"]) == ("0", "$$")


def test_a_timeout_is_a_failure_that_says_so(session):
    session.value("import time; x = 1")
    done = session.execute(code="print('begun'); time.sleep(100)", timeoutInSeconds=0.3)
    assert (done["status"], done["error"]["error"]["code"]) == ("Failed", "timeout")
    assert done["result"]["stdout"] == "begun\n"
    assert "within 0.3 s" in done["result"]["stderr"]
    assert session.value("x") == 1


def test_a_rollback_is_reported(session):
    done = session.execute(code="import os; os._exit(0)")
    assert "the session was rolled back" in done["result"]["stderr"]


WAIT_FOR_GO = "import os, time\nwhile not os.path.exists('go'): time.sleep(0.01)\n'went'"


def test_an_asynchronous_execution_is_polled(server, session):
    body = {"code": WAIT_FOR_GO, "executionType": "Asynchronous"}
    started = session.call("POST", "executions", json=body)
    location = started.url.join(started.headers["Operation-Location"])
    assert started.json()["status"] == server.http.get(location).json()["status"] == "Running"
    session.execute(shellCommand="touch go")
    done = wait_until(lambda: server.http.get(location).json().get("result"))
    assert done["executionResult"] == "went"

    session.call("DELETE", "session")
    session.value("'a later session with the same identifier'")
    assert server.http.get(location).status_code == 404


def test_a_repeated_operation_id_runs_once(session):
    session.value("n = 0")
    for _ in range(2):
        assert session.value("n += 1; n", headers={"operation-id": "same"}) == 1


def test_the_results_of_a_deleted_session_are_let_go():
    with serve("--max-output", "40M", binary=UNSANITIZED) as server:
        session = Session(server)
        for _ in range(2):
            session.execute(shellCommand="yes $(seq 99) | head -c 35M", outputStreamsMaxLength=1)
        session.execute(shellCommand="sleep 600", executionType="Asynchronous")
        session.call("DELETE", "session")
        wait_until(lambda: sum_fields(server.process.pid, "status", "RssAnon") >> 10 < 40)


def test_an_operation_that_was_turned_away_can_be_repeated():
    with serve("--queue", 1) as server:
        session = Session(server)
        first = session.execute(code=WAIT_FOR_GO, executionType="Asynchronous")["id"]
        again = {"json": {"code": "1"}, "headers": {"operation-id": "same"}}
        assert session.call("POST", "executions", **again).status_code == 429
        session.execute(shellCommand="touch go")
        wait_until(lambda: session.call("GET", f"executions/{first}").json().get("result"))
        assert session.call("POST", "executions", **again).json()["status"] == "Succeeded"


def test_files_in_directories(session):
    for name, path in [("session", "/mnt/data"), ("content", "a/b"), ("/mnt/data/c.csv", "/")]:
        reply = session.call("POST", "files", {"path": path}, files={"file": (name, b"xy")})
        assert reply.json()["sizeInBytes"] == 2

    def listed(**query):
        files = session.call("GET", "files", query).json()["value"]
        return [(file["directory"], file["name"], file["type"]) for file in files]

    assert listed() == [(".", "a", "directory"), (".", "c.csv", "file"), (".", "session", "file")]
    assert listed(path="a", recursive="true") == [
        ("a", "b", "directory"),
        ("a/b", "content", "file"),
    ]
    assert session.call("GET", "files/c.csv").json()["contentType"] == "text/csv"
    assert session.call("GET", "files/content/content", {"path": "a/b"}).content == b"xy"
    assert session.call("DELETE", "files/session").status_code == 204
    for method, route, query in [
        ("GET", "files/session", {}),
        ("DELETE", "files/session", {}),
        ("GET", "files", {"path": "nowhere"}),
    ]:
        assert session.call(method, route, query).status_code == 404


@pytest.mark.parametrize(
    ("request_", "status", "named"),
    [
        (("POST", "executions", {}, {"code": "1", "useEmptyKernel": True}), 400, "useEmptyKernel"),
        (("POST", "executions", {}, {"code": "1", "shellCommand": "ls"}), 400, "give one of"),
        (("POST", "executions", {}, {"code": "1", "codeInputType": "url"}), 400, "codeInputType"),
        (("POST", "executions", {}, {"code": "!", "codeInputType": "InlineBase64"}), 400, "base64"),
        (("POST", "executions", {}, {"code": "1", "timeoutInSeconds": 601}), 413, "--max-timeout"),
        (("POST", "executions", {"identifier": "abc"}, {"code": "1"}), 400, "identifier"),
        (("POST", "executions", {"api-version": "1999"}, {"code": "1"}), 400, "api-version"),
        (("GET", "files", {"path": "a/../.."}, None), 400, "'..'"),
        (("GET", "files/..%2Fx/content", {}, None), 400, "'..'"),
        (("GET", "metadata", {}, None), 501, "does not support"),
    ],
)
def test_refusals_name_their_cause(session, request_, status, named):
    *target, body = request_
    reply = session.call(*target, json=body)
    assert reply.status_code == status
    assert named in reply.json()["error"]["message"]
    assert reply.headers["x-ms-error-code"] == reply.json()["error"]["code"]
