"""IFEval: prompts with instructions that a program can check."""

import sys
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, PositiveFloat, model_validator

from shared.errors import InfrastructureError, UserError
from shared.rows import FromJson, Row
from shared.sandbox.base import Sandboxes
from shared.tasks.base import Task
from shared.tasks.checkers import workers
from shared.tasks.environments import build_once, install, make_environment
from shared.tasks.prompts import read_prompt
from shared.tasks.single_turn import SingleTurnTask, SingleTurnTasks
from shared.trajectory.record import Grade

_LM_EVAL = "lm-eval==0.4.13"
_LM_EVAL_NEEDS = ("immutabledict", "langdetect", "nltk>=3.9.1", "packaging")


def _python() -> Path:
    """The interpreter of lm-eval's own environment. It requires a package named `evaluate`, so it cannot share ours."""

    def build(target: Path) -> None:
        make_environment(target, sys.executable, _LM_EVAL_NEEDS)
        install(target, "--no-deps", "--no-compile", _LM_EVAL)

    return build_once("environments", f"{sys.base_prefix} {_LM_EVAL} {_LM_EVAL_NEEDS}", build) / "bin" / "python"


def _with_whole_numbers(arguments: dict[str, Any]) -> dict[str, Any]:
    """A table stores a column of whole numbers and nulls as floats, and the checkers index with them."""
    return {name: int(value) if isinstance(value, float) else value for name, value in arguments.items()}


class IfEvalTask(SingleTurnTask):
    """A prompt with instructions, each of which one of lm-eval's checkers tests the reply for."""

    grader_revision = 2
    known_by = "prompt"

    instruction_id_list: Annotated[tuple[str, ...], FromJson, Field(min_length=1)]
    kwargs: Annotated[tuple[dict[str, Any], ...], FromJson]
    check_seconds: PositiveFloat = 10

    @model_validator(mode="after")
    def _each_has_its_arguments(self) -> Self:
        if len(self.kwargs) != len(self.instruction_id_list):
            raise ValueError("`kwargs` must have an object for each entry of `instruction_id_list`")
        return self

    def question(self, response: str) -> tuple[Any, ...]:
        """The arguments with which `workers.ask` has this response checked."""
        kwargs = [_with_whole_numbers(given) for given in self.kwargs]
        row = {"key": self.id, "prompt": self.prompt, "instruction_id_list": self.instruction_id_list, "kwargs": kwargs}
        return _python(), "instructions.py", row, response, self.check_seconds

    async def grade_reply(self, reply: str, sandboxes: Sandboxes) -> Grade:
        """The reward is the benchmark's strict accuracy by prompt. Its other three figures are the parts' scores."""
        try:
            found = await workers.ask(*self.question(reply))
        except TimeoutError:
            found = await workers.ask(*self.question(""))  # which follows no instruction
        if "error" in found:
            raise InfrastructureError(f"lm-eval cannot check {self.id}. {found['error']}")
        checks = zip(
            self.instruction_id_list, found["inst_level_strict_acc"], found["inst_level_loose_acc"], strict=True
        )
        parts = {}
        missed = []
        for number, (name, strict, loose) in enumerate(checks, 1):
            parts[f"{number} {name}"] = {"instruction_strict": strict, "instruction_loose": loose}
            if not strict:
                missed.append(name)
        parts["prompt"] = {"prompt_loose": found["prompt_level_loose_acc"]}
        detail = f"It did not follow every instruction: {', '.join(missed)}." if missed else ""
        return Grade(reward=float(not missed), detail=detail, parts=parts)


class IfEvalTasks(SingleTurnTasks):
    """A set of prompts in IFEval's schema."""

    id_field: str = "key"
    check_seconds: PositiveFloat = 10  # of CPU time

    def task(self, row: Row) -> Task:
        asked = read_prompt(row, "prompt")
        return row.parse(
            IfEvalTask,
            id=self.id_of(row),
            prompt=asked.text,
            lead_in=asked.lead_in,
            check_seconds=self.check_seconds,
            grade_cut_off=self.grade_cut_off,
        )

    def prepare(self) -> None:
        """Checks a trial answer to each task, before any real one is paid for."""
        for task in self.load():
            assert isinstance(task, IfEvalTask)
            found = workers.ask_now(*task.question("A trial. It has two sentences."))
            if problem := found.get("error"):
                if "punkt" in problem:
                    problem += " With no network, set NLTK_DATA to a folder that holds tokenizers/punkt_tab."
                raise UserError(f"lm-eval cannot check the task {task.id}. {problem}")
