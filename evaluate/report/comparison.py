"""The runs on one set of tasks, side by side."""

import math
from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from evaluate.intervals import Measured
from evaluate.measures import (
    GENERAL,
    Measure,
    MeasuredRollout,
    Tasks,
    compare,
    measure,
    measures_of,
    pass_within,
    where_both_score,
)
from evaluate.report.cautions import about_prices, cautions
from evaluate.report.columns import BEHAVIOUR, CUT_OFF, EFFORT, Column, column_of, percent
from evaluate.report.pages import pair_page, run_page
from evaluate.report.runs import ReportedRun
from evaluate.report.systems import subset, value_of
from evaluate.report.table import Cell, Table, counted
from shared.settings import Settings

Estimates = Mapping[str, Measured]  # by the measure's name
PAPER_HEADING = "Paper (see note)"


class Published(Settings):
    """A paper's figures. They are shown as text, and enter no calculation."""

    source: str
    beside: tuple[str, ...]  # names of task sets
    figures: dict[str, str]  # by a run's label


def paper_cells(papers: Sequence[Published], benchmark: str, labels: Sequence[str]) -> tuple[list[Cell], list[str]]:
    """A cell for each label, and notes that say what the figures are. Neither, if no paper has any."""
    papers = [paper for paper in papers if benchmark in paper.beside and set(labels) & set(paper.figures)]
    if not papers:
        return [], []
    figures = ChainMap(*(paper.figures for paper in papers))  # the first paper that has a label gives its figure
    cells = [Cell(figures.get(label, "")) for label in labels]
    return cells, [f"Paper, not measured here: {paper.source}" for paper in papers]


def add_papers(table: Table, papers: Sequence[Published], benchmark: str, labels: Sequence[str]) -> None:
    """Give a table whose rows have these labels a column of the papers' figures, if there are any."""
    cells, notes = paper_cells(papers, benchmark, labels)
    if cells:
        table.add_column(PAPER_HEADING, cells)
        table.notes += notes


@dataclass
class Comparison:
    """The runs on one set of tasks, and the tables that compare them."""

    runs: list[ReportedRun]
    baselines: Mapping[ReportedRun, ReportedRun]  # what each run is compared with, if anything

    @property
    def title(self) -> str:
        return str(self.runs[0].table)

    @property
    def benchmark(self) -> str:
        return str(self.runs[0].benchmark)

    @property
    def rollouts(self) -> list[MeasuredRollout]:
        """The rollouts of all the runs."""
        return [rollout for run in self.runs for rollout in run.rollouts]

    @cached_property
    def measures(self) -> dict[str, Measure]:
        return measures_of(*(run.tasks for run in self.runs)) | {"positions": _positions}

    @cached_property
    def found(self) -> dict[ReportedRun, Estimates]:
        """Each run's estimates."""
        return {run: measure(run.tasks, self.measures) for run in self.runs}

    @cached_property
    def paired(self) -> dict[ReportedRun, tuple[Tasks, Tasks]]:
        """For each run, its rollouts and its baseline's on the tasks that are equal."""
        return {run: run.paired_with(base) for run, base in self.baselines.items()}

    @cached_property
    def gains(self) -> dict[ReportedRun, Estimates]:
        """Each run's differences from its baseline."""
        return {run: compare(*self.paired[run], self.measures) for run in self.baselines}

    @cached_property
    def scores(self) -> list[str]:
        """The names of the scores to show, with the headline first."""
        parts = [name for name in self.measures if name not in (*GENERAL, "positions") and not name.startswith("pass@")]
        if "joint" in parts:
            return ["joint", "coverage", "citation"] if "citation" in parts else ["joint", "coverage"]
        if any(rollout.result.reward not in (None, 0, 1) for rollout in self.rollouts):
            return ["reward", *parts]
        pass_at_k = [name for name in self.measures if name.startswith("pass@")]
        return ["pass_rate", *pass_at_k, *parts]

    def has_any(self, name: str) -> bool:
        """Whether some run has this measure, and other than 0."""
        return any(value_of(self.measures[name], run.tasks) for run in self.runs)

    def results(self, papers: Sequence[Published]) -> Table:
        """The main table: scores, effort and counts."""
        headline, *others = self.scores
        columns = {headline: column_of(headline), "cut_off": CUT_OFF}
        columns |= {name: column_of(name) for name in others}
        columns |= {name: column for name, column in EFFORT.items() if self.has_any(name)}
        if all(rollout.result.steps == 1 for rollout in self.rollouts):
            columns.pop("rounds", None)
        table = self._table("results", columns, self.found, self.gains)
        table.headings += ["Tasks", "Rollouts", "Lost"]
        for run, row in zip(self.runs, table.rows, strict=True):
            lost = sum(rollout.result.status == "infrastructure_error" for rollout in run.rollouts)
            row += map(counted, (len(run.tasks), len(run.rollouts) - lost, lost))
        for run, row in zip(self.baselines, table.differences, strict=True):
            equal_tasks, _ = self.paired[run]
            row += [counted(len(equal_tasks)), Cell(), Cell()]
        table.notes = list(dict.fromkeys([*self.cautions(), *self.caveats()]))
        add_papers(table, papers, self.benchmark, [run.label for run in self.runs])
        return table

    def behaviour(self) -> Table | None:
        """The table of how the agents used their context and their tools. Single-turn questions have none."""
        if not any(rollout.result.steps > 1 or rollout.result.compactions for rollout in self.rollouts):
            return None
        is_summhay = "joint" in self.scores  # the other measures are of agents
        columns = {name: BEHAVIOUR[name] for name in ("peak_context", "positions")} if is_summhay else BEHAVIOUR
        return self._table("behaviour", columns, self.found, self.gains)

    def budgets(self, budgets: Sequence[float]) -> Table | None:
        """The table of pass rates within these budgets, if the least of them would stop some rollout."""
        needs = [rollout.needs_over or 0 for rollout in self.rollouts if rollout.result.reward is not None]
        if not budgets or self.scores[0] != "pass_rate" or max(needs, default=0) < min(budgets):
            return None
        columns = {f"{budget}": percent(_dollars(budget)) for budget in budgets}
        found = {run: measure(run.tasks, self.within(budgets, run)) for run in self.runs}
        gains = {}
        for run, base in self.baselines.items():
            gains[run] = compare(*self.paired[run], self.within(budgets, run, base))
        table = self._table("pass rate within a budget for each rollout", columns, found, gains)
        table.notes = list(about_prices(self.runs))
        return table

    @staticmethod
    def within(budgets: Sequence[float], *runs: ReportedRun, in_tokens: bool = False) -> dict[str, Measure]:
        """The pass rate within each budget. A run that had a budget says nothing of a larger one, or one in tokens."""
        own_budgets = [run.config.get("agent", {}).get("budget_usd") for run in runs]
        most = min(filter(None, own_budgets), default=math.inf)
        if in_tokens and most < math.inf:
            most = 0
        return {f"{budget}": pass_within(budget, in_tokens) if budget <= most else _unknown for budget in budgets}

    def shared_citations(self) -> Table | None:
        """SummHay's table of citation scores on the insights that both a run and its baseline cover."""
        if "citation" not in self.scores or not self.baselines:
            return None
        column = column_of("citation")
        wanted = {"citation": self.measures["citation"]}
        rows = []
        for run, base in self.baselines.items():
            ours, theirs = where_both_score("citation", *self.paired[run])
            cells = [column.cell(measure(tasks, wanted)["citation"]) for tasks in (theirs, ours)]
            gain = column.cell(compare(ours, theirs, wanted)["citation"], difference=True)
            rows.append([Cell(f"{run.label} against {base.label}"), *cells, gain])
        title = f"{self.title}: citation on the insights that both cover"
        return Table(title, ["Systems", "The baseline's", "Its own", "Difference"], rows)

    def subsets(self) -> Table | None:
        """The table of the headline score on each subset, if there are several."""
        names = {rollout.result.subset for rollout in self.rollouts} - {""}
        if len(names) < 2:
            return None
        headline = self.scores[0]
        columns = {headline: column_of(headline)}
        if self.has_any("cut_off"):
            columns["cut_off"] = CUT_OFF
        wanted = {name: self.measures[name] for name in columns}
        headings = ["Subset"]
        rows = {name: [Cell(name)] for name in sorted(names)}
        for run in self.runs:
            headings.append(run.marked_label)
            if "cut_off" in columns:
                headings.append(CUT_OFF.heading)
            for name, row in rows.items():
                row += _cells(columns, measure(subset(run.tasks, name), wanted))
        return Table(f"{self.title}: by subset. {columns[headline].heading}", headings, list(rows.values()))

    def _table(
        self,
        what: str,
        columns: Mapping[str, Column],
        found: Mapping[ReportedRun, Estimates],
        gains: Mapping[ReportedRun, Estimates],
    ) -> Table:
        """A row for each run and each difference, in those of the columns that have a value for some run."""
        shown = {}
        for name, column in columns.items():
            if any(estimates[name].value is not None for estimates in found.values()):
                shown[name] = column
        table = Table(f"{self.title}: {what}", ["System", *(column.heading for column in shown.values())], rows=[])
        for run in self.runs:
            table.rows.append([Cell(run.marked_label, link=run_page(run)), *_cells(shown, found[run])])
        for run, base in self.baselines.items():
            title = Cell(f"{run.label} \N{MINUS SIGN} {base.label}", link=pair_page(run, base))
            table.differences.append([title, *_cells(shown, gains[run], difference=True)])
        return table

    def cautions(self) -> Iterator[str]:
        """Whatever a reader must know before trusting the table."""
        return cautions(self.runs, self.baselines)

    def caveats(self) -> Iterator[str]:
        """The caveats that the runs' experiments give."""
        return filter(None, (run.config.get("caveat") for run in self.runs))


def _cells(columns: Mapping[str, Column], estimates: Estimates, difference: bool = False) -> list[Cell]:
    return [column.cell(estimates[name], difference) for name, column in columns.items()]


def _dollars(amount: float) -> str:
    return f"${amount:,.2f}" if amount >= 0.01 else f"${amount:g}"


def _unknown(rollouts: Sequence[MeasuredRollout]) -> tuple[float, float]:
    """A measure that has no value."""
    return 0, 0


def _positions(rollouts: Sequence[MeasuredRollout]) -> tuple[float, float]:
    """The size of the prompt that a rollout ends on, a memory's slots included."""
    sizes = [rollout.last_context for rollout in rollouts if rollout.last_context]
    return sum(sizes), len(sizes)
