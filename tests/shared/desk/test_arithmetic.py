import asyncio
import re

import pytest

from shared.desk.arithmetic import ArithmeticTask, ArithmeticTasks

KINDS = {
    "sums": {"wording": "{a} + {b}", "operation": "add", "numbers": (1, 30)},
    "products": {"wording": "{a} * {b}", "operation": "mul", "numbers": (2, 15)},
    "differences": {"wording": "{a} - {b}", "operation": "sub", "numbers": (1, 30)},
}


def tasks_of(split, seed=0):
    return ArithmeticTasks(name="arithmetic", split=split, count=200, seed=seed, subsets=KINDS).all()


def test_each_answer_is_what_python_makes_of_its_question():
    tasks = tasks_of("train")
    assert {task.subset for task in tasks} == set(KINDS)
    assert [task.answer for task in tasks] == [eval(task.prompt) for task in tasks]


def reward(task, reply):
    return asyncio.run(task.grade_reply(reply, None)).reward


def test_repeating_the_question_earns_nothing():
    for task in tasks_of("train"):
        assert reward(task, task.prompt) == 0, task.prompt
        assert reward(task, f"{task.prompt} = {task.answer}") == 1, task.prompt


@pytest.mark.parametrize(
    ("reply", "right"),
    [
        ("5", True),
        ('"10 - 5 = 5."', True),
        ("She has 10 - 5 = 5.0 pens.\n#### 5", True),
        ("10 - 5 = -5", False),
        ("10 - 5 is about 5.5", False),
        ("10 - 5 = 5, and 5 + 1 = 6", False),
        ("10-5", False),
        ("What is 10 minus 5?", False),
        ("Five.", False),
    ],
)
def test_the_last_number_is_the_answer(reply, right):
    assert reward(ArithmeticTask(id="a", prompt="What is 10 - 5?", answer=5), reply) == right


def test_no_seed_and_no_kind_trains_on_a_held_out_pair():
    def pairs(split, seed):
        return {frozenset(re.findall(r"\d+", task.prompt)) for task in tasks_of(split, seed)}

    held_out = pairs("test", 0)
    assert len(held_out) > 50
    assert not any(held_out & pairs("train", seed) for seed in range(3))
