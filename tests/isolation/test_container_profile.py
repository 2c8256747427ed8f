"""deploy/seccomp/cinderbox.json, compiled by libseccomp as a container runtime would."""

import ctypes
import json
import re

import harness
import pytest
from harness import ROOT
from hosts import CONTAINER_PROFILE, IS_ROOT, Host, call_libc, syscall_number

PROFILE = json.loads((ROOT / "deploy/seccomp/cinderbox.json").read_text())
ACTIONS = {"SCMP_ACT_ALLOW": 0x7FFF0000, "SCMP_ACT_ERRNO": 0x50000 | PROFILE["defaultErrnoRet"]}
OPERATORS = {"SCMP_CMP_EQ": 4, "SCMP_CMP_MASKED_EQ": 7}
PR_CAPBSET_DROP = 24
# What Docker leaves to a container's root.
CAPABILITIES = {0, 1, 3, 4, 5, 6, 7, 8, 10, 13, 18, 27, 29, 31}
LIBSECCOMP = ctypes.CDLL("libseccomp.so.2")
LIBSECCOMP.seccomp_init.restype = ctypes.c_void_p


def enter_container():
    context = ctypes.c_void_p(LIBSECCOMP.seccomp_init(ACTIONS[PROFILE["defaultAction"]]))
    for rule in PROFILE["syscalls"]:
        words = []
        for each in rule.get("args", []):
            operator = OPERATORS[each["op"]] << 32
            words += [each["index"] | operator, each["value"], each.get("valueTwo", 0)]
        conditions = len(words) // 3, (ctypes.c_uint64 * len(words))(*words)
        # A runtime, too, passes over the calls that its library or its architecture lacks.
        for number in filter(lambda number: number >= 0, map(syscall_number, rule["names"])):
            action = ACTIONS[rule["action"]]
            assert LIBSECCOMP.seccomp_rule_add_array(context, action, number, *conditions) == 0
    for capability in set(range(41)) - CAPABILITIES if IS_ROOT else ():
        call_libc("prctl", PR_CAPBSET_DROP, capability, 0, 0, 0)
    assert LIBSECCOMP.seccomp_load(context) == 0


@pytest.fixture(params=[True, False], ids=["root", "user"])
def container(request, monkeypatch):
    if request.param and not IS_ROOT:
        pytest.skip("starting cinderbox as root takes root")
    monkeypatch.setenv("LSAN_OPTIONS", "detect_leaks=0")  # it needs ptrace
    return Host(request.param, masked_proc=True)


def test_the_profile_allows_full_isolation(container):
    done = container.cinderbox("doctor", "--cgroup", "off", prepare=enter_container)
    assert done.returncode == 0, (done.stdout + done.stderr).decode()
    assert b"Isolation  namespaces" in done.stdout


def test_a_server_works_under_the_profile(container):
    code = "import multiprocessing as m, sqlite3\n"
    code += "if __name__ == '__main__': print(m.Pool(2).map(abs, [-1]), open('a').read())"
    with container.serve("--cgroup", "off", prepare=enter_container) as box:
        session = box.server.open_session(preload=[])
        box.server.http.put(f"/v1/sessions/{session}/files/a", content=b"b").raise_for_status()
        assert box.run(code, session)["stdout"] == "[1] b\n"
        assert box.server.http.get(f"/v1/sessions/{session}/files/a").content == b"b"
        assert box.run(code, files={"a": harness.b64("c")})["stdout"] == "[1] c\n"


def test_the_profile_takes_no_call_from_programs():
    source = (ROOT / "src/filter/make.c").read_text()
    listed = re.search(r'char allowed\[\] =(.*?");', source, re.S)[1]
    needed = set(" ".join(re.findall('"(.*)"', listed)).split())
    needed |= set(re.findall(r"^ +ALLOW_IF\((\w+),", source, re.M))
    assert {"read", "socket"} < needed
    assert needed <= {name for rule in PROFILE["syscalls"] for name in rule["names"]}


def test_doctor_names_the_profile_under_a_runtime_s_own(container):
    done = container.but(isolation="auto", refusals=CONTAINER_PROFILE).cinderbox("doctor")
    assert b"deploy/seccomp/cinderbox.json" in done.stdout + done.stderr
