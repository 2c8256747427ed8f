"""Sixteen ways in which extracting, validating and running a model's code tends to go wrong."""

import json
import socket

import pytest
from checking import check, fenced
from harness import batch, cinderbox, run


def outputs(*replies, **fields):
    return [result["stdout"] for result in batch([{"reply": each, **fields} for each in replies])]


def test_any_tag_tildes_and_no_fence_are_code():
    tags = ["py", "python3", "Python", 'python title="a.py"']
    replies = [*(fenced("print(1)", tag) for tag in tags), "~~~python\nprint(1)\n~~~", "print(1)"]
    assert outputs(*replies) == ["1\n"] * 6
    closed, unclosed = batch([{"reply": replies[0]}, {"reply": "```python\nprint(1)"}])
    assert unclosed["stdout"] == "1\n"
    assert unclosed["extraction"]["unclosed"] and not closed["extraction"]["unclosed"]


def test_a_fence_in_a_list_loses_its_indentation():
    reply = "1. Code:\n   ```python\n   x = '''\n    a'''\n   print(x)\n   ```\n2. Now run it.\n"
    assert outputs(reply, reply.replace("\n", "\r\n")) == ["\n a\n"] * 2


def test_only_a_matching_fence_closes_a_block():
    prose = fenced("pip install x", "bash") + "Then import it.\n" + fenced("ls", "bash")
    assert check(prose)["code"] is None
    assert outputs("````python\nprint('''\n```\n~~~~\n''')\n````") == ["\n```\n~~~~\n\n"]


def test_the_correction_wins_and_the_caller_may_overrule():
    draft = fenced("def f():\n" + "    if 1: pass\n" * 12 + "    return 'draft'\nprint(f())")
    fixed = fenced("def f(): return 'fixed'\nprint(f())")
    thought = f"<think>\n{fenced('print(0)')}</think>\n"
    reply = thought + draft + "Sorry:\n" + fixed + fenced(">>> f()\n'fixed'")
    choices = ["auto", "first", "last", "all"]
    results = batch([{"reply": reply, "blocks": choice} for choice in choices])
    assert [each["stdout"] for each in results] == [
        "fixed\n",
        "draft\n",
        "fixed\n",
        "draft\nfixed\n",
    ]
    assert results[0]["extraction"]["taken"] == [
        {"first_line": 25, "last_line": 26, "form": "fenced"}
    ]
    assert results[0]["extraction"]["passed_over"][0]["reason"] == "replaced"
    assert outputs(fixed + fenced("def f(:\nprint(f())")) == ["fixed\n"]


def test_the_arguments_of_a_tool_call_are_not_code():
    call = json.dumps({"name": "search", "arguments": {"query": "print(1)", "command": "f()"}})
    for reply in (call, fenced(call, "json"), f"<tool_call>\n{call}\n</tool_call>"):
        assert check(reply).statuses == "fail not_run not_run not_run not_run"


@pytest.mark.parametrize(
    "code", ["return 1", "break", "await f()", "def f(a, a): pass", "nonlocal x", "# nothing"]
)
def test_code_that_only_parses_is_refused(code):
    assert check(fenced(code)).statuses == "pass fail not_run not_run not_run"


def test_what_did_not_run_did_not_pass():
    verdict = check("print('x' * 99999)\n1 / 0", "--static")
    assert verdict.statuses == "pass pass pass not_run not_run"
    assert verdict["result"] is None


def test_output_is_counted_in_full_on_both_streams():
    code = "import sys\nprint('€' * 6000, end='')\nsys.stderr.write(' ' * 6000)"
    verdict = check(code, "--max-output", "1000")
    assert verdict.statuses == "pass pass pass pass fail"
    assert "12000 characters" in verdict.reason("output_size_limit")
    assert verdict["result"]["truncated"] == {"stdout": 18000, "stderr": 6000}
    assert "\ufffd" not in verdict["result"]["stdout"]


def test_an_empty_list_allows_no_import_and_nothing_runs():
    code = "print('ran')\nimport os"
    absent, empty = batch([{"code": code}, {"code": code, "allowed_imports": []}])
    assert absent["stdout"] == "ran\n"
    assert (empty["status"], empty["stdout"]) == ("rejected", "")
    assert check(code, "--allow-imports", "").statuses == "pass pass fail not_run not_run"


def test_entries_are_dotted_prefixes_and_relative_imports_are_refused():
    codes = ["import xml.dom.minidom", "import xml.sax", "from .os import x", "from . import os"]
    results = batch([{"code": code, "allowed_imports": ["xml.dom", "os"]} for code in codes])
    assert [each["status"] for each in results] == ["ok", "rejected", "rejected", "rejected"]


def test_the_sandbox_confines_code_that_gets_round_the_list(tmp_path):
    canary = tmp_path / "canary"
    canary.write_text("secret")
    classes = "object.__subclasses__()"
    os_globals = f"[c for c in {classes} if c.__name__ == '_wrap_close'][0].__init__.__globals__"
    code = f"os = {os_globals}\nprint('reached')\nos['open']({str(canary)!r}, 0)"
    result = run(code, allowed_imports=[], setup="import os")
    assert result["stdout"] == "reached\n"
    assert result["exception"]["type"] in ("FileNotFoundError", "PermissionError")


@pytest.mark.parametrize(
    ("ending", "status", "cause"),
    [
        ("while True: pass", "timeout", "1 s"),
        ("os.kill(os.getpid(), 11)", "error", "signal 11"),
        ("os._exit(3)", "error", "3"),
    ],
)
def test_every_failure_has_its_reason_and_keeps_its_output(ending, status, cause):
    limit = "1" if status == "timeout" else "60"
    verdict = check(f"import os\nprint('partial', flush=True)\n{ending}", "--timeout", limit)
    assert verdict.statuses == "pass pass pass fail pass"
    assert cause in verdict.reason("executes_without_error")
    assert (verdict["result"]["status"], verdict["result"]["stdout"]) == (status, "partial\n")


def test_nothing_is_inherited_and_any_bytes_are_output(tmp_path):
    reply = tmp_path / "reply.md"
    reply.write_text(
        "import os, sys\n"
        "print(repr(sys.stdin.read()), os.environ.get('CANARY'), flush=True)\n"
        "os.write(1, b'\\xff')"
    )
    verdict = check("typed", reply, env={"CANARY": "secret"})
    assert verdict["passed"]
    assert verdict["result"]["stdout"] == "'' None\n\ufffd"


def test_the_network_is_shut_and_there_is_no_falling_back(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        verdict = check(f"import socket\nsocket.create_connection({listener.getsockname()}, 2)")
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()
    assert verdict.statuses == "pass pass pass fail pass"

    marker = tmp_path / "ran"
    done = cinderbox("check", "--python", tmp_path / "none", stdin=f"open({str(marker)!r}, 'w')")
    assert done.returncode not in (0, 1) and not marker.exists()


def test_the_source_is_left_intact_and_files_survive_a_failure():
    code = (
        "from __future__ import annotations\n"
        "import matplotlib.pyplot as plt\n"
        "plt.plot([1]); plt.show(); open('a.txt', 'w').write('a')\n"
        "raise ValueError"
    )
    [result] = batch([{"reply": fenced(code), "setup": "x = 1\ny = 2"}])
    assert (result["exception"]["type"], result["exception"]["line"]) == ("ValueError", 4)
    assert [file["path"] for file in result["files"]] == ["a.txt"]
    assert len(result["images"]) == 1 and result["stdout"] == ""


def test_no_substring_decides():
    setup = "def main(): print('file open')"
    assert outputs("main()", "file = open\nmain()", setup=setup) == ["file open\n"] * 2
    assert check("You can import it and print(x) if x = 1.")["code"] is None
    assert run("x = 1\0")["status"] == "rejected"
