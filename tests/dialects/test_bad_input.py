"""Whatever a field holds, the answer is a result or a refusal, never a fault."""

import copy

import pytest

ODD_VALUES = [None, True, -1, 1e300, "", "a\0b", "x" * 5000, [], [None], [[]], {"a": 1}]

LAUNCH = {
    "name": "n",
    "metadata": {"k": "v"},
    "environment_variables": {"K": "v"},
    "entrypoint": "true",
    "file_mounts": {"a": "b"},
    "mounts": [{"type": "file_mount", "target": "a", "content": "b"}],
    "launch_parameters": {
        "launch_commands": ["true"],
        "keep_alive_time_seconds": 5,
        "lifecycle": {"after_idle": {"idle_time_seconds": 5, "on_idle": "shutdown"}},
        "resource_size_request": "CUSTOM_SIZE",
        "custom_gb_memory": 1,
        "user_parameters": {"uid": 1000, "username": "user"},
    },
}
AZURE = "?identifier=odd-values&api-version=2025-10-02-preview"
FILES = {"a": "YQ=="}
REQUESTS = {
    "/execute": {"code": "1", "timeout_seconds": 5, "requirements": [], "files": FILES},
    "/execute?": {"command": "true"},
    "/run_code": {
        "code": "1",
        "language": "python",
        "stdin": "",
        "run_timeout": 5,
        "memory_limit_MB": -1,
        "files": FILES,
        "fetch_files": ["a"],
    },
    "/azure/code/execute" + AZURE: {"properties": {"code": "1", "codeInputType": "inline"}},
    "/azure/executions" + AZURE: {
        "execCommandAndArgs": ["true"],
        "executionType": "Synchronous",
        "outputStreamsMaxLength": 1,
    },
    "/v1/devboxes": LAUNCH,
    "{box}": {"name": "n", "metadata": {"k": "v"}},
    "{box}/wait_for_status": {"statuses": ["running"], "timeout_seconds": 0},
    "{box}/execute": {"command": "true", "optimistic_timeout": 5, "attach_stdin": False},
    "{box}/write_file_contents": {"file_path": "a", "contents": "b"},
    "{box}/download_file": {"path": "/etc/passwd"},
    "{box}/executions/cat/send_std_in": {"text": "a", "signal": ""},
}


def variants(value):
    """Copies with one member, at any depth, replaced by an odd value."""
    for key in range(len(value)) if isinstance(value, list) else value:
        deeper = variants(value[key]) if isinstance(value[key], dict | list) else ()
        for replacement in [*ODD_VALUES, *deeper]:
            variant = copy.copy(value)
            variant[key] = replacement
            yield variant


@pytest.mark.parametrize("route", REQUESTS)
def test_odd_values(server, route):
    post = server.http.post
    box = "/v1/devboxes/" + post("/v1/devboxes").json()["id"]
    cat = {"command": "cat", "command_id": "cat", "attach_stdin": True, "optimistic_timeout": 0}
    post(f"{box}/execute", json=cat).raise_for_status()

    for body in [REQUESTS[route], *variants(REQUESTS[route])]:
        reply = post(route.format(box=box), json=body)
        expected = {200} if body is REQUESTS[route] else {200, 400, 404, 408, 413}
        assert reply.status_code in expected, (body, reply.text)
        if route == "/v1/devboxes" and reply.is_success:
            post(f"/v1/devboxes/{reply.json()['id']}/shutdown").raise_for_status()
    post(f"{box}/shutdown").raise_for_status()
