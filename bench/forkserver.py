"""The floor: what a fork of a warm interpreter costs with no confinement, and nothing returned.

Reads a JSON list of programs, runs them in the number of parents given, and prints the seconds.
"""

import gc
import json
import os
import sys
import time


def run_all(programs: list[str]) -> None:
    for source in programs:
        if (child := os.fork()) == 0:
            try:
                os.dup2(null, 1)
                exec(compile(source, "main.py", "exec"), {"__name__": "__main__"})
                sys.stdout.flush()
            finally:
                os._exit(0)
        os.waitpid(child, 0)


parents, *modules = sys.argv[1:]
for module in modules:
    __import__(module)
null = os.open(os.devnull, os.O_WRONLY)
everything = json.load(sys.stdin)
compile("0", "", "exec")
gc.freeze()

started = time.perf_counter()
share = -(-len(everything) // int(parents))
for start in range(0, len(everything), share):
    if os.fork() == 0:
        run_all(everything[start : start + share])
        os._exit(0)
for _ in range(0, len(everything), share):
    os.wait()
print(time.perf_counter() - started)
