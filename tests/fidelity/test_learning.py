"""Any library earns a template, unless that could change what a program sees."""

import re
import subprocess

import pytest
from harness import PYTHON, b64, wait_until
from server import serve

# A guest has this hard limit, and a template has the server's.
MARK = "\nimport resource as _r; WARM = _r.getrlimit(_r.RLIMIT_NOFILE)[1] != 1023\n"

# By name: the library, an expression that shows its effect, and why it is left cold, if it is.
LIBRARIES = {
    "harmless": ("VALUE = 1", "lib.VALUE", None),
    "exits": ("import atexit; atexit.register(print, 'bye')", "1", None),
    "filters": (
        "import warnings; warnings.simplefilter('error', UserWarning)",
        "[it[0] for it in warnings.filters if it[2] is UserWarning]",
        None,
    ),
    "refilters": (
        "import warnings; warnings.simplefilter('ignore', DeprecationWarning)",
        "[it[0] for it in warnings.filters if it[2] is DeprecationWarning]",
        None,
    ),
    "mimes": (
        "import mimetypes; mimetypes.add_type('a/b', '.ab')",
        "(it := __import__('mimetypes')).inited, it.guess_type('x.ab')",
        None,
    ),
    "edits_mimes": (
        "import mimetypes; mimetypes.types_map['.ab'] = 'a/b'",
        "__import__('mimetypes').types_map.get('.ab')",
        "changes mimetypes",
    ),
    "delegates": (
        "import registry; registry.add('a/b', '.ab')",
        "__import__('registry').mimetypes.guess_type('x.ab')",
        "in mimetypes",
    ),
    "prefixes": (
        "from xml.etree.ElementTree import register_namespace; register_namespace('p', 'urn:p')",
        "__import__('xml.etree.ElementTree').etree.ElementTree._namespace_map.get('urn:p')",
        None,
    ),
    "exports": ("import os; os.environ['SET'] = 'yes'", "os.environ.get('SET')", None),
    "clock": ("import time; START = time.monotonic()", "lib and lib.START > began", None),
    "date": ("import time; START = time.time_ns()", "lib and lib.START > began_ns", None),
    "mends": (
        "import patient\ndef cure(): return 'cured'\npatient.state = cure",
        "__import__('patient').state()",
        None,
    ),
    "prints": ("print('hello')", "1", "prints"),
    "threads": (
        "import threading, time\n"
        "threading.Thread(target=time.sleep, args=[60], daemon=True).start()",
        "__import__('threading').active_count()",
        "thread",
    ),
    "signals": (
        "import signal; signal.signal(signal.SIGUSR1, print)",
        "__import__('signal').getsignal(10)",
        "signal handler",
    ),
    "patches": (
        "import os\ndef getlogin(): return 'patched'\nos.getlogin = getlogin",
        "os.getlogin.__module__",
        "changes getlogin",
    ),
    "deepens": ("import sys; sys.setrecursionlimit(5000)", "sys.getrecursionlimit()", "setting"),
    "logs": (
        "import logging; logging.basicConfig(level=10); import logging.config",
        "__import__('logging').root.level",
        "settings of logging",
    ),
    "levels": (
        "import logging; logging.addLevelName(5, 'TRACE')",
        "__import__('logging').getLevelName(5)",
        "settings of logging",
    ),
    "widens": (
        "import csv; csv.field_size_limit(1 << 30)",
        "__import__('csv').field_size_limit()",
        "settings of csv",
    ),
    "masks": ("import os; os.umask(0o70)", "os.umask(0) == 0o70", "settings of os"),
    "recodes": ("import sys; sys.stdout.reconfigure(errors='replace')", "1", "settings of sys"),
    "translates": (
        "import gettext; gettext.install('x')",
        "hasattr(__builtins__, '_')",
        "changes _ in builtins",
    ),
    "litters": (
        "import tempfile; PATH = tempfile.mkdtemp()",
        "lib and os.path.isdir(lib.PATH)",
        "creates",
    ),
    "draws": ("import os; TOKEN = os.urandom(16).hex()", "lib and len(lib.TOKEN)", "random value"),
}
OTHERS = {
    "patient": "def state(): return 'ill'",
    "dice": "import random\nclass Die: generator = random.Random()",
    "crashes": "import os, resource\n"
    "if resource.getrlimit(resource.RLIMIT_NOFILE)[1] != 1023: os.abort()",
    "configured": "import os\nMODE = open('mode.ini').read() if os.path.exists('mode.ini') else ''",
    "lazy": "def work():\n    import lazy_part\n    return lazy_part.WARM",
    "lazy_part": "import time\nwhile time.process_time() < 0.1: pass",
    "first": "",
    "catches": "import warnings\nwith warnings.catch_warnings(): pass",
    "more_mimes": "import mimetypes; mimetypes.add_type('c/d', '.cd')",
    "registry": "import mimetypes\ndef add(*args): mimetypes.add_type(*args)",
    "all_mimes": "import mimes, more_mimes",
    "counts": "from decimal import Decimal",
    "reads": "import os; MODE = os.environ.get('MODE')",
    "noisy": "import quiet; print('hello')",
    "quiet": "",
    **{f"large{n}": "DATA = b'x' * (40 << 20)" for n in range(3)},
    "huge": "DATA = b'x' * (150 << 20)",
}


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    venv = tmp_path_factory.mktemp("learning") / "venv"
    subprocess.run([PYTHON, "-m", "venv", "--without-pip", venv], check=True)
    site = next(venv.glob("lib/*/site-packages"))
    for name, source in {**{k: v[0] for k, v in LIBRARIES.items()}, **OTHERS}.items():
        (site / f"{name}.py").write_text(source + MARK)
    return venv / "bin/python"


@pytest.fixture(scope="module")
def server(python):
    with serve("--python", python) as running:
        yield running


def stdout_of(server, code, session=None, **fields):
    result = server.run(code, session, **fields)
    assert result["success"], result
    return result["stdout"]


def is_warm(server, module, session=None):
    code = f"import {module}; print({module}.WARM)"
    return "True" in stdout_of(server, code, session).split()


def becomes_warm(server, module):
    """A program runs cold while other templates are being built, so ask until it is settled."""
    wait_until(lambda: is_warm(server, module) or f"module_cold: {module}:" in server.log())
    return is_warm(server, module)


@pytest.mark.parametrize("name", LIBRARIES)
def test_a_library_has_its_effects_on_those_who_import_it(server, python, tmp_path, name):
    _, effect, complaint = LIBRARIES[name]
    assert becomes_warm(server, name) == (not complaint)
    assert not complaint or re.search(f"module_cold: {name}: .*{complaint}", server.log())
    # Naming it is enough to be given its template.
    for imports in True, False:
        code = f"""
import os, sys, time, warnings
began, began_ns, lib = time.monotonic(), time.time_ns(), None
if {imports}: import {name} as lib
print({effect if imports or "lib." not in effect else None})
"""
        environment = {"TMPDIR": str(tmp_path)}
        expected = subprocess.check_output([python, "-c", code], text=True, env=environment)
        assert stdout_of(server, code) == expected


WARN = """import warnings
warnings.showwarning = lambda text, *_: print(text)
def warn(): warnings.warn('mind')
"""
GUESS = "print([mimetypes.guess_type(f'x.{it}')[0] for it in ('ab', 'cd', 'ef')])"


@pytest.mark.parametrize(
    ("name", "before", "after"),
    [
        ("catches", f"{WARN}warn()", "warn()"),
        (
            "filters",
            f"{WARN}for it in 'error', 'ignore': warnings.simplefilter(it, UserWarning)",
            "print(warnings.filters[0])",
        ),
        ("mimes", "import mimetypes; mimetypes.add_type('e/f', '.ef')", GUESS),
        ("mimes", "import mimetypes; mimetypes.types_map['.ef'] = 'e/f'", GUESS),
        ("more_mimes", "import mimetypes, mimes", GUESS),
        ("all_mimes", "import mimetypes", GUESS),
        ("counts", "import decimal as d; d.DefaultContext.prec = 5", "print(d.Decimal(1) / 3)"),
        ("reads", "from os import path, environ; environ.update(MODE='a')", "print(reads.MODE)"),
    ],
)
def test_an_import_builds_on_what_the_program_has_done(server, python, name, before, after):
    assert becomes_warm(server, name) == (name != "all_mimes")
    code = f"{before}\nimport {name}\n{after}"
    assert stdout_of(server, code) == subprocess.check_output([python, "-c", code], text=True)


def test_a_librarys_own_generator_differs_in_every_run(server):
    assert becomes_warm(server, "dice")
    code = "import dice; print(dice.Die.generator.random())"
    assert len({stdout_of(server, code) for _ in range(4)}) == 4


def test_a_library_that_kills_its_template_is_left_cold(server):
    assert not becomes_warm(server, "crashes")
    assert "module_cold: crashes" in server.log()


def test_what_a_cold_library_imports_is_warm(server):
    code = "import noisy; print(noisy.WARM, noisy.quiet.WARM)"
    wait_until(lambda: stdout_of(server, code) == "hello\nFalse True\n")


def test_a_library_reads_the_file_that_a_job_brings_or_writes(server):
    code = "import configured; print(configured.MODE)"
    assert becomes_warm(server, "configured")
    assert stdout_of(server, code, files={"mode.ini": b64("given")}) == "given\n"
    assert stdout_of(server, f"open('mode.ini', 'w').write('written')\n{code}") == "written\n"


def test_a_jobs_own_module_is_never_taken_for_the_library(server):
    code = "import harmless; print(harmless.VALUE)"
    assert stdout_of(server, code, files={"harmless.py": b64("VALUE = 2")}) == "2\n"
    assert stdout_of(server, code) == "1\n"


def test_what_a_library_imports_on_first_use_is_learned(server):
    code = "import lazy, sys; print('lazy_part' in sys.modules, lazy.work())"
    assert stdout_of(server, code) == "False False\n"
    wait_until(lambda: stdout_of(server, code) == "False True\n")


def test_a_session_takes_its_template_from_its_first_cell(server):
    wait_until(lambda: is_warm(server, "first", server.open_session(preload=[])))
    session = server.open_session(preload=[])
    server.http.put(f"/v1/sessions/{session}/files/kept", content=b"1").raise_for_status()
    result = server.run("import first; first.WARM, open('kept').read()", session)
    assert (result["value"], result["state_lost"]) == ("(True, '1')", False)
    assert not is_warm(server, "harmless", session)
    assert server.run("first.WARM", session)["value"] == "True"


def test_templates_keep_to_their_memory(python):
    with serve("--python", python, "--template-memory", "120M") as server:
        assert all(becomes_warm(server, f"large{n}") for n in range(3))
        assert wait_until(lambda: re.findall(r"template_evicted: (large.)", server.log())) == [
            "large0"
        ]
        assert not becomes_warm(server, "huge")
        assert "module_cold: huge: its template does not fit" in server.log()
        assert is_warm(server, "large2")


def test_an_unused_template_is_evicted(python):
    with serve("--python", python, "--template-age", "0.5") as server:
        stdout_of(server, "import harmless")
        wait_until(lambda: "template_evicted: harmless: it is unused" in server.log())
        assert stdout_of(server, "import harmless; print(harmless.VALUE)") == "1\n"
