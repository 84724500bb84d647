"""All the runs on one set of tasks, under every seed, and what each is compared with."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

from evaluate.measures import Measure
from evaluate.report.comparison import Comparison
from evaluate.report.contests import Contest, contests_of
from evaluate.report.runs import ReportedRun
from evaluate.report.seeds import Seeds
from evaluate.report.systems import System, systems_of

Labelled = TypeVar("Labelled", ReportedRun, System)
_ACROSS_SEEDS = ("length", "input_tokens", "encoder_tokens", "cost_usd", "compactions")


@dataclass
class Benchmark:
    """The runs on one set of tasks. The labels are the report's settings of the same names."""

    name: str
    runs: Sequence[ReportedRun]
    baselines: Sequence[str]
    transfers: Sequence[tuple[str, str]]

    @cached_property
    def systems(self) -> list[System]:
        systems = systems_of(self.runs)
        for system in systems:
            system.runs.sort(key=lambda run: run.seed or 0)
        return systems

    @cached_property
    def comparisons(self) -> list[Comparison]:
        """One for each seed in rising order, or one in all if no system ran with several."""
        by_table = defaultdict(list)
        for run in self.runs:
            by_table[run.table].append(run)
        comparisons = []
        for runs in sorted(by_table.values(), key=lambda runs: runs[0].seed or 0):
            pairs = self._baselines_among(runs).items()
            sound = {run: base for run, base in pairs if not run.no_result and not base.no_result}
            comparisons.append(Comparison(runs, {run: base for run, base in sound.items() if run.paired_with(base)[0]}))
        return comparisons

    @cached_property
    def whole(self) -> Comparison:
        """All the seeds at once, which says what there is to measure."""
        return Comparison(list(self.runs), {})

    @property
    def is_seeded(self) -> bool:
        return self.runs[0].seeded

    @property
    def subsets(self) -> list[str]:
        """Their names, if there are several."""
        names = sorted({rollout.result.subset for rollout in self.whole.rollouts} - {""})
        return names if len(names) > 1 else []

    @property
    def is_priced(self) -> bool:
        measured = [run for run in self.runs if run.rollouts]
        return bool(measured) and all(any(rollout.result.cost_usd for rollout in run.rollouts) for run in measured)

    @property
    def cost(self) -> str:
        """The measure that is set against the score, unless a method names another."""
        if "joint" in self.whole.scores:
            return "positions"
        if self.is_priced:
            return "cost_usd"
        results = [rollout.result for rollout in self.whole.rollouts]
        return "all_tokens" if any(result.steps > 1 or result.compactions for result in results) else "length"

    def score_and(self, cost: str) -> dict[str, Measure]:
        return {name: self.whole.measures[name] for name in (self.whole.scores[0], cost)}

    @cached_property
    def contests(self) -> list[Contest]:
        baselines = self._baselines_among(self.systems)
        return contests_of(self.systems, baselines, self.whole.measures, self.whole.scores[0], self.cost)

    @property
    def pairs(self) -> list[tuple[ReportedRun, ReportedRun]]:
        """The runs that get a page of their differences: each with its baseline, and each duel's first seed."""
        pairs = [pair for comparison in self.comparisons for pair in comparison.baselines.items()]
        pairs += [duel.runs[0] for contest in self.contests for duel in contest.duels]
        return list(dict.fromkeys(pairs))

    @cached_property
    def seeds(self) -> Seeds:
        score, *others = self.whole.scores
        names = [score, "cut_off", *others, *filter(self.whole.has_any, _ACROSS_SEEDS)]
        measures = {name: self.whole.measures[name] for name in names}
        return Seeds(self.name, self.systems, self._baselines_among(self.systems), measures)

    def cautions(self) -> Iterator[str]:
        """Those that hold for every seed, and then each seed's own."""
        by_seed = {each.runs[0].seed: list(each.cautions()) for each in self.comparisons}
        first, *rest = by_seed.values()
        common = [note for note in first if all(note in notes for notes in rest)]
        yield from common
        for seed, notes in by_seed.items():
            yield from (f"Seed {seed}: {note}" for note in notes if note not in common)

    def _baselines_among(self, rows: Sequence[Labelled]) -> Mapping[Labelled, Labelled]:
        """For each row: the one before compression, else the first of `baselines` that is here, else the first."""
        labelled = {row.label: row for row in rows}
        general = next((labelled[label] for label in self.baselines if label in labelled), rows[0])
        befores = {after: labelled[before] for before, after in self.transfers if before in labelled}
        bases = {row: befores.get(row.label, general) for row in rows if row not in befores.values()}
        return {row: base for row, base in bases.items() if row is not base}
