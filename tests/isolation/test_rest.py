"""Between its calls a session has an allowance of CPU time, and is then paused."""

import contextlib
import ctypes
import mmap
import os
import signal
import threading
import time
from pathlib import Path

import pytest
from harness import wait_until
from hosts import nonce
from probes import attempt, call_libc, program, take_name, write

ALLOWANCE = 0.5
# Of a test's own calls, and of the work that they leave behind.
PATIENCE = 60


@pytest.fixture(scope="module")
def frugal(host):
    with host.serve("--timeout", ALLOWANCE, "--cgroup", "off") as box:
        yield box


class Session:
    def __init__(self, box):
        self.box = box
        self.id = box.server.open_session(preload=[])
        self.name = nonce()
        self.run(program(take_name, self.name) + program(write, "pulse"))

    def run(self, code):
        result = self.box.run(code, self.id, timeout=PATIENCE)
        assert result["status"] == "ok", result
        return result

    def execute(self, *command):
        fields = {"command": command, "timeout": PATIENCE}
        return self.box.server.http.post(f"/v1/sessions/{self.id}/exec", json=fields).json()

    def threads(self):
        """The state of each, and how often it has been given a core."""
        found = []
        for process in self.box.named(self.name):
            with contextlib.suppress(OSError):
                for task in Path(f"/proc/{process.pid}/task").iterdir():
                    lines = (task / "status").read_text().splitlines()
                    found.append([x for x in lines if x.startswith("State") or "switches" in x])
        return found

    def is_paused(self):
        before = self.threads()
        if not before or not all("stopped" in state for state, *_ in before):
            return False
        time.sleep(0.3)
        return self.threads() == before


@contextlib.contextmanager
def open_session(box):
    session = Session(box)
    try:
        yield session
    finally:
        box.server.http.delete(f"/v1/sessions/{session.id}")


@pytest.fixture
def session(frugal):
    with open_session(frugal) as session:
        yield session


def map_pulse():
    """A byte that work keeps setting."""
    with open("pulse", "r+b") as file:
        return mmap.mmap(file.fileno(), 1)


def burn(seconds):
    pulse = map_pulse()
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        pulse[0] = 1


def in_a_thread():
    threading.Thread(target=burn, args=(PATIENCE,), daemon=True).start()


def in_a_child():
    if os.fork() == 0:
        burn(PATIENCE)
        os._exit(0)


def in_children_that_nobody_waits_for():
    """The kernel adds their time to no other process's."""
    if os.fork() == 0:
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        for _ in range(PATIENCE * 200):
            if os.fork() == 0:
                burn(0.005)
                break
            attempt(os.wait)
        os._exit(0)


def in_a_chain_of_orphans():
    if os.fork() == 0:
        for _ in range(PATIENCE * 500):
            burn(0.002)
            with contextlib.suppress(BlockingIOError):
                if os.fork():
                    break
        os._exit(0)


def await_pulse():
    pulse = map_pulse()
    pulse[0] = 0
    while not pulse[0]:
        time.sleep(0.01)


@pytest.mark.parametrize(
    "work",
    [in_a_thread, in_a_child, in_children_that_nobody_waits_for, in_a_chain_of_orphans],
    ids=lambda function: function.__name__,
)
def test_work_between_cells_is_paused_and_goes_on_with_the_next(session, work):
    session.run(program(work))
    wait_until(session.is_paused, PATIENCE / 2)
    assert not session.run(program(await_pulse))["state_lost"]


def test_a_command_ends_a_pause_and_the_next_rest_has_its_own(session):
    session.run(program(in_a_child))
    wait_until(session.is_paused, PATIENCE / 2)
    paused = session.threads()
    assert session.execute("echo", "awake")["stdout"] == "awake\n"
    wait_until(lambda: session.threads() != paused)
    wait_until(session.is_paused, PATIENCE / 2)


def spin_for(cpu_seconds):
    end = time.process_time() + cpu_seconds
    while time.process_time() < end:
        pass


def test_a_cell_under_way_is_not_paused(session):
    session.run(program(spin_for, 2 * ALLOWANCE))


def tick_and_then_take_name(name):
    if os.fork() == 0:
        for _ in range(8):
            time.sleep(0.5 * ALLOWANCE)
        take_name(name)
        time.sleep(PATIENCE)
        os._exit(0)


def test_light_work_outlasts_the_allowance(frugal, session):
    name = nonce()
    session.run(program(tick_and_then_take_name, name))
    wait_until(lambda: frugal.named(name))


def continue_by_timers():
    event = (ctypes.c_int * 16)(0, 0, signal.SIGCONT)
    # One for each time: an interval timer ends if a stop discards its signal.
    for index in range(1, 200):
        timer = ctypes.c_void_p()
        when = (ctypes.c_long * 4)(0, 0, *divmod(index * 150_000_000, 10**9))
        call_libc("timer_create", time.CLOCK_MONOTONIC, event, ctypes.byref(timer))
        call_libc("timer_settime", timer, 0, when, None)
    in_a_thread()


def test_a_session_that_will_not_stay_paused_loses_its_processes(frugal, session):
    session.run(program(continue_by_timers))
    wait_until(lambda: not frugal.named(session.name), PATIENCE / 2)

    def next_cell():
        result = frugal.run("import os; os.listdir()", session.id, timeout=PATIENCE)
        lost.append(result["state_lost"])
        return result["value"]

    lost = []
    assert wait_until(next_cell) == "['pulse']"
    assert any(lost)


def test_a_session_is_paused_where_proc_is_masked(host):
    if not host.has_namespaces:
        pytest.skip("Landlock never has a /proc of its own")
    with (
        host.but(masked_proc=True).serve("--timeout", ALLOWANCE, "--cgroup", "off") as box,
        open_session(box) as idle,
        open_session(box) as busy,
    ):
        name = nonce()
        idle.run(program(tick_and_then_take_name, name))
        busy.run(program(in_a_child))
        wait_until(lambda: busy.is_paused() and box.named(name), PATIENCE / 2)
