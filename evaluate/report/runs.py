"""One run in a report: what it is a run of, and the reading of its trajectories."""

import re
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from evaluate.measures import MeasuredRollout, Tasks, by_task
from evaluate.report.pairing import Asked, Contents, equal_tasks
from evaluate.report.recorded import outcome, recorded_branches, recorded_results
from shared.errors import UserError
from shared.privacy import is_private
from shared.run.basis import Basis
from shared.run.folder import RunFolder
from shared.run.logger import curve_rows, spread
from shared.run.no_result import no_result
from shared.run.results import Result
from shared.settings import flatten
from shared.trajectory.cost import Bill, Pricing
from shared.trajectory.own_files import own_files
from shared.trajectory.reading import each_trajectory, read_trajectory
from shared.trajectory.record import Trajectory
from shared.trajectory.retries import Beginnings
from shared.workflow.differences import FREE_KEYS

IMPORTED = "imported"
SEED_IN_NAME = re.compile(r"(?<![\w.])seed-\d+")  # as in the folder of a sweep's job


@dataclass(eq=False)
class ReportedRun:
    """A run folder, or trajectories from elsewhere, as the report reads and measures them."""

    path: Path
    label: str
    pricing: Pricing
    benchmark: str | None = None  # none for a run that trains, or collects for training
    config: dict[str, Any] = field(default_factory=dict)
    summary: dict[str, Any] | None = None
    prefix: str = ""  # of its trajectories' files, where a folder holds two conditions
    slug: str = ""
    seeded: bool = False  # its table has runs that differ only in their seed, so each seed gets a table of its own
    # Filled as its trajectories are read:
    rollouts: list[MeasuredRollout] = field(default_factory=list)
    asked: dict[str, Asked] = field(default_factory=dict)  # by task
    missing: list[Path] = field(default_factory=list)  # trajectories that it wrote, and that are gone or damaged
    retries: int = 0  # a gateway's trajectories that begin with calls of an earlier one

    @property
    def stage(self) -> str:
        return str(self.config.get("stage", IMPORTED))

    @property
    def name(self) -> str:
        return str(self.config.get("run_name", self.label))

    @property
    def seed(self) -> int | None:
        return self.config.get("seed")

    @property
    def table(self) -> str | None:
        """The name of the table that it is in, or None if it is not measured."""
        return f"{self.benchmark}, seed {self.seed}" if self.seeded else self.benchmark

    @cached_property
    def settings(self) -> dict[str, str]:
        """Its config, less what its seed decides, such as where its inputs lie."""
        found = {}
        for key, value in flatten(self.config).items():
            if _tells_systems_apart(key):
                found[key] = SEED_IN_NAME.sub("", str(value).replace(f"{self.config.get('runs_dir')}/", ""))
        return found

    @cached_property
    def system(self) -> str:
        """A key that it shares with the runs that differ only in their seed."""
        return f"{self.benchmark} {self.prefix} {self.config.get('label')} {sorted(self.settings.items())}"

    @property
    def has_ended(self) -> bool:
        return self.summary is not None or self.stage == IMPORTED

    @cached_property
    def no_result(self) -> list[str]:
        """Why its figures say nothing of its method, if they do not."""
        return no_result(RunFolder(self.path)) if self.config and self.summary else []

    @property
    def marked_label(self) -> str:
        return marked(self.label, self.has_ended, has_result=not self.no_result)

    @property
    def has_length_reward(self) -> bool:
        return not self.config.get("length_reward", {}).get("_target_", ".LengthReward").endswith(".LengthReward")

    @property
    def task_settings(self) -> dict[str, Any]:
        return self.config.get("tasks") or {}

    @property
    def unaccounted(self) -> int:
        """The number of rollouts that it finished, of which neither a trajectory nor a row is left."""
        if self.stage == "evaluate.branch":
            return len(self.missing)
        summary = self.summary or {}
        finished = summary.get("graded", 0) + summary.get("infrastructure_errors", 0)
        return max(finished - len(self.rollouts), 0)

    @cached_property
    def tasks(self) -> Tasks:
        """Each task's rollouts. Empty if some are unaccounted for, since the rest would give another rate."""
        return {} if self.unaccounted else by_task(self.rollouts)

    @cached_property
    def contents(self) -> Contents:
        """What is known of its tasks, by which they are paired with another run's."""
        fingerprints = Basis.stored_in(RunFolder(self.path)).tasks if self.config else None
        asked = {task: self.asked.get(task) for task in self.tasks}
        by_name = bool(self.config.get("job_dir")) and self.config.get("benchmark") != "harbor"  # the default name
        return Contents(asked, fingerprints or {}, self.instruction, by_name)

    @property
    def instruction(self) -> str:
        return str(self.task_settings.get("instruction") or "")

    def paired_with(self, other: "ReportedRun") -> tuple[Tasks, Tasks]:
        """The rollouts of both on the tasks that are equal, under this run's ids."""
        pairs = equal_tasks(self.contents, other.contents)
        ours = {task: self.tasks[task] for task in pairs}
        theirs = {task: other.tasks[their_id] for task, their_id in pairs.items()}
        return ours, theirs

    @cached_property
    def metrics(self) -> list[dict[str, Any]]:
        return curve_rows(RunFolder(self.path)) if self.config else []

    @cached_property
    def phases(self) -> dict[str, int]:
        """The first step of each phase of its training."""
        return {row["phase"]: row["step"] for row in reversed(self.metrics) if "phase" in row}

    @cached_property
    def rows(self) -> dict[Path, Result]:
        """What a run that is measured, and has come to its end, recorded for each of its files."""
        return recorded_results(RunFolder(self.path)) if self.benchmark and self.summary else {}

    @cached_property
    def recorded_files(self) -> list[Path]:
        if self.stage == "evaluate.branch" and self.summary:
            return recorded_branches(RunFolder(self.path), self.prefix)
        return list(self.rows)

    @cached_property
    def files(self) -> list[Path]:
        """The files of its trajectories: those that it recorded, or else those that are named as its own."""
        return sorted(self.recorded_files) or own_files(self.path / "trajectories", self.prefix)

    @property
    def has_a_file_for_each(self) -> bool:
        """Whether each trajectory has a file to itself. A log may hold several."""
        return self.stage not in (IMPORTED, "memory.serve")

    def read(self, most_shown: int, show_private: bool) -> Iterator[tuple[Trajectory, Result]]:
        """Measure the run, with one trajectory in memory at a time, and yield those whose text may be shown."""
        beginnings = Beginnings()
        for trajectory in self._trajectories(most_shown):
            hidden = (trajectory.private or is_private(self.config)) and not show_private
            rollout = MeasuredRollout.of(trajectory, self.pricing)
            billed_before = beginnings.repeated(trajectory)
            if billed_before.outputs:
                self.retries += 1
                rollout = replace(rollout, result=_less(rollout.result, self.pricing.bill(billed_before)))
            self.rollouts.append(_without_text(rollout) if hidden else rollout)
            if trajectory.opening.task and rollout.result.status != "infrastructure_error":
                self.asked[trajectory.task_id] = Asked.of(trajectory.opening, self.instruction)
            if not hidden:
                yield trajectory, rollout.result
        if self.missing:
            self._take_rows_for_missing()

    def _trajectories(self, most_shown: int) -> Iterator[Trajectory]:
        """Each trajectory. Of a run that is not measured, only a sample from which to choose `most_shown`."""
        if self.stage == "memory.serve" and not any(self.path.glob("trajectories/[!.]*.json*")):
            return
        if not self.has_a_file_for_each:
            yield from each_trajectory(self.path)
            return
        for file in self.files if self.benchmark else spread(self.files, 4 * most_shown):
            if trajectory := self._read_own(file):
                yield trajectory
            else:
                self.missing.append(file)

    def _read_own(self, file: Path) -> Trajectory | None:
        """The file's trajectory, or None if the run recorded the file and it is no longer what the run wrote."""
        try:
            trajectory = read_trajectory(file)
        except UserError:
            if not self.recorded_files and file.exists():  # a run that goes on sets its failed attempts aside
                raise
            return None
        row = self.rows.get(file)
        finished = (self.summary or {}).get("complete")
        if row and finished and outcome(row) != outcome(trajectory):
            return None
        return trajectory

    def _take_rows_for_missing(self) -> None:
        """Measure each missing trajectory by its row of results.

        A row has no scores of parts, and not what each call cost. The rest of the run cannot stand in for those, so
        the whole run does without them.
        """
        unknown: dict[str, Any] = {"needs_over": None, "needs_tokens": None, "last_context": 0, "parts": {}}
        self.rollouts = [replace(rollout, **unknown) for rollout in self.rollouts]
        for file in self.missing:
            if row := self.rows.get(file):
                rollout = MeasuredRollout(row, judge_usage=(), **unknown)
                self.rollouts.append(_without_text(rollout))


def marked(label: str, has_ended: bool, has_result: bool) -> str:
    """A row's label, with a mark if its figures are not to be taken as they stand."""
    if not has_result:
        return f"{label} (no result)"
    return label if has_ended else f"{label} (so far)"


def _less(result: Result, bill: Bill) -> Result:
    """The result without the tokens and the dollars of this bill."""
    amounts = {name: amount for name, amount in asdict(bill).items() if amount is not None}
    return replace(result, **{name: getattr(result, name) - amount for name, amount in amounts.items()})


def _without_text(rollout: MeasuredRollout) -> MeasuredRollout:
    """The rollout without the cause of its ending, which may quote the task."""
    return replace(rollout, result=replace(rollout.result, detail=""))


def _tells_systems_apart(key: str) -> bool:
    """Neither a free key does, nor a seed. The seed of the tasks does, since it makes another test."""
    is_seed = key == "seed" or key.endswith(".scratch.seed")
    return not is_seed and not FREE_KEYS.match(key)
