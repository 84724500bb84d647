import re

from shared.desk.arithmetic import ArithmeticTasks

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
    assert [task.answer for task in tasks] == [str(eval(task.prompt)) for task in tasks]


def test_no_seed_and_no_kind_trains_on_a_held_out_pair():
    def pairs(split, seed):
        return {frozenset(re.findall(r"\d+", task.prompt)) for task in tasks_of(split, seed)}

    held_out = pairs("test", 0)
    assert len(held_out) > 50
    assert not any(held_out & pairs("train", seed) for seed in range(3))
