"""Arithmetic in plain English, which a small pretrained model gets right part of the time. Nothing is planted."""

import operator
import random
import re
from collections.abc import Sequence
from itertools import product
from typing import Literal

from pydantic import NonNegativeInt, PositiveInt

from shared.desk.world import Split, split_of
from shared.sandbox.base import Sandboxes
from shared.settings import Settings
from shared.tasks.base import Task, TaskSet
from shared.tasks.single_turn import SingleTurnTask
from shared.trajectory.record import Grade

_NUMBER = re.compile(r"(?<!\d)-?\d+(?:\.\d+)?")
_BEFORE_AN_OPERAND = re.compile(r"\d ?([-+*/\N{MULTIPLICATION SIGN}]|plus|minus|times) ?$")


class ArithmeticTask(SingleTurnTask):
    """A question that is answered by its reply's last number.

    math-verify works an expression out, so under it a reply that only repeats the question would be right.
    """

    known_by = "prompt"

    answer: int

    async def grade_reply(self, reply: str, sandboxes: Sandboxes) -> Grade:
        numbers = list(_NUMBER.finditer(reply))
        if not numbers or _BEFORE_AN_OPERAND.search(reply, endpos=numbers[-1].start()):
            return Grade(reward=0, detail=f"It gave no answer: {self.answer} was wanted.")
        given = numbers[-1][0]
        if float(given) == self.answer:
            return Grade(reward=1, detail=f"It answered {given}.")
        return Grade(reward=0, detail=f"The answer is wrong: it answered {given}, and {self.answer} was wanted.")


class QuestionKind(Settings):
    """A kind of question about two numbers, of which the first is never the smaller."""

    wording: str  # with {a} and {b}
    operation: Literal["add", "sub", "mul"]
    numbers: tuple[NonNegativeInt, NonNegativeInt]  # the least and the most

    def pairs(self, split: Split) -> list[tuple[int, int]]:
        """The numbers alone decide the split, so no wording puts a held-out pair into training."""
        numbers = range(self.numbers[0], self.numbers[1] + 1)
        return [(a, b) for a, b in product(numbers, repeat=2) if a >= b and split_of(f"{a} {b}".encode()) == split]


class ArithmeticTasks(TaskSet):
    """A set of questions, drawn from a seed, with a subset for each kind."""

    split: Split
    count: PositiveInt  # the most in each subset
    seed: int
    subsets: dict[str, QuestionKind | None]  # null leaves one out

    def all(self) -> Sequence[Task]:
        tasks = []
        for name, kind in self.subsets.items():
            if kind is None:
                continue
            pairs = kind.pairs(self.split)
            random.Random(f"arithmetic {self.seed} {name}").shuffle(pairs)
            for a, b in pairs[: self.count]:
                answer = getattr(operator, kind.operation)(a, b)
                prompt = kind.wording.format(a=a, b=b)
                tasks.append(ArithmeticTask(id=f"{name}-{a}-{b}", prompt=prompt, answer=answer, subset=name))
        return tasks
