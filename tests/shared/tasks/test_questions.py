"""Multiple choice, LiveCodeBench and IFEval, on rows made in their published schemas."""

import asyncio
import base64
import json
import os
import pickle
import zlib
from types import SimpleNamespace

import pytest

from evaluate.stage import Evaluate
from shared.agent.loop import run_rollout
from shared.errors import UserError
from shared.tasks.code.task import same_output
from shared.trajectory.record import Output
from tests.helpers import Scripted, make_core, typed, write_lines

pytestmark = pytest.mark.slow


@pytest.fixture
def load(tmp_path):
    def go(name, rows, *overrides):
        path = write_lines(tmp_path / "rows.jsonl", rows)
        return typed(Evaluate, f"tasks={name}", f"tasks.path={path}", *overrides).tasks

    return go


def grade(task, answer, sandboxes=None):
    return asyncio.run(run_rollout(make_core(Scripted(turns=[answer])), task, sandboxes)).grade


def test_mmlu_redux_keeps_the_sound_questions_and_counts_answers_from_0(load):
    row = {"question": "2 + 2?", "choices": ["3", "4", "5", "1"], "answer": 1, "error_type": "ok"}
    (task,) = load("mmlu_redux", [row | {"error_type": "wrong_groundtruth"}, row]).load()
    assert task.id == "2" and task.prompt.startswith("2 + 2?\n\nA. 3\nB. 4\nC. 5\nD. 1\n\n")
    assert [grade(task, f"Answer: {letter}").reward for letter in "AB"] == [0, 1]
    assert grade(task, "Answer: A").detail == "The answer is wrong: it chose A, and B was wanted."


def test_the_form_of_an_answer_is_never_guessed(load):
    row = {"context": "All x are y.", "question": "So?", "answers": '["2", "1", "0"]'}
    for form, label, letter in [("index", 1, "B"), ("number", 1, "A"), ("text", 0, "C"), ("letter", "C", "C")]:
        (task,) = load("lsat_logic", [row | {"label": label}], f"tasks.answer_form={form}").load()
        assert task.letter == letter and task.prompt.startswith("All x are y.\n\nSo?")
    with pytest.raises(UserError, match=r"row 1: `label` is 'C', which is not the index .* tasks\.answer_form"):
        load("lsat_logic", [row | {"label": "C"}]).load()


def test_every_config_of_a_hub_set_is_read(monkeypatch):
    row = {"question": "?", "choices": ["a", "b"], "answer": 0, "error_type": "ok"}
    monkeypatch.setattr("datasets.get_dataset_config_names", lambda name, revision: ["anatomy", "virology"])
    builder = SimpleNamespace(download_and_prepare=lambda: None, as_dataset=lambda split: [row])
    monkeypatch.setattr("datasets.load_dataset_builder", lambda *names, **options: builder)
    tasks = typed(Evaluate, "tasks=mmlu_redux", "tasks.subset_field=config").tasks.load()
    assert [(task.id, task.subset) for task in tasks] == [("1", "anatomy"), ("2", "virology")]


def packed(value):
    return base64.b64encode(zlib.compress(pickle.dumps(value))).decode()


def problem(public, private, function=None):
    public, private = (
        json.dumps([{"input": i, "output": o, "testtype": "stdin"} for i, o in c]) for c in (public, private)
    )
    row = {
        "question_id": "abc1_a",
        "question_content": "Add.",
        "difficulty": "easy",
        "starter_code": "class Solution:" * bool(function),
    }
    metadata = json.dumps({"func_name": function} if function else {})
    return row | {"public_test_cases": public, "private_test_cases": packed(private), "metadata": metadata}


ADD = "print(sum(map(int, input().split())))"


@pytest.mark.parametrize(
    ("code", "detail"),
    [
        (ADD, ""),
        ("if __name__ == '__main__':\n  print(float(reduce(add, map(int, stdin.read().split())))); sys.exit()", ""),
        ("print(4)", r"in test 1 of 2 it gave '4\n', and '3\n' was wanted"),
        ("print(3)", r"in test 2 of 2 it gave '3\n', and that test is private"),
        (ADD + "; 1 / 0", "ZeroDivisionError"),
        ("while True: pass", "ran out of time"),
        (ADD + "; x = bytearray(1 << 30)", "MemoryError"),
        ("import os; os.system('grep -rho 7[7]7 . /tmp || echo 3')", "test 2 of 2"),  # the answers are not there
    ],
)
def test_a_program_is_run_on_the_public_and_the_private_tests(load, bubblewrap, code, detail):
    row = problem([("1 2\n", "3\n")], [("700 77\n", "777\n")])
    (task,) = load("livecodebench", [row], "tasks.test_seconds=1", "tasks.memory_mb=500").load()
    found = grade(task, f"```python\nprint('a draft')\n```\nSo:\n```python\n{code}\n```\n```text\n3\n```", bubblewrap)
    assert (found.reward, task.subset) == (not detail, "easy") and detail in found.detail
    assert "777" not in task.prompt + found.detail


@pytest.mark.parametrize(("value", "reward"), [("(a + b, s)", 1), ("[a + b, s.upper()]", 0)])
def test_a_function_is_called_with_its_arguments(load, bubblewrap, value, reward):
    (task,) = load("livecodebench", [problem([('[1]\n[2]\n"x"', '[[1, 2], "x"]')], [], "join")]).load()
    code = f"class Solution:\n  def join(self, a: List[int], b, s):\n    print('debug')\n    return {value}"
    assert grade(task, f"```python\n{code}\n```", bubblewrap).reward == reward
    assert "class Solution:" in task.prompt and grade(task, code, bubblewrap).reward == 0


LONG = "1" + "0" * 5000


@pytest.mark.parametrize(
    ("given", "expected", "function", "code", "reward"),
    [
        (LONG, LONG[:-1] + "1", None, "print(int(input()) + 1)", 1),
        ("5000", LONG, None, "print(10 ** int(input()))", 1),
        (LONG, f"[{LONG}]", "f", "def f(n): return [n]", 1),
        (LONG, f"[{LONG}]", "f", "def f(n): return [n + 1]", 0),
    ],
    ids=["read", "printed", "returned", "one off"],
)
def test_integers_may_be_of_any_length(load, bubblewrap, given, expected, function, code, reward):
    (task,) = load("livecodebench", [problem([(given, expected)], [], function)]).load()
    assert grade(task, f"```python\n{code}\n```", bubblewrap).reward == reward


@pytest.mark.parametrize(
    ("name", "row", "reply"),
    [
        ("math", {"problem": "?", "answer": "4"}, r"It is \boxed{4}. But let me"),
        ("choice", {"question": "?", "choices": ["x", "y"], "answer": 1}, "Answer: B\nBut let me"),
        ("livecodebench", problem([("1 2", "3")], []), f"```python\n{ADD}\n```\nBut let me"),
    ],
    ids=["math", "choice", "code"],
)
def test_a_cut_off_reply_earns_nothing_unless_that_is_asked_for(load, sandboxes, name, row, reply):
    (task,) = load(name, [row]).load()
    (lenient,) = load(name, [row], "tasks.grade_cut_off=true").load()
    core = make_core(Scripted(turns=[Output(text=reply, cut_off=True)]))
    cut = asyncio.run(run_rollout(core, lenient, sandboxes))
    assert cut.reward == 1 and grade(task, reply, sandboxes).reward == 1
    assert grade(task, Output(text=reply, cut_off=True), sandboxes).reward == 0
    again = asyncio.run(task.grade_again(cut, sandboxes))
    assert (again.reward, again.detail) == (0, "The reply was cut off.")


def test_numbers_are_compared_by_value_and_exactly():
    assert same_output("1.50  2 \r\nyes\n\n", "1.5 2\nyes")
    assert not any(
        same_output(printed, "50000000000000000\na") for printed in ("50000000000000001\na", "5e16 a", "5e16\nb")
    )


def test_tests_that_are_a_program_or_absent_are_refused(load, tmp_path):
    class Program:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    with pytest.raises(UserError, match=r"row 1: .*mkdir, and may hold only text"):
        load("livecodebench", [problem([], []) | {"private_test_cases": packed(Program())}]).load()
    assert not (tmp_path / "ran").exists()
    with pytest.raises(UserError, match="any program would pass"):
        load("livecodebench", [problem([], [])]).load()


def test_ifeval_is_checked_by_lm_eval(load, tmp_path, monkeypatch):
    english = tmp_path / "tokenizers/punkt_tab/english"  # a sentence splitter that knows no abbreviations
    english.mkdir(parents=True)
    for name in ("abbrev_types.txt", "collocations.tab", "ortho_context.tab", "sent_starters.txt"):
        (english / name).touch()
    monkeypatch.setenv("NLTK_DATA", str(tmp_path))
    names = ["punctuation:no_comma", "length_constraints:number_sentences", "startend:quotation"]
    kwargs = [{"relation": None}, {"relation": "less than", "num_sentences": 3.0}, {}]
    row = {"key": 1000, "prompt": "Be brief.", "instruction_id_list": names, "kwargs": kwargs}
    tasks = load("ifeval", [row])
    tasks.prepare()
    (task,) = tasks.load()
    assert grade(task, '"It is short. It is plain."').reward == 1
    found = grade(task, Output(text='"It is short. It is plain."', cut_off=True))
    assert found.reward == 0 and [any(part.values()) for part in found.parts.values()] == [False] * 4
    found = grade(task, 'Sure:\n"It is short. It is plain."')
    assert (found.reward, found.parts["prompt"], found.detail) == (
        0,
        {"prompt_loose": 1},
        f"It did not follow every instruction: {names[2]}.",
    )
    found = grade(task, '"One, two. Three. Four."')
    assert [part.get("instruction_strict") for part in found.parts.values()] == [0, 0, 1, None]
    with pytest.raises(UserError, match=r"task 1000.*no:such"):
        load("ifeval", [row | {"instruction_id_list": ["no:such"] * 3}]).prepare()
