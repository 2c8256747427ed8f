"""A host that runs out of something is never taken for a program that did."""

import contextlib
import os
import resource
import socket
from pathlib import Path

import pytest
from harness import b64, wait_until
from hosts import IS_ROOT, mount, plant, unshare_mounts
from probes import write

COPY = {"code": "open('out', 'w').write(open('in').read())", "files": {"in": b64("data")}}


def verdict(result):
    lost_a_file = result["success"] and [file["data"] for file in result["files"]] != [b64("data")]
    return "wrong" if lost_a_file else result["status"]


def test_any_limit_on_descriptors_gives_a_right_result_or_says_why_not(host):
    def attempt_with(most):
        def prepare():
            resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))

        done = host.cinderbox("run", "-c", "print('started')", prepare=prepare)
        return done.returncode, done.stdout or b"ulimit -n" in done.stderr

    assert attempt_with(1024) == (0, b"started\n")
    outcomes = {most: attempt_with(most) for most in (16, 63, 256, 1023)}
    right = [(0, b"started\n"), (125, True)]
    assert {most: outcome for most, outcome in outcomes.items() if outcome not in right} == {}


def test_a_server_with_no_descriptor_left_refuses_runs_and_recovers(host):
    # It stays root, so that the test may change its limit without CAP_SYS_RESOURCE.
    with host.serve("--user", "root") as box:
        pid = box.server.process.pid
        box.assert_healthy()
        verdicts = []
        for spare in -1000, *range(-40, 16, 8):
            host.control(set_soft_limit, pid, max(len(os.listdir(f"/proc/{pid}/fd")) + spare, 4))
            verdicts += [verdict(box.run(**COPY)) for _ in range(3)]
            host.control(set_soft_limit, pid, 1024)
            wait_until(lambda: box.run("pass")["success"])
        assert set(verdicts) == {"ok", "unavailable"}


def set_soft_limit(pid, most):
    hard = resource.prlimit(pid, resource.RLIMIT_NOFILE)[1]
    resource.prlimit(pid, resource.RLIMIT_NOFILE, (most, hard))


def small_disk(directory):
    def prepare():
        unshare_mounts()
        mount("tmpfs", directory, "tmpfs", options="size=2m,mode=1777")

    return prepare


def test_a_full_disk_on_the_host_is_our_fault_or_does_not_matter(host):
    with host.site() as site, host.serve(site=site, prepare=small_disk(site.temporary)) as box:
        box.assert_healthy()
        if not IS_ROOT and not host.has_namespaces:
            pytest.skip("only root may reach into the launcher's mounts")
        disk = f"/proc/{box.roles()['launcher'][0].pid}/root{site.temporary}"
        results = [box.run("open('large', 'wb').write(bytes(4 << 20))")]
        wait_until(lambda: os.statvfs(disk).f_bavail > 256)
        with contextlib.suppress(OSError):
            write(f"{disk}/filler", "x" * (4 << 20))
        assert os.statvfs(disk).f_bavail == 0
        results += [box.run("pass"), box.run(**COPY)]
        expected = "ok" if host.has_namespaces else "unavailable"
        assert [result["status"] for result in results] == [expected] * 3
        os.unlink(f"{disk}/filler")
        assert verdict(box.run(**COPY)) == "ok"


def test_a_temporary_directory_that_guests_cannot_enter_is_our_fault(host, stage):
    stage.chmod(0o700)
    done = host.cinderbox("run", "-c", "pass", env={"TMPDIR": str(stage)})
    assert done.returncode == (125 if host.root and not host.has_namespaces else 0)


@pytest.mark.parametrize("before", [{}, {"large": "older"}], ids=["new", "replaced"])
def test_a_file_that_cannot_be_saved_fails_the_command_and_changes_nothing(host, stage, before):
    ours, theirs = socket.socketpair()

    def prepare():
        small_disk(stage)()
        for name, text in before.items():
            plant(stage / name, text, host.uid)
        # The disk is mounted for the command alone, and this descriptor keeps it.
        socket.send_fds(theirs, [b"."], [os.open(stage, os.O_RDONLY)])

    code = "open('large', 'wb').write(bytes(4 << 20))"
    with ours, theirs:
        done = host.cinderbox("run", "--out", stage, "--overwrite", "-c", code, prepare=prepare)
        (disk,) = socket.recv_fds(ours, 1, 1)[1]
    after = {path.name: path.read_text() for path in Path(f"/proc/self/fd/{disk}").iterdir()}
    os.close(disk)
    assert done.returncode == 125 and b"No space left" in done.stderr
    assert after == before


def test_results_that_cannot_be_written_fail_the_command(host):
    def prepare():
        os.dup2(os.open("/dev/full", os.O_WRONLY), 1)

    for command in ["batch"], ["run", "-c", "print(1)"], ["run", "--json", "-c", "pass"]:
        done = host.cinderbox(*command, stdin='{"code": "pass"}\n', prepare=prepare)
        assert done.returncode == 125 and b"No space left" in done.stderr, command


def test_a_host_that_runs_out_of_memory_is_not_a_program_past_its_limit(host):
    with host.but(delegated=True).serve("--memory", "1G") as box:
        if not box.site.cgroup:
            pytest.skip("no memory cgroup is delegated to this user")
        box.assert_healthy()
        used = int((box.site.cgroup / "memory.usage_in_bytes").read_text())
        (box.site.cgroup / "memory.limit_in_bytes").write_text(str(used + (64 << 20)))
        result = box.run("block = b'x' * (256 << 20)")
        assert result["status"] == "unavailable" and "memory" in result["error"]
        wait_until(lambda: box.run("pass")["success"])
