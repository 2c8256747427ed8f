"""Runs and sessions together stay within a container's memory."""

import pressure
import pytest
from hosts import IS_ROOT, Host

HOST = Host(IS_ROOT)


@pytest.fixture
def container():
    with HOST.site() as site:
        if not site.cgroup:
            pytest.skip("no memory cgroup is delegated to this user")
        yield site


@pytest.mark.parametrize("cgroup", ["auto", "off"])
def test_a_small_container_serves_runs_in_turn_and_refuses_sessions(container, cgroup):
    (container.cgroup / "memory.limit_in_bytes").write_text(str(pressure.CONTAINER_BYTES))
    with HOST.serve(*pressure.OPTIONS, "--cgroup", cgroup, site=container) as box:
        pressure.check_runs(box.server)
        pressure.check_sessions(box.server)


def test_without_a_cgroup_a_kill_by_the_kernel_is_not_the_program_s_fault(container):
    with HOST.serve("--cgroup", "off", site=container) as box:
        # Set so late, it is a limit that polling does not know of.
        used = int((container.cgroup / "memory.usage_in_bytes").read_text())
        (container.cgroup / "memory.limit_in_bytes").write_text(str(used + (64 << 20)))
        result = box.run(pressure.hold(256, 0))
        assert result["status"] == "unavailable" and "out of memory" in result["error"]
