"""Oversized and absurd input gets an answer. The harness's timeout catches quadratic time."""

import pytest
from checking import check, fenced
from harness import batch, cinderbox

MIB = 1 << 20


def test_an_oversized_reply_is_refused_and_the_next_is_answered():
    big, small = batch([{"id": 1, "reply": "x" * 2000}, {"reply": "print(1)"}], "--max-code", "1k")
    assert (big["id"], big["status"]) == (1, "rejected") and "--max-code" in big["error"]
    assert small["stdout"] == "1\n"


def test_check_does_not_read_an_endless_reply():
    done = cinderbox("check", "/dev/zero")
    assert done.returncode == 2 and b"--max-code" in done.stderr


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        ("> " * 5000 + "```python\n", "nested more than 64"),
        ("- a b\n" * 60000, "more than 100000 lines"),
        (fenced("x = 1") * 1001, "more than 1000 code blocks"),
        (fenced("x = 1").encode("utf-16"), "UTF-16"),
        ("<think>\nLet me see", "ends inside its reasoning"),
    ],
    ids=["nesting", "lines", "blocks", "utf-16", "reasoning"],
)
def test_a_refusal_names_its_cause(reply, cause):
    assert cause in check(reply).reason("code_extraction")


def test_deeply_nested_code_is_a_syntax_failure():
    codes = ["(" * 50000 + ")" * 50000, "-" * 50000 + "1", "x = 1" + " + x" * 50000]
    jobs = [{"reply": fenced(code), "allowed_imports": []} for code in codes]
    for result in batch(jobs):
        assert result["status"] == "rejected" and "nest" in result["error"], result["error"]


def test_inputs_that_are_quadratic_for_markdown_parsers_are_not_for_us():
    units = ["![[]()", "[a](<b", "*a **b ", "<!--", "- ", "> ", "`` ` ", "f'{", "<think></think>"]
    replies = [unit * ((MIB - 100) // len(unit)) + "\n\n" + fenced("print(1)") for unit in units]
    results = batch([{"reply": reply} for reply in replies], timeout=60)
    assert [result["stdout"] for result in results] == ["1\n"] * len(units)
