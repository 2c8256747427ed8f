"""What a server holds of the host, seen from outside."""

import collections
import contextlib
import os
from pathlib import Path

TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")


def descendants(pid):
    """The process itself, and all that are beneath it."""
    children = collections.defaultdict(list)
    for name in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError):
            children[int(stat_of(name)[1])].append(int(name))
    found = [pid]
    for each in found:
        found += children[each]
    return found


def stat_of(pid):
    """The fields that follow the name."""
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()


def sum_fields(pid, file, *fields):
    lines = Path(f"/proc/{pid}/{file}").read_text().splitlines()
    return sum(int(line.split()[1]) for line in lines if line.partition(":")[0] in fields)


def total(pids, measure):
    """Leaves out a process that has just ended, or that this user may not look into."""
    amount = 0
    for pid in pids:
        with contextlib.suppress(OSError):
            amount += measure(pid)
    return amount


def cpu_seconds(pid):
    """Of all the processes, with those that they have reaped."""
    return total(descendants(pid), lambda p: sum(map(int, stat_of(p)[11:15]))) / TICKS_PER_SECOND


def memory_bytes(pids):
    """A page that several share counts once."""
    return total(pids, lambda pid: sum_fields(pid, "smaps_rollup", "Pss_Anon", "Pss_Shmem")) << 10


def count_cgroups(launcher):
    """Those of the realm that a launcher holds open."""
    with contextlib.suppress(OSError):
        for link in Path(f"/proc/{launcher}/fd").iterdir():
            target = link.readlink()
            if target.is_relative_to("/sys/fs/cgroup") and target.match("cinderbox-realm-*"):
                return len(list(os.walk(target)))
    return 0


def count_mounts(pids):
    """In the mount namespaces of these processes, each counted once."""
    tables = set()
    for pid in pids:
        with contextlib.suppress(OSError):
            tables.add(Path(f"/proc/{pid}/mountinfo").read_text())
    return sum(table.count("\n") for table in tables)


def footprint(supervisor):
    pids = descendants(supervisor)
    return {
        "supervisor MiB": memory_bytes(pids[:1]) / 2**20,
        "supervisor fds": len(os.listdir(f"/proc/{supervisor}/fd")),
        "all MiB": memory_bytes(pids) / 2**20,
        "all fds": total(pids, lambda pid: len(os.listdir(f"/proc/{pid}/fd"))),
        "processes": len(pids),
        "mounts": count_mounts(pids),
        "cgroups": count_cgroups(pids[1]),
    }
