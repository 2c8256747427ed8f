"""The running server against its own /openapi.json."""

import subprocess
import sys

from server import serve

# 410 as well: it opens sessions whose idle time is a millisecond. 413: the most
# `memory` and `disk` are the operator's choice, which the schema cannot state. 409: there may
# be no cell to undo.
CONFIG = """
[checks.positive_data_acceptance]
expected-statuses = ["2xx", "404", "409", "410", "413", "429"]

[checks.negative_data_rejection]
expected-statuses = ["4xx"]
"""


def test_schemathesis_finds_no_difference(tmp_path):
    (tmp_path / "schemathesis.toml").write_text(CONFIG)
    with serve("--max-timeout", "5", "--timeout", "5", "--max-sessions", "1000") as server:
        done = subprocess.run(
            [
                *(sys.executable, "-m", "schemathesis.cli", "run", f"{server.url}/openapi.json"),
                *("--header", f"Authorization: Bearer {server.token}"),
                *("--max-examples", "5", "--seed", "1", "--no-color"),
            ],
            cwd=tmp_path,
            capture_output=True,
            text=True,
        )
    assert done.returncode == 0, done.stdout + done.stderr


def test_a_check_takes_every_field_of_a_job():
    with serve() as server:
        schemas = server.http.get("/openapi.json").json()["components"]["schemas"]
    assert schemas["CheckJob"]["properties"].keys() >= schemas["Job"]["properties"].keys()
