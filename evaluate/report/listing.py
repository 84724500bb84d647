"""A run's rollouts as its page lists them, and the choice of those that get a page of their own."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import zip_longest
from typing import Self, TypeVar

from evaluate.report.causes import cause_of, why_failed
from evaluate.report.runs import ReportedRun
from evaluate.report.viewer import one_line
from shared.holdout import lot
from shared.run.results import Result
from shared.trajectory.measures import Decider, deciders
from shared.trajectory.record import Trajectory

Item = TypeVar("Item")

_MOST_CAUSES = 12
_RARE_CAUSES = "Other causes"


@dataclass(eq=False)
class Listed:
    """What is kept of a rollout between measuring its run and writing the pages."""

    result: Result
    why: str  # the start of the reason why it failed, if it did
    cause: str
    corrections: int
    compactions: Counter[Decider]
    files: str
    load: Callable[[], Trajectory]
    page: str = ""  # its file's name, if it gets one

    @classmethod
    def of(cls, trajectory: Trajectory, result: Result, load: Callable[[], Trajectory]) -> Self:
        why = why_failed(trajectory)
        return cls(
            result=result,
            why=one_line(why, 140),
            cause=cause_of(why),
            corrections=sum(bool(output.review and output.review.original) for output in trajectory.outputs),
            compactions=Counter(deciders(trajectory).values()),
            files=", ".join(file.name for file in trajectory.files),
            load=load,
        )


class Listing:
    """The rollouts of a run whose text may be shown, of which at most `most` get a page."""

    def __init__(self, run: ReportedRun, rollouts: list[Listed], most: int) -> None:
        self.run = run
        self.rollouts = rollouts
        self.causes = _by_cause(rollouts)
        chosen = set(self._choose(most))
        self.shown = [each for each in rollouts if each in chosen]
        for number, each in enumerate(self.shown, 1):
            each.page = f"{number}.html"

    def _choose(self, most: int) -> list[Listed]:
        """Failures come first, from each cause in turn. The others keep a fifth of the pages, to be compared with."""
        failures = in_turn(map(_drawn, self.causes.values()))
        others = _drawn(each for each in self.rollouts if not each.why)
        failures = failures[: most - min(len(others), most // 5)]
        return failures + others[: most - len(failures)]

    @property
    def name(self) -> str:
        """The run's label, with its seed if other runs differ only in that."""
        return self.run.marked_label + (f", seed {self.run.seed}" if self.run.seeded else "")

    @cached_property
    def by_task(self) -> dict[str, list[Listed]]:
        tasks = defaultdict(list)
        for each in self.rollouts:
            tasks[each.result.task_id].append(each)
        return dict(tasks)

    @property
    def compactions(self) -> Counter[Decider]:
        return sum((each.compactions for each in self.rollouts), Counter())

    @property
    def unread(self) -> int:
        """How many trajectories of a run that trains or collects were passed over."""
        run = self.run
        return 0 if run.benchmark else len(run.files) - len(run.rollouts) - len(run.missing)

    @property
    def withheld(self) -> int:
        """How many rollouts were measured and cannot be shown: they are private, or only their row is left."""
        return len(self.run.rollouts) - len(self.rollouts)


def _by_cause(rollouts: Sequence[Listed]) -> dict[str, list[Listed]]:
    """The failures under each cause, with the commonest first. Where there are many causes, the rarest are as one."""
    failures = [each for each in rollouts if each.why]
    commonest = Counter(each.cause for each in failures).most_common(_MOST_CAUSES)
    groups: dict[str, list[Listed]] = {cause: [] for cause, _ in commonest if cause}
    for each in failures:
        if each.cause not in groups:
            each.cause = _RARE_CAUSES
        groups.setdefault(each.cause, []).append(each)
    return groups


def _drawn(rollouts: Iterable[Listed]) -> list[Listed]:
    return sorted(rollouts, key=lambda each: (each.result.repeat, place_in_draw(each.result.task_id)))


def place_in_draw(task: str) -> bytes:
    """An order of tasks that looks random and is the same in every run, so that runs tend to show the same tasks."""
    return lot(ascii(task), "page")


def in_turn(groups: Iterable[Sequence[Item]]) -> list[Item]:
    """The first of each group, then the second of each, and so on."""
    return [item for row in zip_longest(*groups) for item in row if item is not None]
