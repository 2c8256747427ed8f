#!/usr/bin/env python3
"""Checks that CPU time and memory grow no faster than the input, at ten times its usual size."""

import argparse
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from footprint import cpu_seconds, descendants, memory_bytes, sum_fields
from harness import b64
from server import serve

FACTOR = 10
# For noise, and for caches that the larger input overflows. Quadratic growth would be 10.
TOLERANCE = 1.5
# Less than this cannot be told from noise.
FLOORS = {"CPU ms": 0.5, "supervisor MiB": 1, "sandbox MiB": 1}


def run(server, code=None, **fields):
    result = server.run(code, **fields)
    assert result["status"] == "ok", result["error"]
    return result


def lines_of(count):
    return "".join(f"v{n} = [{n}, 'text']\n" for n in range(count))


def code(server, lines):
    return run(server, lines_of(lines))


def reply(server, lines):
    job = {"reply": "Some *prose*.\n\n" * (lines // 10) + f"```python\n{lines_of(lines)}```\n"}
    checked = server.http.post("/v1/check", json=job).raise_for_status().json()
    assert checked["passed"], checked["requirements"]
    return checked["result"]


def output(server, lines):
    result = run(server, f"for n in range({lines}): print(f'line é {{n:>90}}')")
    assert result["stdout"].count("\n") == lines
    return result


def files_in(server, count):
    return run(server, "pass", files={f"in/{n}": b64("x" * 1000) for n in range(count)})


def files_out(server, count):
    result = run(server, f"for n in range({count}): open(str(n), 'w').write('x' * 1000)")
    assert len(result["files"]) == count
    return result


def sessions(server, count):
    opened = [server.open_session(preload=[]) for _ in range(count)]
    for session in opened:
        run(server, "kept = 1", session=session)
    held = memory_bytes(descendants(server.process.pid)[1:])
    for session in opened:
        server.http.delete(f"/v1/sessions/{session}").raise_for_status()
    return {"usage": {"peak_memory_bytes": held}}


# The usual size of each, and how often to repeat it.
INPUTS = {
    code: (2000, 5),
    reply: (2000, 5),
    output: (1000, 10),
    files_in: (100, 10),
    files_out: (100, 10),
    sessions: (20, 1),
}


def measure(work, size, repeats):
    """In a new server, and beyond what an input of size 1 costs there."""
    with serve("--log-level", "warning", "--timeout", 600) as server:
        pid = server.process.pid

        def cost(size):
            before = cpu_seconds(pid)
            peak = min(work(server, size)["usage"]["peak_memory_bytes"] for _ in range(repeats))
            return (
                (cpu_seconds(pid) - before) * 1000 / repeats,
                sum_fields(pid, "status", "VmHWM") / 2**10,
                peak / 2**20,
            )

        cost(1)  # the server warms up
        least = cost(1)
        return [more - less for less, more in zip(least, cost(size), strict=True)]


def main():
    names = {work.__name__: work for work in INPUTS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", choices=names)
    too_fast = []
    print(f"{'input':<22}" + "".join(f"{name:>26}" for name in FLOORS))
    for name in parser.parse_args().only or names:
        size, repeats = INPUTS[names[name]]
        usual = measure(names[name], size, FACTOR * repeats // 2)
        large = measure(names[name], FACTOR * size, repeats)
        row = f"{f'{name} {size}':<22}"
        for (what, floor), before, after in zip(FLOORS.items(), usual, large, strict=True):
            growth = after / max(before, floor)
            row += f"{f'{before:.1f} to {after:.1f} (x{growth:.1f})':>26}"
            too_fast += [f"{what} with {name}"] * (growth > FACTOR * TOLERANCE)
        print(row, flush=True)
    print("growing faster than the input:", ", ".join(too_fast) or "nothing")
    return 1 if too_fast else 0


if __name__ == "__main__":
    sys.exit(main())
