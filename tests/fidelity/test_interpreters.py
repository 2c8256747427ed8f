"""The ways in which a Python is installed. TEST_PYTHON runs the whole suite on another one."""

import subprocess

import pytest
from harness import PYTHON, cinderbox, run
from plain import ask

REPORT = """
import os, subprocess, sys, installed
child = subprocess.getoutput("python -c 'import installed; print(installed.NAME)'")
print(sys.prefix, installed.NAME, child, os.path.exists(sys.prefix + "/../secret"))
"""


def make_venv(home, *options):
    """In a directory that only its owner may enter, beside a file that must stay hidden."""
    venv = home / "my venv"
    subprocess.run([PYTHON, "-m", "venv", "--without-pip", *options, venv], check=True)
    (next(venv.glob("lib/*/site-packages")) / "installed.py").write_text("NAME = 'found'")
    (home / "secret").touch()
    home.chmod(0o700)
    return venv


@pytest.mark.parametrize("options", [[], ["--copies"]])
def test_a_virtual_environment_in_a_private_home(tmp_path, options):
    venv = make_venv(tmp_path, *options)
    result = run(REPORT, "--python", venv / "bin/python")
    assert (result["stdout"], result["error"]) == (f"{venv} found found False\n", None)
    control = subprocess.check_output([venv / "bin/python", "-c", REPORT], text=True)
    assert control.endswith(" True\n")


def test_a_shim_on_the_path(tmp_path):
    venv = make_venv(tmp_path)
    shim = tmp_path / "shims/python3"
    shim.parent.mkdir()
    shim.write_text(f'#!/bin/sh\nexec "{venv}/bin/python" "$@"\n')
    shim.chmod(0o755)
    done = cinderbox("run", "--python", "python3", "-c", REPORT, env={"PATH": str(shim.parent)})
    assert done.stdout.decode() == f"{venv} found found False\n"


def test_a_relative_path_through_a_linked_directory(tmp_path):
    (tmp_path / "link").symlink_to(make_venv(tmp_path))
    done = cinderbox("run", "--python", "link/bin/python", "-c", REPORT, cwd=tmp_path)
    assert done.stdout.decode() == f"{tmp_path}/link found found False\n"


def test_the_version_is_the_one_asked_for():
    assert run("import sys; print(sys.version)")["stdout"].strip() == ask("sys.version")


@pytest.mark.parametrize("impostor", ["/bin/ls", "/bin/false"])
def test_what_is_no_usable_python_is_refused_with_the_remedy(impostor):
    done = cinderbox("run", "--python", impostor, "-c", "1")
    assert done.returncode == 125
    assert b"name a CPython from 3.10 to 3.14" in done.stderr
