"""Single-turn questions whose final answer math-verify compares with a reference."""

import re
import sys

from pydantic import Field, PositiveFloat

from shared.errors import InfrastructureError
from shared.rows import Row
from shared.sandbox.base import Sandboxes
from shared.tasks.answers.finder import Answers, final_answer
from shared.tasks.answers.forms import Expression
from shared.tasks.base import Task
from shared.tasks.checkers import workers
from shared.tasks.numerals import DecimalMark, with_plain_numbers
from shared.tasks.prompts import read_prompt
from shared.tasks.single_turn import SingleTurnTask, SingleTurnTasks
from shared.trajectory.record import Grade

_WHOLE_NUMBER = re.compile(r"0|[1-9][0-9]{0,8}")


async def is_equivalent(reference: str, answers: Answers, seconds: float) -> bool | None:
    """Whether a reply's final answers amount to the reference. None if the check ran out of time."""
    if len(answers) == 1 and _WHOLE_NUMBER.fullmatch(reference) and _WHOLE_NUMBER.fullmatch(answers[0]):
        return answers[0] == reference  # as math-verify would say, whose workers take seconds to start
    try:
        verdict = await workers.ask(sys.executable, "equivalence.py", reference, answers, seconds)
    except TimeoutError:
        return None
    if verdict is None:
        raise InfrastructureError(f"math-verify cannot read the reference answer {reference!r}.")
    return bool(verdict)


class MathTask(SingleTurnTask):
    """A question whose final answer is right if math-verify finds it equal to the reference."""

    grader_revision = 2
    known_by = "prompt"

    answer: str = Field(min_length=1)
    check_seconds: PositiveFloat = 10

    async def grade_reply(self, reply: str, sandboxes: Sandboxes) -> Grade:
        answers = final_answer(reply, Expression())
        wanted = f"{self.answer[:200]} was wanted"
        if not answers:
            return Grade(reward=0, detail=f"It gave no answer: {wanted}.")
        right = await is_equivalent(self.answer, answers, self.check_seconds)
        given = ", ".join(answers)[:200]
        if right:
            return Grade(reward=1, detail=f"It answered {given}.")
        cause = "The check timed out" if right is None else "The answer is wrong"
        return Grade(reward=0, detail=f"{cause}: it answered {given}, and {wanted}.")


class MathTasks(SingleTurnTasks):
    """A set of math questions, each a row with a problem and its reference answer."""

    problem_field: str = "problem"
    answer_field: str = "answer"
    subset_field: str = "subset"
    decimal_mark: DecimalMark | None = None  # point or comma, for a table whose answers do not show it
    instruction: str = ""  # follows each problem
    check_seconds: PositiveFloat = 10  # of CPU time

    def selected_rows(self) -> list[Row]:
        return with_plain_numbers(super().selected_rows(), self.answer_field, self.decimal_mark)

    def task(self, row: Row) -> Task:
        asked = read_prompt(row, self.problem_field)
        answer = row.require(self.answer_field)
        if isinstance(answer, str):  # GSM8K's working ends in "#### 72"
            answer = answer.rpartition("####")[2].strip()
        return row.parse(
            MathTask,
            id=self.id_of(row),
            prompt=f"{asked.text}\n\n{self.instruction}".strip(),
            lead_in=asked.lead_in,
            answer=answer,
            subset=row.get(self.subset_field, ""),
            check_seconds=self.check_seconds,
            grade_cut_off=self.grade_cut_off,
        )
