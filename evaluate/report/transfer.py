"""The table of what compression on one set of tasks did to the others."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from evaluate.intervals import changes
from evaluate.measures import Tasks, compare, measure, metric
from evaluate.report.columns import CHANGE, CUT_OFF, EFFORT, Column, percent
from evaluate.report.comparison import PAPER_HEADING, Comparison, Published, paper_cells
from evaluate.report.systems import MOST_SUBSETS, subset
from evaluate.report.table import Cell, Table, counted

_RATES = ("pass_rate", "cut_off")  # these change by points, and the others by a share


@dataclass(frozen=True)
class _BeforeAndAfter:
    """The rollouts of both models on one set of tasks, or on one subset."""

    title: str
    benchmark: str  # empty for a subset, which no paper has a figure for
    old: Tasks
    new: Tasks

    @property
    def has_several_rounds(self) -> bool:
        return any(rollout.result.steps > 1 for rollouts in self.new.values() for rollout in rollouts)


def transfer(before: str, after: str, comparisons: Sequence[Comparison], papers: Sequence[Published]) -> Table | None:
    """The mastery paper's table: accuracy and length on each set, before and after compression."""
    sets = [each for comparison in comparisons for each in _sets(comparison, before, after)]
    if not sets:
        return None
    columns = {"pass_rate": percent("Accuracy"), "cut_off": CUT_OFF, "length": EFFORT["length"]}
    if any(each.has_several_rounds for each in sets):
        columns["rounds"] = EFFORT["rounds"]
    headings = ["Set", "Tasks"]
    for column in columns.values():
        headings += [f"{column.heading}: before", "after", "change"]
    rows = []
    notes = []
    for each in sets:
        cells, sources = paper_cells(papers, each.benchmark, [after])
        rows.append([*_row(each, columns), cells[0] if cells else Cell()])
        notes += sources
    return Table(f"Transfer: {before} to {after}", [*headings, PAPER_HEADING], rows, notes=list(dict.fromkeys(notes)))


def _sets(comparison: Comparison, before: str, after: str) -> Iterator[_BeforeAndAfter]:
    """The tasks that the runs with these labels share, and then their subsets, if those are few."""
    runs = {run.label: run for run in comparison.runs if not run.no_result}
    if before not in runs or after not in runs:
        return
    new, old = runs[after].paired_with(runs[before])
    if not new:
        return
    title = comparison.title if runs[before].has_ended and runs[after].has_ended else f"{comparison.title} (so far)"
    yield _BeforeAndAfter(title, comparison.benchmark, old, new)
    names = sorted({rollouts[0].result.subset for rollouts in new.values()} - {""})
    if 1 < len(names) <= MOST_SUBSETS:
        for name in names:
            within = subset(new, name)
            yield _BeforeAndAfter(f"{title}, {name}", "", {task: old[task] for task in within}, within)


def _row(runs: _BeforeAndAfter, columns: Mapping[str, Column]) -> list[Cell]:
    wanted = {name: metric(name) for name in columns}
    was = measure(runs.old, wanted)
    now = measure(runs.new, wanted)
    in_points = compare(runs.new, runs.old, wanted)
    as_a_share = compare(runs.new, runs.old, wanted, changes)
    row = [Cell(runs.title), counted(len(runs.new))]
    for name, column in columns.items():
        row += [column.cell(was[name]), column.cell(now[name])]
        if name in _RATES:
            row.append(column.cell(in_points[name], difference=True))
        else:
            row.append(CHANGE.cell(as_a_share[name], difference=True))
    return row
