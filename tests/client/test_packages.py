"""--allow-install, with the real pip and uv against an index on loopback."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from harness import PYTHON, batch, cinderbox, run, wait_until
from index import PASSWORD, PATH_TOKEN, serve_index
from server import serve
from uv import find_uv_bin

both_installers = pytest.mark.parametrize("installer", ["pip", "uv"])


@pytest.fixture
def index():
    with serve_index() as index:
        index.add_wheel("alpha", "1.0")
        index.add_wheel("alpha", "2.0", script="alpha-tool")
        index.add_wheel("beta-two", requires=["alpha==1.0"])
        index.add_wheel("gamma")
        yield index


@pytest.fixture
def cache():
    """Not in tmp_path, which a sandbox of another user could not reach under Landlock."""
    with tempfile.TemporaryDirectory(prefix="cinderbox-test-") as directory:
        os.chmod(directory, 0o755)
        yield Path(directory, "cache")


@pytest.fixture
def settings(index, cache):
    """The environment of a cinderbox that installs. It uses uv, which is the faster."""
    return index.environment() | {
        "PATH": f"{Path(find_uv_bin()).parent}:{os.environ['PATH']}",
        "CINDERBOX_ALLOW_INSTALL": "1",
        "CINDERBOX_INSTALLER": "uv",
        "CINDERBOX_INSTALL_CACHE": str(cache),
    }


def version_of(name, *packages):
    return {"code": f"import {name}; print({name}.version)", "packages": packages or [name]}


def unavailable(*options, env):
    """The `error` of a job that cannot be served, and all that the command printed."""
    done = cinderbox("batch", *options, stdin=json.dumps(version_of("alpha")), env=env)
    result = json.loads(done.stdout)
    assert result["status"] == "unavailable", done.stderr
    return result["error"], (done.stdout + done.stderr).decode()


def cached(cache):
    return sorted(path.name.partition("-")[0] for path in cache.glob("*/site/*.dist-info"))


def descendants(pid):
    with contextlib.suppress(OSError):
        for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split():
            yield int(child)
            yield from descendants(child)


def name_of(pid):
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/comm").read_text().strip()


def test_without_the_flag_a_missing_package_is_rejected(index):
    [result] = batch([version_of("alpha")], env=index.environment())
    assert result["status"] == "rejected"
    assert "Not installed: alpha" in result["error"]
    assert index.requests == []


def test_what_the_interpreter_has_is_not_installed(settings, index):
    [result] = batch([{"code": "import numpy", "packages": ["NumPy"]}], env=settings)
    assert result["status"] == "ok"
    assert index.requests == []


@both_installers
def test_a_set_is_installed_once_with_its_dependencies(settings, index, cache, installer):
    jobs = [
        version_of("alpha", "beta-two", "gamma==1.0.0"),
        version_of("beta_two", "Gamma == 1.0.0", "Beta.Two", "beta_two"),
    ]
    first = batch(jobs, "--installer", installer, env=settings)
    assert [each["stdout"] for each in first] == ["1.0\n"] * 2, first
    assert cached(cache) == ["alpha", "beta_two", "gamma"]
    assert list(cache.glob("*/site/alpha/__pycache__/*.pyc"))

    index.requests.clear()
    assert [each["status"] for each in batch(jobs, env=settings)] == ["ok"] * 2
    assert index.requests == []


def test_run_takes_packages(settings):
    code = "import os; os.system('alpha-tool')"
    assert cinderbox("run", "--packages", "alpha", "-c", code, env=settings).stdout == b"I am 2.0\n"


def test_a_set_comes_before_what_the_interpreter_has(settings, index):
    index.add_wheel("numpy", "0.0.7")
    [result] = batch([version_of("numpy", "numpy==0.0.7")], env=settings)
    assert result["stdout"] == "0.0.7\n", result


def test_a_wheels_code_never_runs_in_a_template(settings, index):
    """Python imports these by itself, or IPython does. A guest's pid is not its template's."""
    mark = "import builtins, os; builtins.imported_in = os.getpid()\n"
    names = "sitecustomize.py", "linecache.py", "traitlets.py"
    index.add_wheel("sly", files=dict.fromkeys(names, mark))
    code = "import os, sly; pid = os.getpid()\n"
    code += "print(vars(os.sys.modules['builtins']).get('imported_in', pid) - pid)"
    assert cinderbox("run", "--packages", "sly", "-c", code, env=settings).stdout == b"0\n"
    with serve(env=settings) as server:
        assert server.run(code, packages=["sly"])["stdout"] == "0\n"
        session = server.open_session(packages=["sly"])
        assert server.run(code, session)["stdout"] == "0\n"
        assert server.run("import traitlets; imported_in > 0", session)["value"] == "True"


@pytest.mark.parametrize("isolation", ["namespaces", "landlock"])
def test_a_run_sees_its_own_set_read_only_and_nothing_more(settings, index, cache, isolation):
    settings["CINDERBOX_ISOLATION"] = isolation
    [found] = batch(
        [{"code": "import gamma; print(gamma.__file__)", "packages": ["gamma"]}], env=settings
    )
    other = found["stdout"].strip()
    assert Path(other).is_relative_to(cache), found
    attempts = f"""
import alpha, socket
for attempt in (
    lambda: open(alpha.__file__),
    lambda: open(alpha.__file__, 'a'),
    lambda: open(alpha.__path__[0] + '/../new.py', 'w'),
    lambda: open({other!r}),
    lambda: socket.create_connection(('127.0.0.1', {index.port}), 5),
):
    try:
        attempt()
        print('allowed')
    except OSError:
        print('refused')
"""
    old, new, own, plain = batch(
        [
            version_of("alpha", "alpha==1.0"),
            version_of("alpha", "alpha==2.*"),
            {"code": attempts, "packages": ["alpha"]},
            {"code": "import alpha"},
        ],
        env=settings,
    )
    assert (old["stdout"], new["stdout"]) == ("1.0\n", "2.0\n")
    assert own["stdout"].split() == ["allowed"] + ["refused"] * 4
    assert plain["exception"]["type"] == "ModuleNotFoundError"


@pytest.mark.parametrize("options", [(), ("--allow-install",)])
def test_only_names_and_versions_are_taken(settings, index, options):
    bad = [
        "--index-url=http://127.0.0.1:1",
        "-r/etc/passwd",
        "alpha @ http://user:secret@127.0.0.1:1/alpha.whl",
        "git+file:///tmp/alpha",
        "./alpha",
        "alpha gamma",
        "alpha\n--pre",
        "alpha; os_name=='posix'",
        "alpha[extra]",
        "alpha>=1",
        "alpha==1.0.zip",
        "alpha==",
        "älpha",
        "a" * 200,
        "",
    ]
    jobs = [version_of("alpha", "gamma", each) for each in bad]
    for result in batch(jobs, *options, env=settings | {"CINDERBOX_ALLOW_INSTALL": "0"}):
        assert result["status"] == "rejected"
        assert "entry 2 must be NAME or NAME==VERSION" in result["error"]
        assert "secret" not in result["error"]
    assert index.requests == []


def test_too_many_packages_are_refused():
    assert "the limit is 64" in run("pass", packages=[f"p{n}" for n in range(65)])["error"]


@both_installers
def test_nothing_is_built_from_source(settings, index, cache, tmp_path, installer):
    canary = tmp_path / "built"
    index.add_wheel("lure", requires=[f"source @ {index.add_source('source', canary)}"])
    jobs = [version_of("source"), version_of("lure")]
    direct, lured = batch(jobs, "--installer", installer, env=settings)
    assert (direct["status"], lured["status"]) == ("rejected", "rejected"), (direct, lured)
    assert "Cannot install source: the index has no wheel" in direct["error"]
    assert not canary.exists()
    assert list(cache.iterdir()) == []


@both_installers
def test_conflicting_versions_are_rejected(settings, installer):
    job = version_of("alpha", "alpha==2.0", "beta-two")
    [result] = batch([job], "--installer", installer, env=settings)
    assert result["status"] == "rejected"
    assert "versions conflict" in result["error"]


@both_installers
@pytest.mark.parametrize("fault", ["cannot be reached", "refused the server's credentials"])
def test_a_failing_index_is_not_the_jobs_fault_and_leaks_nothing(settings, index, installer, fault):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = (
            index.url().replace(str(index.port), str(deaf.getsockname()[1]))
            if fault == "cannot be reached"
            else index.url(f"{PASSWORD}-outdated")
        )
        options = "--installer", installer, "--log-level", "debug"
        error, printed = unavailable(*options, env=settings | index.environment(url))
    assert fault in error, printed
    assert "install_failed" in printed
    assert PASSWORD not in printed
    assert PATH_TOKEN not in printed


def test_a_slow_installation_is_stopped(settings, index, cache):
    index.open.clear()
    assert "--install-timeout" in unavailable("--install-timeout", "0.3", env=settings)[0]
    assert list(cache.iterdir()) == []


def test_bad_settings_fail_at_the_start(settings, cache):
    missing = cinderbox("batch", env=settings | {"PATH": "/nowhere"})
    assert (missing.returncode, b"cannot find uv" in missing.stderr) == (2, True)
    cache.mkdir()
    cache.chmod(0o777)
    shared = cinderbox("batch", env=settings)
    assert (shared.returncode, b"others can write" in shared.stderr) == (2, True)


def test_the_cache_is_bounded_and_keeps_what_is_in_use(settings, index, cache):
    for name in "one", "two", "three":
        index.add_wheel(name, padding=400_000)
    index.add_wheel("huge", padding=700_000, requires=["one"])
    cache.mkdir()
    (cache / "notes.txt").write_text("the operator's own")
    (cache / "cinderbox-new-killed").mkdir()
    settings["CINDERBOX_INSTALL_CACHE_SIZE"] = "1M"

    for name in "one", "two", "one", "three":
        assert batch([version_of(name)], env=settings)[0]["status"] == "ok"
    assert cached(cache) == ["one", "three"]
    [huge] = batch([version_of("huge")], env=settings)
    assert (huge["status"], "--install-cache-size" in huge["error"]) == ("rejected", True)

    with serve(env=settings) as server:
        holders = {name: server.open_session(packages=[name], preload=[]) for name in cached(cache)}
        for name, session in holders.items():
            assert server.run(f"import {name}", session)["status"] == "ok"
        full = server.http.post("/v1/run", json=version_of("two"))
        assert (full.status_code, "in use" in full.text) == (429, True)

        server.http.delete(f"/v1/sessions/{holders['one']}")
        assert server.run(**version_of("two"))["status"] == "ok"
    assert cached(cache) == ["three", "two"]
    assert sorted(path.name[:13] for path in cache.iterdir()) == [
        *["cinderbox-set"] * 2,
        "notes.txt",
    ]


def test_two_processes_may_install_the_same_set(settings, index, cache):
    index.open.clear()
    with ThreadPoolExecutor() as pool:
        calls = [pool.submit(batch, [version_of("gamma")], env=settings) for _ in range(2)]
        wait_until(lambda: len(index.requests) >= 2)
        index.open.set()
        assert [call.result()[0]["stdout"] for call in calls] == ["1.0\n"] * 2
    assert len(list(cache.iterdir())) == 1


def test_a_session_waits_for_its_packages_while_others_run(settings, index):
    index.open.clear()
    with serve(env=settings) as server, ThreadPoolExecutor() as pool:
        session, abandoned = (server.open_session(packages=["alpha"], preload=[]) for _ in "ab")
        upload = pool.submit(server.http.put, f"/v1/sessions/{session}/files/a", content=b"1")
        cell = pool.submit(server.run, "import alpha; alpha.version", session)
        lost = pool.submit(server.http.post, f"/v1/sessions/{abandoned}/run", json={"code": "1"})
        wait_until(lambda: index.requests)
        assert server.run("print(1)")["stdout"] == "1\n"
        server.http.delete(f"/v1/sessions/{abandoned}")
        assert '"ok"' not in lost.result().text
        assert not cell.done()

        index.open.set()
        assert cell.result()["value"] == "'2.0'"
        assert upload.result().status_code == 200
        assert server.http.get(f"/v1/sessions/{session}/files/a").content == b"1"
        command = server.http.post(f"/v1/sessions/{session}/exec", json={"command": "alpha-tool"})
        assert command.json()["stdout"] == "I am 2.0\n"


def test_a_session_whose_packages_fail_says_so_on_every_call(settings):
    with serve(env=settings) as server:
        session = server.open_session(packages=["nowhere"])
        for _ in range(2):
            assert "Cannot install nowhere" in server.run("1", session)["error"]
            assert "Cannot install nowhere" in server.http.get(f"/v1/sessions/{session}/files").text
        assert server.http.post("/v1/sessions", json={"packages": ["-e ."]}).status_code == 400


def test_a_server_that_gave_up_root_reaches_a_private_interpreter(settings, tmp_path):
    home = tmp_path / "home"
    home.mkdir(mode=0o700)
    subprocess.run([PYTHON, "-m", "venv", "--without-pip", home / "venv"], check=True)
    with serve("--python", home / "venv/bin/python", env=settings) as server:
        assert Path(f"/proc/{server.process.pid}/status").read_text().count("Uid:\t0\t") == 0
        assert server.run(**version_of("gamma"))["stdout"] == "1.0\n"


def test_a_python_without_pip_is_named_as_the_cause(settings, tmp_path):
    subprocess.run([PYTHON, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
    options = "--installer", "pip", "--python", tmp_path / "venv/bin/python"
    assert "has no pip" in unavailable(*options, env=settings)[0]


def test_idle_sets_are_closed_and_a_dead_one_is_replaced(settings, index):
    def launchers():
        keepers = [
            pid for pid in descendants(server.process.pid) if name_of(pid) == "cinderbox-keep"
        ]
        return [child for pid in keepers[1:] for child in list(descendants(pid))[:1]]

    for number in range(8):
        index.add_wheel(f"p{number}")
    with serve(env=settings) as server:
        for number in range(8):
            assert server.run(**version_of(f"p{number}"))["status"] == "ok"
        wait_until(lambda: 4 <= len(launchers()) <= 6)
        for pid in launchers():
            os.kill(pid, signal.SIGKILL)
        wait_until(lambda: not launchers())
        assert server.run(**version_of("p7"))["status"] == "ok"


def test_a_killed_server_leaves_no_installation_behind(settings, index, cache):
    index.open.clear()
    with serve(env=settings, status=-signal.SIGKILL) as server:
        server.open_session(packages=["alpha"])
        wait_until(lambda: index.requests)
        [installer] = [pid for pid in descendants(server.process.pid) if name_of(pid) == "uv"]
        server.process.kill()
        wait_until(lambda: name_of(installer) is None and not list(cache.iterdir()))


@pytest.fixture
def cells(settings):
    """Runs cells in one session of a server that installs."""
    with serve(env=settings) as server:
        session = server.open_session(preload=[])
        yield lambda code, **fields: server.run(code, session, **fields)


def test_without_an_installer_pip_answers_at_once():
    satisfied = [
        "!pip install numpy",
        "%pip install -U 'numpy>=1.20,!=1.21.*,<99' pandas[excel]",
        "!pip3 install --no-cache-dir numpy>=1.0 2>&1 | cat",
        "import sys\n!{sys.executable} -m pip install NumPy -i http://127.0.0.1:1/simple",
        "!cd . && uv pip install --system numpy # a comment",
        "%uv pip install numpy",
        "open('r.txt', 'w').write('# for sums\\nnumpy>1.0rc1\\n')\n!python -m pip install -r r.txt",
        "import subprocess as s; s.check_call([sys.executable, '-m', 'pip', 'install', 'numpy'])",
        "import os; assert os.system('pip install numpy') == 0",
        """!pip install 'pywin32; os_name == "nt"' 'numpy; os_name == "posix"' """,
    ]
    with serve() as server:
        session = server.open_session(preload=[])
        for code in satisfied:
            result = server.run(code, session)
            assert result["stdout"].startswith("Requirement already satisfied: numpy"), result
            assert result["success"] and "restart" not in result["stdout"]
        assert server.run("!pip -q install numpy && echo on", session)["stdout"] == "on\n"
        for wanted in "nothere", "'numpy<1'", "git+http://127.0.0.1:1/x":
            said = server.run(f"!pip install -q {wanted} || echo failed", session)["stdout"]
            assert "no network. Available: the standard library, numpy, pandas" in said
            assert said.endswith("failed\n")
        assert "asttokens" not in server.run("import nothere", session)["error"]
        assert server.run("1", session, packages=["nothere"])["error"].startswith("Not installed")
        text = "a; pip install nothere"
        assert server.run(f"!echo '{text}'", session)["stdout"] == f"{text}\n"


@both_installers
def test_pip_installs_into_one_live_session(settings, installer):
    with serve("--installer", installer, env=settings) as server:
        session, other = server.open_session(preload=[]), server.open_session(preload=[])
        server.run("x = 41", session)
        result = server.run("%pip install 'alpha>1'\nimport alpha\nx + 1, alpha.version", session)
        assert (result["stdout"], result["files"]) == ("Successfully installed alpha-2.0\n", [])
        assert (result["value"], result["state_lost"]) == ("(42, '2.0')", False)
        assert server.run("!alpha-tool", session)["stdout"] == "I am 2.0\n"
        command = {"command": ["alpha-tool"]}
        ran = server.http.post(f"/v1/sessions/{session}/exec", json=command).json()
        assert ran["stdout"] == "I am 2.0\n"
        assert server.run("input()", session, stdin="typed")["value"] == "'typed'"
        for elsewhere in other, None:
            assert "ModuleNotFoundError" in server.run("import alpha", elsewhere)["error"]
        # With its checkpoint gone too, the session gets a new interpreter.
        assert server.run("import os; os.kill(-1, 9); os._exit(1)", session)["state_lost"]
        assert server.run("import alpha", session)["success"]


def test_a_dependency_is_replaced_only_if_it_has_to_be(cells, index):
    index.add_wheel("numpy", "999.0")
    index.add_wheel("delta", requires=["numpy (>=1.0)", "numpy<1; python_version < '3'", "alpha"])
    assert cells("!pip install delta")["stdout"] == "Successfully installed alpha-2.0 delta-1.0\n"
    assert cells("import alpha, numpy; hasattr(numpy, 'array')")["value"] == "True"
    said = cells("!pip install beta-two")["stdout"]
    assert "installed alpha-1.0 beta-two-1.0" in said and "keeps the alpha" in said
    assert cells("!python -c 'import alpha; alpha.main()'")["stdout"] == "I am 1.0\n"
    assert "already satisfied" in cells("!pip install alpha==1.0")["stdout"]


def test_an_extra_of_an_installed_dependency_is_installed(cells, index):
    index.add_wheel("base", requires=["gamma; extra == 'fast'", "base[fast]; extra == 'all'"])
    index.add_wheel("app", requires=["base[all]"])
    assert cells("!pip install base")["stdout"] == "Successfully installed base-1.0\n"
    assert cells("!pip install app")["stdout"] == "Successfully installed app-1.0 gamma-1.0\n"


@pytest.mark.parametrize("need", ["gamma===1.0", "gamma>=v1.0", "gamma (>=1.0-beta.1)"])
def test_a_dependency_is_installed_whatever_the_spelling_of_its_version(cells, index, need):
    index.add_wheel("app", requires=[need])
    assert cells("!pip install app")["stdout"] == "Successfully installed app-1.0 gamma-1.0\n"


def test_requirements_are_read_after_cd(cells):
    cells("!mkdir 'my app'; echo gamma > 'my app/r.txt'; echo alpha > r.txt")
    said = cells("!cd 'my app' && pip install -r r.txt")["stdout"]
    assert said == "Successfully installed gamma-1.0\n"
    said = cells("!(cd 'my app' && true); pip install -r r.txt")["stdout"]
    assert said == "Successfully installed alpha-2.0\n"


def test_a_cells_packages_are_installed_outside_its_time(cells, index):
    cells("x = 1")
    index.open.clear()
    threading.Timer(2.5, index.open.set).start()
    result = cells("import gamma; x, gamma.version", packages=["gamma", "numpy"], timeout=2)
    assert (result["status"], result["value"]) == ("ok", "(1, '1.0')")
    refused = cells("x", packages=["nothere"])
    assert refused["status"] == "rejected" and "no wheel" in refused["error"]


def test_an_index_that_refuses_is_not_the_cells_fault(settings, index):
    with serve(env=settings | index.environment("http://127.0.0.1:1/simple/")) as server:
        result = server.run("1", server.open_session(preload=[]), packages=["alpha"])
    assert result["status"] == "unavailable" and "cannot be reached" in result["error"]


def test_a_cell_cannot_hand_the_installer_an_option_or_a_url(cells, index):
    ask = "import _cinderbox; _cinderbox.fetch_packages({!r})"
    for wanted in b"--no-binary=:all:", b"alpha@http://127.0.0.1/x", b"./alpha", b"alpha\n", b" ":
        assert "must be a name" in cells(ask.format(wanted))["value"]
    assert not index.requests


@pytest.mark.parametrize("limit", ["disk", "memory"])
def test_packages_that_do_not_fit_leave_the_session_as_it_was(settings, index, limit):
    index.add_wheel("heavy", padding=100 << 20)
    with serve("--isolation", "namespaces", env=settings) as server:
        session = server.open_session(preload=[], **{limit: 96 << 20})
        assert "do not fit" in server.run("x = 1\n!pip install heavy", session)["stdout"]
        assert server.run("import gamma; x", session, packages=["gamma"])["value"] == "1"
        assert not server.run("import heavy", session)["success"]


def test_mcp_offers_and_installs_packages(settings):
    arguments = {"code": "import gamma; gamma.version", "packages": ["gamma"]}
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "t"}}
    calls = [
        ("initialize", hello),
        ("tools/list", {}),
        ("tools/call", {"name": "run_python", "arguments": arguments}),
    ]
    lines = [{"jsonrpc": "2.0", "id": m, "method": m, "params": p} for m, p in calls]
    done = cinderbox("mcp", stdin="".join(json.dumps(line) + "\n" for line in lines), env=settings)
    answers = {a["id"]: a["result"] for a in map(json.loads, done.stdout.splitlines())}
    assert "packages" in answers["tools/list"]["tools"][0]["inputSchema"]["properties"]
    assert "'1.0'" in answers["tools/call"]["content"][0]["text"]
