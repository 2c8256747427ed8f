"""Rewards for a model's code, in the signatures that TRL and verl call.

    GRPOTrainer(reward_funcs=code_reward, ...)    # the dataset has a column "problem"
    custom_reward_function.path=rewards.py        # verl: `ground_truth` is the problem

A problem is a Job without its solution, as a dict or as JSON: a `test` or `cases`, and any of
`setup`, `function`, `language` and the like. Set CINDERBOX_URL to use a shared server.
"""

import functools
import json
import os
import time
from collections.abc import Mapping, Sequence
from typing import Any

import cinderbox

Problem = str | Mapping[str, Any]

PAUSES_SECONDS = 0, 1, 4  # before each attempt


@functools.cache
def client() -> cinderbox.Client:
    return cinderbox.Client(os.environ.get("CINDERBOX_URL"))


def make_job(problem: Problem, **solution: str) -> Any:
    fields = json.loads(problem) if isinstance(problem, str) else problem
    # A table of mixed problems gives each row every column, with None in those that it lacks.
    job = {name: value for name, value in fields.items() if value is not None}
    if "code" in job:
        raise ValueError("a problem cannot have 'code', since the reply is the solution")
    if "test" in job:
        job["isolate_test"] = True
    elif "cases" not in job:
        raise ValueError("a problem needs a 'test' or 'cases', or any program would pass")
    return {"timeout": 5, "collect": [], **job, **solution}


def run_all(jobs: Sequence[cinderbox.Job]) -> list[cinderbox.Result]:
    """Raises if some cannot be run. Both trainers would take a missing reward for 0."""
    results: dict[int, cinderbox.Result] = {}
    pending = list(range(len(jobs)))
    for pause in PAUSES_SECONDS:
        time.sleep(pause)
        results.update(zip(pending, client().map(jobs[i] for i in pending), strict=True))
        pending = [i for i in pending if results[i].status == "unavailable"]
        if not pending:
            return [results[i] for i in range(len(jobs))]
    raise cinderbox.UnavailableError(results[pending[0]].error)


def score(job: cinderbox.Job, result: cinderbox.Result) -> float:
    """A `test` is all or nothing, since the tests after a solution has died are not listed."""
    if "cases" not in job or not result.cases:
        return float(result.success)
    return sum(case.status == "passed" for case in result.cases) / len(result.cases)


def check_setup(job: Any) -> None:
    """Runs it alone, where no solution can be the cause of its failure."""
    shared = {name: job[name] for name in ("files", "packages", "environment") if name in job}
    stdin = job["cases"][0].get("stdin") if "cases" in job else job.get("stdin")
    code = job["setup"] + "\npass"  # a program of comments alone would be rejected
    alone: Any = {"code": code, "stdin": stdin, "timeout": job["timeout"], **shared}
    [probe] = run_all([alone])
    if not probe.success:
        raise ValueError(f"a problem's setup fails: {probe.error}")


def rewards(replies: Sequence[str], problems: Sequence[Problem]) -> list[float]:
    jobs = [make_job(p, reply=reply) for reply, p in zip(replies, problems, strict=True)]
    results = run_all(jobs)
    # A reply with no code is rejected, but so is any reply to a problem that is itself faulty.
    suspects = [p for p, each in zip(problems, results, strict=True) if each.status == "rejected"]
    for probe in run_all([make_job(problem, code="pass") for problem in suspects]):
        # In most other languages, the probe's own code is rejected.
        if probe.status == "rejected" and "The code does not compile" not in str(probe.error):
            raise ValueError(f"a problem is faulty: {probe.error}")
    for job, result in zip(jobs, results, strict=True):
        is_python = job.get("language", "python") == "python"
        if is_python and job.get("setup") and "job_setup.py" in result.stderr:
            check_setup(job)
    return list(map(score, jobs, results))


def text_of(completion: Any) -> str:
    """A completion is text, or messages of which the last is the answer. That may be in parts."""
    content = completion if isinstance(completion, str) else completion[-1].get("content") or ""
    if isinstance(content, str):
        return content
    return "".join(part["text"] for part in content if part["type"] == "text")


def code_reward(completions: Sequence[Any], problem: Sequence[Problem], **_: Any) -> list[float]:
    """For TRL."""
    return rewards([text_of(each) for each in completions], problem)


def compute_score(
    data_source: str, solution_str: str, ground_truth: Problem, extra_info: Any = None, **_: Any
) -> float:
    """For verl's `naive` reward manager."""
    return rewards([solution_str], [ground_truth])[0]


def compute_scores(
    solution_strs: Sequence[str], ground_truths: Sequence[Problem], **_: Any
) -> list[float]:
    """For verl's `batch` reward manager, which lets all the cores work at once."""
    return rewards(solution_strs, ground_truths)
