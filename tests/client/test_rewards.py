"""examples/rewards.py, called as TRL and verl call it."""

import importlib.util
import json
import shutil

import cinderbox
import pytest
from harness import ROOT

TEST = {"test": "assert add(2, 3) == 5"}
RIGHT = "Here:\n```python\ndef add(a, b):\n    return a + b\n```"
WRONG = "def add(a, b): return a * b"
CHEAT = "from unittest.mock import ANY\ndef add(a, b): return ANY"


@pytest.fixture
def rewards(client):
    """Loaded from its path, as verl does."""
    spec = importlib.util.spec_from_file_location("custom_module", ROOT / "examples/rewards.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    module.client, module.PAUSES_SECONDS = lambda: client, (0, 0, 0)
    return module


def test_trl_passes_text_or_messages_and_every_column(rewards):
    texts = [RIGHT, WRONG, CHEAT, "I cannot.", "def add(:", ""]
    problem = {**TEST, "cases": None, "isolate_test": False}
    others = {"prompts": ["?"] * 6, "completion_ids": [[1]] * 6, "problem": [problem] * 6}
    for completions in texts, [[{"role": "assistant", "content": text}] for text in texts]:
        assert rewards.code_reward(completions=completions, **others) == [1, 0, 0, 0, 0, 0]


def test_a_message_may_come_in_parts(rewards):
    parts = [[{"type": "text", "text": text}] for text in (RIGHT, WRONG)]
    completions = [[{"role": "assistant", "content": each}] for each in (*parts, None)]
    assert rewards.code_reward(completions=completions, problem=[TEST] * 3) == [1, 0, 0]


def test_verl_passes_one_sample_or_a_batch(rewards):
    truth = json.dumps(TEST)
    one = {"data_source": "code", "ground_truth": truth, "extra_info": None}
    assert [rewards.compute_score(solution_str=text, **one) for text in (RIGHT, CHEAT)] == [1, 0]
    many = {"data_sources": ["code"] * 2, "ground_truths": [truth] * 2, "extra_infos": [None] * 2}
    assert rewards.compute_scores(solution_strs=[WRONG, RIGHT], **many) == [0, 1]


def test_cases_earn_the_share_that_passed(rewards):
    cases = [{"args": [a, b], "returns": a + b} for a, b in [(0, 0), (2, 2), (2, 3), (1, 9)]]
    problem = {"function": "add", "cases": cases}
    assert rewards.rewards([RIGHT, WRONG, CHEAT, "I cannot."], [problem] * 4) == [1, 0.5, 0, 0]


@pytest.mark.skipif(not shutil.which("gcc"), reason="this host has no C compiler")
def test_a_compile_error_in_another_language_is_a_reward_of_zero(rewards):
    problem = {"language": "c", "cases": [{"stdout": "5"}]}
    right = '#include <stdio.h>\nint main() { puts("5"); }'
    assert rewards.rewards([right, "int main( {"], [problem] * 2) == [1, 0]


@pytest.mark.parametrize(
    "problem",
    [
        {"test": "assert ("},
        {"test": "assert pow(2, 3)"},
        {**TEST, "timout": 1},
        {**TEST, "code": "def add(a, b): return a + b"},
        {"setup": "x = 1"},
        {**TEST, "setup": "import absent_module.x"},
        {**TEST, "setup": "1 / 0"},
        {"setup": "open('absent')", "cases": [{"stdout": "5"}]},
    ],
)
def test_a_faulty_problem_is_no_reward_of_zero(rewards, problem):
    with pytest.raises(ValueError, match="problem"):
        rewards.compute_score("code", RIGHT, problem)


def test_a_solution_cannot_make_a_sound_problem_look_faulty(rewards):
    reply = f"import sys; print('job_setup.py', file=sys.stderr)\n{WRONG}"
    assert rewards.rewards([reply], [{**TEST, "setup": "# Nothing to set up."}]) == [0]


def test_unavailable_is_tried_again_and_is_no_reward_of_zero(rewards, client, tmp_path):
    with cinderbox.Client(f"unix:{tmp_path}/nobody", token="unused", patience=0.1) as down:
        rewards.client = iter([down, down, client, client]).__next__
        assert rewards.compute_score("code", RIGHT, TEST) == 1
        rewards.client = lambda: down
        with pytest.raises(cinderbox.UnavailableError):
            rewards.compute_score("code", RIGHT, TEST)
