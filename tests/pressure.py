"""Asks a server for more memory than its container has. The caller starts it in that container."""

from concurrent.futures import ThreadPoolExecutor

CONTAINER_BYTES = 384 << 20
OPTIONS = ("--memory", "128M", "--jobs", "8")


def hold(mebibytes, seconds):
    return f"import time; block = b'x' * ({mebibytes} << 20); time.sleep({seconds})"


def check_runs(server):
    """Twice as much as there is, at once. Each run is within its limit, so each must succeed."""
    with ThreadPoolExecutor(8) as threads:
        for result in threads.map(server.run, [hold(100, 0.3)] * 8):
            assert result["success"], result


def check_sessions(server):
    """Sessions are refused before they fill the container, and those that are open lose nothing."""
    sessions = []
    while (reply := server.http.post("/v1/sessions", json={"preload": []})).is_success:
        sessions.append(reply.json()["id"])
        result = server.run(hold(30, 0), sessions[-1])
        assert result["success"], result
        assert len(sessions) * (30 << 20) < CONTAINER_BYTES
    assert reply.status_code == 429 and "memory" in reply.json()["error"]["message"]
    assert len(sessions) >= 4
    for session in sessions:
        assert server.run("len(block) >> 20", session)["value"] == "30"
        server.http.delete(f"/v1/sessions/{session}").raise_for_status()
