"""Options, variables, logs, and the manual's account of them."""

import json
import re

import pytest
from harness import ROOT, cinderbox, run

MANUAL = ROOT / "docs/commands.md"


@pytest.mark.parametrize(
    ("args", "words"),
    [
        ("", "run"),
        ("rnu", "did you mean 'run'?"),
        ("run --timout 1", "did you mean --timeout?"),
        ("run -z", "unknown option '-z'"),
        ("run -c", "-c needs a value"),
        ("run -c 1 p.py", "give one program"),
        ("run p.py extra", "unexpected argument 'extra'"),
        ("run missing.py", "cannot read 'missing.py': No such file"),
        ("run .", "Is a directory"),
        ("run p.py --max-code 2", "larger than 2 bytes (--max-code)"),
        ("run p.py --file missing.csv", "cannot read 'missing.csv'"),
        ("run p.py -f p.py -f ./p.py", "names 'p.py' twice"),
        ("run p.py --out p.py", "cannot save in 'p.py'"),
        ("run p.py --timeout soon", "--timeout takes a time"),
        ("run p.py --timeout 0", "--timeout takes a time"),
        ("run p.py --memory 1X", "--memory takes a size"),
        ("run p.py --isolation none", "--isolation takes"),
        ("run p.py --python no-such-python", "cannot find the Python 'no-such-python'"),
        ("batch --jobs 1.5", "--jobs takes a positive whole number"),
        ("batch missing.jsonl", "cannot read 'missing.jsonl'"),
        ("batch .", "Is a directory"),
    ],
)
def test_wrong_usage_exits_2_and_names_the_cause(here, args, words):
    (here / "p.py").write_text("print('ran')")
    done = cinderbox(*args.split())
    assert (done.returncode, done.stdout) == (2, b"")
    assert words in done.stderr.decode()


def test_a_variable_stands_for_an_option_and_yields_to_it():
    env = {"CINDERBOX_MAX_CODE": "2"}
    assert cinderbox("run", "-c", "print(1)", env=env).returncode == 1
    assert cinderbox("run", "-c", "print(1)", "--max-code=1K", env=env).returncode == 0
    done = cinderbox("run", "-c", "1", env={"CINDERBOX_MEMORY": "lots"})
    assert done.returncode == 2
    assert b"CINDERBOX_MEMORY takes a size" in done.stderr


def test_logs_follow_a_run_and_quote_code_only_when_debugging():
    def log(level):
        return cinderbox("run", "-c", "marker = 1", "--log-json", "--log-level", level).stderr

    events = [json.loads(line) for line in log("info").splitlines()]
    of_run = [event for event in events if event["event"].startswith("sandbox_")]
    assert [event["event"][8:] for event in of_run] == ["created", "finished", "cleaned"]
    assert len({event["run"] for event in of_run}) == 1
    assert (log("warning"), b"marker" in log("info"), b"marker" in log("debug")) == (b"", 0, 1)


@pytest.mark.parametrize("command", ["run", "batch"])
def test_the_manual_has_every_option(command):
    options = set(re.findall(r"--[a-z-]+", cinderbox(command, "--help").stdout.decode()))
    assert "--timeout" in options
    assert options - set(re.findall(r"--[a-z-]+", MANUAL.read_text())) == set()


def test_the_manual_has_every_field_of_a_result():
    assert [field for field in run("1") if f"`{field}`" not in MANUAL.read_text()] == []
