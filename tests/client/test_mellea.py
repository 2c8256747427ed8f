"""The requirements inside mellea's own validate-and-repair loop. Only the model is scripted."""

import copy
import json
import sys

import pytest

if sys.version_info < (3, 11):
    pytest.skip("mellea needs Python 3.11", allow_module_level=True)

from cinderbox import Client
from cinderbox.mellea import (
    ImportRestrictions,
    OutputSizeLimit,
    PythonCodeExtraction,
    PythonExecutesWithoutError,
    PythonSyntaxValid,
    python_tool_requirements,
)
from mellea import MelleaSession
from mellea.backends import ModelOption
from mellea.backends.dummy import DummyBackend
from mellea.backends.openai import OpenAIBackend
from mellea.core import ModelOutputThunk, ModelToolCall, Requirement
from mellea.stdlib.context import ChatContext
from mellea.stdlib.functional import validate
from mellea.stdlib.sampling import RepairTemplateStrategy
from mellea.stdlib.tools import python_tool
from server import TOKEN, serve

FIVE = [
    PythonCodeExtraction,
    PythonSyntaxValid,
    PythonExecutesWithoutError,
    OutputSizeLimit,
    ImportRestrictions,
]
SLEEP = "import time; time.sleep({})"


def fenced(code):
    return f"Here it is:\n\n```python\n{code}\n```\n"


def judged(requirements, text, *calls):
    tool_calls = [ModelToolCall(name, None, arguments) for name, arguments in calls]
    context = ChatContext().add(ModelOutputThunk(text, tool_calls=tool_calls))
    return validate(requirements, context, DummyBackend(None))


@pytest.fixture
def instruct(model):
    def instruct(requirements, *turns, **options):
        model.script += turns
        backend = OpenAIBackend("scripted", base_url=model.url, api_key="unused")
        return MelleaSession(backend).instruct(
            "Write a program.",
            requirements=requirements,
            strategy=RepairTemplateStrategy(loop_budget=len(turns)),
            return_sampling_results=True,
            **options,
        )

    return instruct


@pytest.mark.parametrize(
    ("make", "bad", "hint", "good"),
    [
        (PythonCodeExtraction, None, "no Python code", "def broken(:"),
        (PythonSyntaxValid, "x = 1\nreturn x", "line 2", "1 / 0"),
        (PythonExecutesWithoutError, "{}['key']", "KeyError", "import sys; sys.stderr.write('!')"),
        (PythonExecutesWithoutError, "raise SystemExit(3)", "3", "raise SystemExit(0)"),
        (lambda: PythonExecutesWithoutError(0.2), SLEEP.format(2), "0.2", "pass"),
        (OutputSizeLimit, "print('é' * 10_000)", "10001 characters", "print('é' * 9_999)"),
        (lambda: OutputSizeLimit(limit_chars=3), "print(100)", "the limit is 3", "print(10)"),
        (ImportRestrictions, None, "no code", "import os, nowhere"),
        (lambda: ImportRestrictions(["os"]), "import socket", "socket", "import os.path"),
        (lambda: ImportRestrictions(allowed_imports=[]), "import os", "os", "1 / 0"),
        (python_tool_requirements, "1 / 0", "ZeroDivisionError", "import os"),
        (lambda: python_tool_requirements(["re"]), "import shutil", "shutil", "import re"),
        (lambda: python_tool_requirements(output_limit_chars=2), "print(10)", "is 2", "print(1)"),
        (lambda: python_tool_requirements(timeout_seconds=0.2), SLEEP.format(2), "0.2", "pass"),
    ],
)
def test_a_failure_is_explained_to_the_model_and_repaired(instruct, model, make, bad, hint, good):
    made = make()
    requirements = made if isinstance(made, list) else [made]
    sampled = instruct(requirements, fenced(bad) if bad else "I would rather not.", fenced(good))
    first, second = ([result for _, result in each] for each in sampled.sample_validations)
    assert (all(first), all(second), sampled.success) == (False, True, True)
    [reason] = [each.reason for each in first if not each and hint in each.reason][:1]
    asked, asked_again = (json.dumps(each["messages"]) for each in model.requests)
    assert json.dumps(reason.splitlines()[0])[1:-1] in asked_again
    assert requirements[0].description not in asked


@pytest.mark.parametrize(
    ("text", "verdicts"),
    [
        (fenced("print(1)"), "+++++"),
        ("No.", "-----"),
        (fenced("def f(:"), "+----"),
        (fenced("import os"), "++---"),
        (fenced("1 / 0"), "++-++"),
        (fenced("print('x' * 1000)"), "+++-+"),
        (fenced("__import__('o' + 's'.lower())"), "++-+-"),
    ],
)
def test_the_five_come_in_order_and_what_was_not_tried_does_not_pass(text, verdicts):
    requirements = python_tool_requirements(allowed_imports=[], output_limit_chars=1000)
    assert [type(each) for each in requirements] == FIVE
    assert all(isinstance(each, Requirement) for each in requirements)
    results = judged(requirements, text)
    assert "".join("+" if each else "-" for each in results) == verdicts
    assert all(each.reason for each in results)


def test_the_reasons_of_a_pass_are_the_code_and_its_output():
    extraction, _, execution, *_ = judged(python_tool_requirements(), fenced("print(6 * 7)"))
    assert (extraction.reason, execution.reason) == ("print(6 * 7)\n", "42\n")


def test_the_five_share_one_run_and_keep_no_result(instruct):
    def runs():
        return server.metric("run_duration_seconds_count")

    with serve() as server, Client(server.url, token=TOKEN) as client:
        requirements = python_tool_requirements(client=client)
        assert instruct(requirements, fenced("1 / 0"), fenced("1 / 0"), fenced("pass")).success
        assert runs() == 3

        context = ChatContext().add(ModelOutputThunk(fenced("import os; print(os.urandom(9))")))
        outputs = [
            [each.validation_fn(context) for each in copy.deepcopy(requirements)][2].reason
            for _ in range(2)
        ]
        assert (runs(), len(set(outputs))) == (5, 2)


@pytest.mark.parametrize("use_sandbox", [True, False])
def test_code_is_sandboxed_whatever_use_sandbox_says(instruct, tmp_path, use_sandbox):
    canary = tmp_path / "canary"
    requirements = python_tool_requirements(use_sandbox=use_sandbox)
    sampled = instruct(requirements, fenced(f"open({str(canary)!r}, 'w')"), fenced("pass"))
    assert (len(sampled.sample_validations), sampled.success, canary.exists()) == (2, True, False)


def test_code_in_a_tool_call_is_repaired_too(instruct):
    tool = python_tool(tier="static")
    turns = [(tool.name, {"code": code}) for code in ("import socket", "print(6 * 7)")]
    options = {"tool_calls": True, "model_options": {ModelOption.TOOLS: [tool]}}
    sampled = instruct(python_tool_requirements(["math"]), *turns, **options)
    first, second = (
        {type(requirement): result.reason for requirement, result in each}
        for each in sampled.sample_validations
    )
    assert "socket" in first[ImportRestrictions]
    assert (sampled.success, second[PythonExecutesWithoutError]) == (True, "42\n")


@pytest.mark.parametrize(
    ("text", "calls", "tool_names", "code"),
    [
        ("", [("run_python", {"script": "a = 1"})], None, "a = 1"),
        (fenced("b = 2"), [("python", {"code": "a = 1"})], None, "a = 1"),
        ("", [("python", {"code": "a = 1"}), ("python", {"code": "b = 2"})], None, "a = 1\nb = 2"),
        ("Running it.", [("execute", {"code": "print(1)"})], None, "print(1)"),
        (fenced("b = 2"), [("execute", {"code": "print(1)"})], None, "b = 2"),
        ("", [("search", {"query": "print(1)"}), ("bash", {"command": "ls"})], None, None),
        ("", [("find_town", {"code": "90210"})], None, None),
        ("", [("kernel", {"command": "a = 1"})], ["kernel"], "a = 1"),
        ("", [("python", {"code": "a = 1"})], ["kernel"], None),
    ],
)
def test_which_tool_calls_hold_code(text, calls, tool_names, code):
    extraction, syntax, *_ = judged(python_tool_requirements(tool_names=tool_names), text, *calls)
    assert (extraction.reason.strip() if extraction and syntax else None) == code


@pytest.mark.parametrize(
    ("make", "error"),
    [
        (lambda: OutputSizeLimit(0), ValueError),
        (lambda: PythonExecutesWithoutError(-1), ValueError),
        (lambda: python_tool_requirements(output_limit_chars=-1), ValueError),
        (lambda: python_tool_requirements(timeout_seconds=0), ValueError),
        (lambda: ImportRestrictions("os"), TypeError),
        (lambda: PythonSyntaxValid(tool_names="python"), TypeError),
    ],
)
def test_a_bad_parameter_is_refused(make, error):
    with pytest.raises(error):
        make()


def test_without_an_output_or_a_server_nothing_passes(tmp_path):
    assert not PythonCodeExtraction().validation_fn(ChatContext())
    with Client(f"unix:{tmp_path}/nobody") as client:
        results = judged(python_tool_requirements(client=client), fenced("pass"))
    assert [(bool(each), "cannot connect" in each.reason) for each in results] == [
        (False, True)
    ] * 5
