"""The `evaluate.report` stage."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import NonNegativeInt, PositiveFloat, PrivateAttr
from rich.console import Console

from evaluate.report import site
from evaluate.report.comparison import Comparison, Published
from evaluate.report.finding import find_runs, part_namesakes
from evaluate.report.first_actions import first_actions
from evaluate.report.pages import Pages
from evaluate.report.runs import ReportedRun
from evaluate.report.seeds import Seeds
from evaluate.report.table import Table
from evaluate.report.training import training
from evaluate.report.transfer import transfer
from shared.errors import UserError
from shared.files import write_whole
from shared.ownership import run_config, whole_folder
from shared.privacy import holds_conversations
from shared.run.folder import Summary
from shared.stage.base import Stage, Work
from shared.trajectory.cost import Pricing

if TYPE_CHECKING:
    from evaluate.report.figures import Chart


@dataclass
class ReportSection:
    """A part of the report's first page: a title, tables and charts."""

    title: str
    tables: list[Table]
    charts: list["Chart"] = field(default_factory=list)
    printed: bool = True  # its first table, on the terminal


class Report(Stage):
    """The stage that builds a static site, tables and figures from runs."""

    repeats_work = True

    runs: tuple[Path, ...]
    title: str
    baselines: tuple[str, ...]
    transfers: tuple[tuple[str, str], ...]
    budgets: tuple[PositiveFloat, ...]
    max_trajectories: NonNegativeInt
    show_private: bool
    pricing: Pricing
    papers: tuple[Published, ...]
    _shows_conversations: bool = PrivateAttr(False)

    @property
    def owner_only(self) -> bool:
        return self.show_private or self._shows_conversations

    def plan(self) -> list[str]:
        return [
            f"Report on {path}." if path.expanduser().exists() else f"Missing: {path} does not exist."
            for path in self.runs
        ]

    def prepare(self) -> Work:
        if inner := next(filter(run_config, sorted(self.run_dir.expanduser().glob("*"))), None):
            raise UserError(
                f"{self.run_dir} holds the run {inner.name}, which a report there would hide. Set another run_dir."
            )
        runs = find_runs(self.runs, self.pricing)
        if not runs:
            raise UserError("There is no run to report on. Set runs=[FOLDER,...].")
        self._shows_conversations = any(holds_conversations(run.path) for run in runs)
        return lambda folder, log: self._build(runs, folder.path)

    def _build(self, runs: Sequence[ReportedRun], folder: Path) -> Summary:
        import matplotlib

        from evaluate.report.figures import STYLE

        pages = Pages(self.max_trajectories, self.show_private)
        pages.read(runs)
        part_namesakes(runs)
        comparisons = self._comparisons(runs)
        pages.write(folder / "pages", [pair for each in comparisons for pair in each.baselines.items()])
        with (
            matplotlib.rc_context(STYLE),
            whole_folder(folder / "figures") as figures,
            whole_folder(folder / "tables") as tables,
        ):
            sections = self._sections(runs, comparisons)
            _name_files(sections)
            for section in sections:
                for chart in section.charts:
                    chart.save(figures)
                for table in section.tables:
                    write_whole(tables / f"{table.slug}.md", table.markdown())
                    write_whole(tables / f"{table.slug}.tex", table.latex())
        write_whole(folder / "index.html", site.page("index.html", title=self.title, sections=sections))
        _print(sections)
        return {"runs": len(runs), "report": str(self.run_dir / "index.html")}

    def _sections(self, runs: Sequence[ReportedRun], comparisons: Sequence[Comparison]) -> list[ReportSection]:
        """The means over seeds, each set of tasks, the transfers, and last the runs that train."""
        seeded: dict[str, list[Comparison]] = defaultdict(list)
        for comparison in comparisons:
            if comparison.runs[0].seeded:
                seeded[comparison.benchmark].append(comparison)
        sections = [ReportSection(name, [Seeds(group).table(self.papers)]) for name, group in seeded.items()]
        for comparison in comparisons:
            sections.append(self._section_of(comparison, printed=comparison.benchmark not in seeded))
        for before, after in self.transfers:
            if table := transfer(before, after, comparisons, self.papers):
                sections.append(ReportSection(f"Transfer: {after}", [table]))
        trained = [run for run in runs if run.table is None]
        if trained:
            sections.append(_training_section(trained))
        return sections

    def _comparisons(self, runs: Sequence[ReportedRun]) -> list[Comparison]:
        """One for each table. Benchmarks keep their order, and the seeds of each come in rising order."""
        by_table: dict[str, list[ReportedRun]] = defaultdict(list)
        for run in runs:
            if run.table is not None:
                by_table[run.table].append(run)
        comparisons = [Comparison(group, self._baselines(group)) for group in by_table.values()]
        benchmarks = [each.benchmark for each in comparisons]
        return sorted(comparisons, key=lambda each: (benchmarks.index(each.benchmark), each.runs[0].seed or 0))

    def _section_of(self, comparison: Comparison, printed: bool) -> ReportSection:
        from evaluate.report import figures

        tables = [
            first_actions(comparison.runs[0], self.papers),
            comparison.results(self.papers),
            comparison.budgets(self.budgets),
            comparison.shared_citations(),
            comparison.subsets(),
            comparison.behaviour(),
        ]
        chart = figures.costs(comparison)
        return ReportSection(comparison.title, [table for table in tables if table], [chart] if chart else [], printed)

    def _baselines(self, runs: Sequence[ReportedRun]) -> dict[ReportedRun, ReportedRun]:
        """For each run, the one that it is compared with.

        That is the run before compression, or else the first of `baselines` that is here, or else the first run.
        """
        labelled = {run.label: run for run in runs}
        general = next((labelled[label] for label in self.baselines if label in labelled), runs[0])
        befores = {after: labelled[before] for before, after in self.transfers if before in labelled}
        baselines = {}
        for run in runs:
            base = befores.get(run.label, general)
            if run is base or run in befores.values():
                continue
            equal_tasks, _ = run.paired_with(base)
            if equal_tasks:
                baselines[run] = base
        return baselines


def _training_section(runs: Sequence[ReportedRun]) -> ReportSection:
    """The table of the runs that train or collect, and a chart for each run or sweep that has metrics."""
    from evaluate.report import figures

    sweeps: dict[str, list[ReportedRun]] = defaultdict(list)
    for run in runs:
        if run.metrics:
            experiment_and_step = "/".join(run.name.split("/")[:2])
            sweeps[experiment_and_step].append(run)
    charts = [figures.training_curves(name, jobs) for name, jobs in sweeps.items()]
    return ReportSection("Training", [training(runs)], charts, printed=False)


def _print(sections: Sequence[ReportSection]) -> None:
    terminal = Console(markup=False, highlight=False, emoji=False)
    if not terminal.is_terminal:
        terminal.width = 160
    for section in sections:
        if section.printed:
            terminal.print(section.tables[0].for_terminal(), "")


def _name_files(sections: Sequence[ReportSection]) -> None:
    """Give each table and chart a name of its own for its files, made from its title."""
    taken: set[str] = set()
    items: list[Table | Chart] = [table for section in sections for table in section.tables]
    items += [chart for section in sections for chart in section.charts]
    for item in items:
        item.slug = "-".join(re.findall(r"[a-z0-9_]+", item.title.lower()))[:100]
        while item.slug in taken or not item.slug:
            item.slug += "_"
        taken.add(item.slug)
