"""The unmodified `e2b` and `e2b-code-interpreter` packages against `cinderbox serve`."""

import asyncio
import base64
import contextlib
import datetime
import gzip
import io
import json
import random
import re
import struct
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from dialects.e2b_sdk import e2b, interpreter, pointed_at, printed
from footprint import sum_fields
from harness import ROOT, UNSANITIZED, wait_until
from server import serve

Sandbox = interpreter.Sandbox
WAIT_FOR_GO = "import os, time\nwhile not os.path.exists('go'): time.sleep(0.01)\n"


@pytest.fixture(autouse=True)
def sdk(server, stay_on_this_machine):
    with pointed_at(server):
        yield


@pytest.fixture
def box(sdk):
    with Sandbox.create(envs={"OUTER": "a"}, timeout=900) as sandbox:
        yield sandbox


def listed(**query):
    pages = Sandbox.list(e2b.SandboxQuery(**query))
    return [info.sandbox_id for info in pages.next_items()]


def daemon(server, sandbox):
    """A client that has only what the SDK sends to a sandbox."""
    return server.client(headers=sandbox.connection_config.sandbox_headers)


def envelope(message, flags=0):
    return struct.pack(">BI", flags, len(message)) + message


def test_the_manuals_examples(capsys):
    for example in re.findall(r"(?ms)^```python\n(.*?)^```$", (ROOT / "docs/e2b.md").read_text()):
        exec(example, {})
    table = {"region": ["north", "south"], "amount": [3, 4]}
    assert capsys.readouterr().out == f"{table}\n3 sales.csv\n\n42\n48\n6\n"


# Sandboxes


def test_a_sandbox_is_described_found_again_and_killed():
    with Sandbox.create(metadata={"k": "v"}, timeout=600, memory_mb=256) as box:
        box.run_code("x = 6")
        info = box.get_info()
        assert (info.metadata, info.memory_mb, info.state) == ({"k": "v"}, 256, "running")
        assert round((info.end_at - info.started_at).total_seconds(), -1) == 600
        assert Sandbox.connect(box.sandbox_id, timeout=5).run_code("x * 7").text == "42"
        assert box.get_info().end_at == info.end_at
        box.connect(timeout=6000)
        assert box.get_info().end_at > info.end_at + datetime.timedelta(seconds=5000)
        assert (box.is_running(), box.kill(), box.is_running(), box.kill()) == (1, 1, 0, 0)
    for use in box.get_info, box.connect, lambda: box.set_timeout(5):
        with pytest.raises(e2b.NotFoundException):
            use()
    for use in lambda: box.commands.run("true"), lambda: box.files.list("."):
        with pytest.raises(e2b.TimeoutException, match="was not found"):
            use()


def test_a_sandbox_ends_at_its_timeout(box):
    box.set_timeout(0)
    wait_until(lambda: box.sandbox_id not in listed())


def test_the_list_is_filtered_and_paged_while_it_is_emptied():
    label = {"a b&c": f"{uuid.uuid4()} 100%+é"}
    ids = [e2b.Sandbox.create(metadata=label).sandbox_id for _ in range(3)]
    assert listed(metadata=label) == ids[::-1]
    assert listed(metadata=label | {"other": "x"}) == []
    assert listed(metadata=label, template="code-interpreter-v1") == []
    assert listed(metadata=label, started_after=Sandbox.get_info(ids[1]).started_at) == ids[:0:-1]
    pages, seen = Sandbox.list(e2b.SandboxQuery(metadata=label), limit=2, order="asc"), []
    while pages.has_next:
        seen.append([info.sandbox_id for info in pages.next_items()])
        assert all(map(Sandbox.kill, seen[-1]))
    assert seen == [ids[:2], ids[2:]]


def test_a_retried_create_makes_one_sandbox():
    key = str(uuid.uuid4())
    with e2b.Sandbox.create(idempotency_key=key) as first:
        assert e2b.Sandbox.create(idempotency_key=key).sandbox_id == first.sandbox_id


def test_a_paused_sandbox_loses_nothing(box):
    context = box.create_code_context()
    box.run_code("x = 6")
    box.run_code("x = 7", context=context)
    cat = box.commands.run("cat", background=True, stdin=True, timeout=0)
    assert (box.pause(), box.pause(), box.is_running()) == (True, False, False)
    assert box.sandbox_id in listed(state=[e2b.SandboxState.PAUSED])
    assert box.sandbox_id not in listed(state=[e2b.SandboxState.RUNNING])
    with pytest.raises(e2b.TimeoutException):
        box.run_code("x")
    box.connect()
    assert (box.run_code("x").text, box.run_code("x", context=context).text) == ("6", "7")
    assert cat.kill()


def test_a_command_goes_on_while_its_sandbox_is_paused(box):
    command = box.commands.run("sleep 1; echo late | tee n", background=True)
    box.pause()
    assert command.wait().stdout == "late\n"
    assert box.connect().files.read("n") == "late\n"
    with pytest.raises(e2b.NotFoundException):
        box.commands.connect(command.pid)


def test_a_sandbox_pauses_at_its_timeout_and_resumes_on_use():
    with Sandbox.create(lifecycle={"on_timeout": "pause", "auto_resume": True}) as box:
        box.run_code("x = 6")
        box.set_timeout(0)
        wait_until(lambda: box.get_info().state == "paused")
        assert box.run_code("x").text == "6"
        assert box.get_info().state == "running"


def test_a_paused_sandbox_is_deleted_after_its_retention(server):
    terms = {"templateID": "base", "pausedRetentionSeconds": 1}
    path = "/sandboxes/" + server.http.post("/v2/sandboxes", json=terms).json()["sandboxID"]
    assert server.http.post(f"{path}/pause").status_code == 204
    wait_until(lambda: server.http.get(path).status_code == 404)


def test_a_retention_is_set_and_removed(box):
    box.set_paused_retention(86400)
    box.pause()
    info = box.get_info()
    assert info.paused_expires_at == info.end_at + datetime.timedelta(days=1)
    box.set_paused_retention(86400)
    assert box.get_info().paused_expires_at > info.paused_expires_at
    box.set_paused_retention(None)
    assert box.get_info().paused_expires_at is None


def test_the_asynchronous_sdk():
    async def main():
        async with await interpreter.AsyncSandbox.create() as box:
            await box.files.write("n", "6")
            cell, command = await asyncio.gather(
                box.run_code("int(open('n').read()) * 7"), box.commands.run("cat n")
            )
            return cell.text, command.stdout

    assert asyncio.run(main()) == ("42", "6")


# Snapshots and forks


def test_a_snapshot_outlives_its_sandbox_and_never_changes(box):
    box.run_code("x = 6")
    box.files.write("n", "home")
    box.files.write("/tmp/n", "tmp")
    snapshot = box.create_snapshot().snapshot_id
    assert [each.snapshot_id for each in box.list_snapshots().next_items()] == [snapshot]
    box.kill()
    for _ in range(2):
        with Sandbox.create(snapshot) as copy:
            assert copy.run_code("x += 1; x, open('n').read()").text == "(7, 'home')"
            assert copy.commands.run("cat /tmp/n; echo $OUTER; rm n").stdout == "tmpa\n"
    assert (Sandbox.delete_snapshot(snapshot), Sandbox.delete_snapshot(snapshot)) == (True, False)
    with pytest.raises(e2b.SandboxException, match="no template"):
        Sandbox.create(snapshot)


def test_a_new_snapshot_takes_over_a_name(box):
    name = str(uuid.uuid4())
    for value in "old", "new":
        box.run_code("x = 1")
        box.files.write("n", value)
        assert box.create_snapshot(name, mode="filesystem").names == [f"{name}:default"]
    assert len(Sandbox.list_snapshots(name=name).next_items()) == 1
    with Sandbox.create(name) as copy:
        assert copy.run_code("open('n').read(), 'x' in dir()").text == "('new', False)"
    assert Sandbox.delete_snapshot(name)


def test_forks_go_their_own_ways(box):
    box.run_code("x = [0]")
    box.run_code("y=6", language="bash")
    forks = box.fork(count=2)
    for number, fork in enumerate(forks):
        with fork:
            assert fork.run_code(f"x.append({number}); x").text == f"[0, {number}]"
            assert printed(fork.run_code("echo $((y++)) $OUTER", language="bash")) == "6 a\n"
    assert (len(forks), box.run_code("x").text) == (2, "[0]")


def test_a_sandbox_that_is_paused_without_its_memory_keeps_its_files(box):
    box.run_code("x = 6; open('n', 'w').write('7')")
    box.pause(mode="filesystem")
    box.connect()
    assert box.run_code("open('n').read(), 'x' in dir()").text == "('7', False)"


def test_a_file_that_is_written_after_one_of_several_connects_is_kept(box):
    box.commands.run("head -c 100M /dev/zero | tr '\\0' x >slow-to-copy")
    box.run_code("x = 6")
    box.pause(mode="filesystem")

    def connect_and_write(number):
        time.sleep(number * 0.03)
        Sandbox.connect(box.sandbox_id).files.write(f"new/{number}", "")

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(connect_and_write, range(4)))
    assert [entry.name for entry in box.files.list("new")] == ["0", "1", "2", "3"]


def test_a_reboot_is_finished_though_its_client_leaves(server, box):
    box.commands.run("head -c 100M /dev/zero | tr '\\0' x >slow-to-copy")
    box.commands.run("sleep 600", background=True)
    box.pause(mode="filesystem")
    with contextlib.suppress(httpx.ReadTimeout):
        server.http.post(f"/sandboxes/{box.sandbox_id}/connect", json={}, timeout=0.03)
    wait_until(lambda: box.get_info().state == "running")
    assert box.commands.list() == []


# Code


def test_cells_share_variables_and_start_at_home(box):
    box.files.write("helper.py", "answer = 42")
    first = box.run_code("import helper, os, sys\nprint(1); print('é', file=sys.stderr); print(2)")
    assert (first.logs.stdout, first.logs.stderr, first.results) == (["1\n2\n"], ["é\n"], [])
    second = box.run_code("f'{os.getcwd()} {helper.answer}'")
    assert (second.text, second.execution_count) == ("/home/user 42", 2)
    assert [name for name in box.run_code("dir()").results[0].json if "e2b" in name] == []


def test_output_and_results_are_streamed_in_order(box):
    seen = []

    def on_stdout(message):
        seen.append(message.line)
        box.files.write("go", "")

    box.run_code(
        f"display(1)\nprint('early')\n{WAIT_FOR_GO}print('late')\n2",
        on_stdout=on_stdout,
        on_result=lambda result: seen.append((result.text, result.is_main_result)),
    )
    assert seen == [("1", False), "early\n", "late\n", ("2", True)]


def test_rich_results(box):
    chart, markdown, own, saved, value = box.run_code("""
        import matplotlib.pyplot as plt, numpy, PIL.Image
        from IPython.display import Markdown
        plt.plot([1, 2]); plt.show()
        display(Markdown("*hi*"))
        display({"text/x-own": "mine"}, raw=True)
        PIL.Image.new("RGB", (2, 2)).save("saved.png")
        {"a": numpy.arange(2)}
    """).results
    assert base64.b64decode(chart.png)[:4] == base64.b64decode(saved.png)[:4] == b"\x89PNG"
    assert (markdown.markdown, own.extra) == ("*hi*", {"text/x-own": "mine"})
    assert (value.json, value.is_main_result) == ({"a": [0, 1]}, True)


def test_a_table_is_whole_in_data_or_is_said_to_be_absent(box):
    (table,) = box.run_code("""
        import pandas as pd
        when = pd.to_datetime(["2020-01-02", None] * 250)
        pd.DataFrame({"n": range(500), 2: 1e-30, "when": when})
    """).results
    when = ["2020-01-02T00:00:00", None] * 250
    assert table.data == {"n": list(range(500)), "2": [1e-30] * 500, "when": when}
    assert table.formats() == ["text", "html", "data"]
    huge = box.run_code("pd.DataFrame({'n': range(1_000_001)})")
    assert huge.results[0].data is None
    assert "has no `data`" in huge.logs.stderr[0]


def test_text_that_python_takes_for_a_line_break_stays_text(box):
    text = "a\x85\u2028\u2029\x1c\r\n\xa0€"
    done = box.run_code(f"import pandas; print(t := {text!r}); pandas.DataFrame({{'t': [t]}})")
    assert (printed(done), done.results[0].data) == (text + "\n", {"t": [text]})


def test_a_results_json_is_well_formed_or_absent(box):
    assert box.run_code("[float('nan'), 'NaN', 2**70]").results[0].json == [None, "NaN", 2**70]
    shown = box.run_code(r"""
        for text in b'[1,\r\n2]', b'1,"type":"x"', b'\xef\xbb\xbf1', b'[' * 900 + b']' * 900, b'':
            display({'application/json': text}, raw=True)
    """)
    assert [result.json for result in shown.results] == [[1, 2], None, None, None, None]


def test_errors_are_not_among_the_logs(box):
    for code, name, in_traceback in [
        ("def f(:", "SyntaxError", "def f(:"),
        ("x = 1\nx / 0", "ZeroDivisionError", "line 2"),
        ("exit(3)", "SystemExit", ""),
    ]:
        execution = box.run_code(code)
        assert (execution.error.name, execution.logs.stderr) == (name, [])
        assert in_traceback in execution.error.traceback
    assert box.run_code("# nothing").error is None


def test_an_errors_value_is_whole(box):
    execution = box.run_code("raise BaseException('é' * 2_000_000)")
    assert (execution.error.value == "é" * 2_000_000, execution.results) == (True, [])
    other = box.run_code("import sys; sys.excepthook(0, OSError('x' * 9000), 0); 1 / 0")
    assert other.error.value == "division by zero"


def test_a_dead_interpreter_is_reported_and_the_next_is_at_home(box):
    execution = box.run_code("import os; os._exit(1)")
    assert execution.error.name == "ExecutionError"
    assert "cinderbox:" in execution.logs.stderr[0]
    assert printed(box.run_code("!echo $PWD $OUTER")) == "/home/user a\n"


@pytest.mark.parametrize(("language", "mark"), [("python", "!"), ("bash", "")])
def test_a_cells_variables_hold_for_that_cell(box, language, mark):
    code, odd = mark + "printenv OUTER INNER || true", "'\"\\ $x\n😀"
    own = box.run_code(code, language=language, envs={"OUTER": "b", "INNER": odd})
    assert printed(own) == f"b\n{odd}\n"
    assert printed(box.run_code(code, language=language)) == "a\n"


def test_a_client_that_leaves_interrupts_its_cell(server, box):
    with daemon(server, box) as http:
        code = "x = 6; print(flush=True); import time; time.sleep(600)"
        with http.stream("POST", "/execute", json={"code": code}) as reply:
            next(line for line in reply.iter_lines() if "stdout" in line)
    assert box.run_code("x").text == "6"


def test_killing_a_sandbox_ends_its_cells_and_commands(box):
    command = box.commands.run("sleep 600", background=True)
    with pytest.raises(e2b.TimeoutException, match="killed"):
        box.run_code(f"print(1)\n{WAIT_FOR_GO}", on_stdout=lambda _: box.kill())
    with pytest.raises(e2b.TimeoutException, match="killed"):
        command.wait()


def test_contexts_share_files_and_nothing_else_and_run_side_by_side(box):
    box.files.make_dir("sub")
    context = box.create_code_context(cwd="sub")
    assert [each.id for each in box.list_code_contexts()] == ["default", context.id]
    box.run_code("import math; math.pi = 3; x = 1")
    other = box.run_code("import math, os; math.pi > 3, 'x' in dir(), os.getcwd()", context=context)
    assert other.text == "(True, False, '/home/user/sub')"

    def release(_):
        box.run_code("open('../go', 'w').close()", context=context)

    assert box.run_code(f"print(1)\n{WAIT_FOR_GO}x", on_stdout=release).text == "1"
    pid = box.run_code("os.getpid()", context=context).text
    box.remove_code_context(context)
    wait_until(lambda: not box.files.exists(f"/proc/{pid}"))
    with pytest.raises(e2b.NotFoundException, match="no context"):
        box.run_code("1", context=context)


@pytest.mark.parametrize("is_default", [True, False])
def test_restarting_a_context_stops_its_cell_and_forgets_its_variables(box, is_default):
    context = box.list_code_contexts()[0] if is_default else box.create_code_context()
    stopped = box.run_code(
        f"x = 1; print(x)\n{WAIT_FOR_GO}",
        context=context,
        on_stdout=lambda _: box.restart_code_context(context),
    )
    assert stopped.error.name == "ContextRestarting"
    after = box.run_code("x", context=context)
    assert (after.error.name, after.execution_count, after.logs.stderr) == ("NameError", 1, [])


def test_bash_keeps_its_state_from_cell_to_cell(box):
    def bash(code):
        return box.run_code(code, language="bash")

    bash("cd /usr; x='a b'; declare -A m=([k]=v); f() { echo f$1; }; alias l='echo l'; unset OUTER")
    failed = bash("y=2\nnothing-here")
    assert (failed.error.value, failed.logs.stderr[0][:13]) == ("127", "bash: line 2:")
    assert bash("z=3; exit 4").error.value == "4"
    shown = "echo $PWD $x ${m[k]} $y $z ${OUTER-none}; f 1; l"
    assert printed(bash(shown)) == "/usr a b v 2 3 none\nf1\nl\n"
    other = box.create_code_context(language="bash", cwd="/etc")
    assert printed(box.run_code("x=c; echo $PWD ${y-none}", context=other)) == "/etc none\n"
    box.restart_code_context(other)
    assert printed(box.run_code("echo ${x-none}", context=other)) == "none\n"
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(bash, ["((++n))"] * 4))
    assert printed(bash("echo $n")) == "4\n"


def test_bash_keeps_its_state_whatever_its_options_for_patterns(box):
    box.run_code("uid=6; shopt -u extglob; shopt -s nocasematch", language="bash")
    after = box.run_code("echo $uid; shopt -p extglob", language="bash")
    assert (after.logs.stdout, after.logs.stderr) == (["6\nshopt -u extglob\n"], [])


def test_bash_keeps_its_earlier_state_when_the_disk_is_full(small_server):
    with pointed_at(small_server), Sandbox.create() as box:
        box.run_code("x=6", language="bash")
        full = box.run_code("cat /dev/zero >/tmp/all 2>&-", language="bash")
        assert printed(box.run_code("rm /tmp/all; echo $x", language="bash")) == "6\n"
        assert "variables cannot be saved" in full.logs.stderr[0]


def test_bash_keeps_the_state_of_a_cell_that_has_its_own_exit_trap(box):
    trapped = box.run_code("x=6; trap 'echo bye $?' EXIT; false", language="bash")
    assert (trapped.logs.stdout, trapped.error.value) == (["bye 1\n"], "1")
    assert printed(box.run_code("echo $x", language="bash")) == "6\n"


# Commands


def test_a_command(box):
    done = box.commands.run("echo $OUTER $INNER $PWD; echo é >&2", envs={"INNER": "b"})
    assert (done.stdout, done.stderr, done.exit_code) == ("a b /home/user\n", "é\n", 0)
    box.files.make_dir("a b")
    for cwd in "a b", "~/a b", "/home/user/a b":
        assert box.commands.run("pwd", cwd=cwd, user="user").stdout == "/home/user/a b\n"
    with pytest.raises(e2b.InvalidArgumentException, match="/nowhere"):
        box.commands.run("true", cwd="/nowhere")
    with pytest.raises(e2b.CommandExitException) as failure:
        box.commands.run("echo why >&2; exit 3")
    assert (failure.value.exit_code, failure.value.stderr) == (3, "why\n")


def test_a_commands_variables_do_not_change_where_it_starts(box):
    for home in "/tmp", "/tmp/not-yet":
        assert box.commands.run("echo ~ $PWD", envs={"HOME": home}).stdout == f"{home} /home/user\n"
    for cwd in "d", "-":
        box.files.make_dir(cwd)
        done = box.commands.run("pwd", cwd=cwd, envs={"CDPATH": "/home/user"})
        assert done.stdout == f"/home/user/{cwd}\n"


def test_long_output_is_whole(box):
    assert box.commands.run("seq 400000").stdout.split() == [str(n + 1) for n in range(400000)]


def test_a_background_command_outlives_its_client_and_takes_input(box):
    cat = box.commands.run("echo $$; cat", background=True, stdin=True, timeout=0)
    assert next(iter(cat))[0] == f"{cat.pid}\n"
    cat.disconnect()
    (info,) = box.commands.list()
    assert (info.pid, info.args[-1]) == (cat.pid, "echo $$; cat")
    again = box.commands.connect(cat.pid)
    box.commands.send_stdin(cat.pid, "one ")
    box.commands.stream_input(cat.pid, ["two ", b"three"])
    box.commands.close_stdin(cat.pid)
    assert again.wait().stdout == "one two three"
    assert box.commands.list() == []
    with pytest.raises(e2b.NotFoundException):
        box.commands.connect(cat.pid)


def test_the_output_of_a_command_that_nobody_follows_is_let_go():
    with serve(binary=UNSANITIZED) as server, pointed_at(server), e2b.Sandbox.create() as box:
        loud = box.commands.run("read; head -c 60M /dev/zero", background=True, stdin=True)
        loud.disconnect()
        box.commands.close_stdin(loud.pid)
        wait_until(lambda: box.commands.list() == [])
        wait_until(lambda: sum_fields(server.process.pid, "status", "RssAnon") >> 10 < 40)


def test_a_command_is_killed_terminated_or_timed_out(server, box):
    sleep = box.commands.run("sleep 600", background=True)
    with pytest.raises(e2b.InvalidArgumentException, match="without 'stdin'"):
        box.commands.send_stdin(sleep.pid, "x")
    assert (sleep.kill(), sleep.kill()) == (True, False)
    with pytest.raises(e2b.CommandExitException) as failure:
        sleep.wait()
    assert (failure.value.exit_code, failure.value.error) == (-1, "signal: killed")

    polite = box.commands.run(
        "trap 'echo bye; exit 5' TERM; sleep 600 & echo; wait", background=True
    )
    next(iter(polite))
    with daemon(server, box) as http:
        signal = {"process": {"pid": polite.pid}, "signal": "SIGNAL_SIGTERM"}
        http.post("/process.Process/SendSignal", json=signal).raise_for_status()
    with pytest.raises(e2b.CommandExitException) as failure:
        polite.wait()
    assert (failure.value.exit_code, failure.value.stdout) == (5, "\nbye\n")

    with pytest.raises(e2b.TimeoutException):
        box.commands.run("sleep 600", timeout=0.2)
    wait_until(lambda: box.commands.list() == [])


def test_malformed_streams_are_refused_in_a_stream(server, box):
    with daemon(server, box) as http:
        for body, why in [
            (b"", "'cmd' is required"),
            (b"\0\0", "inside an envelope's header"),
            (envelope(b"{}")[:-1], "inside a message"),
            (b"\0\xff\xff\xff\xff{}", "inside a message"),
            (envelope(b"{}", flags=1), "no compression"),
            (envelope(b"[]"), "must be a JSON object"),
            (envelope(b'{"process": {"cmd": "true", "args": 1}}'), "'args'"),
        ]:
            reply = http.post("/process.Process/Start", content=body).content
            assert reply == envelope(reply[5:], flags=2)
            error = json.loads(reply[5:])["error"]
            assert (error["code"], why in error["message"]) == ("invalid_argument", True), error


# Files


def test_files_are_written_in_every_way_and_read_back(box):
    content = bytes(range(256)) * 1000
    written = box.files.write("~/a/b/../one.bin", content)
    assert (written.name, written.path) == ("one.bin", "/home/user/a/one.bin")
    box.files.write("/tmp/c/two.bin", io.BytesIO(content))
    box.files.write("d/three.bin", content, gzip=True)
    box.files.write_files([{"path": "e/é f", "data": content}, {"path": "empty", "data": ""}])
    for path in "a/one.bin", "/tmp/c/two.bin", "d/three.bin", "e/é f":
        assert box.files.read(path, format="bytes") == content
    assert box.files.read("empty") == ""
    with pytest.raises(e2b.NotFoundException):
        box.files.read("nothing")
    with pytest.raises(e2b.InvalidArgumentException, match="Read-only"):
        box.files.write("/etc/new", "")


def test_many_files_are_written_at_once(box):
    contents = {f"d/{n}": f"{n}," * n for n in range(200)}
    written = box.files.write_files([{"path": k, "data": v} for k, v in contents.items()])
    assert [each.path for each in written] == [f"/home/user/{path}" for path in contents]
    found = box.run_code("{f'd/{n}': open(f'd/{n}').read() for n in range(200)}")
    assert found.results[0].json == contents


def test_directories(box):
    odd = "-$(x) 'y'\n"
    assert (box.files.make_dir("d/e"), box.files.make_dir("d/e")) == (True, False)
    box.files.write(f"d/e/{odd}", "12345")
    box.commands.run("ln -s e d/link; ln -s nothing d/broken; chmod 640 d/e/*")
    kinds = [(entry.name, entry.type.value) for entry in box.files.list("d", depth=2)]
    assert kinds == [("broken", "symlink"), ("e", "dir"), (odd, "file"), ("link", "symlink")]
    assert [entry.path for entry in box.files.list("d/link")] == [f"/home/user/d/link/{odd}"]
    assert box.files.get_info("d/broken").symlink_target == "nothing"

    moved = box.files.rename(f"d/e/{odd}", "f/g")
    assert (moved.path, moved.size, moved.mode) == ("/home/user/f/g", 5, 0o640)
    assert (moved.permissions, moved.owner) == ("-rw-r-----", "user")
    assert abs(datetime.datetime.now(datetime.timezone.utc) - moved.modified_time).days == 0
    with pytest.raises(e2b.InvalidArgumentException, match="'path' is required"):
        box.files.remove("")
    box.files.remove("d")
    assert (box.files.exists("d"), box.files.exists("f")) == (False, True)
    for use in box.files.list, box.files.get_info, lambda path: box.files.rename(path, "x"):
        with pytest.raises(e2b.NotFoundException):
            use("d")
    for use in box.files.list, box.files.make_dir:
        with pytest.raises(e2b.InvalidArgumentException):
            use("f/g")


def test_file_calls_do_not_depend_on_the_sandboxs_path():
    with e2b.Sandbox.create(envs={"PATH": "/opt/mine"}) as box:
        box.files.write("d/a", "text", gzip=True)
        box.files.rename("d/a", "d/b")
        assert [entry.name for entry in box.files.list("d")] == ["b"]
        box.files.remove("d")
        assert not box.files.exists("d")


def test_bash_cells_do_not_depend_on_the_sandboxs_path():
    with Sandbox.create(envs={"PATH": "/opt/mine"}) as box:
        bash = box.create_code_context(language="bash")
        box.run_code("x=1", context=bash)
        assert box.run_code("echo $x $PATH", context=bash).logs.stdout == ["1 /opt/mine\n"]
        box.restart_code_context(bash)
        assert box.run_code("echo ${x-unset}", context=bash).logs.stdout == ["unset\n"]


def test_the_limits_of_a_small_server(small_server):
    with pointed_at(small_server), Sandbox.create() as box:
        for packed in False, True:
            with pytest.raises(e2b.NotEnoughSpaceException):
                box.files.write("large", bytes(9 << 20), gzip=packed)
            assert not box.files.exists("large")
            box.files.write("kept", "older", gzip=packed)
            with pytest.raises(e2b.NotEnoughSpaceException):
                box.files.write("kept", bytes(9 << 20), gzip=packed)
            assert box.files.read("kept") == "older"
            box.files.remove("kept")
        box.commands.run("touch $(seq 1000)")
        assert len(box.files.list(".")) == 1000
        with pytest.raises(e2b.SandboxException, match="-memory"):
            Sandbox.create(memory_mb=1 << 20)


@pytest.mark.parametrize("path", ["file", "link"])
@pytest.mark.parametrize("packed", [False, True])
def test_replacing_a_file_needs_no_room_for_both(small_server, path, packed):
    with pointed_at(small_server), Sandbox.create() as box:
        box.commands.run("head -c 5M /dev/zero >file; ln -s file link")
        box.files.write(path, b"x" * (6 << 20), gzip=packed)
        assert (
            box.commands.run("tr -d '\\0' <file | wc -c; readlink link").stdout == "6291456\nfile\n"
        )


def test_a_gzip_upload_past_the_memory_limit_costs_no_file_and_no_variable():
    limits = "--memory", "128M", "--max-upload", "256M"
    with serve(*limits) as server, pointed_at(server), Sandbox.create() as box:
        box.run_code("x = 42")
        box.files.write("kept", "older")
        with pytest.raises(e2b.NotEnoughSpaceException, match="--memory"):
            box.files.write("kept", bytes(130 << 20), gzip=True)
        assert (box.files.read("kept"), box.run_code("x").text) == ("older", "42")


def test_gzip_is_checked_before_a_file_is_touched():
    whole = gzip.compress(random.Random(1).randbytes(100_000))
    bodies = {
        b"": "not gzip",
        b"plain text": "not gzip",
        whole[:-1]: "cut short",
        whole[:-8] + bytes(8): "not gzip",
        gzip.compress(bytes((1 << 20) + 1)): "--max-upload",
    }
    headers = {"Content-Type": "application/octet-stream", "Content-Encoding": "gzip"}
    with (
        serve("--max-upload", "1M") as server,
        pointed_at(server),
        Sandbox.create() as box,
        daemon(server, box) as http,
    ):
        box.files.write("kept", "older")
        for body, cause in bodies.items():
            reply = http.post("/files?path=kept", content=body, headers=headers)
            assert reply.is_error and cause in reply.text
            assert box.files.read("kept") == "older"
        for parts in [b""], [bytes(1 << 20)], [b"two ", b"members"]:
            body = b"".join(map(gzip.compress, parts))
            assert http.post("/files?path=kept", content=body, headers=headers).is_success
            assert box.files.read("kept", format="bytes") == b"".join(parts)


# Access


def test_a_sandboxs_token_opens_that_sandbox_and_nothing_else(server, box):
    with pytest.raises(e2b.AuthenticationException):
        Sandbox.create(api_key="wrong")
    with e2b.Sandbox.create() as other, daemon(server, box) as http:
        assert http.get("/health").status_code == 204
        for path in "/v2/sandboxes", f"/sandboxes/{box.sandbox_id}", "/v1/sessions", "/metrics":
            assert http.get(path).status_code == 401
        for headers in {"E2b-Sandbox-Id": other.sandbox_id}, {"X-Access-Token": box.sandbox_id}:
            assert http.post("/execute", json={"code": "1"}, headers=headers).status_code == 401
            assert http.get("/files?path=/etc/passwd", headers=headers).status_code == 401


def test_signed_urls(server, box):
    with server.client(headers={}) as http:
        upload = box.upload_url("a b")
        assert http.post(upload, files={"file": "text"}).status_code == 200
        download = box.download_url("a b", use_signature_expiration=600)
        assert http.get(download).text == "text"
        expired = box.download_url("a b", use_signature_expiration=-5)
        for url in upload, expired, download.replace("a%20b", "other"):
            assert http.get(url).status_code == 401
        assert http.post(download, files={"file": "x"}).status_code == 401


def test_the_rest_is_refused_by_name(box):
    for use, name in [
        (lambda: box.pty.create(e2b.PtySize(24, 80)), "PTYs"),
        (lambda: box.files.watch_dir("."), "watching"),
        (lambda: box.commands.run("id", user="root"), "the user 'root'"),
        (lambda: box.files.read("a", user="root"), "the user 'root'"),
        (lambda: box.run_code("1", language="r"), "the language 'r'"),
        (lambda: box.get_metrics(), "metrics"),
        (lambda: Sandbox.create("my-template"), "template builds"),
        (lambda: e2b.Template.build(e2b.Template().from_base_image(), "mine"), "template builds"),
        (lambda: e2b.Volume.create("mine"), "volumes"),
        (lambda: Sandbox.create(volume_mounts={"/v": "mine"}), "volumeMounts"),
        (lambda: Sandbox.create(network={"allow_out": ["a.invalid"]}), "allowOut"),
    ]:
        with pytest.raises(Exception, match=f"cinderbox does not support .*{name}"):
            use()
