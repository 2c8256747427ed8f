"""Real replies of real models. Rules are tuned on one half; the other is held out."""

import re
import zlib

import pytest
from harness import batch, read_corpus

HALVES = pytest.mark.parametrize("half", [0, 1], ids=["tuned", "held_out"])

# As a Job's setup, this reports on the extracted code and ends the run before that code starts.
LIST_DEFINITIONS = """
import posix
for constant in compile(open("main.py").read(), "main.py", "exec").co_consts:
    print(getattr(constant, "co_name", ""), flush=True)
posix._exit(0)
"""


def replies(path, half):
    records = read_corpus(path)
    return [each for each in records if zlib.crc32(each["reply"].encode()) % 2 == half]


@HALVES
def test_humaneval_replies_that_passed_at_their_source_pass(corpora, half):
    problems = {
        each["task_id"]: each for each in read_corpus(corpora / "humaneval/HumanEval.jsonl.gz")
    }
    jobs = [
        {
            "id": record["task_id"],
            "reply": record["reply"],
            "setup": problems[record["task_id"]]["prompt"],
            "test": f"{problems[record['task_id']]['test']}\ncheck({record['entry_point']})",
        }
        for record in replies(corpora / "replies/humaneval_replies.jsonl.gz", half)
        if record["upstream_pass"]
    ]
    failed = [(each["id"], each["error"]) for each in batch(jobs) if not each["success"]]
    print(f"{len(jobs) - len(failed)} of {len(jobs)}", failed)
    assert len(jobs) > 600 and len(failed) <= len(jobs) / 100


@HALVES
def test_can_ai_code_replies_yield_the_function_that_passed_at_their_source(corpora, half):
    jobs = [
        {
            "id": re.search(r"def\s+(\w+)", record["upstream_code"])[1],
            "reply": record["reply"],
            "setup": LIST_DEFINITIONS,
        }
        for record in replies(corpora / "replies/canaicode_replies.jsonl.gz", half)
        if record["upstream_status"] == "PASS"
    ]
    results = batch(jobs)
    failed = [
        (each["id"], each["error"]) for each in results if each["id"] not in each["stdout"].split()
    ]
    print(f"{len(jobs) - len(failed)} of {len(jobs)}", failed)
    assert len(jobs) > 2700 and len(failed) <= len(jobs) / 100
