"""A program gets what Python needs of its environment, no more, and is not misled about it."""

import errno
import os
import select
import shutil
import socket
import stat
import subprocess
import tempfile
import time
from pathlib import Path

import pytest
from harness import wait_until
from hosts import IS_ROOT, Refusal, landlock_abi, mount, plant, unshare_mounts
from probes import attempt, read, write

SCRIPT = "#!/bin/sh\necho {}\n"


def readable(*paths):
    return [os.path.basename(path) for path in paths if attempt(read, path) == "ok"]


def output_of(*command):
    try:
        return subprocess.run(command, capture_output=True, text=True).stdout.strip()
    except OSError:
        return None


def test_of_an_environments_bin_only_the_programs_can_be_read(host, venv):
    directory = venv.python.parent
    modes = {"keys.env": 0o644, "postactivate": 0o755, "private-tool": 0o700, "tool": 0o755}
    paths = [plant(directory / name, SCRIPT, host.uid, mode) for name, mode in modes.items()]
    paths += [plant(directory / "notes", "KEY=1", host.uid, 0o755), directory / "activate"]
    assert len(host.control(readable, *paths)) == len(paths)
    with host.serve("--python", venv.python) as box:
        assert box.probe(readable, *paths) == ["tool"]
        # As an editor saves a file.
        plant(directory / "draft", "export KEY=1", host.uid).rename(directory / "activate")
        later = plant(directory / ".env", "KEY=1", host.uid)
        beneath = "/.cinderbox/locked/0/activate"
        assert box.probe(readable, *paths, later, beneath) == ["tool"]


@pytest.mark.parametrize("padding", [0, 1 << 20], ids=["small", "large"])
def test_a_program_that_is_installed_or_upgraded_later_runs(host, venv, padding):
    tool = venv.python.with_name("tool")
    with host.serve("--python", venv.python) as box:
        assert box.probe(output_of, "tool") is None
        for version in "one", "two":
            tool.unlink(missing_ok=True)
            plant(tool, SCRIPT.format(version) + "#" * padding, host.uid, 0o755)
            wait_until(lambda version=version: box.probe(output_of, "tool") == version)


def connect(path):
    with socket.socket(socket.AF_UNIX) as client:
        client.connect(path)


def try_to_connect(path):
    return attempt(connect, path)


@pytest.mark.parametrize("when", ["before", "before, without landlock", "after"])
def test_a_socket_among_the_libraries_cannot_be_reached(host, venv, when):
    if when == "after" and host.has_namespaces and landlock_abi() < 9:
        pytest.skip("before Linux 7.1, only the sockets that exist at start-up are covered")
    if "landlock" in when and host.has_namespaces:
        host = host.but(refusals=(Refusal("landlock_create_ruleset", errnum=errno.ENOSYS),))
    path = venv.packages / "agent"
    with socket.socket(socket.AF_UNIX) as listener:

        def listen():
            listener.bind(str(path))
            listener.listen()
            path.chmod(0o777)

        if when != "after":
            listen()
        with host.serve("--python", venv.python) as box:
            box.assert_healthy()
            if when == "after":
                listen()
            assert box.probe(try_to_connect, path) != "ok"
        assert select.select([listener], [], [], 0)[0] == []
        assert host.control(try_to_connect, path) == "ok"


def use_submount(directory):
    return [
        attempt(read, f"{directory}/file"),
        attempt(write, f"{directory}/file"),
        attempt(os.open, f"{directory}/null", os.O_WRONLY),
    ]


@pytest.mark.skipif(not IS_ROOT, reason="making a device takes root")
def test_a_submount_or_a_device_among_the_libraries_cannot_be_written(host, venv):
    inner = venv.packages / "inner"
    inner.mkdir()

    def prepare():
        unshare_mounts()
        mount("tmpfs", inner, "tmpfs")
        plant(inner / "file", "", host.uid, 0o666)
        os.mknod(inner / "null", stat.S_IFCHR, os.stat(os.devnull).st_rdev)
        (inner / "null").chmod(0o666)

    with host.serve("--python", venv.python, prepare=prepare) as box:
        refusal = "EROFS" if host.has_namespaces else "EACCES"
        assert box.probe(use_submount, inner) == ["ok", refusal, "EACCES"]
    assert host.control(use_submount, inner, prepare=prepare) == ["ok"] * 3


def change_attributes():
    write("tool", SCRIPT.format("ran"))
    os.chmod("tool", 0o750)
    os.utime("tool", (1000, 2000))
    os.chown("tool", -1, os.getgid())
    os.mkdir("inner")
    shutil.copy2("tool", "inner/copy")
    os.symlink("tool", "link")
    os.utime("link", (3000, 4000), follow_symlinks=False)
    with open("private", "w") as file:
        os.fchmod(file.fileno(), 0o400)
        os.utime(file.fileno(), (5000, 6000))
    files = {name: os.lstat(name) for name in ("tool", "inner/copy", "link", "private")}
    seen = {name: (stat.filemode(info.st_mode), info.st_mtime) for name, info in files.items()}
    return seen, output_of("./tool"), attempt(os.chmod, "missing", 0), attempt(os.utime, "tool")


def test_modes_and_times_change_as_under_plain_python(host, box, stage):
    assert box.probe(change_attributes) == host.control(change_attributes, cwd=stage)


def change_through_a_link(path):
    os.symlink(path, "link")
    return attempt(os.chmod, "link", 0o777), attempt(os.utime, "link", (1, 1))


def test_a_link_does_not_extend_that_to_the_hosts_files(host, box, stage):
    canary = plant(stage / "canary", "canary", host.uid)
    before = canary.stat()
    assert "ok" not in box.probe(change_through_a_link, canary)
    assert canary.stat().st_ctime_ns == before.st_ctime_ns
    assert host.control(change_through_a_link, canary, cwd=stage) == ("ok", "ok")


def hold_deleted_files(count):
    files = [tempfile.TemporaryFile() for _ in range(count)]  # noqa: SIM115
    for file in files:
        file.write(b"x" * (6 << 20))
        file.flush()
        os.dup(file.fileno())
    time.sleep(0.3 if count == 1 else 20)


def test_deleted_files_that_are_open_count_against_the_disk(host):
    with host.serve("--disk", "8M") as box:
        assert box.result(hold_deleted_files, 1)["status"] == "ok"
        result = box.result(hold_deleted_files, 4)
    assert (result["status"], result["limit"]) == ("error", "disk")


SIZES = {
    "sysconf": "import os; print(os.sysconf('SC_PHYS_PAGES') * os.sysconf('SC_PAGE_SIZE'))",
    "meminfo": "print(int(open('/proc/meminfo').read().split()[1]) * 1024)",
    "psutil": "import psutil; print(psutil.virtual_memory().total)",
    "duckdb": "import duckdb; limit = duckdb.sql(\"select current_setting('memory_limit')\")\n"
    "print(round(float(limit.fetchall()[0][0].removesuffix(' MiB')) / 0.8) << 20)",
    "node": "import os; os.system('node -p \"os.totalmem()\"')",
}


@pytest.mark.parametrize("asker", SIZES)
def test_what_sizes_itself_finds_the_sandboxs_memory(host, asker):
    if asker in ("psutil", "duckdb"):
        pytest.importorskip(asker)
    if asker == "node" and not Path("/usr/bin/node").exists():
        pytest.skip("node is not installed")
    (result,) = host.batch([{"code": SIZES[asker]}], "--memory", "500M")
    assert result["stdout"] == f"{500 << 20}\n", result


def test_the_hosts_configuration_is_absent_to_c_libraries_even_through_a_link(host):
    code = (
        "import ctypes, os\n"
        "libc = ctypes.CDLL(None, use_errno=True)\n"
        "os.symlink('/etc/ssl/openssl.cnf', 'link')\n"
        "for path in b'/etc/ssl/openssl.cnf', b'link':\n"
        "    print(libc.fopen(path, b'r'), ctypes.get_errno())"
    )
    (result,) = host.batch([{"code": code}])
    assert result["stdout"] == f"0 {errno.ENOENT}\n" * 2, result


def test_joblib_and_the_standard_streams_work_without_proc(host):
    pytest.importorskip("psutil")
    code = (
        "from joblib import Parallel, delayed\n"
        "values = Parallel(n_jobs=2)(delayed(abs)(-n) for n in range(4))\n"
        "with open('/dev/stdout', 'w') as out: print(values, file=out)"
    )
    (result,) = host.but(masked_proc=True).batch([{"code": code}], "--timeout", 60)
    assert (result["stdout"], result["stderr"]) == ("[0, 1, 2, 3]\n", ""), result
