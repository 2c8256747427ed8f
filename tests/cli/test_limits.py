"""Each limit has its own verdict, keeps earlier output and spares the next run."""

import pytest
from harness import b64, batch, cinderbox, run

FILL = "file = open({!r}, 'wb', 0)\nfor _ in range(64): file.write(bytes(1 << 20))"
THREADS = "for _ in range(99): threading.Thread(target=time.sleep, args=[60], daemon=True).start()"
HOG = "kept = [b'x' * (1 << 20) for _ in range(1024)]; time.sleep(60)"
START = "import os, threading, time; print('started')\n"
NEXT = {"code": "import os; print(os.path.exists('/tmp/big'), os.listdir())", "timeout": 60}

# The option, a program that passes the limit, and the status, limit, exit status and words.
LIMITS = {
    "sleep": ("--timeout=0.3", "time.sleep(60)", "timeout", "wall", 124, "0.3 s"),
    "spin in C": ("--timeout=0.3", "sum(range(10**15))", "timeout", "wall", 124, "0.3 s"),
    "thread": ("--timeout=0.3", "threading.Timer(60, id).start()", "timeout", "wall", 124, "0.3 s"),
    "children": (
        *("--timeout=0.3", "os.system('setsid sleep 60 & sleep 60')"),
        *("timeout", "wall", 124, "0.3 s"),
    ),
    "memory": ("--memory=256M", HOG, "memory_limit", "memory", 137, "256 MiB"),
    "output": (
        "--max-output=1K",
        "while 1: print('y' * 99)",
        "output_limit",
        "output",
        137,
        "64 K",
    ),
    "disk": ("--disk=8M", FILL.format("/tmp/big"), "error", "disk", 1, "8 MiB"),
    "processes": ("--processes=8", THREADS, "error", "processes", 1, "limited to 8"),
}


@pytest.mark.parametrize("name", LIMITS)
def test_in_a_batch(name):
    option, code, status, limit, exit_status, words = LIMITS[name]
    result, following = batch([{"code": START + code}, NEXT], option, "--jobs=1")
    assert (result["status"], result["limit"], result["exit_status"]) == (
        status,
        limit,
        exit_status,
    )
    assert words in result["error"]
    assert result["stdout"].startswith("started\n")
    assert following["stdout"] == "False ['main.py']\n"


@pytest.mark.parametrize("name", ["sleep", "memory", "output", "disk", "processes"])
def test_in_a_run(name):
    option, code, _, _, exit_status, words = LIMITS[name]
    done = cinderbox("run", option, "-c", START + code)
    assert done.returncode == exit_status
    assert done.stdout.startswith(b"started\n")
    assert words in done.stderr.decode().splitlines()[-1]


def test_a_timeout_keeps_half_a_line_and_the_files():
    code = "import time; open('a', 'w').write('x'); print('half', end=''); time.sleep(60)"
    result = run(code, timeout=0.5)
    assert (result["status"], result["stdout"]) == ("timeout", "half")
    assert [(file["path"], file["data"]) for file in result["files"]] == [("a", b64("x"))]


def test_a_child_left_behind_does_not_hold_the_result_back():
    result = run("import subprocess; subprocess.Popen(['sleep', '600']); print('done')")
    assert (result["status"], result["stdout"]) == ("ok", "done\n")


def test_a_full_disk_is_enospc():
    code = FILL.format("/tmp/a").replace("64", "6") + "\n" + FILL.format("b")
    assert "[Errno 28]" in run(code, "--disk=8M")["exception"]["message"]


def test_long_output_keeps_its_head_its_tail_and_its_size():
    result = run("print('BEGIN'); print('€' * 500_000); print('END')")
    assert (result["status"], result["truncated"]) == ("ok", {"stdout": 1_500_011})
    assert result["stdout"].startswith("BEGIN\n€")
    assert result["stdout"].endswith("€\nEND\n")
    assert "\ufffd" not in result["stdout"]
    assert abs(len(result["stdout"].encode()) - 2**20) < 200


@pytest.mark.parametrize(
    ("job", "option", "words"),
    [
        ({"timeout": 601}, "--jobs=1", "the limit is 600 s (--max-timeout)"),
        ({"test": "#" * 2000}, "--max-code=1K", "the limit is 1 KiB (--max-code)"),
        ({"stdin": "x" * 2000}, "--max-body=1K", "longer than 1 KiB (--max-body)"),
        ({"files": {"a": b64(bytes(2 << 20))}}, "--disk=1M", "the limit is 1 MiB (--disk)"),
        ({"files": dict.fromkeys(map(str, range(10_001)), "")}, "--jobs=1", "the limit is 10000"),
        ({"files": {"a/" * 32 + "a": ""}}, "--jobs=1", "more than 32 levels"),
    ],
)
def test_a_job_past_a_limit_is_refused(job, option, words):
    result, following = batch([{"code": "print(1)", **job}, NEXT], option)
    assert (result["status"], result["stdout"]) == ("rejected", "")
    assert words in result["error"]
    assert following["status"] == "ok"
