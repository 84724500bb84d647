"""Who is compared with whom on one set of tasks, and the tables of that."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from evaluate.intervals import Measured
from evaluate.measures import Measure
from evaluate.report.columns import COSTS, column_of
from evaluate.report.gaps import Gap
from evaluate.report.pages import pair_page
from evaluate.report.runs import ReportedRun
from evaluate.report.systems import System
from evaluate.report.table import Cell, Table, counted

_INTERVALS = "Intervals are 95% and paired, each for itself, with no allowance for the number of rows."
_ONE_SEED = "They are over tasks, and do not allow for another seed."
_SEEDS = "Each is the wider, on each side, of Student's across seeds and the bootstrap over tasks."
_VERDICTS = (
    "Equal: the interval is inside the margin. Not better, not worse: it holds 0, and rules out a gain, or a loss, "
    "of the margin. Undecided: it holds 0 and the margin."
)


@dataclass(frozen=True)
class Duel:
    """One system against another, under the seeds in which both have a result."""

    other: System  # the side that is not the contest's anchor
    is_control: bool
    runs: Sequence[tuple[ReportedRun, ReportedRun]]  # ours and theirs, for each seed
    score: Gap
    cost: Gap

    @property
    def labels(self) -> tuple[str, str]:
        ours, theirs = self.runs[0]
        return ours.label, theirs.label

    @property
    def title(self) -> str:
        return f"{self.other.marked_label} (control)" if self.is_control else self.other.marked_label


@dataclass(frozen=True)
class Contest:
    """A method against each of its rivals and controls. Where no method is named: each system against a baseline."""

    benchmark: str
    anchor: System  # the method, or the baseline
    others: Sequence[System]
    measures: Mapping[str, Measure]  # the score, and then the cost
    within: str | None = None  # the name of a subset of the tasks
    bystanders: Sequence[System] = ()  # rows on the same tasks that a method does not meet, since they have no role

    @property
    def of_a_method(self) -> bool:
        return self.anchor.role == "method"

    @property
    def title(self) -> str:
        where = self.benchmark if self.within is None else f"{self.benchmark}, {self.within}"
        who = f"{self.anchor.label} against the others" if self.of_a_method else f"each against {self.anchor.label}"
        return f"{where}: {who}"

    @cached_property
    def duels(self) -> list[Duel]:
        """One for each of the others that has a score on tasks that the anchor has too. Controls come last."""
        duels = [duel for duel in map(self._duel, self.others) if duel.score.values]
        return sorted(duels, key=lambda duel: duel.is_control)

    @property
    def contenders(self) -> list[Duel]:
        """The duels with rivals, or else all."""
        return [duel for duel in self.duels if not duel.is_control] or self.duels

    @cached_property
    def lead(self) -> Duel:
        """The duel with the contender that scores highest, and of equals costs least."""
        sign = -1 if self.of_a_method else 1

        def merit(duel: Duel) -> tuple[float, float]:
            return round(sign * (duel.score.effect.value or 0), 9), -sign * (duel.cost.effect.value or 0)

        return max(self.contenders, key=merit)

    @cached_property
    def may_be_luck(self) -> bool:
        """Whether the lead wins only until its interval allows for its being the best of several (Bonferroni).

        A method's own win needs no such allowance, since it must hold against each rival.
        """
        score = self.lead.score
        lead_wins = score.sign == (-1 if self.of_a_method else 1)
        return lead_wins and not replace(score, tail=score.tail / len(self.contenders)).sign

    def _duel(self, other: System) -> Duel:
        ours, theirs = (self.anchor, other) if self.of_a_method else (other, self.anchor)
        paired = ours.paired_with(theirs, self.within)
        score, cost = (Gap(name, how, paired, ours.margins.get(name)) for name, how in self.measures.items())
        return Duel(other, other.role == "control", ours.seeds_with(theirs), score, cost)

    def table(self) -> Table:
        """Each system's score and cost, and its gaps from the anchor."""
        score, cost = map(column_of, self.measures)
        own = self.anchor.estimates(self.measures, self.within)
        rows = [[Cell(self.anchor.marked_label)]]
        for name, estimate in own.items():
            rows[0] += [column_of(name).cell(Measured(estimate.value)), Cell(), Cell()]
        for duel in self.duels:
            title = Cell(duel.title, link=pair_page(*duel.runs[0]))
            rows.append([title, *self._cells(duel.score), *self._cells(duel.cost)])
        headings = ["System", score.heading, "Difference", "Verdict", cost.heading, "Change", "Verdict on cost"]
        table = Table(self.title, headings, rows, notes=list(self._notes()))
        tasks = [len(duel.score.tasks[0]) for duel in self.duels]
        seeds = [len(duel.score.values) for duel in self.duels]
        sizes = []
        for heading, counts in (("Tasks", tasks), ("Seeds", seeds)):
            if len(set(counts)) > 1:
                table.add_column(heading, [Cell(), *map(counted, counts)])
            else:
                sizes.append(f"{heading}: {counts[0]:,}.")
        table.notes[0] = " ".join([table.notes[0], *sizes])
        return table

    def _cells(self, gap: Gap) -> list[Cell]:
        mean = gap.means[1 if self.of_a_method else 0] if gap.values else None
        return [column_of(gap.name).cell(Measured(mean)), gap.cell(), Cell(gap.verdict)]

    def _notes(self) -> Iterator[str]:
        label = self.anchor.label
        if self.of_a_method:
            yield f"Differences, changes and verdicts are those of {label}, against the row."
        else:
            yield f"Differences, changes and verdicts are those of the row, against {label}."
        yield f"{_INTERVALS} {_SEEDS if self.has_seeds else _ONE_SEED}"
        gaps = self.lead.score, self.lead.cost
        margins = [f"{gap.column.amount(gap.margin)} in {column_of(gap.name).noun}" for gap in gaps if gap.margin]
        if margins:
            yield f"Margins: {' and '.join(margins)}. {_VERDICTS}"

    @property
    def has_seeds(self) -> bool:
        return any(len(duel.runs) > 1 for duel in self.duels)

    def table_of_seeds(self) -> Table:
        """The two intervals of each gap, and its value under each seed."""
        rows = []
        for duel in self.duels:
            for gap in (duel.score, duel.cost):
                cells = [gap.column.cell(each, difference=True) for each in (gap.over_seeds, gap.over_tasks)]
                seeds = ", ".join(gap.column.cell(Measured(value), difference=True).text for value in gap.each_seed)
                rows.append([Cell(duel.title), Cell(column_of(gap.name).heading), *cells, Cell(seeds)])
        headings = ["System", "Measure", "Across seeds", "Over tasks", "Each seed"]
        return Table(f"{self.title}, by seed", headings, rows, notes=[next(self._notes())])


def contests_of(
    systems: Sequence[System],
    baselines: Mapping[System, System],
    measures: Mapping[str, Measure],
    score: str,
    cost: str,
) -> list[Contest]:
    """One for each method, or else for each baseline. `cost` is the one to compare unless a method names another."""
    benchmark = str(systems[0].runs[0].benchmark)
    contests = []
    for method in (system for system in systems if system.role == "method"):
        own_cost = next((name for name in method.margins if name in COSTS), cost)
        others = _opponents(method, systems, baselines.get(method))
        own_measures = {name: measures[name] for name in (score, own_cost)}
        bystanders = [] if method.against else [each for each in systems if not each.role and each not in others]
        contests.append(Contest(benchmark, method, others, own_measures, bystanders=bystanders))
    if contests:
        return contests
    for base in dict.fromkeys(baselines.values()):
        others = [system for system in baselines if baselines[system] is base]
        contests.append(Contest(benchmark, base, others, {name: measures[name] for name in (score, cost)}))
    return contests


def _opponents(method: System, systems: Sequence[System], baseline: System | None) -> list[System]:
    """The rows that a method names, or else the rivals and controls. Its baseline stands in for a rival."""
    others = [system for system in systems if system is not method]
    if method.against:
        return [system for system in others if system.runs[0].config.get("label") in method.against]
    if any(system.role == "rival" for system in others):
        baseline = None
    return [system for system in others if system.role in ("rival", "control") or system is baseline]
