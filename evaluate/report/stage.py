"""The `evaluate.report` stage."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import NonNegativeInt, PositiveFloat, PrivateAttr
from rich.console import Console

from evaluate.report import site
from evaluate.report.benchmark import Benchmark
from evaluate.report.comparison import Published
from evaluate.report.finding import find_runs, part_namesakes
from evaluate.report.latex import latex
from evaluate.report.pages import Pages
from evaluate.report.runs import ReportedRun
from evaluate.report.table import Table
from evaluate.report.transfer import transfer
from shared.errors import UserError
from shared.files import write_whole
from shared.ownership import run_config, whole_folder
from shared.privacy import holds_conversations
from shared.run.folder import Summary
from shared.stage.base import Stage, Work
from shared.trajectory.cost import Pricing

if TYPE_CHECKING:
    from evaluate.report.charts import Chart
    from evaluate.report.sections import ReportSection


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

        from evaluate.report.charts import STYLE

        pages = Pages(self.max_trajectories, self.show_private)
        pages.read(runs)
        part_namesakes(runs)
        benchmarks = self._benchmarks(runs)
        pages.write(folder / "pages", [pair for each in benchmarks for pair in each.pairs])
        with (
            matplotlib.rc_context(STYLE),
            whole_folder(folder / "figures") as figures,
            whole_folder(folder / "tables") as tables,
        ):
            sections = self._sections(runs, benchmarks)
            _name_files(sections)
            for section in sections:
                for chart in section.all_charts:
                    chart.save(figures)
                for table in section.all_tables:
                    for suffix, text in {"md": table.markdown(), "tex": latex(table), "csv": table.csv()}.items():
                        write_whole(tables / f"{table.slug}.{suffix}", text)
        unfinished = sum(not run.has_ended for run in runs)
        first_page = site.page("index.html", title=self.title, sections=sections, unfinished=unfinished)
        write_whole(folder / "index.html", first_page)
        _print(sections)
        return {"runs": len(runs), "report": str(self.run_dir / "index.html")}

    def _benchmarks(self, runs: Sequence[ReportedRun]) -> list[Benchmark]:
        by_name = defaultdict(list)
        for run in runs:
            if run.benchmark is not None:
                by_name[run.benchmark].append(run)
        return [Benchmark(name, group, self.baselines, self.transfers) for name, group in by_name.items()]

    def _sections(self, runs: Sequence[ReportedRun], benchmarks: Sequence[Benchmark]) -> list["ReportSection"]:
        """Each set of tasks, the transfers, and last the runs that train."""
        from evaluate.report.sections import of_benchmark, of_training, of_transfer

        sections = [of_benchmark(each, self.papers, self.budgets) for each in benchmarks]
        comparisons = [comparison for each in benchmarks for comparison in each.comparisons]
        for before, after in self.transfers:
            if table := transfer(before, after, comparisons, self.papers):
                sections.append(of_transfer(after, table))
        if trained := [run for run in runs if run.benchmark is None]:
            sections.append(of_training(trained))
        return sections


def _print(sections: Sequence["ReportSection"]) -> None:
    """The main tables, and then the findings, which are what stays on the screen."""
    terminal = Console(markup=False, highlight=False, emoji=False)
    if not terminal.is_terminal:
        terminal.width = 160
    for section in sections:
        if section.printed:
            terminal.print(section.printed.for_terminal(), "")
    for section in sections:
        for finding in section.findings:
            headline, *grounds = finding.sentences
            terminal.print(f"{section.title}: {headline}", style="bold")
            terminal.print(" ".join(grounds), end="\n\n")


def _name_files(sections: Sequence["ReportSection"]) -> None:
    """Give each table and chart a name of its own for its files, made from its title."""
    taken: set[str] = set()
    items: list[Table | Chart] = [table for section in sections for table in section.all_tables]
    items += [chart for section in sections for chart in section.all_charts]
    for item in items:
        item.slug = "-".join(re.findall(r"[a-z0-9_]+", item.title.lower()))[:100]
        while item.slug in taken or not item.slug:
            item.slug += "_"
        taken.add(item.slug)
