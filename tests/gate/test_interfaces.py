"""The same gate behind the server, sessions and files as people save them."""

import json

import pytest
from checking import check, fenced
from harness import cinderbox
from server import serve


@pytest.fixture(scope="module")
def server():
    with serve() as running:
        yield running


def post_check(server, **fields):
    return server.http.post("/v1/check", json=fields)


def statuses(response):
    return " ".join(each["status"] for each in response.json()["requirements"])


def test_the_server_gives_the_verdict_that_the_command_does(server):
    reply = "Here:\n" + fenced("import os")
    ours = post_check(server, reply=reply, allowed_imports=["math"]).json()
    assert ours == check(reply, "--allow-imports", "math")


def test_a_check_takes_its_own_fields(server):
    assert statuses(post_check(server, code="1 / 0", static=True)).endswith("not_run not_run")
    assert statuses(post_check(server, code="print(1)", output_limit=1)).endswith("pass fail")
    for wrong in (0, 1.5, "9"):
        response = post_check(server, code="1", output_limit=wrong)
        assert response.status_code == 400 and "output_limit" in response.text


def test_a_check_is_given_five_seconds(server):
    verdict = post_check(server, code="import time; time.sleep(50)").json()
    assert "within 5 s" in verdict["requirements"][3]["reason"]


@pytest.mark.parametrize("static", [False, True])
def test_code_that_could_not_be_checked_does_not_pass(server, static):
    verdict = post_check(server, code="1", timeout=9999, static=static).json()
    assert not verdict["passed"] and "--max-timeout" in verdict["error"]


def test_a_session_takes_replies_and_a_list_lasts_one_cell(server):
    session = server.open_session(preload=[])
    long_reply = "Some words.\n" * 2000 + fenced("x = 6")
    assert server.run(None, session, reply=long_reply)["success"]
    assert server.run("__import__('o' + 's')", session, allowed_imports=[])["status"] == "error"
    assert server.run("import os\nx * 7", session)["value"] == "42"


@pytest.mark.parametrize("ending", ["\r\n", "\r"])
def test_line_endings_and_a_byte_order_mark_change_nothing(ending):
    reply = "Steps:\n\n1. Code:\n   ```python\n   print('''a\n   b''')\n   ```\n"
    saved = check("\ufeff" + reply.replace("\n", ending))
    assert saved["result"]["stdout"] == "a\nb\n"
    assert saved["extraction"] == check(reply)["extraction"]


def test_a_batch_file_may_have_crlf_a_byte_order_mark_and_blank_lines():
    line = json.dumps({"reply": fenced("print(1)")})
    done = cinderbox("batch", stdin=f"\ufeff{line}\r\n\r\n{line}")
    assert [json.loads(each)["stdout"] for each in done.stdout.splitlines()] == ["1\n"] * 2


def test_a_reply_may_read_a_file(tmp_path):
    (tmp_path / "a.csv").write_text("1,2")
    verdict = check("print(open('a.csv').read())", "--file", tmp_path / "a.csv")
    assert verdict["result"]["stdout"] == "1,2\n"
