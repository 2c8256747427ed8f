"""With Landlock too, programs have a /mnt/data, /tmp, /dev/shm and /home/user of their own.

The right values are those of a sandbox with namespaces, where these are real directories.
"""

import ctypes
import errno
import os
import shutil
import signal
import sqlite3
import subprocess
import tempfile
from pathlib import Path

import harness
import pytest
from hosts import make_venv, nonce, plant
from probes import attempt, call_libc, hold, read, write

DIRECTORIES = ["/mnt/data", "/tmp", "/dev/shm", "/home/user"]


def use_python(top):
    os.makedirs(f"{top}/a/b")
    write(f"{top}/a/b/one", "1")
    shutil.copy2(f"{top}/a/b/one", f"{top}/a/two")
    os.rename(f"{top}/a/two", f"{top}/a/three")
    os.link(f"{top}/a/three", f"{top}/a/hard")
    os.symlink(f"{top}/a/three", f"{top}/a/soft")
    os.chmod(f"{top}/a/soft", 0o600)
    os.truncate(f"{top}/a/hard", 3)
    os.utime(f"{top}/a/soft", (1, 2))
    with sqlite3.connect(f"{top}/a/db") as database:
        database.execute("create table t as select 42")
    os.chdir(f"{top}/a")
    info = os.stat("three")
    seen = sorted(os.listdir(f"{top}/a/")), oct(info.st_mode), info.st_mtime, read("soft")
    shutil.rmtree(f"{top}/a")
    try:
        read(f"{top}/a")
    except FileNotFoundError as error:
        return *seen, error.filename, shutil.disk_usage(top).total > 0


@pytest.mark.parametrize("top", DIRECTORIES)
def test_python_works_in_each_directory(box, top):
    names = ["b", "db", "hard", "soft", "three"]
    assert box.probe(use_python, top) == (names, "0o100600", 2, "1\0\0", f"{top}/a", True)


def test_files_go_in_and_come_back_by_their_usual_path(box):
    code = "open('/mnt/data/out', 'w').write(open('/mnt/data/in').read() * 2)"
    (file,) = box.run(code, files={"in": harness.b64("a")})["files"]
    assert (file["path"], file["size"]) == ("out", 2)


SCRIPT = """set -e
mkdir -p /mnt/data/a/b /tmp/c/d
printf '#!/bin/sh\\necho ran\\n' > /mnt/data/a/b/run
chmod +x /mnt/data/a/b/run
cp -a /mnt/data/a /tmp/c/d
mv /tmp/c/d/a /home/user
tar -C /home/user -cf /dev/shm/a.tar a
cd /tmp/c
tar -xf /dev/shm/a.tar
sed -i s/ran/edited/ /tmp/c/a/b/run
env -i /tmp/c/a/b/run
env -i cat /mnt/data/a/b/run | tail -n 1
find /mnt/data/a /home/user/* -type f
rm -r /mnt/data/a
ls /mnt/data
"""


def test_commands_work_there_whatever_their_environment(box):
    result = box.run(f"import subprocess; subprocess.run({SCRIPT!r}, shell=True, env={{}})")
    expected = "edited\necho ran\n/mnt/data/a/b/run\n/home/user/a/b/run\nmain.py\n"
    assert (result["stdout"], result["stderr"]) == (expected, "")


def test_a_command_there_is_found_on_the_path(box):
    script = "mkdir -p /tmp/bin /tmp/folders/say; cp /bin/echo /tmp/bin/say; "
    script += "PATH=/tmp/none:/tmp/folders:/tmp/bin:$PATH env say hi"
    assert box.run(f"import os; os.system({script!r})")["stdout"] == "hi\n"


def test_timeout_ends_its_command_and_not_the_program(box):
    result = box.run(
        "import subprocess; print(subprocess.call(['timeout', '0.01', 'sleep', '60']))"
    )
    assert (result["success"], result["stdout"]) == (True, "124\n")


def use_libc():
    libc = ctypes.CDLL(None)
    libc.tmpfile.restype, libc.realpath.restype = ctypes.c_void_p, ctypes.c_char_p
    file, directory = (ctypes.create_string_buffer(b"/tmp/XXXXXX") for _ in range(2))
    call_libc("mkstemp", file)
    libc.mkdtemp(directory)
    made = os.path.isfile(file.value), os.path.isdir(directory.value), bool(libc.tmpfile())
    return *made, os.path.samefile(libc.realpath(b"/mnt/data", None), ".")


def test_libcs_own_temporary_files_work(box):
    assert box.probe(use_libc) == (True, True, True, True)


def load_libraries():
    """The second is found only by the search path of the first, which is what calls dlopen()."""
    os.mkdir("/tmp/hidden")
    write("/tmp/inner.c", "int answer(void) { return 42; }")
    write(
        "/tmp/outer.c",
        "#include <dlfcn.h>\n"
        'int ask(void) { int (*f)(void) = dlsym(dlopen("inner.so", 2), "answer"); return f(); }',
    )
    build = ["cc", "-shared", "-fPIC", "-o"]
    subprocess.run([*build, "/tmp/hidden/inner.so", "/tmp/inner.c"], check=True)
    subprocess.run([*build, "/tmp/a.so", "/tmp/outer.c", "-Wl,-rpath,$ORIGIN/hidden"], check=True)
    return ctypes.CDLL("/tmp/a.so").ask()


def test_a_library_that_a_program_builds_can_be_loaded(box):
    assert box.probe(load_libraries) == 42


WORKERS = """
import concurrent.futures, multiprocessing, multiprocessing.shared_memory as shared

def count(total, name, done):
    for _ in range(500):
        with total.get_lock():
            total.value += 1
    memory = shared.SharedMemory(name)
    memory.buf[0] = 7
    memory.close()
    done.put(open('/mnt/data/main.py').read(1))

if __name__ == '__main__':
    context = multiprocessing.get_context(%r)
    total, done = context.Value('i'), context.Queue()
    memory = shared.SharedMemory(create=True, size=1)
    workers = [context.Process(target=count, args=(total, memory.name, done)) for _ in range(2)]
    for worker in workers:
        worker.start()
    print([done.get() for _ in workers], total.value, memory.buf[0])
    memory.unlink()
    with concurrent.futures.ProcessPoolExecutor(1, context) as pool:
        print(list(pool.map(abs, [-1, -2])))
"""


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_multiprocessing_has_locks_queues_and_shared_memory(box, method):
    result = box.run(WORKERS % method)
    assert (result["stdout"], result["stderr"]) == ("['\\n', '\\n'] 1000 7\n[1, 2]\n", "")


def open_semaphore(name, flags, value=0):
    libc = ctypes.CDLL(None, use_errno=True)
    libc.sem_open.restype = ctypes.c_void_p
    if not (address := libc.sem_open(name.encode(), flags, 0o600, value)):
        return errno.errorcode[ctypes.get_errno()]
    count = ctypes.c_int()
    call_libc("sem_getvalue", address, ctypes.byref(count))
    call_libc("sem_close", address)
    return count.value


def use_a_semaphore(name):
    new = os.O_CREAT | os.O_EXCL
    steps = (0, 0), (new, 2**31), (new, 3), (new, 4), (os.O_CREAT, 5), (0, 0)
    seen = [open_semaphore(name, *step) for step in steps] + [open_semaphore("/a/b", new)]
    return seen + [attempt(call_libc, "sem_unlink", name.encode()) for _ in range(2)]


def test_named_semaphores_answer_as_libcs_do(host, box):
    name = "/" + nonce()
    assert box.probe(use_a_semaphore, name) == host.control(use_a_semaphore, name)


def leave_everywhere(name, trace):
    for top in DIRECTORIES:
        write(f"{top}/{trace}")
    open_semaphore(trace, os.O_CREAT)
    hold(name)


def find_everywhere(trace):
    return [top for top in DIRECTORIES if os.path.exists(f"{top}/{trace}")], open_semaphore(
        trace, 0
    )


def test_they_are_private(box):
    trace = nonce()
    with box.held(leave_everywhere, trace):
        assert box.probe(find_everywhere, trace) == find_everywhere(trace) == ([], "ENOENT")


def read_past_the_alias(path):
    return [attempt(read, spelling) == "ok" for spelling in (path, f"/.{path}", f"/tmp/..{path}")]


def test_the_hosts_own_tmp_stays_hidden_but_for_a_python_in_it(host):
    with tempfile.TemporaryDirectory(dir="/tmp") as place:
        os.chmod(place, 0o755)
        venv = make_venv(Path(place))
        library = plant(venv.packages / "library.py", "", host.uid)
        with tempfile.NamedTemporaryFile(dir="/tmp") as canary:
            os.chmod(canary.name, 0o644)
            assert all(host.control(read_past_the_alias, canary.name))
            with host.serve("--python", venv.python, env={"TMPDIR": "/tmp"}) as box:
                assert not any(box.probe(read_past_the_alias, canary.name))
                assert box.probe(read, library) == ""
                assert box.probe(use_python, "/tmp")


def signal_and_chmod_under_a_fast_timer():
    signal.signal(signal.SIGALRM, lambda *_: None)
    signal.setitimer(signal.ITIMER_REAL, 0.0005, 0.0005)
    calls = [(os.kill, os.getpid(), 0), (os.chmod, "main.py", 0o644)] * 300
    outcomes = {attempt(*call) for call in calls}
    signal.setitimer(signal.ITIMER_REAL, 0)
    return outcomes


def test_calls_that_the_realm_rules_on_are_not_interrupted(box):
    assert box.probe(signal_and_chmod_under_a_fast_timer) == {"ok"}
