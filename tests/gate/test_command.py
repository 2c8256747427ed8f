"""`cinderbox check` as a person sees it, and what the gate logs."""

import json

import pytest
from checking import check, fenced
from harness import cinderbox


def test_the_verdict_is_a_line_a_requirement(tmp_path):
    reply = tmp_path / "reply.md"
    reply.write_text("Here:\n" + fenced("print(6 * 7)"))
    done = cinderbox("check", reply)
    assert done.returncode == 0
    assert done.stdout.decode() == (
        "pass     code_extraction         took the code from reply line 3\n"
        "pass     syntax_valid            the code compiles\n"
        "pass     import_restrictions     imports are not restricted\n"
        "pass     executes_without_error  exited with status 0\n"
        "pass     output_size_limit       printed 3 characters; the limit is 10000\n"
        "\nstdout:\n  42\n"
        "\nPASSED\n"
    )


def test_a_failure_stands_out():
    done = cinderbox("check", "--allow-imports", "math", "-", stdin="import os")
    lines = done.stdout.decode().splitlines()
    assert done.returncode == 1 and lines[-1] == "FAILED"
    assert [line[:7].strip() for line in lines[:5]] == [
        "pass",
        "pass",
        "FAIL",
        "not run",
        "not run",
    ]


def test_a_program_cannot_drive_the_terminal():
    done = cinderbox("check", stdin="print('\\0\\033[2J')\nraise ValueError('\\033[1A')")
    assert b"\033" not in done.stdout and b"\\x1b[2J" in done.stdout and b"\\x1b[1A" in done.stdout


def test_the_default_timeout_is_five_seconds():
    help_text = cinderbox("check", "--help").stdout.decode()
    assert "wall time of a run (default: 5)" in " ".join(help_text.split())


def test_blocks_can_be_chosen():
    assert check(fenced("a = 1") + fenced("b = 2"), "--blocks", "first")["code"] == "a = 1\n"


@pytest.mark.parametrize(
    "arguments",
    [["--output-limit", "0"], ["--blocks", "best"], ["no-such-file"], ["."], ["a", "b"]],
)
def test_wrong_usage_exits_2(arguments):
    done = cinderbox("check", *arguments)
    assert (done.returncode, done.stdout) == (2, b"")
    assert arguments[-1].encode() in done.stderr


def events(reply, level):
    lines = check(reply, "--log-level", level, "--log-json").log.splitlines()
    return {event["event"]: event["message"] for event in map(json.loads, lines)}


def test_code_is_logged_only_at_debug_level_and_only_its_start():
    code = "x = '" + "é" * 200 + "' private"
    assert events(fenced(code), "debug")["code_preview"] == code[:100]
    logged = events(fenced(code), "info")
    assert logged["validation"] == "failed: syntax_valid"
    assert "é" not in str(logged)


def test_the_verdict_and_the_back_end_are_logged():
    logged = events("print(1)", "info")
    assert logged["validation"] == "passed" and "local" in logged["backend_chosen"]
    assert events("print(1)", "warning") == {}
