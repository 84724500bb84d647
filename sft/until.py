"""Training until the model passes a check: an `evaluate` run on a checkpoint, with tasks that it is not trained on.

Where a run stands is a function of its recorded checks, so a resumed run needs no other state.
"""

import shlex
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

from pydantic import Field, PositiveInt, model_validator

from shared.errors import UserError
from shared.run.folder import RunFolder, Summary
from shared.run.lineage import Export, Lineage
from shared.run.logger import MetricsLog
from shared.run.overlap import overlap
from shared.settings import Settings
from shared.stage.base import Stage
from shared.stage.tasks import MeasuringStage
from shared.tasks import problems
from shared.training.progress import Progress
from shared.workflow.arguments import quoted
from shared.workflow.inner import inner_stage, run_inner

SCORE = "val/check"
Check = Callable[[Path], float]  # gives a checkpoint's pass rate


class Until(Settings):
    """The `until` section: the check at which training ends, and how long it may go on without passing."""

    evaluate: str | None = None  # the check, as the arguments of `python -m evaluate`. It gets each checkpoint's model
    pass_rate: float = Field(0.95, ge=0, le=1)  # training ends at the first check that reaches it
    rounds: PositiveInt = 1  # the cap: the training, with its schedule, is repeated up to so many times
    every: PositiveInt | None = None  # steps. The end of a round is always checked
    from_step: PositiveInt = 1  # for those of `every`

    @model_validator(mode="after")
    def _has_words(self) -> Self:
        shlex.split(self.evaluate or "")  # it raises for an unclosed quote
        return self

    def plan(self, stage: Stage) -> list[str]:
        if not self.evaluate:
            return []
        tasks = self._check(stage).describe_tasks()
        return [f"It ends once it passes {self.pass_rate:.1%} of {tasks}, in at most {self.rounds} rounds."]

    def marks(self, stage: Stage, lineage: Lineage) -> frozenset[str]:
        """Those of the check's tasks. It refuses now, and not after a round, any that `lineage` says are trained on."""
        if not self.evaluate:
            return frozenset()
        check = self._check(stage)
        posed = problems.of_tasks(check.load_tasks())
        with _naming_the_key():
            overlap(posed, check.trained_tasks, lineage)
        return frozenset(mark for problem in posed.values() for mark in problem.marks)

    def _check(self, stage: Stage) -> MeasuringStage:
        """The check as a stage, for a model that is yet to be made."""
        folder = stage.run_dir.expanduser().resolve()
        with _naming_the_key():
            check, _ = inner_stage("evaluate", self._words(stage, folder / "model", folder / "check"))
            assert isinstance(check, MeasuringStage)
            if check.ray_address or not check.loaded_model or getattr(check.policy, "base_url", None):
                raise UserError("It must load the checkpoint on this machine, with policy=local or policy=vllm.")
        return check

    def score(self, stage: Stage, export: Export, checkpoint: Path) -> float:
        """Run the check on a checkpoint, and give its pass rate. Its rollouts stay in the checkpoint's `check`."""
        folder = checkpoint / "check"
        shutil.rmtree(folder, ignore_errors=True)  # of a step that was never committed
        with tempfile.TemporaryDirectory(dir=checkpoint) as scratch:
            model = Path(scratch, "model")
            export(checkpoint, model)
            run_inner("evaluate", self._words(stage, model, folder))
        return float((RunFolder(folder).summary() or {})["pass_rate"])

    def _words(self, stage: Stage, model: Path, folder: Path) -> list[str]:
        """A set of tasks gives its training split, unless the user names another."""
        defaults = ["tasks.purpose=train", f"seed={stage.seed}", f"runs_dir={quoted(stage.runs_dir)}", "logger=none"]
        places = [f"model.path={quoted(model)}", f"run_dir={quoted(folder)}"]
        return [*defaults, *shlex.split(self.evaluate or ""), *places]


@contextmanager
def _naming_the_key() -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise UserError(f"In until.evaluate: {error}") from error


class RoundsProgress(Progress):
    """The progress of a run that goes on, round after round, until a check passes. With no check, it has one round."""

    def __init__(self, until: Until, folder: RunFolder, log: MetricsLog, round_steps: int, *others: Any) -> None:
        self._until = until
        self.round_steps = round_steps
        self.most_steps = round_steps * (until.rounds if until.evaluate else 1)
        super().__init__(folder, log, round_steps, *others)

    @property
    def _scores(self) -> list[float]:
        return [row[SCORE] for row in self.rows if SCORE in row]

    @property
    def _has_passed(self) -> bool:
        return any(score >= self._until.pass_rate for score in self._scores)

    def _replay(self) -> None:
        done = len(self.rows)
        if self._has_passed or done >= self.most_steps:
            self.steps = done
        else:
            self.steps = (done // self.round_steps + 1) * self.round_steps

    def checks(self, step: int) -> bool:
        until = self._until
        is_due = until.every and step >= until.from_step and step % until.every == 0
        return bool(until.evaluate and step and (is_due or step % self.round_steps == 0))

    def validates(self, step: int) -> bool:
        return self.checks(step) or super().validates(step)

    def finish(self) -> Summary:
        """A run that has not passed is incomplete, so no step takes its model, and more rounds take it up again."""
        summary = super().finish()
        if not self._until.evaluate:
            return summary
        reached, wanted = self._scores[-1], self._until.pass_rate
        summary["until"] = {"passed": self._has_passed, "reached": reached, "checks": len(self._scores)}
        if not self._has_passed:
            name = self._folder.config()["run_name"]
            failure = f"{name} did not learn: after {self.steps} steps it passes {reached:.1%}, and needs {wanted:.1%}."
            summary |= {"complete": False, "no_result": {"check": failure}}
        return summary
