"""The tables of systems that ran with several seeds. A seed, and not a task, is the unit of these intervals."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from evaluate.intervals import Measured, across_seeds
from evaluate.measures import Measure
from evaluate.report.columns import column_of
from evaluate.report.gaps import Gap
from evaluate.report.runs import ReportedRun
from evaluate.report.systems import System
from evaluate.report.table import Cell, Table

_NOTE = (
    "Means over seeds, with Student's 95% interval, up to the ends of the scale. It allows for training and "
    "sampling, and not for the choice of tasks. Seeds come in rising order, and differences are paired by seed."
)


@dataclass
class Seeds:
    """The systems on one set of tasks, and the tables of their means over seeds."""

    benchmark: str
    systems: Sequence[System]
    baselines: Mapping[System, System]
    measures: Mapping[str, Measure]  # the headline score first

    def table(self, within: str | None = None) -> Table:
        """Each measure, and the headline under each seed. `within` names a subset of the tasks."""
        where = self.benchmark if within is None else f"{self.benchmark}, {within}"
        headings = ["System", *(column_of(name).heading for name in self.measures), "Each seed"]
        table = Table(f"{where}: across seeds", headings, rows=[], notes=[_NOTE, *self._unequal_tasks()])
        for system in self.systems:
            by_seed = {name: system.each_seed(how, within) for name, how in self.measures.items()}
            table.rows.append([Cell(system.marked_label), *_cells(by_seed, difference=False)])
        for system, base in self.baselines.items():
            if paired := system.paired_with(base, within):
                gaps = [Gap(name, how, paired) for name, how in self.measures.items()]
                by_seed = {gap.name: [ours - theirs for ours, theirs in gap.values] for gap in gaps}
                label = f"{system.label} \N{MINUS SIGN} {base.label}"
                table.differences.append([Cell(label), *_cells(by_seed, difference=True)])
        return table

    def by_subset(self, names: Sequence[str]) -> Table:
        """The headline score of each system on each subset."""
        score, how = next(iter(self.measures.items()))
        column = column_of(score)
        rows = []
        for system in self.systems:
            cells = [column.cell(system.estimates({score: how}, name)[score]) for name in names]
            rows.append([Cell(system.marked_label), *cells])
        title = f"{self.benchmark}: across seeds, by subset. {column.heading}"
        return Table(title, ["System", *names], rows, notes=[_NOTE])

    def _unequal_tasks(self) -> Iterator[str]:
        for system in self.systems:
            first, *others = system.runs
            if not all(_have_equal_tasks(first, other) for other in others):
                yield f"The seeds of {system.label} were not all measured on the same tasks."


def _have_equal_tasks(run: ReportedRun, other: ReportedRun) -> bool:
    equal_tasks, _ = run.paired_with(other)
    return len(equal_tasks) >= max(len(run.tasks), len(other.tasks))


def _cells(by_seed: Mapping[str, Sequence[float]], difference: bool) -> list[Cell]:
    """The mean over the seeds of each measure, and then each seed's value of the first."""
    cells = []
    for name, values in by_seed.items():
        column = column_of(name)
        cells.append(column.cell(across_seeds(values, *column.limits(difference)), difference))
    score, values = next(iter(by_seed.items()))
    each_seed = [column_of(score).cell(Measured(value), difference).text for value in values]
    return [*cells, Cell(", ".join(each_seed))]
