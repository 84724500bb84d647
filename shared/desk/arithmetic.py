"""Arithmetic in plain English, which a small pretrained model gets right part of the time. Nothing is planted."""

import operator
import random
from collections.abc import Sequence
from itertools import product
from typing import Literal

from pydantic import NonNegativeInt, PositiveInt

from shared.desk.world import Split, split_of
from shared.settings import Settings
from shared.tasks.base import Task, TaskSet
from shared.tasks.math import MathTask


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
                tasks.append(MathTask(id=f"{name}-{a}-{b}", prompt=prompt, answer=str(answer), subset=name))
        return tasks
