"""The difference between two systems in one measure, and what may be concluded from it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from statistics import fmean

from evaluate.intervals import TAIL, Measured, across_seeds, changes, changes_across_seeds, differences
from evaluate.measures import Measure, Tasks, compare
from evaluate.report.columns import CHANGE, COSTS, Column, column_of
from evaluate.report.systems import pooled, value_of
from evaluate.report.table import Cell

# Five tasks that all favour one side do so by chance once in 16 times, though a bootstrap would call it sure.
FEWEST_THAT_DIFFER = 6


@dataclass(frozen=True)
class Gap:
    """Ours against theirs. A score's gap is a difference, and a cost's is a share of their cost."""

    name: str
    how: Measure
    paired: Sequence[tuple[Tasks, Tasks]]  # for each seed, our rollouts and theirs on the tasks that are equal
    margin: float | None = None
    tail: float = TAIL  # of a score's intervals

    @property
    def is_cost(self) -> bool:
        return self.name in COSTS

    @property
    def column(self) -> Column:
        return CHANGE if self.is_cost else column_of(self.name)

    @cached_property
    def values(self) -> list[tuple[float, float]]:
        """Ours and theirs, under each seed that has both. Nothing is a share of a cost of 0."""
        found = []
        for our_tasks, their_tasks in self.paired:
            ours = value_of(self.how, our_tasks)
            theirs = value_of(self.how, their_tasks)
            if ours is not None and theirs is not None and (theirs or not self.is_cost):
                found.append((ours, theirs))
        return found

    @property
    def means(self) -> tuple[float, float]:
        return fmean(ours for ours, _ in self.values), fmean(theirs for _, theirs in self.values)

    @property
    def each_seed(self) -> list[float]:
        return [ours / theirs - 1 if self.is_cost else ours - theirs for ours, theirs in self.values]

    @cached_property
    def tasks(self) -> tuple[Tasks, Tasks]:
        """Our rollouts and theirs, under all the seeds."""
        return pooled(ours for ours, _ in self.paired), pooled(theirs for _, theirs in self.paired)

    @cached_property
    def over_tasks(self) -> Measured:
        """With the interval that allows for the choice of tasks and for sampling."""
        combine = changes if self.is_cost else partial(differences, tail=self.tail)
        return compare(*self.tasks, {self.name: self.how}, combine)[self.name]

    @cached_property
    def over_seeds(self) -> Measured:
        """With the interval that allows for training and for sampling."""
        if self.is_cost and self.values:
            return across_seeds(changes_across_seeds(*zip(*self.values, strict=True)), least=-1)
        return across_seeds(self.each_seed, *self.column.limits(difference=True), tail=self.tail)

    @property
    def effect(self) -> Measured:
        """With the wider of the two intervals on each side, since a claim must stand up to both."""
        return self.over_seeds.spanning(self.over_tasks)

    @cached_property
    def differing(self) -> int:
        """The number of tasks on which the two differ at all."""
        ours, theirs = self.tasks
        values = [[value_of(self.how, {task: side[task]}) for side in (ours, theirs)] for task in ours]
        return sum(one is not None and other is not None and not math.isclose(one, other) for one, other in values)

    @property
    def gain(self) -> tuple[float, float]:
        """The least and the most by which ours may be better.

        Where few tasks differ, resampling them says too little. Up to three more of so many might (the rule of three).
        """
        low, high = self.effect.ends
        if self.differing < FEWEST_THAT_DIFFER:
            reach = (self.differing + 3) / len(self.tasks[0])
            low, high = min(low, -reach), max(high, reach)
        return (-high, -low) if self.is_cost else (low, high)

    @property
    def sign(self) -> int:
        """1 if ours is better, -1 if it is worse, and 0 if the two cannot be told apart."""
        if not self.values:
            return 0
        least, most = self.gain
        return (least > 0) - (most < 0)

    @property
    def verdict(self) -> str:
        if not self.values:
            return ""
        least, most = self.gain
        no_loss = self.margin is not None and least > -self.margin
        no_gain = self.margin is not None and most < self.margin
        if self.sign:
            side = "better" if self.sign > 0 else "worse"
            return f"{side}, within the margin" if no_loss and no_gain else side
        if no_loss and no_gain:
            return "equal"
        if no_loss or no_gain:
            return "not worse" if no_loss else "not better"
        return "undecided"

    def cell(self) -> Cell:
        return self.column.cell(self.effect, difference=True, strong=self.sign != 0)
