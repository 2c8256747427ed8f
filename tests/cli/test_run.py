"""`run` as a user meets it: streams, files in and out, and ways to end it."""

import json
import os
import signal
import subprocess

import pytest
from harness import BINARY, cinderbox, environment
from plain import has_module

WRITE = "open('a.txt', 'w').write({!r})"


def tree(folder):
    return {str(p.relative_to(folder)): p.read_text() for p in folder.rglob("*") if p.is_file()}


@pytest.mark.parametrize("args", [["p.py"], ["-"], [], ["-c", "print(6 * 7)"]])
def test_takes_a_program_from_anywhere(here, args):
    (here / "p.py").write_text("print(6 * 7)")
    done = cinderbox("run", *args, stdin="print(6 * 7)")
    assert (done.returncode, done.stdout, done.stderr) == (0, b"42\n", b"")


def test_passes_bytes_and_status_through():
    code = "import os; os.write(1, b'a\\xff\\0' + os.read(0, 9)); os.write(2, b'\\xfe'); exit(3)"
    done = cinderbox("run", "-c", code, stdin=b"\x80")
    assert (done.returncode, done.stdout, done.stderr) == (3, b"a\xff\0\x80", b"\xfe")


def test_streams_all_of_what_a_result_would_cut():
    done = cinderbox("run", "--max-output", "16K", "-c", "print('€' * 100_000)")
    assert done.stdout.decode() == "€" * 100_000 + "\n"


def test_converses_while_it_runs(start):
    command = start("run", "-c", "print('ready'); print(input('name? ').upper())")
    assert command.stdout.read(12) == b"ready\nname? "
    assert command.communicate(b"ada\n") == (b"ADA\n", b"")


def test_does_not_wait_for_input_that_is_never_read(start):
    assert start("run", "-c", "pass").wait(20) == 0


def test_adds_nothing_to_a_traceback():
    done = cinderbox("run", "-c", "1 / 0")
    assert done.returncode == 1
    assert done.stderr.endswith(b"ZeroDivisionError: division by zero\n")


@pytest.mark.parametrize(
    ("args", "status", "words"),
    [
        (["-c", "import no_such_package"], 1, b"standard library"),
        (["-c", "import os; os.abort()"], 134, b"killed by signal 6"),
        (["-c", "# only a comment"], 1, b"no statement"),
        (["-c", "import os", "--allow-imports", "math,json"], 1, b"not allowed: os"),
    ],
)
def test_explains_what_python_does_not(args, status, words):
    done = cinderbox("run", *args)
    assert done.returncode == status
    assert done.stderr.splitlines()[-1].startswith(b"cinderbox: ")
    assert words in done.stderr.splitlines()[-1]


def test_json_is_one_line_with_the_same_status():
    done = cinderbox("run", "--json", "-c", "print('hi'); exit(3)")
    [result] = map(json.loads, done.stdout.splitlines())
    assert (done.returncode, done.stderr) == (3, b"")
    assert (result["exit_status"], result["stdout"]) == (3, "hi\n")


def test_copies_files_and_directories_in(here):
    (here / "deep/data/inner").mkdir(parents=True)
    (here / "deep/données 1.csv").write_text("one")
    (here / "deep/data/inner/b").write_text("two")
    (here / "deep/data/link").symlink_to("../données 1.csv")
    code = """
import os
print(open("données 1.csv").read(), open("data/inner/b").read(), os.listdir("data"))
open("données 1.csv", "w").write("changed")
"""
    done = cinderbox("run", "-c", code, "--file", "deep/données 1.csv", "-f", "deep/data/")
    assert done.stdout == b"one two ['inner']\n"
    assert b"left out 'deep/data/link'" in done.stderr
    assert (here / "deep/données 1.csv").read_text() == "one"


def test_runs_a_project_that_holds_its_own_program(here):
    (here / "main.py").write_text("import utils")
    (here / "utils.py").write_text("print('imported')")
    done = cinderbox("run", "main.py", "--file", "main.py", "--file", "utils.py")
    assert (done.returncode, done.stdout) == (0, b"imported\n")


def test_refuses_another_file_with_the_programs_name(here):
    (here / "main.py").write_text("other = 1")
    done = cinderbox("run", "-c", "print(1)", "--file", "main.py")
    assert (done.returncode, done.stdout) == (1, b"")
    assert b"'main.py' is the program's own" in done.stderr


def test_saves_files_even_after_an_error(here):
    code = "import os; os.mkdir('sub'); open('sub/b', 'w').write('two'); " + WRITE.format("one")
    done = cinderbox("run", "-c", code + "; 1 / 0", "--out", "new/out")
    assert done.returncode == 1
    assert tree(here / "new/out") == {"a.txt": "one", "sub/b": "two"}
    assert done.stderr.endswith(b"cinderbox: saved new/out/a.txt, new/out/sub/b\n")


def test_never_overwrites_unasked(here):
    (here / "a.txt").write_text("mine")
    for text in "first", "second", "second":
        done = cinderbox("run", "-c", WRITE.format(text), "--out", ".")
    assert tree(here) == {"a.txt": "mine", "a-2.txt": "first", "a-3.txt": "second"}
    assert b"a-3.txt" in done.stderr

    cinderbox("run", "-c", WRITE.format("new"), "--out", ".", "--overwrite")
    assert (here / "a.txt").read_text() == "new"


@pytest.mark.parametrize("text", ["", "new", "much longer"])
def test_overwrite_keeps_a_files_mode_and_links(here, text):
    (here / "a.txt").write_text("older")
    (here / "a.txt").chmod(0o640)
    os.link(here / "a.txt", here / "twin")
    cinderbox("run", "-c", WRITE.format(text), "--out", ".", "--overwrite")
    assert tree(here) == {"a.txt": text, "twin": text}
    assert (here / "a.txt").stat().st_mode & 0o777 == 0o640


@pytest.mark.parametrize("options", [[], ["--overwrite"]])
@pytest.mark.parametrize("kind", ["link", "directory", "file for a directory"])
def test_loses_nothing_when_something_else_has_the_name(here, kind, options):
    (here / "out").mkdir()
    (here / "mine").write_text("mine")
    code = WRITE.format("made")
    if kind == "link":
        (here / "out/a.txt").symlink_to("../mine")
    elif kind == "directory":
        (here / "out/a.txt").mkdir()
    else:
        (here / "out/sub").write_text("mine")
        code = "import os; os.mkdir('sub'); os.chdir('sub'); " + code
    done = cinderbox("run", "-c", code, "--out", "out", *options)
    assert done.returncode == 0, done.stderr
    assert (here / "mine").read_text() == "mine"
    assert list(tree(here / "out").values()).count("made") == 1


def test_saves_a_file_too_large_for_a_result(here):
    cinderbox("run", "-c", "open('big', 'wb').truncate(40 << 20)", "--out", ".")
    assert (here / "big").stat().st_size == 40 << 20


def test_a_file_name_cannot_reverse_the_terminals_text(here):
    done = cinderbox("run", "-c", "open('a\\u202efdp.exe', 'w')")
    assert rb"a\u202efdp.exe" in done.stderr


def test_says_what_it_did_not_save(here):
    code = "import os; os.symlink('a.txt', 'link'); open('\\x1b[2J', 'w'); " + WRITE.format("x")
    done = cinderbox("run", "-c", code)
    unsaved, unreturned = done.stderr.decode().splitlines()
    assert unsaved.startswith("cinderbox: not saved: ")
    assert unsaved.endswith("a.txt; add --out DIR to keep them")
    assert "\x1b" not in unsaved
    assert unreturned == "cinderbox: not returned: link (it is not a regular file)"
    assert (done.returncode, tree(here)) == (0, {})


@pytest.mark.skipif(not has_module("matplotlib"), reason="needs matplotlib")
def test_saves_each_chart_once_or_says_that_it_did_not(here):
    code = "from pylab import *; plot([1]); savefig('a.png'); figure(); plot([2]); show()"
    assert b"not saved: 1 chart, a.png; add --out" in cinderbox("run", "-c", code).stderr
    code += "; open('figure-2.png', 'w').write('mine')"
    cinderbox("run", "-c", code, "--out", ".", "--overwrite")
    assert sorted(os.listdir()) == ["a.png", "figure-2-2.png", "figure-2.png"]
    assert (here / "figure-2.png").read_text() == "mine"


@pytest.mark.parametrize("signo", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_a_signal_leaves_no_process(start, signo):
    code = "import os, time; os.system('setsid sleep 600 &'); print('started'); time.sleep(600)"
    command = start("run", "-c", code)
    assert command.stdout.readline() == b"started\n"
    assert command.end_with(signo) == (-signo if signo == signal.SIGKILL else 128 + signo)


def test_a_closed_stdout_ends_it_quietly(start):
    command = start("run", "-c", "import time\nwhile True: print('y'); time.sleep(0.001)")
    command.stdout.readline()
    command.stdout.close()
    assert command.wait(20) == 128 + signal.SIGPIPE
    assert command.stderr.read() == b""


def test_a_full_stdout_is_reported(start):
    with open("/dev/full", "w") as full:
        command = start("run", "-c", "print(1)", stdout=full)
    assert command.wait(20) == 125
    assert b"No space left" in command.stderr.read()


def test_a_stalled_stdout_loses_nothing_and_times_nothing_out(start):
    code = "import os; print('x' * 3_000_000); os.write(2, b'printed\\n')"
    command = start("run", "-c", code)
    assert command.stderr.readline() == b"printed\n"
    assert len(command.stdout.read()) == 3_000_001
    assert command.wait(20) == 0


def test_a_torrent_of_lines_is_whole_and_comes_before_a_later_error():
    code = "import sys\nfor n in range(20000): print(n)\nsys.exit('the end')"
    done = subprocess.run(
        [BINARY, "run", "-c", code],
        input=b"",
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env=environment(),
    )
    assert done.stdout.decode().splitlines() == [*map(str, range(20000)), "the end"]
