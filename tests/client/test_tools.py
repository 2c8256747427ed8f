"""The program calls the caller's functions, through both Python clients."""

import asyncio
import dataclasses
import functools
import signal
import sqlite3
import subprocess
import sys
import threading
import time
from typing import Annotated, Literal

import cinderbox
import pytest
from harness import wait_until
from server import serve

PATIENCE = 50


def add(a: int, b: int = 1) -> int:
    """Adds two numbers."""
    return a + b


async def shout(text):
    await asyncio.sleep(0)
    return text.upper()


def echo(value):
    return value


class Gate:
    """A tool that does not answer until it is opened."""

    def __init__(self):
        self.entered, self.opened = threading.Event(), threading.Event()

    def wait(self):
        self.entered.set()
        self.opened.wait(PATIENCE)
        return "late"


@pytest.fixture
def gate():
    gate = Gate()
    yield gate
    gate.opened.set()


@pytest.fixture(params=["blocking", "async"])
def run(request, client):
    if request.param == "blocking":
        return client.run
    return lambda *args, **options: asyncio.run(client.aio.run(*args, **options))


@pytest.fixture(scope="module")
def session(client):
    with client.session(preload=[], tools=[add, shout, echo]) as session:
        yield session


def test_plain_and_async_functions_are_called(run):
    result = run("print(add(2, b=3), add(2), shout('é'))", tools=[add, shout])
    assert result.stdout == "5 3 É\n", result.summary()


@pytest.mark.parametrize(
    "options",
    [{"stdin": "2"}, {"stdin": "2", "environment": {"PYTHONOPTIMIZE": "1"}}, {"setup": "add(0)"}],
    ids=["stdin", "a second start of Python", "setup"],
)
def test_tools_go_with_the_other_fields(client, options):
    code = "import sys; n = add(int(sys.stdin.read() or 2))"
    result = client.run(code, tools=[add], test="assert add(n) == 4", **options)
    assert result.status == "ok", result.summary()


def test_values_cross_unchanged(session):
    code = """
scalars = None, True, -0.1, 1e300, 10**40, "", "a\\0\\n𝄞", "x" * 10**6
for value in *scalars, [1, [2.0]], {"b": 1, "a": {}}:
    assert repr(echo(value)) == repr(value)
"""
    assert session.run(code).status == "ok"


def test_common_containers_become_json(client):
    @dataclasses.dataclass
    class Point:
        x: int

    tools = [cinderbox.Tool("get", lambda: (Point(1), {2}, {3: 4}))]
    assert client.run("print(get())", tools=tools).stdout == "[{'x': 1}, [2], {'3': 4}]\n"


def test_help_shows_the_signature_and_no_secret(client):
    def search(
        text: Annotated[str, "What to find."],
        /,
        limit: int | None = 5,
        token: str = "secret-default",
        *,
        order: Literal["new", "old"],
        key=None,
        **rest,
    ) -> dict[str, list[float]]:
        """Finds things."""
        return [text, limit, token == "secret-default", order, key == "secret-key", rest]

    code = "help(search); print(search('a', order='new', more=1)); search('a', order='old', key=1)"
    result = client.run(code, tools=[functools.partial(search, key="secret-key")])
    assert (
        "search(text:str,limit:int|None=5,token:str=...,*,order:Literal['new','old'],**kwargs)"
        "->dict[str,list[float]]Findsthings.Args:text:Whattofind."
    ) in "".join(result.stdout.split()).replace(",)", ")")
    assert result.stdout.endswith("['a', 5, True, 'new', True, {'more': 1}]\n")
    assert result.exception.message == "search() got an unexpected keyword argument 'key'"
    assert "secret" not in result.stdout + result.stderr


def test_an_exception_crosses_without_its_traceback(run):
    class OutOfStock(Exception):
        pass

    def take(name):
        raise OutOfStock("none left") if name == "pear" else KeyError(name)

    code = "try: take('fig')\nexcept KeyError as error: print(error)\ntake('pear')"
    result = run(code, tools=[take])
    assert result.stdout == "'fig'\n"
    assert (result.exception.type, result.exception.message) == ("OutOfStock", "none left")
    assert result.exception.line == 3
    assert result.stderr.count("File ") == 1


def test_a_tool_that_raises_stop_iteration_is_answered(run):
    def first():
        return next(iter([]))

    result = run("first()", tools=[first], timeout=5)
    assert result.status == "error" and "StopIteration" in result.error


def test_a_tool_that_awaits_a_cancelled_task_is_answered(run):
    async def fetch():
        task = asyncio.create_task(asyncio.sleep(PATIENCE))
        task.cancel()
        await task

    result = run("fetch()", tools=[fetch], timeout=5)
    assert result.status == "error" and result.exception.type == "CancelledError"


@pytest.mark.parametrize(
    ("code", "error"),
    [
        ("add()", "TypeError: add() missing 1 required positional argument: 'a'"),
        ("echo({1})", "TypeError: the arguments of echo() must be JSON: they hold an object of"),
        ("echo(float('nan'))", "TypeError: the arguments of echo() must be JSON"),
        ("echo('\\ud800')", "TypeError: the arguments of echo() must be JSON"),
        ("echo('x' * 5_000_000)", "more than 4 MiB of JSON"),
        ("echo(eval('[' * 70 + ']' * 70))", "may nest 64 deep"),
        ("odd()", "TypeError: what odd() returned cannot be JSON: it holds an object of type"),
        ("huge()", "the limit is 16 MiB"),
    ],
)
def test_what_cannot_cross_raises_in_the_program(session, code, error):
    tools = [add, echo, cinderbox.Tool("odd", object), cinderbox.Tool("huge", lambda: "x" * 2**24)]
    assert error in session.run(code, tools=tools).stderr
    assert session.run("add(1)").value == "2"


def test_calls_from_threads_are_answered_side_by_side(run):
    barrier = threading.Barrier(4)

    def meet(n):
        if n < 4:
            barrier.wait(PATIENCE)
        time.sleep(0.002)
        return [n] * (n * 200)

    code = """
from concurrent.futures import ThreadPoolExecutor
with ThreadPoolExecutor(40) as pool:
    assert [*pool.map(meet, range(100))] == [[n] * (n * 200) for n in range(100)]
"""
    result = run(code, tools=[meet])
    assert result.status == "ok", result.summary()


def test_a_blocking_client_answers_the_main_thread_in_its_own(client):
    database = sqlite3.connect(":memory:")  # which only this thread may use

    def query(sql):
        return database.execute(sql).fetchall()

    assert client.run("print(query('select 42'))", tools=[query]).stdout == "[[42]]\n"
    database.close()


def test_a_tool_can_use_the_client(run, client):
    def inner():
        return client.run("print(add(1))", tools=[add]).stdout

    assert run("print(inner(), end='')", tools=[inner]).stdout == "2\n"


def test_stream_and_map_answer_too(client):
    *outputs, result = client.stream("print(add(1))", tools=[add])
    assert "".join(each.text for each in outputs) == result.stdout == "2\n"
    jobs = [*(f"print(add(add({n})))" for n in range(8)), {"code": "print(0)", "tools": None}]
    printed = [int(each.stdout) for each in client.map(jobs, tools=[add])]
    assert printed == [*range(2, 10), 0]


@pytest.fixture(params=["blocking", "async"])
def start_map(request):
    """A generator for either client. The event loop goes on while the caller holds a Result."""
    if request.param == "blocking":
        yield cinderbox.Client.map
        return
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever)
    thread.start()

    def call(step):
        async def finish():
            return await step

        return asyncio.run_coroutine_threadsafe(finish(), loop).result(PATIENCE)

    def iterate(client, jobs, **options):
        results = client.aio.map(jobs, **options)
        try:
            while (result := call(anext(results, None))) is not None:
                yield result
        finally:
            call(results.aclose())

    yield iterate
    loop.call_soon_threadsafe(loop.stop)
    thread.join()
    loop.close()


def test_in_a_map_no_tool_waits_for_another_jobs(start_map, client):
    barrier = threading.Barrier(3, timeout=PATIENCE)

    def meet():
        return barrier.wait()

    results = start_map(client, ["print(meet())"] * 3, tools=[meet], timeout=PATIENCE)
    assert sorted(each.stdout for each in results) == ["0\n", "1\n", "2\n"]


def test_a_map_answers_while_the_caller_holds_a_result(start_map, client, gate):
    answered = threading.Event()

    def report():
        answered.set()

    jobs = ["pass", "wait(); report()"]
    results = start_map(client, jobs, tools=[gate.wait, report], timeout=PATIENCE)
    assert next(results).success
    gate.opened.set()
    assert answered.wait(PATIENCE)
    assert [each.success for each in results] == [True]


def test_leaving_a_map_cancels_its_runs_with_tools(start_map, gate):
    with serve() as server, cinderbox.Client(server.url, token=server.token) as client:
        results = start_map(client, ["pass", "wait()"], tools=[gate.wait], timeout=600)
        assert next(results).success
        assert gate.entered.wait(PATIENCE)
        assert server.metric("runs_running") == 1
        results.close()
        wait_until(lambda: server.metric("runs_running") == 0)
        assert client.run("print(add(1))", tools=[add]).stdout == "2\n"


def test_hundreds_of_jobs_may_end_while_the_caller_holds_a_result(start_map, client):
    count, answered = 320, threading.Semaphore(0)

    def report():
        answered.release()

    results = start_map(client, ["report()"] * count, tools=[report], concurrency=count)
    assert next(results).success
    assert all(answered.acquire(timeout=PATIENCE) for _ in range(count))
    assert [each.success for each in results] == [True] * (count - 1)


def test_leaving_a_map_cancels_its_async_tools(start_map, client):
    entered, cancelled = threading.Event(), threading.Event()

    async def linger():
        entered.set()
        try:
            await asyncio.sleep(600)
        finally:
            cancelled.set()

    results = start_map(client, ["pass", "linger()"], tools=[linger], timeout=600)
    assert next(results).success
    assert entered.wait(PATIENCE)
    results.close()
    assert cancelled.wait(PATIENCE)


def test_ctrl_c_ends_a_map_whose_tool_is_at_work():
    script = """
import cinderbox, os, signal, time
def linger():
    os.kill(os.getpid(), signal.SIGINT)
    time.sleep(600)
signal.signal(signal.SIGINT, signal.default_int_handler)
list(cinderbox.Client().map(["linger()"], tools=[linger], timeout=600))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=PATIENCE)
    assert done.returncode == -signal.SIGINT, done.stderr


def test_a_child_process_is_told_to_use_a_thread(client):
    code = """
import multiprocessing
with multiprocessing.get_context("fork").Pool(1) as pool:
    try: pool.map(add, [1])
    except RuntimeError as error: print(error)
print(add(1))
"""
    assert client.run(code, tools=[add]).stdout.endswith("use a thread\n2\n")


def test_the_time_limit_counts_the_wait(client, gate):
    result = asyncio.run(client.aio.run("wait()", tools=[gate.wait], timeout=0.3))
    assert result.status == "timeout"


@pytest.mark.parametrize(
    "code", ["wait()", "with ThreadPoolExecutor() as pool: pool.submit(wait).result()"]
)
def test_a_late_answer_does_not_reach_the_next_cell(session, gate, code):
    session.run("from concurrent.futures import ThreadPoolExecutor; kept = 1")

    async def interrupt():
        cell = asyncio.create_task(session.aio.run(code, tools=[gate.wait]))
        assert await asyncio.to_thread(gate.entered.wait, PATIENCE)
        cell.cancel()

    asyncio.run(interrupt())
    gate.opened.set()
    assert session.run("add(kept), add(2)").value == "(2, 3)"


def test_a_thread_that_outlives_its_cell_gets_an_exception(session, gate):
    def entered():
        return gate.entered.wait(PATIENCE)

    session.run("from concurrent.futures import ThreadPoolExecutor")
    code = "late = ThreadPoolExecutor().submit(wait); entered()"
    asyncio.run(session.aio.run(code, tools=[gate.wait, entered]))
    assert "the request ended before its answer" in session.run("late.exception()").value


def test_a_cell_has_its_own_tools_in_place_of_its_sessions(session):
    assert session.run("add(1)").value == "2"
    assert "has no such tool" in session.run("add(1)", tools=[echo]).stderr
    assert "no request that has tools" in session.run("add(1)", tools=[]).stderr


def test_a_variable_may_take_a_tools_name(session):
    session.run("shout = shout('a')")
    assert session.run("shout").value == "'A'"
    session.run("del shout")
    assert session.run("shout('b')").value == "'B'"


def test_a_new_interpreter_has_the_tools(session):
    session.run("import os; os._exit(1)")
    assert wait_until(lambda: session.run("add(1)").value) == "2"


def test_a_tool_needs_a_name(client):
    with pytest.raises(TypeError, match="a function with a name"):
        client.run("1", tools=[lambda: 1])
    with pytest.raises(cinderbox.RequestError, match="'a-b' cannot name a Python function"):
        client.run("1", tools=[cinderbox.Tool("a-b", add)])
