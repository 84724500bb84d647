"""What the first page shows, and in which order: findings, figures, cautions, and then tables that fold."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

from evaluate.report import figures
from evaluate.report.benchmark import Benchmark
from evaluate.report.charts import Chart
from evaluate.report.comparison import Comparison, Published, add_papers
from evaluate.report.contests import Contest
from evaluate.report.curves import curves
from evaluate.report.first_actions import first_actions
from evaluate.report.naming import without_seed
from evaluate.report.pages import pair_page
from evaluate.report.runs import ReportedRun
from evaluate.report.sentences import about_contest, about_one, about_the_absent
from evaluate.report.systems import MOST_SUBSETS
from evaluate.report.table import Table
from evaluate.report.training import training, why_no_result

T = TypeVar("T")


@dataclass
class Finding:
    """What one comparison found. Its first sentence is the headline."""

    sentences: list[str]
    charts: list[Chart] = field(default_factory=list)
    pair_page: str = ""


@dataclass
class Fold:
    """Details, which are shown on request."""

    title: str
    tables: list[Table] = field(default_factory=list)
    charts: list[Chart] = field(default_factory=list)
    note: str = ""
    is_open: bool = False


@dataclass
class ReportSection:
    """A part of the report's first page."""

    title: str
    folds: list[Fold]
    findings: list[Finding] = field(default_factory=list)
    charts: list[Chart] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    printed: Table | None = None  # on the terminal

    @property
    def all_tables(self) -> list[Table]:
        return [table for fold in self.folds for table in fold.tables]

    @property
    def all_charts(self) -> list[Chart]:
        parts: list[Finding | Fold | ReportSection] = [*self.findings, self, *self.folds]
        return [chart for part in parts for chart in part.charts]


def of_benchmark(benchmark: Benchmark, papers: Sequence[Published], budgets: Sequence[float]) -> ReportSection:
    contests = [contest for contest in benchmark.contests if contest.duels]
    notes = list(dict.fromkeys([*benchmark.whole.caveats(), *benchmark.cautions()]))
    by_seed = [(each, _tables_of(each, papers, budgets)) for each in benchmark.comparisons]
    head_to_head = [_head_to_head(contest, notes) for contest in contests]
    head_to_head += [contest.table_of_seeds() for contest in contests if contest.has_seeds]
    folds = [Fold("Head to head", head_to_head)]
    if benchmark.is_seeded:
        main = benchmark.seeds.table()
        add_papers(main, papers, benchmark.name, [system.label for system in benchmark.systems])
        main.notes += notes
        folds.append(Fold("Every system, across seeds", [main], is_open=not contests))
    else:
        main, *others = by_seed[0][1]
        folds += [Fold("Every run, and its trajectories", [main], is_open=not contests), Fold("More measures", others)]
    folds.append(Fold("By subset", _by_subset(benchmark, contests, notes)))
    if benchmark.is_seeded:
        folds += [Fold(f"Seed {each.runs[0].seed}, and its trajectories", tables) for each, tables in by_seed]
    findings = [_finding(contest) for contest in benchmark.contests]
    findings = findings or [Finding(about_one(benchmark.systems[0], benchmark.score_and(benchmark.cost)))]
    said = {sentence for finding in findings for sentence in finding.sentences}
    unsaid = [note for note in notes if note not in said]
    folds = [fold for fold in folds if fold.tables]
    return ReportSection(benchmark.name, folds, findings, _cost_charts(benchmark), unsaid, main)


def _finding(contest: Contest) -> Finding:
    charts = _present(figures.effects(contest, of_cost) for of_cost in (False, True))
    return Finding(about_contest(contest), charts, pair_page(*contest.lead.runs[0]) if contest.duels else "")


def _head_to_head(contest: Contest, notes: Sequence[str]) -> Table:
    """With all its cautions, since its file may be read without the page."""
    table = contest.table()
    table.notes = list(dict.fromkeys([*table.notes, *about_the_absent(contest), *notes]))
    return table


def _tables_of(comparison: Comparison, papers: Sequence[Published], budgets: Sequence[float]) -> list[Table]:
    """The main one first."""
    tables = [
        first_actions(comparison.runs[0], papers),
        comparison.results(papers),
        comparison.budgets(budgets),
        comparison.shared_citations(),
        comparison.behaviour(),
    ]
    return _present([*tables, comparison.subsets() if comparison.runs[0].seeded else None])


def _by_subset(benchmark: Benchmark, contests: Sequence[Contest], notes: Sequence[str]) -> list[Table]:
    """Every system on each subset, and if those are few, the main tables again for each."""
    names = benchmark.subsets
    if not names:
        return []
    tables = [benchmark.seeds.by_subset(names) if benchmark.is_seeded else benchmark.comparisons[0].subsets()]
    for name in names if len(names) <= MOST_SUBSETS else ():
        narrowed = [replace(contest, within=name) for contest in contests]
        tables += [_head_to_head(contest, notes) for contest in narrowed if contest.duels]
        if benchmark.is_seeded:
            tables.append(benchmark.seeds.table(within=name))
    return _present(tables)


def _cost_charts(benchmark: Benchmark) -> list[Chart]:
    """The score against each cost that is compared, and against positions where a memory saves them. Then budgets."""
    costs = [list(contest.measures)[1] for contest in benchmark.contests] or [benchmark.cost]
    if benchmark.whole.has_any("encoder_tokens"):
        costs.append("positions")
    name = benchmark.name
    systems = sorted(benchmark.systems, key=lambda system: system.role != "method")  # which gets the first colour
    charts = [figures.costs(name, systems, benchmark.score_and(cost)) for cost in dict.fromkeys(costs)]
    if benchmark.whole.scores[0] == "pass_rate":
        charts.append(figures.budgets(name, systems, in_tokens=not benchmark.is_priced))
    return _present(charts)


def of_transfer(after: str, table: Table) -> ReportSection:
    fold = _folded_if_long("Before and after, on each set", table)
    return ReportSection(f"Transfer: {after}", [fold], printed=table)


def of_training(runs: Sequence[ReportedRun]) -> ReportSection:
    """The table of the runs that train or collect, and their curves. A training that is no result is a finding."""
    groups = defaultdict(list)
    for run in sorted(runs, key=lambda run: run.stage != "rl"):
        step = "/".join(without_seed(run.name).split("/")[:2])
        if run.metrics:
            groups[f"RL on {run.task_settings.get('name') or step}" if run.stage == "rl" else step].append(run)
    note = "Lines are training batches, and marks are held-out tasks. With several seeds, both are means."
    folds = [Fold(f"Curves of {name}", [], list(curves(name, group)), note) for name, group in groups.items()]
    folds = [fold for fold in folds if fold.charts]
    reasons = why_no_result(runs)
    findings = [Finding(["Some of the training gave no result.", *reasons])] if reasons else []
    return ReportSection("Training", [_folded_if_long("Every run", training(runs)), *folds], findings)


def _folded_if_long(title: str, table: Table) -> Fold:
    return Fold(title, [table], is_open=len(table.rows) <= 12)


def _present(items: Iterable[T | None]) -> list[T]:
    return [item for item in items if item is not None]
