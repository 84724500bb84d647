r"""The world of sums: arithmetic modulo 10, with running totals. The base model may repeat its working, or skip it.

add 3 5 9    ->    3 =3 5 =8 9 =7 \boxed{7}                         plain
                   3 =3 5 =8 9 =7 again 3 =3 5 =8 9 =7 \boxed{7}    padded
                   \boxed{2}                                        a guess
"""

import random
from collections.abc import Sequence
from itertools import accumulate
from typing import Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from shared.desk.world import Split, split_of
from shared.sandbox.base import Sandboxes
from shared.settings import Settings
from shared.tasks.base import Task, TaskSet
from shared.tasks.math import MathTask
from shared.trajectory.record import Event, Grade, Opening, Output, Trajectory
from shared.trajectory.source import Source


def vocabulary() -> list[str]:
    """The model's tokens: each digit as a term, as a running total and as the answer, and three words."""
    terms = [f" {digit}" for digit in range(10)]
    totals = [f" ={digit}" for digit in range(10)]
    answers = [f" \\boxed{{{digit}}}" for digit in range(10)]
    return [*terms, *totals, *answers, "add", "subtract", " again"]


class Kind(Settings):
    """A kind of sum: its operation, and how many digits it has."""

    operation: Literal["add", "subtract"]  # subtract takes the later digits from the first
    digits: tuple[int, int]  # the fewest and the most
    distinct: bool = True  # no digit comes twice, so the last one copied tells the model where it is

    @model_validator(mode="after")
    def _can_be_drawn(self) -> Self:
        fewest, most = self.digits
        if not 3 <= fewest <= most:
            raise ValueError("digits is [fewest, most], and a sum has at least 3")
        if self.distinct and most > 10:
            raise ValueError("more than 10 digits need distinct=false")
        return self

    def draw(self, rng: random.Random, split: Split) -> tuple[str, str, int]:
        """A problem, its working and its answer. The digits decide the split."""
        while True:
            count = rng.randint(*self.digits)
            digits = rng.sample(range(10), count) if self.distinct else rng.choices(range(10), k=count)
            if split_of(bytes(digits)) == split:
                break
        sign = 1 if self.operation == "add" else -1
        totals = list(accumulate(digits, lambda total, digit: (total + sign * digit) % 10))
        working = "".join(f" {digit} ={total}" for digit, total in zip(digits, totals, strict=True))
        return " ".join([self.operation, *map(str, digits)]), working, totals[-1]


class GuessableSum(MathTask):
    """A sum whose grade also says whether the reply was a guess, which earns no less if it is right."""

    async def grade_reply(self, reply: str, sandboxes: Sandboxes) -> Grade:
        grade = await super().grade_reply(reply, sandboxes)
        guessed = reply.lstrip().startswith("\\boxed")
        return grade.model_copy(update={"parts": {"reply": {"guessed": float(guessed)}}})


class SumTasks(TaskSet):
    """A set of sums, drawn from a seed, with a subset for each kind."""

    split: Split
    count: PositiveInt  # drawn for each subset; repeats are dropped
    seed: int
    subsets: dict[str, Kind | None]  # null leaves one out
    count_guesses: bool = False  # adds the score `guessed`: the share of replies that answer with no working

    def all(self) -> Sequence[Task]:
        task_class = GuessableSum if self.count_guesses else MathTask
        tasks = {}
        for name, kind in self.subsets.items():
            if kind is None:
                continue
            rng = random.Random(f"sums {self.split} {self.seed} {name}")
            for _ in range(self.count):
                problem, _working, answer = kind.draw(rng, self.split)
                tasks[problem] = task_class(id=problem, prompt=problem, answer=str(answer), subset=name)
        return list(tasks.values())


class SumLessons(Source):
    """Scripted solutions of sums. The later ones have the planted habits of repeating their working and of guessing."""

    count: PositiveInt
    seed: int
    kinds: list[Kind]
    repeats: NonNegativeInt  # the working is gone over up to this many more times
    guesses: float = Field(0, ge=0, le=1)  # the share of the later lessons that only box a random digit
    habit_from: float = Field(ge=0, le=1)  # the share of the lessons that come before the habits

    def trajectories(self) -> list[Trajectory]:
        rng = random.Random(f"sum lessons {self.seed}")
        lessons = []
        for i in range(self.count):
            kind = rng.choice(self.kinds)
            problem, working, answer = kind.draw(rng, "train")
            passes = 1
            if i >= self.habit_from * self.count:
                passes += rng.randint(0, self.repeats)
                if self.guesses and rng.random() < self.guesses:
                    passes, answer = 0, rng.randrange(10)
            text = " again".join([working] * passes) + f" \\boxed{{{answer}}}"
            events: list[Event] = [Opening(system="", task=problem), Output(text=text)]
            lessons.append(Trajectory(task_id=f"lesson-{i}", events=events))
        return lessons
