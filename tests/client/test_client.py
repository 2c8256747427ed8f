"""Client and AsyncClient, on a private server."""

import asyncio
import inspect
import itertools
import pickle
from concurrent.futures import ThreadPoolExecutor

import cinderbox
import pytest
from cinderbox import AsyncClient, Client, NotFoundError, Output, RequestError

PNG = b"\x89PNG\r\n\x1a\n"
CHART = "import matplotlib.pyplot as plt; plt.plot([1, 3, 2])"


def test_a_result_has_every_field_of_the_protocol(client):
    code = "import os; print(input(), x, os.environ['A']); open('a.txt', 'w').write('é'); 1 / 0"
    result = client.run(code, id=7, setup="x = 2", stdin="in", environment={"A": "b"})
    assert (result.status, result.success, result.exit_status, result.id) == ("error", False, 1, 7)
    assert result.stdout == "in 2 b\n"
    assert (result.exception.type, result.exception.line) == ("ZeroDivisionError", 1)
    assert result.files == [cinderbox.File("a.txt", 2, result.files[0].mime_type, "é".encode())]
    assert result.usage.wall_ms > 0
    assert pickle.loads(pickle.dumps(result)) == result

    request = cinderbox._http.Request("POST", "/v1/run", b'{"reply": "print(1)", "id": 1}')
    sent = cinderbox._io.complete(client.aio._transport.call(request))
    assert [name for name in sent if not hasattr(result, name)] == []


def test_options_reach_the_server(client):
    assert client.run(reply="Here:\n```py\nprint(3)\n```").stdout == "3\n"
    assert client.run("x = 1", test="assert x == 2").status == "error"
    assert client.run("while True: pass", timeout=0.1).status == "timeout"
    assert client.run("import os", allowed_imports=[]).status == "rejected"
    assert client.run("import os", allowed_imports={"os"}).success
    assert client.run("import os", allowed_imports=None).success
    assert "Not installed: nowhere" in client.run("1", packages=["nowhere"]).error


@pytest.mark.parametrize(
    ("options", "named"),
    [({"timout": 1}, "timout"), ({"timeout": -1}, "timeout"), ({"packages": "x"}, "packages")],
)
def test_a_bad_option_raises_and_is_named(client, options, named):
    with pytest.raises(RequestError, match=named):
        client.run("1", **options)


def test_large_input_and_output_arrive_whole(client):
    data = bytes(range(256)) * 12_000
    code = "open('b', 'wb').write(open('a', 'rb').read()); print('é' * 300_000)"
    result = client.run(code, files={"a": data}, whole_files=True)
    assert result.stdout == "é" * 300_000 + "\n"
    assert result.files[0].data == data


def test_files_go_by_path(client, tmp_path):
    (tmp_path / "tree/inner").mkdir(parents=True)
    (tmp_path / "tree/inner/a b.txt").write_text("deep")
    (tmp_path / "secret").write_text("not named")
    (tmp_path / "tree/link").symlink_to(tmp_path / "secret")
    (tmp_path / "one.csv").write_text("1")
    code = "import glob, os; print(sorted(filter(os.path.isfile, glob.glob('**', recursive=True))))"

    def names(files):
        return client.run(code, files=files).stdout.replace("'main.py', ", "").strip()

    assert names(str(tmp_path / "one.csv")) == "['one.csv']"
    (tmp_path / "tree/latest").symlink_to("inner/a b.txt")
    with pytest.warns(UserWarning, match="left out .*tree/link"):
        copied = names([tmp_path / "one.csv", f"{tmp_path}/tree/"])
    assert copied == "['one.csv', 'tree/inner/a b.txt', 'tree/latest']"
    assert names({"x/y": tmp_path / "one.csv", "z": b""}) == "['x/y', 'z']"
    with pytest.raises(FileNotFoundError, match="absent"):
        names([tmp_path / "absent"])
    with pytest.raises(RequestError, match=r"both be named 'one\.csv'"):
        (tmp_path / "tree/one.csv").touch()
        names([tmp_path / "one.csv", tmp_path / "tree/one.csv"])


def test_a_file_past_the_limit_is_refused_unread(client, tmp_path):
    with open(tmp_path / "sparse", "wb") as file:
        file.truncate(1 << 40)
    with pytest.raises(RequestError, match="--max-body"):
        client.run("1", files=[tmp_path / "sparse"])
    with client.session(preload=[]) as session, pytest.raises(RequestError, match="--max-upload"):
        session.upload(tmp_path / "sparse")


def test_a_notebook_shows_charts_and_output_as_text(client):
    result = client.run(f"{CHART}; print('<script>')")
    assert result.images[0].data.startswith(PNG)
    assert f'<img src="{result.images[0].data_url}">' in result._repr_html_()
    assert "&lt;script&gt;" in result._repr_html_()
    assert len(repr(result)) < 200


def test_save_writes_files_and_charts_and_replaces_nothing(client, tmp_path):
    result = client.run(f"{CHART}; import os; os.mkdir('d'); open('d/a', 'w').write('new')")
    (tmp_path / "figure-1.png").write_text("mine")
    assert result.save(tmp_path) == [tmp_path / "d/a", tmp_path / "figure-2.png"]
    assert (tmp_path / "figure-2.png").read_bytes().startswith(PNG)
    (tmp_path / "d/a").write_text("edited")
    with pytest.raises(FileExistsError):
        result.save(tmp_path)
    assert (tmp_path / "d/a").read_text() == "edited"

    result.files[0].path = "../escaped"
    with pytest.raises(cinderbox.Error, match="leads out"):
        result.save(tmp_path / "d")
    assert not (tmp_path / "escaped").exists()


def test_a_summary_keeps_both_ends_and_the_error(client):
    summary = client.run("print('first' + 'x' * 50_000 + 'last'); 1 / 0").summary(1000)
    assert len(summary) < 1200
    assert summary.startswith("first") and "last\n[stderr]" in summary
    assert "[error] ZeroDivisionError" in summary.splitlines()[-1]
    assert client.run("pass").summary() == "[no output]"


def test_check(client):
    verdict = client.check("```python\nprint('a' * 20)\n```", output_limit=10)
    assert not verdict
    assert [each.status for each in verdict.requirements.values()] == ["pass"] * 4 + ["fail"]
    assert verdict.reason == verdict.requirements["output_size_limit"].reason
    assert (verdict.code, verdict.result.stdout) == ("print('a' * 20)\n", "a" * 20 + "\n")
    static = client.check(code="1 / 0", static=True)
    assert (bool(static), static.reason, static.result) == (True, None, None)


def test_execute_code_gives_five_keys_from_a_fresh_sandbox(client):
    assert client.execute_code("x = 1; open('f', 'w'); print(x)") == {
        "success": True,
        "stdout": "1\n",
        "stderr": "",
        "exit_status": 0,
        "error": None,
    }
    assert client.execute_code("import os; print(os.path.exists('f')); x")["stdout"] == "False\n"
    assert client.execute_code("while True: pass", timeout=0.1)["exit_status"] == 124
    assert client.execute_code("raise SystemExit(3)")["exit_status"] == 3


@pytest.mark.parametrize(
    "arguments",
    [(None,), (b"1",), ("'\ud800'",), ("1", float("nan")), ("1", "soon"), ("1", 1e30), ("(",)],
)
def test_execute_code_never_raises(client, arguments):
    answer = client.execute_code(*arguments)
    assert (answer["success"], answer["exit_status"]) == (False, 1)
    assert answer["error"]


def test_a_stream_arrives_while_the_program_runs_and_closing_it_interrupts(client):
    with client.session(preload=[]) as session:
        events = session.stream(
            "import time; x = 5; print('é', end='', flush=True); time.sleep(50)"
        )
        assert next(events) == Output("stdout", "é")
        events.close()
        assert session.run("x").value == "5"


def test_a_stream_ends_with_the_result(client):
    *pieces, result = client.stream("import sys; print('a' * 200_000); sys.exit('b')")
    for stream in "stdout", "stderr":
        assert "".join(p.text for p in pieces if p.stream == stream) == getattr(result, stream)
    assert (len(result.stdout), result.stderr) == (200_001, "b\n")
    with pytest.raises(RequestError, match="timeout"):
        list(client.stream("1", timeout=0))


def test_map_keeps_the_order_and_goes_on_after_a_bad_job(client):
    jobs = [
        "import time; time.sleep(0.2); print(n)",
        {"code": "print(n)", "setup": "n = 'own'"},
        {"id": "bad", "cod": ""},
        {"code": "1", "files": ["/absent"]},
        *(f"print({number})" for number in range(50)),
    ]
    slow, own, bad, absent, *rest = client.map(jobs, setup="n = 'shared'")
    assert (slow.stdout, own.stdout) == ("shared\n", "own\n")
    assert (bad.status, bad.id, absent.status) == ("rejected", "bad", "rejected")
    assert [int(each.stdout) for each in rest] == list(range(50))
    assert list(client.map([])) == []
    with pytest.raises(TypeError):
        list(client.map("print(1)"))


def test_map_goes_on_after_a_job_that_cannot_be_encoded(client):
    circular, deep = [], []
    circular.append(circular)
    for _ in range(100_000):
        deep = [deep]
    jobs = [
        {"code": "1", "function": "f", "cases": [{"args": [], "returns": returns}]}
        for returns in (circular, deep)
    ]
    results = client.map([*jobs, {"code": "1", "files": ["a\0"]}, "pass"])
    assert [each.status for each in results] == ["rejected"] * 3 + ["ok"]


@pytest.mark.parametrize(("concurrency", "overlap"), [(1, False), (2, True)])
def test_map_runs_as_many_at_once_as_it_is_told(concurrency, overlap):
    code = "import time; print(time.time()); time.sleep(0.4); print(time.time())"
    with Client(jobs=2) as client:
        first, second = (r.stdout.split() for r in client.map([code] * 2, concurrency=concurrency))
    assert (float(second[0]) < float(first[1])) == overlap


def test_map_reads_its_jobs_lazily(client):
    results = client.map(f"print({number})" for number in itertools.count())
    assert [each.stdout for each in itertools.islice(results, 3)] == ["0\n", "1\n", "2\n"]
    results.close()
    assert not client.aio._transport._busy


def test_small_and_large_files_are_uploaded_together(client):
    sizes = [0, 1, 100_000, *[30_000] * 120, 2]
    with client.session(preload=[]) as session:
        session.upload({f"{n:03}": bytes([n]) * size for n, size in enumerate(sizes)})
        assert [file.size for file in session.files()] == sizes
        assert session.read("122") == bytes([122]) * 30_000


def test_a_session_keeps_variables_and_files(client, tmp_path):
    name = "odd dir/100% é?#.txt"
    with client.session(files={"in": b"4"}, environment={"A": "b"}, preload=[]) as session:
        session.run("import os; x = int(open('in').read())")
        assert session.run("x, os.environ['A']").value == "(4, 'b')"
        session.upload({name: b"\0up"})
        assert session.exec(["cp", name, "copy"]).success
        assert session.exec("cat - in", stdin="3").stdout == "34"
        assert [(f.path, f.size) for f in session.files()] == [("copy", 3), ("in", 1), (name, 3)]
        assert session.download("copy", tmp_path).read_bytes() == session.read(name) == b"\0up"
        session.delete(name)
        with pytest.raises(NotFoundError):
            session.read(name)
        with pytest.raises(RequestError):
            session.read("../etc/passwd")
    with pytest.raises(NotFoundError, match="closed"):
        session.run("x")


def test_a_destination_that_ends_in_a_slash_is_a_directory(client, tmp_path):
    with client.session(files={"a": b"1", "b": b"2"}, preload=[]) as session:
        for name in "a", "b":
            session.download(name, f"{tmp_path}/out/")
    assert [(tmp_path / "out" / name).read_text() for name in "ab"] == ["1", "2"]


def test_sessions_are_given_back(tmp_path):
    with Client(max_sessions=1) as client:
        with pytest.raises(FileNotFoundError), client.session(files=[tmp_path / "absent"]):
            pass
        with client.session(preload=[]), pytest.raises(cinderbox.UnavailableError):
            client.session().run("1")
        assert client.session(preload=[]).run("1").value == "1"


def test_a_session_raises_where_it_is_asked_for(client, tmp_path):
    for make in client.session, client.aio.session:
        with pytest.raises(FileNotFoundError):
            make(files=[tmp_path / "missing.csv"])
    for name, value in ("metadata", {"a": "x" * 20_000}), ("memory", 1 << 40), ("disk", 1 << 40):
        with pytest.raises(RequestError, match=name):
            client.session(**{name: value})


def test_a_session_is_found_again_by_its_id(client):
    metadata = {"user": "é", "turns": [1, None]}

    async def meet_again(id):
        async with await client.aio.session(preload=[]) as other:
            assert other.id != id and other.metadata == {}
        return (await (await client.aio.connect(id)).run("x + 1")).value

    with client.session(metadata=metadata, preload=[]) as session:
        again = client.connect(session.id)
        again.run("x = 41")
        assert (again.id, again.metadata) == (session.id, metadata)
        assert asyncio.run(meet_again(session.id)) == "42"
    for id in session.id, "", "../describe":
        with pytest.raises(NotFoundError):
            client.connect(id)


def test_threads_share_a_client_and_a_session(client):
    session = client.session(preload=[])

    def work(number):
        session.run(f"seen = [*globals().get('seen', ()), {number}]")
        return int(client.run(f"print({number})").stdout)

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(work, range(200))) == list(range(200))
    with session:
        assert session.run("len(set(seen))").value == "200"


def test_the_async_client_does_the_same_without_blocking():
    async def main():
        async with AsyncClient(jobs=2) as client:
            sleeper = asyncio.create_task(client.run("import time; time.sleep(50)"))
            results = await asyncio.gather(*(client.run(f"print({n})") for n in range(20)))
            assert [int(each.stdout) for each in results] == list(range(20))
            assert [r.stdout async for r in client.map(["print(1)", "print(2)"])] == ["1\n", "2\n"]
            assert [event async for event in client.stream("print(1)")][-1].stdout == "1\n"
            assert await client.check("print(1)")
            assert (await client.execute_code("print(1)"))["success"]
            async with client.session(files={"a": b"x" * 3_000_000}, preload=[]) as session:
                assert (await session.run("len(open('a').read())")).value == "3000000"
            assert not sleeper.done()
            sleeper.cancel()

    asyncio.run(main())


def test_cancelling_a_task_cancels_its_run():
    async def main(client):
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(client.run("while True: pass", timeout=500), 0.2)
        return await asyncio.wait_for(client.run("print(1)"), 30)

    with Client(jobs=1) as client:
        assert asyncio.run(main(client.aio)).success


def test_one_client_serves_any_event_loop_and_blocks_inside_one(client):
    async def as_in_a_notebook():
        blocking = [*client.stream("print(1)"), *client.map(["print(1)"]), client.run("print(1)")]
        return [*blocking[-3:], await client.aio.run("print(1)")]

    for _ in range(2):
        assert [each.stdout for each in asyncio.run(as_in_a_notebook())] == ["1\n"] * 4


@pytest.mark.parametrize(
    ("blocking", "twin"), [(Client, AsyncClient), (cinderbox.Session, cinderbox.AsyncSession)]
)
def test_both_faces_have_the_same_methods(blocking, twin):
    def public(kind):
        methods = {name: each for name, each in vars(kind).items() if name[0] != "_"}
        methods = {name: getattr(each, "fget", each) for name, each in methods.items()}
        return {
            name: (str(inspect.signature(each)).replace("Async", ""), each.__doc__)
            for name, each in methods.items()
        }

    assert "run" in public(twin)
    assert public(blocking) == public(twin)


def test_a_large_input_arrives_as_it_was(client):
    text = 'é "\\\0\r\n' * 300_000
    code = f"import sys; print(sys.stdin.read() == {text[:7]!r} * 300_000)"
    assert client.run(code, stdin=text).stdout == "True\n"
