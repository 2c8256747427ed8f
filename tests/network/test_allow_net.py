"""--allow-net, in a network that the test has made: what works, and what gets no further."""

import ast
import hashlib
import json
import re
import resource
import subprocess
import sys
import threading

import pytest
from docs.test_examples import examples
from harness import BINARY, PYTHON, ROOT, batch, cinderbox, environment, wait_until
from hosts import CONTAINER_PROFILE, Host
from internet import ECHO, RESET, SINK
from server import serve
from tenancy import as_tenant, write_tenants

PRIVATE = [
    *("127.0.0.1", "127.9.9.9", "0.0.0.0", "10.0.0.1", "172.31.255.255", "192.168.0.1"),
    *("169.254.1.1", "100.64.0.1", "198.18.0.1", "::1", "::", "fd00::1", "fec0::1"),
    *("::ffff:127.0.0.1", "::ffff:10.0.0.1", "::10.0.0.1", "64:ff9b::10.0.0.1"),
    *("64:ff9b:1::1", "2002:a00:1::1", "2001:0:a00:1::1"),
]
PUBLIC = ["203.0.113.1", "172.32.0.1", "2001:db8::1", "64:ff9b::cb00:7101", "2002:cb00:7101::1"]
CLOSED, OWN = 7009, 8080
FILES = 1280
RULES = [
    "*.example.com",
    *(f"*.example.com:{port}" for port in (ECHO, SINK, RESET, CLOSED)),
    *(f"{host}:{ECHO}" for host in ("db", "10.1.2.3", "[fd00::5]", "localhost")),
    f"Both.Example.com.:{SINK}",
]
PRELUDE = f"""
import socket

def connect(host, port={ECHO}):
    return socket.create_connection((host, port), timeout=60)

def reach(host, port={ECHO}):
    try:
        with connect(host, port) as connection:
            return connection.makefile().readline().strip()
    except OSError as error:
        return type(error).__name__
"""


@pytest.fixture(scope="module")
def server(world):
    world.names |= {
        "db.corp.test": ["10.0.0.7"],
        "other.test": ["203.0.113.20"],
        "example.com": ["203.0.113.21"],
        "badexample.com": ["203.0.113.22"],
    }
    options = {"env": {"SSL_CERT_FILE": str(world.authority)}, "popen": {"preexec_fn": world.enter}}
    with serve("--allow-net", ",".join(RULES), **options) as running:
        yield running


def value(result):
    assert result["status"] == "ok", result
    return ast.literal_eval(result["stdout"])


def inside(server, code, **fields):
    return value(server.run(PRELUDE + code, **fields))


def unconfined(world, code):
    command = [PYTHON, "-c", PRELUDE + code]
    return ast.literal_eval(subprocess.check_output(command, preexec_fn=world.enter, text=True))


def once(world, code, *options, host=None):
    """The Result of a program under rules of its own."""
    jobs = [{"code": PRELUDE + code}]
    if host:
        return host.batch(jobs, *options, prepare=world.enter)[0]
    return batch(jobs, *options, preexec_fn=world.enter)[0]


CLIENTS = """
import asyncio, subprocess, urllib.request, httpx, requests

async def streams():
    reader, writer = await asyncio.open_connection("api.example.com", 443, ssl=True)
    writer.write(b"GET / HTTP/1.0\\r\\nHost: api.example.com\\r\\n\\r\\n")
    return (await reader.readuntil(b"api.example.com")).decode().splitlines()[-1]

url = "https://api.example.com/"
print([
    urllib.request.urlopen(url).read().decode(),
    urllib.request.urlopen("http://api.example.com/").read().decode(),
    requests.get(url).text,
    httpx.get(url).text,
    asyncio.run(streams()),
    subprocess.check_output(["curl", "-sS", url], text=True),
])
"""


def test_clients_work_unmodified_with_the_hosts_authorities(server):
    assert inside(server, CLIENTS) == ["hello from api.example.com"] * 6


def test_tls_is_end_to_end_so_a_wrong_certificate_is_noticed(server, world):
    world.names["imposter.example.com"] = ["203.0.113.11"]
    result = server.run("import urllib.request as r; r.urlopen('https://imposter.example.com')")
    assert "not valid for 'imposter.example.com'" in result["error"]


def test_the_systems_authorities_are_the_default(world):
    code = "import ssl; print(len(ssl.create_default_context().get_ca_certs()) > 50)"
    options = {"env": {"SSL_CERT_FILE": ""}, "preexec_fn": world.enter}
    assert value(batch([{"code": code}], "--allow-net", "db", **options)[0]) is True
    assert value(batch([{"code": code}], **options)[0]) is False


def test_names_and_addresses_that_rules_name(server):
    hosts = ["db", "10.1.2.3", "fd00::5", "localhost", "API.Example.com.", "listed.example.com"]
    reached = ["10.0.0.7", "10.1.2.3", "fd00::5", "127.0.0.1", "203.0.113.10", "203.0.113.77"]
    assert inside(server, f"print([reach(host) for host in {hosts}])") == reached


@pytest.mark.parametrize("hosts", [("localhost", "127.0.0.1"), ("127.0.0.1", "localhost")])
def test_localhost_leads_to_ipv6_too_whatever_the_order_of_the_rules(world, hosts):
    listen = f"""
with socket.create_server(("::1", {CLOSED}), family=socket.AF_INET6) as listener:
    print(flush=True)
    listener.accept()[0].sendall(b"six")
"""
    rules = ",".join(f"{host}:{CLOSED}" for host in hosts)
    command = [PYTHON, "-c", PRELUDE + listen]
    with subprocess.Popen(command, preexec_fn=world.enter, stdout=subprocess.PIPE) as listener:
        try:
            listener.stdout.readline()
            result = once(world, f"print(repr(reach('localhost', {CLOSED})))", "--allow-net", rules)
        finally:
            listener.kill()
    assert value(result) == "six"


def test_an_ordinary_user_can_allow_the_network(world):
    code = "print([reach('api.example.com'), reach('10.1.2.3')])"
    rules = f"*.example.com,*.example.com:{ECHO},10.1.2.3:{ECHO}"
    result = once(world, code, "--allow-net", rules, host=Host(root=False))
    assert value(result) == ["203.0.113.10", "10.1.2.3"]


def test_without_the_option_nothing_is_reached(world):
    result = once(world, "print(reach('10.1.2.3'), end='')\nconnect('api.example.com')")
    assert result["stdout"] == "OSError"
    assert "The sandbox has no network" in result["error"]


def test_a_name_that_is_not_allowed_is_never_looked_up(server, world):
    names = ["other.test", "example.com", "badexample.com", "api.example.com.other.test"]
    code = f"print([reach(name) for name in {names}])"
    world.queries.clear()
    assert inside(server, code) == ["gaierror"] * 4
    assert world.queries == []
    assert unconfined(world, code)[:3] == ["203.0.113.20", "203.0.113.21", "203.0.113.22"]
    assert {name for name, _ in world.queries} >= set(names)


def test_a_wildcard_does_not_lead_into_the_search_domain(server, world):
    world.names["gone.example.com.corp.test"] = ["203.0.113.30"]
    code = "print(repr(reach('gone.example.com')))"
    world.queries.clear()
    assert inside(server, code) == "gaierror"
    assert {name for name, _ in world.queries} == {"gone.example.com"}
    assert unconfined(world, code) == "203.0.113.30"


def test_other_ports_and_addresses_are_not_reached(server, world):
    targets = [("db", 80), ("10.1.2.3", 80), ("10.1.2.4", ECHO), ("203.0.113.10", ECHO)]
    code = f"""
def connects(*target):
    try:
        connect(*target).close()
    except OSError:
        return False
    return True

reach("api.example.com")
print([connects(*target) for target in {targets}])
"""
    assert inside(server, code) == [False] * 4
    assert unconfined(world, code) == [True] * 4


def test_no_datagram_leaves(server, world):
    code = f"""
import contextlib
for host in "api.example.com", "10.1.2.3", "localhost":
    with contextlib.suppress(OSError):
        socket.socket(type=socket.SOCK_DGRAM).sendto(%r, (host, {ECHO}))
print(1)
"""
    inside(server, code % b"confined")
    unconfined(world, code % b"control")
    wait_until(lambda: world.datagrams.count(b"control") == 3)
    assert b"confined" not in world.datagrams


def test_a_wildcard_never_leads_to_a_private_address(server, world):
    names = [f"private{i}.example.com" for i in range(len(PRIVATE))]
    world.names |= {name: [address] for name, address in zip(names, PRIVATE, strict=True)}
    code = f"print([reach(name) for name in {names}])"
    world.reached.clear()
    result = server.run(PRELUDE + code)
    assert value(result) == ["gaierror"] * len(names)
    assert "because its address is private" in result["stderr"]
    assert world.reached == []
    value(once(world, code, "--allow-net", ",".join(f"{name}:{ECHO}" for name in names)))
    assert len(world.reached) == len(names)


def test_a_wildcard_leads_to_public_addresses(server, world):
    names = [f"public{i}.deep.example.com" for i in range(len(PUBLIC))]
    world.names |= {name: [address] for name, address in zip(names, PUBLIC, strict=True)}
    assert inside(server, f"print([reach(name) for name in {names}])") == PUBLIC


def test_each_address_of_a_name_is_checked(server, world):
    world.names["mixed.example.com"] = ["127.0.0.1", "203.0.113.40"]
    code = "print(repr(reach('mixed.example.com')))"
    assert inside(server, code) == "203.0.113.40"
    assert unconfined(world, code) == "127.0.0.1"


def test_an_exact_rule_opens_a_private_address_only_on_its_own_port(server, world):
    world.names["both.example.com"] = ["10.0.0.8"]
    code = f"""
connect("both.example.com", {SINK}).sendall(b"named exactly")
print(repr(reach("both.example.com")))
"""
    assert inside(server, code) == "ConnectionResetError"
    wait_until(lambda: b"named exactly" in world.sunk)
    assert "10.0.0.8" not in world.reached


def test_a_name_is_looked_up_once_so_it_cannot_change_after_the_check(server, world):
    def rebind(kind):
        return ["203.0.113.50" if world.queries.count((name, 1)) <= 1 else "10.0.0.50"]

    name = "rebind.example.com"
    world.names[name] = rebind
    code = f"print(repr(reach({name!r})))"
    assert inside(server, code) == "203.0.113.50"
    assert world.queries.count((name, 1)) == 1
    assert unconfined(world, code) == "10.0.0.50"


@pytest.mark.parametrize("listen", ["127.0.0.1", "0.0.0.0"])
def test_our_own_port_is_refused_even_if_a_rule_names_it(server, world, listen):
    world.names |= {"zero.test": ["0.0.0.0"], "mapped.test": ["::ffff:127.0.0.1"]}
    hosts = ["localhost", "zero.test", "mapped.test", *["10.1.2.3"] * (listen == "0.0.0.0")]
    code = f"""
def answers(host):
    try:
        with connect(host, {OWN}) as connection:
            connection.sendall(b"GET /health HTTP/1.0\\r\\n\\r\\n")
            return connection.recv(4) == b"HTTP"
    except OSError:
        return False

print([answers(host) for host in {hosts}])
"""
    rules = ["--allow-net", ",".join(f"{host}:{OWN}" for host in hosts)]
    with serve("--listen", f"{listen}:{OWN}", *rules, popen={"preexec_fn": world.enter}) as own:
        own.http.base_url = f"http://127.0.0.1:{OWN}"
        result = own.run(PRELUDE + code)
        assert value(result) == [False] * len(hosts)
        assert "cinderbox's own port" in result["stderr"]
        assert value(once(world, code, *rules)) == [True] * len(hosts)


def test_a_refusal_says_what_is_allowed(server):
    allowed = "can connect only to *.example.com (ports 80 and 443), *.example.com:7000,"
    for target in "'other.test'", "'10.9.9.9'", "'db', 81":
        error = server.run(f"{PRELUDE}connect({target})")["error"]
        assert "no network" not in error
        assert error.count(allowed) == 1
    assert allowed in server.run("curl -sS db:81", language="bash")["error"]
    assert allowed not in server.run("1 / 0")["error"]
    result = server.run("import os; os.system('curl -s other.test')")
    assert result["stderr"].startswith("cinderbox: other.test is refused, because it is not an")
    assert allowed in result["stderr"]


def test_a_host_that_is_down_is_named_with_the_cause(server):
    result = server.run(f"{PRELUDE}connect('api.example.com', {CLOSED}).recv(1)")
    assert result["exception"]["type"] == "ConnectionResetError"
    assert f"cannot connect to api.example.com:{CLOSED}: Connection refused" in result["stderr"]


def test_a_reset_does_not_pass_for_the_end_of_the_data(server):
    code = f"""
connection = connect("api.example.com", {RESET})
connection.send(b"?")
print(connection.recv(14, socket.MSG_WAITALL))
connection.send(b"?")
connection.recv(1)
"""
    result = server.run(PRELUDE + code)
    assert result["stdout"] == "b'half an answer'\n"
    assert result["exception"]["type"] == "ConnectionResetError"


def test_much_data_crosses_both_ways_intact_and_is_counted(server):
    code = """
import os, threading
data, connection = os.urandom(20_000_000), connect("db")

def send():
    connection.sendall(data)
    connection.shutdown(socket.SHUT_WR)

threading.Thread(target=send).start()
print(connection.makefile("rb").read() == b"10.0.0.7\\n" + data)
"""
    names = ["net_connections_total", "net_sent_bytes_total", "net_received_bytes_total"]
    wait_until(lambda: server.metric("net_connections") == 0)
    before = list(map(server.metric, names))
    assert inside(server, code) is True
    grown = [server.metric(name) - was for name, was in zip(names, before, strict=True)]
    assert grown == [1, 20_000_000, 20_000_009]
    wait_until(lambda: "db:7000 after 20000000 bytes sent and 20000009 received" in server.log())
    assert re.search(r"net_connected.*db:7000 at 10\.0\.0\.7", server.log())


def test_what_a_program_sends_as_it_exits_still_arrives(world):
    code = f"connect('10.1.2.3', {SINK}).sendall(b'last words' * 300_000)"
    assert once(world, code, "--allow-net", f"10.1.2.3:{SINK}")["status"] == "ok"
    digest = hashlib.sha256(b"last words" * 300_000).digest()
    wait_until(lambda: digest in [hashlib.sha256(each).digest() for each in world.sunk])


def test_connections_are_bounded(server):
    code = """
held = [connect("db") for _ in range(128)]
print([all(each.recv(1) for each in held), reach("db")])
"""
    refused = server.metric("net_refused_total")
    result = server.run(PRELUDE + code)
    assert value(result) == [True, "ConnectionResetError"]
    assert "too many connections are open (128 in this sandbox)" in result["stderr"]
    assert server.metric("net_refused_total") == refused + 1
    wait_until(lambda: server.metric("net_connections") == 0)


def test_names_are_bounded(server, world):
    world.names |= {f"n{i}.example.com": ["203.0.113.60"] for i in range(300)}
    code = """
for i in range(300):
    try:
        socket.gethostbyname(f"n{i}.example.com")
    except OSError:
        break
print(i)
"""
    result = server.run(PRELUDE + code)
    assert value(result) == 256 - 3  # two addresses and localhost have rules
    assert "too many hosts" in result["stderr"]


def test_an_address_is_one_host_however_many_ports_it_has(world):
    rules = [f"api.example.com:{ECHO}", *(f"10.1.2.3:{port}" for port in range(9000, 9256))]
    code = "print(repr(reach('api.example.com')))"
    assert value(once(world, code, "--allow-net", ",".join(rules))) == "203.0.113.10"


def test_a_name_has_the_same_address_in_every_sandbox(server):
    code = "print({name: socket.gethostbyname(name) for name in %s})"
    names = ["db", "api.example.com"]
    addresses = inside(server, code % names)
    assert len(set(addresses.values())) == 2
    assert inside(server, code % names[::-1]) == addresses


def test_a_slow_name_server_holds_up_nobody_else(server, world):
    released = threading.Event()
    world.names["slow.example.com"] = lambda kind: released.wait(120) and ["203.0.113.70"]
    code = "import threading\nthreading.Thread(target=reach, args=['slow.example.com']).start()"
    session = server.open_session(preload=[])
    try:
        server.run(PRELUDE + code, session)
        wait_until(lambda: ("slow.example.com", 1) in world.queries)
        assert inside(server, "print(repr(reach('db')))") == "10.0.0.7"
        server.http.delete(f"/v1/sessions/{session}").raise_for_status()
    finally:
        released.set()


def test_malformed_queries_do_not_stop_the_resolver(server):
    code = """
header = bytes.fromhex("000101000001000000000000")
with socket.socket(type=socket.SOCK_DGRAM) as client:
    for packet in b"", header, header + b"\\xc0\\x0c", header + b"\\x3fa", header + b"\\x01a" * 900:
        client.sendto(packet, ("127.0.0.53", 53))
print(repr(reach("db")))
"""
    assert inside(server, code) == "10.0.0.7"


def test_a_session_keeps_its_connection_until_it_ends(server):
    session = server.open_session(preload=[])
    server.run(PRELUDE + "stream = connect('db').makefile('rw'); stream.readline()", session)
    cell = "print('still here', file=stream, flush=True); stream.readline()"
    assert server.run(cell, session)["value"] == "'still here\\n'"
    refusal = server.run("reach('other.test')", session)
    assert "other.test is refused" in refusal["outputs"][-1]["text"]
    assert server.run("1", session)["stderr"] == ""
    assert server.metric("net_connections") >= 1
    server.http.delete(f"/v1/sessions/{session}").raise_for_status()
    wait_until(lambda: server.metric("net_connections") == 0)


def test_a_program_can_still_serve_on_its_own_loopback(server):
    code = f"""
reach("api.example.com")
with socket.create_server(("127.0.0.1", {SINK})) as own, connect("localhost", {SINK}) as client:
    client.send(b"mine")
    print(own.accept()[0].recv(4))
"""
    assert inside(server, code) == b"mine"


def test_a_sandbox_that_had_the_network_leaves_nothing_for_the_next(world):
    used = f"{PRELUDE}print(repr(socket.gethostbyname('db'))); reach('db'); reach('other.test')"
    look = """
tables = [open(f"/proc/net/{name}").read().splitlines()[1:] for name in ("tcp", "tcp6")]
print([tables, open("/proc/net/dev").read().split("lo:")[1].split()[0]])
"""
    jobs = [{"code": code} for code in (used, look, look) * 4]
    world.names["db.corp.test"] = ["10.0.0.7"]
    options = ["--allow-net", f"db:{ECHO}", "--jobs", 1]
    *results, control = batch([*jobs, {"code": used + look}], *options, preexec_fn=world.enter)
    for result in results[1::3] + results[2::3]:
        assert (value(result), result["stderr"]) == ([[[], []], "0"], "")
    assert ast.literal_eval(control["stdout"].splitlines()[-1]) != [[[], []], "0"]


def test_models_are_told_what_is_allowed(server):
    assert server.http.get("/v1/describe").json()["allow_net"] == RULES
    request = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/list"}) + "\n"
    for options in ["--allow-net", RULES[0]], ["--backend", server.url]:
        env = {"CINDERBOX_BACKEND_TOKEN": server.token}
        listed = cinderbox("mcp", *options, stdin=request, env=env).stdout.decode()
        assert "Programs can connect only to *.example.com (ports 80 and 443)" in listed
        assert "no network" not in listed


def test_a_container_reports_the_policy_and_cannot_choose_another(server):
    made = server.http.post("/v1/containers", json={"name": "a"}).raise_for_status().json()
    assert made["network_policy"] == {"type": "allowlist", "allowed_domains": RULES}
    body = {"name": "a", "network_policy": {"type": "disabled"}}
    assert "--allow-net" in server.http.post("/v1/containers", json=body).json()["error"]["message"]


def test_a_host_with_only_landlock_refuses_by_name(world):
    host = Host(root=False, isolation="auto", refusals=CONTAINER_PROFILE)
    if host.cinderbox("run", "-c", "print('ran')").stdout != b"ran\n":
        pytest.skip("this kernel's Landlock is too old")
    done = host.cinderbox("run", "--allow-net", "db", "-c", "print('ran')", prepare=world.enter)
    assert done.stdout == b""
    assert b"--allow-net needs namespaces" in done.stderr


def test_the_manuals_examples(world, tmp_path):
    (tmp_path / "cinderbox").symlink_to(BINARY)
    env = environment(
        PATH=f"{tmp_path}:/usr/bin:/bin",
        PYTHONPATH=str(ROOT / "python"),
        CINDERBOX_BINARY=BINARY,
        SSL_CERT_FILE=str(world.authority),
    )
    tool = "\nfrom cinderbox.langchain import create_tool\nprint(create_tool(client).description)"
    (shell,), (python,) = (examples("docs/network.md", kind) for kind in ("sh", "python"))
    printed = [
        subprocess.check_output(command, env=env, preexec_fn=world.enter, text=True)
        for command in (["sh", "-c", shell], [sys.executable, "-c", python + tool])
    ]
    assert printed[0] == "200\n"
    assert printed[1].startswith("hello from api.example.com")
    assert "can connect only to *.example.com, localhost:5432" in printed[1]


def test_each_tenant_has_its_own_rules_and_a_share_of_the_sockets(world, tmp_path):
    def enter():
        world.enter()
        resource.setrlimit(resource.RLIMIT_NOFILE, (FILES, FILES))

    hold = """
import contextlib
held = []
with contextlib.suppress(OSError):
    while (connection := connect("10.1.2.3")).recv(1):
        held.append(connection)
print([len(held), reach("10.1.2.4")])
"""
    both = f"allow-net = 10.1.2.3:{ECHO}"
    path = write_tenants(tmp_path / "tenants.ini", alice=[both], bob=[f"{both}, 10.1.2.4:{ECHO}"])
    with serve("--tenants", path, popen={"preexec_fn": enter}) as server:
        alice, bob = as_tenant(server, "alice"), as_tenant(server, "bob")
        assert inside(bob, "print(repr(reach('10.1.2.4')))") == "10.1.2.4"
        assert inside(server, "print(repr(reach('10.1.2.3')))") == "OSError"
        wait_until(lambda: server.metric('net_connections{tenant="bob"}') == 0)
        held = [inside(alice, hold, session=alice.open_session(preload=[])) for _ in range(2)]
        # Half of the files are for sockets, half of those are hers, and a connection takes two.
        assert sum(count for count, _ in held) == FILES // 8 - 1
        assert [other for _, other in held] == ["OSError"] * 2
        assert inside(bob, "print(repr(reach('10.1.2.3')))") == "10.1.2.3"
