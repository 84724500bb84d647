"""Multiple-choice questions."""

import re
from collections.abc import Sequence
from decimal import Decimal
from string import ascii_uppercase
from typing import Annotated, Literal

from pydantic import Field

from shared.errors import UserError
from shared.rows import FromJson, Row
from shared.sandbox.base import Sandboxes
from shared.settings import Settings
from shared.table import folded
from shared.tasks.answers.finder import final_answer
from shared.tasks.answers.forms import Letter
from shared.tasks.base import Task
from shared.tasks.prompts import read_prompt
from shared.tasks.single_turn import SingleTurnTask, SingleTurnTasks
from shared.trajectory.record import Grade


class ChoiceTask(SingleTurnTask):
    """A multiple-choice question. A reply is right if it chooses the right letter and no other."""

    grader_revision = 2
    known_by = "prompt"

    letter: str

    async def grade_reply(self, reply: str, sandboxes: Sandboxes) -> Grade:
        letters = final_answer(reply, Letter())
        if letters == (self.letter,):
            return Grade(reward=1, detail=f"It chose {self.letter}.")
        if not letters:
            return Grade(reward=0, detail=f"It gave no answer: {self.letter} was wanted.")
        chosen = " and ".join(letters)
        return Grade(reward=0, detail=f"The answer is wrong: it chose {chosen}, and {self.letter} was wanted.")


class _Choices(Settings):
    choices: Annotated[tuple[str, ...], FromJson, Field(min_length=2, max_length=len(ascii_uppercase))]


class ChoiceTasks(SingleTurnTasks):
    """A set of multiple-choice questions, whose choices are listed under letters."""

    question_fields: tuple[str, ...] = Field(("question",), min_length=1)  # a passage and its question, say
    choices_field: str = "choices"
    answer_field: str = "answer"
    answer_form: Literal["index", "number", "letter", "text"] = "index"  # an index counts from 0, and a number from 1
    subset_field: str = "subset"
    instruction: str = ""  # follows the choices

    def task(self, row: Row) -> Task:
        choices = row.parse(_Choices, choices=row.require(self.choices_field)).choices
        letters = ascii_uppercase[: len(choices)]
        right = self._place_of_answer(row, choices)
        listed = "\n".join(f"{letter}. {choice}" for letter, choice in zip(letters, choices, strict=True))
        *passages, last = self.question_fields
        question = read_prompt(row, last)
        asked = [str(row.require(field)).strip() for field in passages]
        asked.append(question.text.strip())
        if not any(asked):
            raise UserError(f"{row.where}: `{last}` is empty.")
        parts = [*asked, listed, self.instruction]
        return row.parse(
            ChoiceTask,
            id=self.id_of(row),
            prompt="\n\n".join(filter(None, parts)),
            lead_in=question.lead_in,
            letter=letters[right],
            subset=row.get(self.subset_field, ""),
            grade_cut_off=self.grade_cut_off,
        )

    def _place_of_answer(self, row: Row, choices: tuple[str, ...]) -> int:
        """The index of the right choice.

        The answer is matched as it is written. Failing that, it may differ in letter case or in how a number is spelt,
        if only one choice then fits.
        """
        places = range(len(choices))
        forms: dict[str, Sequence[int | str]] = {
            "index": places,
            "number": [place + 1 for place in places],
            "letter": ascii_uppercase[: len(choices)],
            "text": choices,
        }
        names = [str(name).strip() for name in forms[self.answer_form]]
        answer = row.require(self.answer_field)
        given = str(answer).strip()
        if given in names:
            return names.index(given)
        alike = [place for place in places if _spelling(names[place]) == _spelling(given)]
        if len(alike) != 1:
            raise UserError(
                f"{row.where}: `{self.answer_field}` is {answer!r}, which is not the {self.answer_form} of one of its "
                f"{len(choices)} choices. tasks.answer_form may be {', '.join(forms)}."
            )
        return alike[0]


def _spelling(name: str) -> str | Decimal:
    """A form that is the same for `b` and `B`, and for `2`, `2.0`, `2,0` and `2.00E+00`."""
    text = folded(name)
    if re.fullmatch(r"-?\d+(\.\d+|,0{1,2})?(e[-+]\d\d)?", text):
        return Decimal(text.replace(",", "."))
    return text
