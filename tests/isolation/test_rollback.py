"""A session survives the death of its interpreter, and cannot tell that it has a checkpoint."""

import pytest
from harness import wait_until
from hosts import nonce

MIB = 1 << 20
CRASH = "import ctypes; ctypes.string_at(0)"


@pytest.fixture(scope="module")
def served(host):
    with host.serve("--memory", "256M", "--disk", "64M") as instance:
        yield instance


class Session:
    def __init__(self, served, **fields):
        self.server = served.server
        self.id = self.server.open_session(**{"preload": [], **fields})

    def run(self, code, **fields):
        return self.server.run(code, self.id, **{"timeout": 60, **fields})

    def value(self, code, **fields):
        result = self.run(code, **fields)
        assert (result["status"], result["notice"]) == ("ok", None), result["error"]
        return result["value"]

    def settle(self):
        """A cell that takes this long earns the next one a checkpoint, however fast that comes."""
        self.value("import time; time.sleep(0.3)")

    def crash(self, code=CRASH, **fields):
        result = self.run(code, **fields)
        assert (result["rolled_back"], result["state_lost"]) == (True, False), result["notice"]
        return result

    def close(self):
        self.server.http.delete(f"/v1/sessions/{self.id}")


@pytest.fixture
def session(served):
    opened = Session(served)
    yield opened
    opened.close()


def test_each_kind_of_death_is_rolled_back_in_one_session(session):
    deaths = [
        (CRASH, {}, "error", 139),
        ("os._exit(3)", {}, "error", 3),
        ("os._exit(0)", {}, "ok", 0),
        ("os.kill(os.getpid(), 9)", {}, "error", 137),
        ("hoard = []\nwhile True: hoard.append(b'x' * 2**23)", {}, "memory_limit", 137),
        ("sum(itertools.repeat(0))", {"timeout": 1}, "timeout", 124),
        ("while True: os.write(1, b'x' * 65536)", {}, "output_limit", None),
        ("os.abort()", {}, "error", 134),
    ]
    session.value("import itertools, os; kept = []")
    for number, (code, fields, status, exit_status) in enumerate(deaths):
        session.value(f"kept.append({number})")
        result = session.crash(
            f"kept.clear(); open('file', 'w').write('{number}')\n{code}", **fields
        )
        assert result["status"] == status
        assert exit_status in (None, result["exit_status"])
        assert result["notice"] == (
            "Python died in this cell, and the session was rolled back: variables and imports are"
            " as they were before this cell. Files are as the cell left them."
        )
        after = session.run("print(input(), kept, open('file').read())", stdin="in")
        assert after["stdout"] == f"in {list(range(number + 1))} {number}\n"
        assert (after["rolled_back"], after["state_lost"], after["notice"]) == (False, False, None)


def test_a_first_cell_that_crashes_loses_nothing(session):
    session.crash("x = 1\n" + CRASH)
    assert session.value("'x' in globals()") == "False"


def test_an_interpreter_that_dies_between_cells_is_rolled_back(served, session):
    name = nonce()
    session.value(f"import ctypes; x = 1; ctypes.CDLL(None).prctl(15, b'{name}', 0, 0, 0)")
    session.value("x = 1")
    (interpreter,) = (each for each in served.roles()["guest"] if each.name == name)
    interpreter.signal(9)
    result = wait_until(lambda: (result := session.run("x"))["notice"] and result)
    assert not result["state_lost"]
    assert session.value("x") == "1"


def test_cells_since_an_older_checkpoint_are_named(session):
    session.value("import resource; x = 1")
    # Without a spare descriptor, no newer checkpoint can be made.
    session.value("resource.setrlimit(resource.RLIMIT_NOFILE, (3, 1023))  # the first\nx = 2")
    session.run("x = 3")
    notice = session.crash("import os; os.abort()")["notice"]
    assert "The 2 cells before, from the one that begins `resource.setrlimit(" in notice
    assert session.value("x") == "1"


def test_the_checkpoint_is_given_up_before_a_cell_lacks_memory(session):
    session.value("a = bytearray(b'a') * (180 << 20)")
    session.value("for at in range(0, len(a), 4096): a[at] = 1")
    session.settle()
    result = session.run("del a; b = b'b' * (200 << 20); time.sleep(0.5); len(b)")
    assert result["value"] == str(200 * MIB)
    session.settle()
    assert session.crash("c = b'c' * (300 << 20)")["status"] == "memory_limit"
    assert session.value("len(b)") == str(200 * MIB)


def test_the_program_does_not_notice_the_checkpoint(session):
    session.value("""
import fcntl, os, random, signal, socket, subprocess, tempfile
seen = []
os.register_at_fork(before=lambda: seen.append(1), after_in_parent=lambda: seen.append(2))
signal.signal(signal.SIGCHLD, lambda *_: seen.append("SIGCHLD"))
random.seed(1)
locked = open("lock", "w"); fcntl.flock(locked, fcntl.LOCK_EX)
reader, writer = os.pipe()
near, far = socket.socketpair()
large = tempfile.TemporaryFile(); large.write(bytes(40 << 20)); large.flush()
""")
    session.value("""
locked.close(); fcntl.flock(open("lock"), fcntl.LOCK_EX | fcntl.LOCK_NB)
os.close(writer); assert os.read(reader, 1) == b""
near.close(); assert far.recv(1) == b""
large.close()
with open("large", "wb") as file: file.write(bytes(40 << 20))
__import__("time").sleep(0.3)
""")
    assert session.run("os.wait()")["exception"]["type"] == "ChildProcessError"
    assert session.value("seen, random.random()") == "([], 0.13436424411240122)"


def test_the_checkpoint_takes_none_of_the_processes(served, session, host):
    if not (host.has_namespaces or host.root):
        pytest.skip("this mode polls the number of processes")
    count = """
import threading
stop, threads = threading.Event(), []
try:
    while len(threads) < 200:
        thread = threading.Thread(target=stop.wait); thread.start(); threads.append(thread)
except RuntimeError:
    stop.set()
for thread in threads: thread.join()
len(threads)
"""
    session.value("x = 1")
    assert session.value(count) == served.run(f"{count}print(len(threads))")["stdout"].strip()


def test_open_files_and_randomness_are_as_they_were(session):
    session.value("""
import os, random, tempfile
random.seed(1)
open("lines", "w").write("a\\nb\\nc\\n"); open("gone", "w").close()
lines, gone = open("lines", "rb", buffering=0), open("gone"); lines.readline()
log = open("log", "a"); log.write("once\\n")
unnamed = tempfile.TemporaryFile(); unnamed.write(b"kept"); unnamed.flush()
""")
    result = session.crash(
        "lines.read(); log.flush(); os.remove('gone'); random.random()\n" + CRASH
    )
    assert result["notice"].endswith("Not carried over: the open file 'gone' (moved or removed).")
    assert session.value("lines.readline(), random.random()") == r"(b'b\n', 0.13436424411240122)"
    assert session.value("log.close(); open('log').read()") == r"'once\n'"
    assert session.value("unnamed.seek(0); unnamed.read()") == "b'kept'"


def test_freed_memory_is_given_back_before_a_checkpoint(served):
    session = Session(served, undoable=True)
    count_resident = """
def resident():
    pages = ctypes.create_string_buffer(16)
    assert libc.mincore(ctypes.c_void_p(blocks[50] & ~4095), 16 * 4096, pages) == 0
    return sum(page & 1 for page in pages.raw)
"""
    allocate_and_free = """
import ctypes
libc = ctypes.CDLL(None)
libc.malloc.restype, libc.free.argtypes = ctypes.c_void_p, [ctypes.c_void_p]
blocks = sorted(ctypes.memset(libc.malloc(100_000), 1, 100_000) for _ in range(100))
for block in blocks[:-1]: libc.free(block)
resident()
"""
    assert session.value(count_resident + allocate_and_free) == "16"
    assert int(session.value("resident()")) < 16
    session.close()


def test_no_open_file_can_overwrite_what_the_lost_cell_wrote(served):
    session = Session(served, undoable=True)
    session.value("""
import fcntl, os
log = open("log", "w"); log.write("1")
idle = open("idle", "w"); idle.write("1")
locked = os.open("locked", os.O_RDWR | os.O_CREAT); fcntl.flock(locked, fcntl.LOCK_EX)
twin, reader = os.dup(locked), open("locked"); os.write(locked, b"old")
""")
    result = session.crash("log.write('2'); log.flush(); os.pwrite(locked, b'new', 0)\n" + CRASH)
    assert result["notice"].endswith(
        "Not carried over: the open file 'locked' (changed: close it and open it again),"
        " the open file 'log' (changed: close it and open it again)."
    )
    assert "closed file" in session.run("log.write('3')")["error"]
    for use in "os.pwrite(locked, b'bad', 0)", "os.ftruncate(twin, 0)", "os.read(locked, 1)":
        assert session.run(use)["exception"]["type"] == "OSError"
    session.value("log.close(); os.close(locked); idle.write('3'); idle.close()")
    contents = "open('log').read(), reader.read(), open('idle').read()"
    assert session.value(contents) == "('12', 'new', '13')"
    session.close()


@pytest.mark.parametrize(
    ("mode", "ending", "rows"),
    [("delete", "db.commit()", 501), ("wal", "db.commit()", 501), ("delete", "", 0)],
)
def test_sqlite_keeps_just_what_the_lost_cell_committed(served, host, mode, ending, rows):
    if not (host.has_namespaces and host.root):
        pytest.skip("one mode is enough")
    session = Session(served, undoable=True)
    session.value(f"""
import sqlite3
db = sqlite3.connect("s.db")
db.executescript("pragma journal_mode = {mode}; pragma cache_size = 5; create table t(x unique)")
db.execute("insert into t values (0)")
""")
    insert = "db.executemany('insert into t values (randomblob(500))', [()] * 500)"
    assert "the open file 's.db" in session.crash(f"{insert}\n{ending}\n{CRASH}")["notice"]
    session.value("db.close(); db = sqlite3.connect('s.db')")
    check = "*db.execute('pragma integrity_check'), *db.execute('select count(*) from t')"
    assert session.value(check) == f"(('ok',), ({rows},))"
    session.close()


def test_what_is_left_behind_is_named_and_hangs_nothing(session):
    session.value("""
import asyncio, concurrent.futures, multiprocessing, random, subprocess, threading
random.seed(1)
await asyncio.sleep(0)
waiter = threading.Thread(target=threading.Event().wait, name="waiter"); waiter.start()
executor = concurrent.futures.ThreadPoolExecutor(1, "pool"); executor.submit(int).result()
child = subprocess.Popen(["cat"], stdin=subprocess.PIPE)
""")
    assert session.crash()["notice"].endswith(
        "Not carried over: the thread 'pool_0', the thread 'waiter', the child process 'cat',"
        " a socket or pipe."
    )
    assert session.value("waiter.join(); waiter.is_alive(), child.wait()") == "(False, -9)"
    assert session.value("executor.submit(int, '7').result()") == "7"
    assert session.value("await asyncio.to_thread(random.random)") == "0.13436424411240122"


def test_a_mapped_file_is_mapped_again_and_is_not_held(session):
    session.value("""
import mmap, os
file = open("large", "w+b"); file.truncate(40 << 20)
mapped = mmap.mmap(file.fileno(), 0); mapped[:] = b"m" * len(mapped)
""")
    session.settle()
    session.crash()
    assert session.value("mapped[0] = 65; file.read(2)") == "b'Am'"
    session.settle()
    replace = "mapped.close(); file.close(); os.remove('large')\n"
    assert session.value(replace + "open('new', 'wb').write(bytes(40 << 20))") == str(40 * MIB)


def test_a_library_that_waits_for_its_lost_threads_gets_a_new_interpreter(session):
    session.value("""
import ctypes, signal, time
libc = ctypes.CDLL(None)
libc.pthread_create(ctypes.byref(ctypes.c_ulong()), None, libc.pause, None)
""")
    assert session.crash()["notice"].endswith("Not carried over: a thread of a native library.")
    stuck = session.run("signal.signal(2, signal.SIG_IGN); time.sleep(600)", timeout=1)
    assert (stuck["status"], stuck["state_lost"]) == ("timeout", True)
    assert "threads that an earlier rollback left behind" in stuck["notice"]


def test_a_native_thread_that_never_rests_does_not_prevent_a_rollback(session):
    session.value("""
import ctypes
libc, lock = ctypes.CDLL(None), (ctypes.c_int * 1)()
libc.pthread_spin_init(lock, 0); libc.pthread_spin_lock(lock)
libc.pthread_create(ctypes.byref(ctypes.c_ulong()), None, libc.pthread_spin_lock, lock)
""")
    assert "as they were before this cell" in session.crash()["notice"]


def test_a_database_cannot_overwrite_what_the_lost_cell_committed(served, host):
    if not (host.has_namespaces and host.root):
        pytest.skip("one mode is enough for this slow import")
    session = Session(served, undoable=True)
    session.value("import duckdb; db = duckdb.connect('d.db', config={'threads': 1})")
    session.value("db.sql('create table t as from range(10); checkpoint')")
    assert "d.db" not in session.crash()["notice"]
    result = session.crash("db.sql('create table u as from range(300000); checkpoint')\n" + CRASH)
    assert "the open file 'd.db' (changed: close it and open it again)" in result["notice"]
    assert session.run("db.sql('create table v as from range(9); checkpoint')")["exception"]
    session.value("db.close(); db = duckdb.connect('d.db', config={'threads': 1})")
    assert session.value("db.sql('select count(*) from u').fetchall()") == "[(300000,)]"
    # Small commits reach only the log: first one that is not open yet, then one that is.
    for rows in 11, 12:
        assert "'d.db'" in session.crash("db.sql('insert into t values (1)')\n" + CRASH)["notice"]
        session.value("db.close(); db = duckdb.connect('d.db', config={'threads': 1})")
        assert session.value("db.sql('select count(*) from t').fetchall()") == f"[({rows},)]"
        session.value("db.sql('insert into u values (1)')")
    session.close()


def test_a_branch_is_rolled_back_and_so_is_its_parent(served, session, host):
    if not host.has_namespaces:
        pytest.skip("this mode has no snapshots")
    session.value("x = [1]")
    session.crash()
    session.value("x.append(2)")
    taken = served.server.http.post(f"/v1/sessions/{session.id}/snapshots").raise_for_status()
    branch = Session(served, snapshot=taken.json()["id"], preload=None)
    for each in branch, session:
        each.crash("x.clear()\n" + CRASH)
        assert each.value("x") == "[1, 2]"
    branch.close()


LIBRARIES = {
    "duckdb": (
        "db = duckdb.connect(); db.sql('set threads = 4; create table t as from range(1000000)')",
        "db.sql('select count(distinct range % 7) from t').fetchall()[0][0]",
    ),
    "pyarrow": (
        "t = pyarrow.table({'k': [n % 7 for n in range(100000)]})",
        "len(t.group_by('k').aggregate([([], 'count_all')]))",
    ),
    "polars": (
        "t = polars.DataFrame({'k': [n % 7 for n in range(100000)]})",
        "len(t.group_by('k').len())",
    ),
}


@pytest.mark.parametrize("name", LIBRARIES)
def test_a_library_with_threads_works_afterwards_or_there_is_no_rollback(session, host, name):
    pytest.importorskip(name)
    if not (host.has_namespaces and host.root):
        pytest.skip("one mode is enough for these slow imports")
    prepare, query = LIBRARIES[name]
    assert session.value(f"import {name}\n{prepare}\n{query}") == "7"
    result = session.run(CRASH)
    if name == "polars":
        assert (result["rolled_back"], result["state_lost"]) == (False, True)
        assert "polars does not work without its threads" in result["notice"]
        session.value(f"import {name}\n{prepare}")
    else:
        assert result["rolled_back"]
        session.crash()
    assert session.value(query) == "7"
    session.value("db = t = None")  # DuckDB joins its threads
