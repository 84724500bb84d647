"""A system: the runs on one set of tasks that differ only in their seed. It is one row of a paper's table."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from evaluate.intervals import Measured, across_seeds
from evaluate.measures import Measure, MeasuredRollout, Tasks, measure
from evaluate.report.columns import column_of
from evaluate.report.runs import ReportedRun, marked
from shared.run.roles import Margins, Role

MOST_SUBSETS = 6  # that get rows or tables of their own


@dataclass(eq=False)
class System:
    """One run for each seed, in the order of the seeds."""

    runs: list[ReportedRun]

    @property
    def label(self) -> str:
        return self.runs[0].label

    @property
    def marked_label(self) -> str:
        """Its label, with a mark if its figures are not final or some seeds have no result."""
        if 0 < len(self.results) < len(self.runs):
            return f"{self.label} ({len(self.results)} of {len(self.runs)} seeds)"
        return marked(self.label, self.has_ended, has_result=bool(self.results))

    @property
    def has_ended(self) -> bool:
        return all(run.has_ended for run in self.runs)

    @property
    def results(self) -> list[ReportedRun]:
        """Those of its runs that are a result."""
        return [run for run in self.runs if not run.no_result]

    @property
    def role(self) -> Role | None:
        run = self.runs[0]
        return None if run.prefix else run.config.get("role")  # the conditions of a branching share one config

    @property
    def against(self) -> Sequence[str]:
        return self.runs[0].config.get("against") or ()

    @property
    def margins(self) -> Margins:
        return self.runs[0].config.get("margins") or {}

    @property
    def tasks(self) -> Tasks:
        """Each task's rollouts under all the seeds that have a result."""
        return pooled(run.tasks for run in self.results)

    def each_seed(self, how: Measure, within: str | None = None) -> list[float]:
        """The measure under each seed that has a result. If none has, its figures are still shown, under that mark."""
        values = [value_of(how, subset(run.tasks, within)) for run in self.results or self.runs]
        return [value for value in values if value is not None]

    def estimates(self, measures: Mapping[str, Measure], within: str | None = None) -> dict[str, Measured]:
        """Each measure, with its interval across seeds, or over tasks if there is one seed."""
        if not self.runs[0].seeded:
            return measure(subset(self.runs[0].tasks, within), measures)
        return {
            name: across_seeds(self.each_seed(how, within), *column_of(name).limits(difference=False))
            for name, how in measures.items()
        }

    def seeds_with(self, other: "System") -> list[tuple[ReportedRun, ReportedRun]]:
        """Its run and the other's, for each seed under which both have a result, on some equal tasks."""
        pairs = [(ours, theirs) for ours in self.results for theirs in other.results if ours.table == theirs.table]
        return [(ours, theirs) for ours, theirs in pairs if ours.paired_with(theirs)[0]]

    def paired_with(self, other: "System", within: str | None = None) -> list[tuple[Tasks, Tasks]]:
        """For each of those seeds, the rollouts of both on the tasks that are equal."""
        paired: list[tuple[Tasks, Tasks]] = []
        for run, their_run in self.seeds_with(other):
            ours, theirs = run.paired_with(their_run)
            ours = subset(ours, within)
            paired.append((ours, {task: theirs[task] for task in ours}))
        return paired


def systems_of(runs: Sequence[ReportedRun]) -> list[System]:
    """The runs on one set of tasks, as systems. A second run with the same seed is no new seed, but a new system."""
    systems: list[System] = []
    for run in runs:
        same = (each for each in systems if each.runs[0].system == run.system)
        system = next((each for each in same if all(run.seed != other.seed for other in each.runs)), None)
        if system:
            system.runs.append(run)
        else:
            systems.append(System([run]))
    return systems


def subset(tasks: Tasks, name: str | None) -> Tasks:
    """The tasks that are in the subset of this name, or with None, all."""
    return {task: rollouts for task, rollouts in tasks.items() if name in (None, rollouts[0].result.subset)}


def pooled(seeds: Iterable[Tasks]) -> Tasks:
    """Each task with its rollouts under all these seeds, as if they were repeats."""
    rollouts: dict[str, list[MeasuredRollout]] = defaultdict(list)
    for tasks in seeds:
        for task, own in tasks.items():
            rollouts[task] += own
    return dict(rollouts)


def value_of(how: Measure, tasks: Tasks) -> float | None:
    """The measure over these tasks, without an interval."""
    shares = [how(rollouts) for rollouts in tasks.values()]
    divisor = sum(count for _, count in shares)
    return sum(total for total, _ in shares) / divisor if divisor else None
